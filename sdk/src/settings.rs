use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

/// The settings of a plugin that has none.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoSettings {}

/// A secret setting. It holds a placeholder, which the host replaces in the headers of requests to
/// the origin of the [`SecretNeed`](crate::SecretNeed) that has the setting's name.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Secret(String);

impl Secret {
    pub fn placeholder(&self) -> &str {
        &self.0
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "writeOnly": true })
    }
}
