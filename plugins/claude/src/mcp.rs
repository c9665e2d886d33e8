//! Registers MCP servers with Claude Code, and enforces their tool filters.

use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::process::Child;
use a2a_host_sdk::{Environment, McpServer, Result, Turn};
use serde_json::{Map, Value, json};

use crate::control::{call, send_request};

/// Claude Code ignores a shorter tool timeout.
const MIN_TOOL_TIMEOUT_MS: u64 = 1000;

pub fn register_servers(child: &mut Child, environment: &Environment) -> Result<()> {
    if environment.mcp_servers.is_empty() {
        return Ok(());
    }
    let build_entry = |(name, server): (&String, &McpServer)| {
        let mut entry = json!(server.transport);
        if let Some(timeout_ms) = server.tool_timeout_ms {
            entry["timeout"] = timeout_ms.max(MIN_TOOL_TIMEOUT_MS).into();
        }
        (name.clone(), entry)
    };
    let servers: Map<String, Value> = environment.mcp_servers.iter().map(build_entry).collect();
    send_request(child, json!({ "subtype": "mcp_set_servers", "servers": servers }))
}

/// Claude Code supports only deny rules, so enforcing `enabledTools` requires each server's full tool list.
/// Returns false if the process has exited.
pub fn deny_unlisted_tools(child: &mut Child, turn: &Turn, environment: &Environment) -> Result<bool> {
    if environment.mcp_servers.values().all(|server| server.enabled_tools.is_none()) {
        return Ok(true);
    }
    let Some(status) = call(child, turn, json!({ "subtype": "mcp_status" }))? else { return Ok(false) };
    let offered = status["mcpServers"].items().iter().flat_map(|server| {
        server["tools"]
            .items()
            .iter()
            .map(|tool| qualify_tool_name(server["name"].text(), tool["name"].text()))
    });
    let deny: Vec<_> = offered.filter(|tool| is_unlisted_tool(environment, tool)).collect();
    let settings = json!({ "permissions": { "deny": deny } });
    Ok(call(child, turn, json!({ "subtype": "apply_flag_settings", "settings": settings }))?.is_some())
}

/// Whether `tool` belongs to a server whose `enabledTools` does not list it.
pub fn is_unlisted_tool(environment: &Environment, tool: &str) -> bool {
    let owners =
        environment.mcp_servers.iter().filter(|(name, _)| tool.starts_with(&qualify_tool_name(name, "")));
    owners.max_by_key(|(name, _)| name.len()).is_some_and(|(name, server)| {
        server.enabled_tools.as_ref().is_some_and(|enabled| {
            enabled.iter().all(|enabled_tool| qualify_tool_name(name, enabled_tool) != tool)
        })
    })
}

/// Returns Claude Code's name for `tool` of `server`.
pub fn qualify_tool_name(server: &str, tool: &str) -> String {
    format!(
        "mcp__{server}__{}",
        tool.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_")
    )
}
