//! `schema`: prints a JSON Schema for the configuration file, with the settings of every available plugin.

use a2a_host_config::Settings;
use a2a_host_domain::contract::Manifest;
use a2a_host_domain::secrets::SecretMasker;
use anyhow::Result;
use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::{Map, Value, json};

use crate::args::PathArgs;
use crate::assets::open_registry;
use crate::terminal::print_json;

#[derive(clap::Args)]
pub struct Args {
    /// Has no effect: the output is always JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(paths: &PathArgs, secrets: &SecretMasker) -> Result<()> {
    let registry = open_registry(&paths.open_data_dir()?, secrets)?;
    print_json(&build_schema(registry.list_manifests(true).await?))
}

fn build_schema(manifests: Vec<Manifest>) -> Value {
    let generator =
        SchemaSettings::draft2020_12().with(|options| options.inline_subschemas = true).into_generator();
    let mut root = generator.into_root_schema_for::<Settings>();
    RecursiveTransform(allow_comments_and_variables).transform(&mut root);
    let mut root = root.to_value();
    root["title"] = "a2a-host configuration".into();
    root["properties"]["$schema"] = json!({ "type": "string" });
    root["$defs"]["variable"] = json!({ "type": "string", "pattern": r"\$\{[A-Za-z_][A-Za-z0-9_]*\}" });

    // An entry's plugin is its `plugin` field, or else its key.
    let (mut by_name, mut by_key) = (Vec::new(), Map::new());
    for Manifest { name, description, settings, .. } in manifests {
        let Some(mut settings) = settings.and_then(|settings| Schema::try_from(settings).ok()) else {
            continue;
        };
        let (key, base_pointer) = (format!("plugin.{name}"), format!("#/$defs/plugin.{name}"));
        RecursiveTransform(|subschema: &mut Schema| rebase_references(subschema, &base_pointer))
            .transform(&mut settings);
        RecursiveTransform(allow_comments_and_variables).transform(&mut settings);
        root["$defs"][key] = settings.to_value();
        let config = json!({ "properties": { "config": { "$ref": base_pointer } } });
        let is_named = json!({ "required": ["plugin"], "properties": { "plugin": { "const": name } } });
        by_name.push(json!({ "if": is_named, "then": config }));
        let unnamed = json!({ "if": { "required": ["plugin"] }, "else": config });
        by_key.insert(
            name,
            json!({ "description": description, "allOf": [{ "$ref": "#/$defs/entry" }, unnamed] }),
        );
    }
    root["$defs"]["entry"] = root["properties"]["backends"]["additionalProperties"].take();
    root["$defs"]["entry"]["allOf"] = by_name.into();
    for block in ["backends", "skills"] {
        root["properties"][block]["additionalProperties"] = json!({ "$ref": "#/$defs/entry" });
        root["properties"][block]["properties"] = by_key.clone().into();
    }
    root
}

/// Rewrites the local `$ref`s of a plugin's schema, which is embedded at `base_pointer`.
fn rebase_references(subschema: &mut Schema, base_pointer: &str) {
    subschema.remove("$schema");
    subschema.remove("$id");
    if let Some(Value::String(target)) = subschema.get_mut("$ref")
        && let Some(pointer) =
            target.strip_prefix('#').filter(|rest| rest.is_empty() || rest.starts_with('/'))
    {
        *target = format!("{base_pointer}{pointer}");
    }
}

/// Allows what the loader preprocesses before it checks types: a `$comment` in any object, and
/// `"${PORT}"` in place of a number, a boolean or an enum value.
fn allow_comments_and_variables(subschema: &mut Schema) {
    if subschema.get("additionalProperties").is_some() && subschema.get("patternProperties").is_none() {
        subschema.insert("patternProperties".into(), json!({ r"^\$comment$": true }));
    }
    let properties = subschema.get_mut("properties").and_then(Value::as_object_mut);
    for property in
        properties.into_iter().flat_map(Map::values_mut).filter(|property| is_constrained_scalar(property))
    {
        let mut widened = json!({});
        for (key, annotation) in property.as_object().into_iter().flatten() {
            if key == "description" || key == "default" {
                widened[key] = annotation.clone();
            }
        }
        widened["anyOf"] = json!([property.take(), { "$ref": "#/$defs/variable" }]);
        *property = widened;
    }
}

fn is_constrained_scalar(schema: &Value) -> bool {
    let iter_keyword = |key| schema[key].as_array().into_iter().flatten();
    let is_typed = iter_keyword("type")
        .chain([&schema["type"]])
        .any(|type_name| type_name == "integer" || type_name == "number" || type_name == "boolean");
    let has_constants = iter_keyword("oneOf").any(|variant| variant.get("const").is_some());
    is_typed
        || has_constants
        || schema.get("enum").is_some()
        || iter_keyword("anyOf").any(is_constrained_scalar)
}
