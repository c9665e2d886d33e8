//! a2a-wrapper's five backend blocks, each of which is shorthand for an entry of `backends`.

use serde_json::{Value, json};

use super::rewriter::{ConfigRewriter, SelectedBackend};
use crate::environment::EnvironmentVariables;
use crate::error::{CheckResult, KeyError};

struct BackendBlock {
    name: &'static str,
    port: u16,
    /// The keys in which an unbraced `$NAME` also expands.
    unbraced_keys: &'static [&'static str],
    /// Further such keys, which count as absent if they are empty or their variable is not set.
    optional_keys: &'static [&'static str],
    /// The keys of an MCP server in which an unbraced `$NAME` also expands.
    unbraced_mcp_keys: &'static [&'static str],
}

const DEFAULT_MCP_KEYS: &[&str] = &["args", "env", "headers"];

const BACKEND_BLOCKS: [BackendBlock; 5] = [
    BackendBlock {
        name: "copilot",
        port: 3000,
        unbraced_keys: &[],
        optional_keys: &[],
        unbraced_mcp_keys: DEFAULT_MCP_KEYS,
    },
    BackendBlock {
        name: "opencode",
        port: 3000,
        unbraced_keys: &[],
        optional_keys: &[],
        unbraced_mcp_keys: &["args", "env", "headers", "command", "environment"],
    },
    BackendBlock {
        name: "claude",
        port: 3030,
        unbraced_keys: &["workingDirectory", "additionalDirectories", "executablePathOverride"],
        optional_keys: &["model"],
        unbraced_mcp_keys: DEFAULT_MCP_KEYS,
    },
    BackendBlock {
        name: "codex",
        port: 3020,
        unbraced_keys: &["workingDirectory", "additionalDirectories"],
        optional_keys: &["model"],
        unbraced_mcp_keys: DEFAULT_MCP_KEYS,
    },
    BackendBlock {
        name: "antigravity",
        port: 3040,
        unbraced_keys: &["workspaces", "skillsPaths"],
        optional_keys: &[
            "workingDirectory",
            "model",
            "saveDir",
            "appDataDir",
            "conversationId",
            "pythonPath",
            "bridgePath",
            "provider.apiKey",
            "provider.project",
            "provider.location",
        ],
        unbraced_mcp_keys: &["args", "env", "headers", "command", "url"],
    },
];

/// Moves each block into `backends`, and returns whether the file has any.
pub(super) fn move_to_backends(rewriter: &mut ConfigRewriter<'_>) -> Result<bool, KeyError> {
    let present: Vec<_> = BACKEND_BLOCKS.iter().filter(|block| rewriter.get(block.name).is_some()).collect();
    for block in &present {
        let (name, entry) = (block.name, format!("backends.{}", block.name));
        rewriter.backend = Some(SelectedBackend { name: name.into(), plugin: name.into() });
        if rewriter.get(&entry).is_none() {
            rewriter.record_source(&entry, name);
        }
        rewriter.rename(name, "*")?;
        if let Some(Value::Object(config)) = rewriter.get("*") {
            config.retain(|_, value| !value.is_null() && *value != "");
        }
        add_braces_in_block(rewriter, block);
        // A plugin's secrets are never nested.
        rewriter.rename("*.provider.apiKey", "*.apiKey")?;
        rewriter.rename("*.provider.bearerToken", "*.bearerToken")?;
    }
    Ok(!present.is_empty())
}

fn add_braces_in_block(rewriter: &mut ConfigRewriter<'_>, block: &BackendBlock) {
    let variables = rewriter.variables;
    for key in block.unbraced_keys.iter().chain(block.optional_keys) {
        rewriter.get(&format!("*.{key}")).into_iter().for_each(|value| add_braces(value, variables));
    }
    rewriter
        .get("*.responseSchema")
        .filter(|schema| schema.is_string())
        .into_iter()
        .for_each(|schema| add_braces(schema, variables));
    for key in block.optional_keys.iter().map(|key| format!("*.{key}")) {
        let Some(Value::String(text)) = rewriter.get(&key).cloned() else { continue };
        let has_unset_variable =
            text.match_indices('$').any(|(offset, _)| !parse_variable_name(&text[offset + 1..]).is_empty());
        if has_unset_variable || rewriter.try_expand(&text).is_none_or(|text| text.is_empty()) {
            rewriter.take(&key);
        }
    }
    for server in iter_mcp_servers(rewriter) {
        let entries = server.as_object_mut().into_iter().flatten();
        entries
            .filter(|(key, _)| block.unbraced_mcp_keys.contains(&key.as_str()))
            .for_each(|(_, value)| add_braces(value, variables));
    }
}

fn iter_mcp_servers<'a>(rewriter: &'a mut ConfigRewriter<'_>) -> impl Iterator<Item = &'a mut Value> {
    rewriter.get("mcp").and_then(Value::as_object_mut).into_iter().flat_map(|servers| servers.values_mut())
}

/// Rewrites `$NAME` as `${NAME}` if the variable is set. Other references stay, for a shell to expand.
fn add_braces(value: &mut Value, variables: &EnvironmentVariables) {
    match value {
        Value::String(text) => {
            let mut segments = text.split('$');
            let mut braced = String::from(segments.next().unwrap_or_default());
            for segment in segments {
                let name = parse_variable_name(segment);
                match variables.get(name) {
                    Ok(Some(_)) if !braced.ends_with('$') => {
                        braced.extend(["${", name, "}", &segment[name.len()..]])
                    }
                    _ => braced.extend(["$", segment]),
                }
            }
            *text = braced;
        }
        Value::Array(items) => items.iter_mut().for_each(|item| add_braces(item, variables)),
        Value::Object(entries) => entries.values_mut().for_each(|entry| add_braces(entry, variables)),
        _ => {}
    }
}

fn parse_variable_name(text: &str) -> &str {
    let name = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
    if name.starts_with(|c: char| c.is_ascii_digit()) { "" } else { name }
}

/// The last step for a file with a backend block: moves out the host's keys, and sets a2a-wrapper's safe defaults.
pub(super) fn apply_wrapper_defaults(rewriter: &mut ConfigRewriter<'_>) -> CheckResult {
    rewriter.rename("*.contextFile", "context.file")?;
    rewriter.rename("*.contextPrompt", "context.prompt")?;
    // The variables of a server that is disabled need not be set.
    for server in iter_mcp_servers(rewriter).filter(|server| server["enabled"] == false) {
        *server = json!({ "type": server["type"], "enabled": false });
    }
    if let Some(block) = BACKEND_BLOCKS.iter().find(|block| rewriter.uses_plugin(block.name)) {
        rewriter.set_default("server.port", block.port);
    }
    rewriter.set_default("tasks.streamAnswer", false);
    rewriter.set_default("events.lifecycle", true);
    rewriter.set_default("events.usage", rewriter.uses_plugin("antigravity"));
    Ok(())
}
