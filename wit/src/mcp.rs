use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// An MCP server that the plugin passes to its program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct McpServer {
    pub transport: McpTransport,
    /// If set, no other tool may be offered. A plugin that cannot filter tools must fail to start.
    #[serde(default)]
    pub enabled_tools: Option<Vec<String>>,
    #[serde(default)]
    pub disabled_tools: Vec<String>,
    #[serde(default)]
    pub startup_timeout_ms: Option<u64>,
    #[serde(default)]
    pub tool_timeout_ms: Option<u64>,
}

impl McpServer {
    /// The longer of the two timeouts, for a program that has one timeout for startup and tool calls.
    pub fn get_combined_timeout_ms(&self) -> Option<u64> {
        self.tool_timeout_ms.max(self.startup_timeout_ms)
    }
}

/// Each `url` is reachable from child processes, and `headers` hold placeholders instead of secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum McpTransport {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: String, headers: BTreeMap<String, String> },
    Sse { url: String, headers: BTreeMap<String, String> },
}
