use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{McpServer, Memory};

/// The resources that the host has prepared for one instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Environment {
    /// The working directory of child processes. Set when the plugin has programs or requested a workspace.
    pub workspace: Option<String>,
    /// The `HOME` of child processes, private to the conversation and persistent across restarts. Set when
    /// the plugin has programs.
    pub home: Option<String>,
    /// A placeholder for each secret that has a value, by name.
    pub secrets: BTreeMap<String, String>,
    /// For each secret, by name, the loopback origin that child processes call instead of the secret's
    /// origin, such as `http://127.0.0.1:41000`. Set when the plugin has programs.
    pub relays: BTreeMap<String, String>,
    /// By name. Set when the plugin has programs.
    pub mcp_servers: BTreeMap<String, McpServer>,
    pub memory: Memory,
    /// The instance is prewarmed for a future conversation, so the plugin should start its program
    /// immediately.
    pub spare: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SpawnOptions {
    /// The child serves HTTP. The host allocates a port and substitutes it for `{port}` in the arguments.
    pub listen: bool,
    /// Has no effect: every child may open pseudo-terminals.
    pub terminal: bool,
    /// The child may only read the workspace.
    pub read_only: bool,
}
