//! Turns a JSON Schema validation error into a path and a reason.

use a2a_host_config::find_closest_match;
use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::{Map, Value};

#[derive(Debug)]
pub struct SchemaError {
    /// Relative to the validated value, such as `.model`. Empty for the value itself.
    pub path: String,
    pub reason: String,
}

/// What was validated, which selects the wording.
#[derive(Clone, Copy)]
pub enum Validated<'a> {
    SkillInput,
    /// The schema provides suggestions for an unknown key.
    Settings {
        schema: &'a Value,
    },
}

impl SchemaError {
    pub fn new(error: &ValidationError<'_>, validated: Validated<'_>) -> Self {
        let path = error.instance_path().as_str().replace('/', ".");
        let (path, reason) = match (error.kind(), validated) {
            (ValidationErrorKind::AdditionalProperties { unexpected }, Validated::Settings { schema }) => {
                let key = unexpected.first().map_or("", String::as_str);
                let object = error
                    .schema_path()
                    .as_str()
                    .rsplit_once('/')
                    .and_then(|(parent, _)| schema.pointer(parent));
                let properties = object.and_then(|object| object["properties"].as_object());
                let valid_keys: Vec<_> =
                    properties.into_iter().flat_map(Map::keys).map(String::as_str).collect();
                let reason = match find_closest_match(key, valid_keys.iter().copied()) {
                    Some(closest) => format!("unknown key; did you mean `{closest}`?"),
                    None => format!("unknown key; the valid ones are: {}", valid_keys.join(", ")),
                };
                (format!("{path}.{key}"), reason)
            }
            (ValidationErrorKind::Required { property }, _) => {
                let reason =
                    if let Validated::SkillInput = validated { "is required" } else { "it must be set" };
                (format!("{path}.{}", property.as_str().unwrap_or_default()), reason.into())
            }
            // An optional field is `anyOf` its own schema and null, and the first alternative has the useful error.
            (ValidationErrorKind::AnyOf { context }, _) if context.len() == 2 && !context[0].is_empty() => {
                return Self::new(&context[0][0], validated);
            }
            // The value is masked, because it may be a secret.
            _ => (path, error.masked_with("the value").to_string()),
        };
        Self { path, reason }
    }
}
