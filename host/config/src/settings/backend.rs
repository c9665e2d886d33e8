//! The entries of `backends` and `skills`, and the confinement of child processes.

use std::collections::BTreeMap;

use a2a_host_contract::Lifetime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ProviderSettings;

/// One entry of `backends` or `skills`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct BackendSettings {
    /// The entry's key by default.
    pub plugin: Option<String>,
    /// The plugin's own settings, checked against its schema.
    pub config: Map<String, Value>,
    /// The lifetime of an instance. It can only be shorter than the manifest's.
    #[schemars(with = "Option<String>", extend("enum" = ["task", "session", "caller", null]))]
    pub lifetime: Option<Lifetime>,
    pub grants: Option<Grants>,
    pub limits: PluginLimits,
    pub provider: Option<ProviderSettings>,
}

/// The permissions that the operator grants to the plugin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Grants {
    /// The origins that the plugin may call.
    pub http: Vec<String>,
    /// The programs that the plugin may run, as names or absolute paths.
    pub programs: Vec<String>,
    pub folders: DirectoryGrants,
    /// For each secret's name, the one origin that it may be sent to.
    pub secrets: BTreeMap<String, String>,
    pub backends: Vec<String>,
    /// Keys of `mcp`, and `a2a-subagents`. Only a plugin that runs a program can use `mcp` and `memory`.
    pub mcp: Vec<String>,
    pub memory: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct DirectoryGrants {
    pub read: Vec<String>,
    pub write: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PluginLimits {
    /// For each instance.
    pub memory_mb: usize,
    /// For each call into the plugin.
    pub cpu_ms: u64,
    /// For each task; `timeouts.prompt` or `timeouts.skill` by default. 0 is unlimited.
    pub wall_ms: Option<u64>,
    /// For each task.
    pub output_mb: usize,
    /// For each instance.
    pub handles: usize,
    /// For each instance.
    pub children: usize,
    pub concurrent_tasks: usize,
    /// The memory of all of a conversation's processes. Half of the machine's by default, and at least 2048. 0 is unlimited.
    pub process_memory_mb: Option<u64>,
    /// The number of a conversation's processes. 0 is unlimited.
    pub process_count: u64,
    /// The disk space of a conversation's files. 0 is unlimited.
    pub disk_mb: u64,
}

impl Default for PluginLimits {
    fn default() -> Self {
        Self {
            memory_mb: 256,
            cpu_ms: 30_000,
            wall_ms: None,
            output_mb: 128,
            handles: 256,
            children: 4,
            concurrent_tasks: 256,
            process_memory_mb: None,
            process_count: 1024,
            disk_mb: 32_768,
        }
    }
}

/// How programs that plugins start are confined.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ChildSettings {
    pub confinement: Confinement,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Confinement {
    /// The host confines child processes, and refuses to start them if the kernel lacks the support.
    #[default]
    Required,
    /// Child processes run with all the privileges of the host's user.
    None,
    /// Child processes run under this command, which receives the program and its arguments.
    Wrapper(Vec<String>),
}
