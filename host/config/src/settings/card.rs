//! The `agentCard` block.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct CardSettings {
    pub name: String,
    /// Defaults to the value in the backend's manifest.
    pub description: Option<String>,
    pub version: String,
    pub provider: Option<CardProvider>,
    pub documentation_url: Option<String>,
    pub icon_url: Option<String>,
    /// Listed beside the plugins' skills, and served by the default backend.
    pub skills: Vec<CardSkill>,
    /// Defaults to the value in the backend's manifest.
    pub default_input_modes: Option<Vec<String>>,
    pub default_output_modes: Option<Vec<String>>,
    pub streaming: bool,
    pub push_notifications: bool,
    pub extensions: Vec<CardExtension>,
    /// What an authenticated caller sees in addition to the public card.
    pub extended: Option<ExtendedCard>,
    pub signing: Option<SigningSettings>,
}

impl Default for CardSettings {
    fn default() -> Self {
        Self {
            name: "a2a-host".into(),
            description: None,
            version: "1.0.0".into(),
            provider: None,
            documentation_url: None,
            icon_url: None,
            skills: Vec::new(),
            default_input_modes: None,
            default_output_modes: None,
            streaming: true,
            push_notifications: true,
            extensions: Vec::new(),
            extended: None,
            signing: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct CardProvider {
    pub organization: String,
    pub url: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CardSkill {
    pub id: String,
    pub name: String,
    pub description: String,
    #[serde(default)]
    pub tags: Vec<String>,
    #[serde(default)]
    pub examples: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CardExtension {
    pub uri: String,
    pub description: Option<String>,
    #[serde(default)]
    pub required: bool,
    pub params: Option<Map<String, Value>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ExtendedCard {
    pub description: Option<String>,
    pub skills: Vec<CardSkill>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SigningSettings {
    /// A private JWK, in a file or as text.
    pub key_file: Option<PathBuf>,
    pub key: Option<String>,
    /// The key's own `kid`, or else its thumbprint, by default.
    pub key_id: Option<String>,
}
