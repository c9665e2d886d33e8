//! Validates the manifest that a plugin returns from `describe`.

use std::collections::BTreeSet;

use a2a_host_contract::Manifest;
use a2a_host_runtime::text::{MAX_NAME_BYTES, escape_untrusted, is_printable, is_valid_name};
use serde_json::Value;

pub fn validate_plugin_name(name: &str) -> Result<(), String> {
    if !is_valid_name(name) {
        return Err(format!(
            "its name `{}` is not up to {MAX_NAME_BYTES} lower-case letters and digits joined by single hyphens",
            escape_untrusted(name)
        ));
    }
    Ok(())
}

pub fn validate_manifest(manifest: &Manifest) -> Result<(), String> {
    validate_plugin_name(&manifest.name)?;
    if manifest.version.len() > MAX_NAME_BYTES || !manifest.version.chars().all(is_printable) {
        return Err(format!("its version is not one line of up to {MAX_NAME_BYTES} bytes"));
    }
    if has_nested_secret(manifest) {
        return Err(
            "it has a secret (`writeOnly`) within another setting, where the host cannot withhold it; \
                    make it a top-level setting"
                .into(),
        );
    }
    let mut ids = BTreeSet::new();
    for id in manifest.skills.iter().map(|skill| &skill.id) {
        // Only ASCII is allowed, so that homoglyphs cannot imitate another id.
        if !(1..=MAX_NAME_BYTES).contains(&id.len()) || !id.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!(
                "its skill id `{}` is not 1 to {MAX_NAME_BYTES} ASCII characters without spaces",
                escape_untrusted(id)
            ));
        }
        if !ids.insert(id) {
            return Err(format!("it has two skills with the id `{id}`"));
        }
    }
    Ok(())
}

/// The top-level settings that the schema marks as secret.
pub fn list_secret_settings(manifest: &Manifest) -> BTreeSet<String> {
    let properties = manifest.settings.as_ref().and_then(|schema| schema["properties"].as_object());
    let secrets = properties.into_iter().flatten().filter(|(_, property)| property["writeOnly"] == true);
    secrets.map(|(name, _)| name.clone()).collect()
}

/// Whether the schema marks a secret below the top level, which would reach the plugin without a placeholder.
fn has_nested_secret(manifest: &Manifest) -> bool {
    fn contains_secret(schema: &Value) -> bool {
        match schema {
            Value::Object(keywords) => schema["writeOnly"] == true || keywords.values().any(contains_secret),
            Value::Array(schemas) => schemas.iter().any(contains_secret),
            _ => false,
        }
    }
    let Some(mut schema) = manifest.settings.clone() else { return false };
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.retain(|_, property| property["writeOnly"] != true);
    }
    contains_secret(&schema)
}
