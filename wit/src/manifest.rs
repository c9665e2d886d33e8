use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A plugin's self-description.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Manifest {
    /// Lower-case letters and digits, joined by single hyphens.
    pub name: String,
    pub version: String,
    pub description: String,
    /// The skills to list on the agent card. A message selects one with `metadata.skill`.
    pub skills: Vec<Skill>,
    /// A JSON Schema for the plugin's settings. A top-level property marked `writeOnly` is a secret.
    pub settings: Option<Value>,
    pub lifetime: Lifetime,
    /// The accepted media types, such as `text/plain` or `image/*`. Empty means any.
    pub input_modes: Vec<String>,
    /// Whether the plugin may answer with a message instead of a task.
    pub replies: bool,
    /// Commands that install the plugin's programs in `{folder}/bin`, for `a2a-host plugin setup`. They run
    /// unconfined, so the host offers them only for a bundled plugin.
    pub setup: Vec<Vec<String>>,
}

/// How long the host may reuse an instance, from the shortest scope to the longest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Lifetime {
    /// A fresh instance for each task.
    #[default]
    Task,
    /// One instance for each conversation.
    Session,
    /// Instances are reused for any task of the same caller.
    Caller,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Skill {
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    pub examples: Vec<String>,
    /// A JSON Schema that each data part of a message to this skill must match. External references are not
    /// allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Value>,
}
