//! Validates a plugin's own settings against its schema, and replaces their secrets with placeholders.

use std::collections::{BTreeMap, BTreeSet};

use a2a_host_runtime::text::escape_untrusted;
use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::{Map, Value};

use crate::schema_error::{SchemaError, Validated};

pub struct PreparedSettings {
    /// The settings as the plugin sees them.
    pub json: String,
    /// The value of each secret setting that has one.
    pub secrets: BTreeMap<String, String>,
}

pub fn prepare_settings(
    schema: Option<&Value>,
    config: &Map<String, Value>,
    secret_names: &BTreeSet<String>,
    mut get_placeholder: impl FnMut(&str) -> String,
) -> Result<PreparedSettings, SchemaError> {
    let mut settings = Value::Object(config.clone());
    if let Some(schema) = schema {
        coerce_and_validate(schema, &mut settings)?;
    }
    let mut secrets = BTreeMap::new();
    for name in secret_names {
        let value = match settings.as_object_mut().and_then(|settings| settings.remove(name)) {
            Some(Value::String(value)) => value.trim().to_owned(),
            None | Some(Value::Null) => continue,
            Some(_) => {
                return Err(SchemaError {
                    path: format!(".{name}"),
                    reason: "a secret must be a string".into(),
                });
            }
        };
        if !value.is_empty() {
            settings[name] = get_placeholder(name).into();
            secrets.insert(name.clone(), value);
        }
    }
    Ok(PreparedSettings { json: settings.to_string(), secrets })
}

fn coerce_and_validate(schema: &Value, settings: &mut Value) -> Result<(), SchemaError> {
    let schema = to_strict_schema(schema);
    let validator = jsonschema::validator_for(&schema).map_err(|error| SchemaError {
        path: String::new(),
        reason: format!(
            "the plugin's schema for its settings is not valid: {}",
            escape_untrusted(&error.to_string())
        ),
    })?;
    // `${VAR}` always yields a string, so an invalid string is retried as a number or a boolean.
    let invalid: Vec<_> =
        validator.iter_errors(settings).map(|error| error.instance_path().to_string()).collect();
    for pointer in invalid {
        if let Some(value) = settings.pointer_mut(&pointer)
            && let Some(Ok(scalar @ (Value::Number(_) | Value::Bool(_)))) = value.as_str().map(str::parse)
        {
            *value = scalar;
        }
    }
    // A misspelled key also makes the correct key missing, and the misspelling is the more useful error.
    let is_missing_key =
        |error: &ValidationError<'_>| matches!(error.kind(), ValidationErrorKind::Required { .. });
    validator.iter_errors(settings).min_by_key(is_missing_key).map_or(Ok(()), |error| {
        let SchemaError { path, reason } = SchemaError::new(&error, Validated::Settings { schema: &schema });
        Err(SchemaError { path: escape_untrusted(&path), reason: escape_untrusted(&reason) })
    })
}

/// Forbids additional properties in a schema that lists its properties and has no keyword that could allow others.
pub fn to_strict_schema(schema: &Value) -> Value {
    const EXTENDING_KEYWORDS: [&str; 7] =
        ["additionalProperties", "unevaluatedProperties", "allOf", "anyOf", "oneOf", "if", "$ref"];
    let mut schema = schema.clone();
    if schema["properties"].is_object()
        && EXTENDING_KEYWORDS.iter().all(|keyword| schema.get(keyword).is_none())
    {
        schema["additionalProperties"] = false.into();
    }
    schema
}

#[cfg(test)]
mod tests {
    use a2a_host_contract::Manifest;
    use serde_json::json;

    use super::*;
    use crate::manifest::list_secret_settings;

    fn prepare_config(config: Value) -> Result<PreparedSettings, SchemaError> {
        let schema = json!({
            "properties": {
                "model": {"type": "string"},
                "retries": {"type": "integer"},
                "apiKey": {"type": "string", "writeOnly": true, "maxLength": 20},
                "cache": {"anyOf": [{"$ref": "#/$defs/Cache"}, {"type": "null"}]},
            },
            "required": ["model"],
            "$defs": {
                "Cache": {"type": "object", "properties": {"enabled": {"type": "boolean"}}, "additionalProperties": false},
            },
        });
        let manifest = Manifest { settings: Some(schema), ..Manifest::default() };
        let (config, secret_names) = (config.as_object().unwrap(), list_secret_settings(&manifest));
        prepare_settings(manifest.settings.as_ref(), config, &secret_names, |name| {
            format!("placeholder for {name}")
        })
    }

    #[test]
    fn secrets_become_placeholders_and_strings_are_coerced() {
        let prepared =
            prepare_config(json!({"model": "4", "retries": "3", "apiKey": "sk-0123456789\n"})).unwrap();
        assert_eq!(prepared.json, r#"{"apiKey":"placeholder for apiKey","model":"4","retries":3}"#);
        assert_eq!(prepared.secrets["apiKey"], "sk-0123456789");
    }

    #[test]
    fn error_names_the_key_and_never_the_value() {
        for (config, path, reason) in [
            (json!({"modle": "m"}), ".modle", "did you mean `model`?"),
            (json!({"model": "m", "zzz": 1}), ".zzz", "apiKey, cache, model, retries"),
            (json!({"model": "m", "cache": {"enable": true}}), ".cache.enable", "did you mean `enabled`?"),
            (json!({"model": "m", "retries": "sk-many"}), ".retries", "integer"),
            (json!({"model": "m", "apiKey": "sk-much-too-long-to-be-a-key"}), ".apiKey", "longer than 20"),
            (json!({}), ".model", "must be set"),
        ] {
            let error = prepare_config(config).err().unwrap();
            assert_eq!(error.path, path);
            assert!(error.reason.contains(reason) && !error.reason.contains("sk-"), "{error:?}");
        }
    }

    #[test]
    fn external_reference_is_rejected_and_circular_reference_terminates() {
        let prepare = |schema| prepare_settings(Some(&schema), &Map::new(), &BTreeSet::new(), str::to_owned);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "{}").unwrap();
        let error = prepare(json!({"$ref": format!("file://{}", file.path().display())})).err().unwrap();
        assert!(error.reason.contains("not valid"), "{error:?}");

        let circular = json!({"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#"}]}}});
        assert_eq!(prepare(circular).unwrap().json, "{}");
    }
}
