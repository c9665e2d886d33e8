//! Configures Gemini CLI to request permission before it acts.

use std::collections::BTreeMap;

use a2a_host_sdk::coding::{Launch, instructions, reset_home};
use a2a_host_sdk::process::Command;
use a2a_host_sdk::{McpServer, McpTransport, Result};
use serde_json::{Map, Value, json};

use crate::project_settings;
use crate::settings::{GEMINI_TRUST_VARIABLE, Settings};

/// The entries in which Gemini CLI stores sessions and workspace identifiers.
const RETAINED_ENTRIES: [&str; 3] = ["tmp", "history", "projects.json"];

/// This policy takes precedence over a repository's settings. A rule with an `argsPattern` also applies to
/// commands that Gemini CLI would otherwise classify as safe.
const POLICY: &str = r#"
[[rule]]
toolName = ["run_shell_command", "write_file", "replace", "web_fetch", "mcp_*"]
argsPattern = "."
decision = "ask_user"
priority = 900
modes = ["default"]
"#;

/// `untrusted_path` names settings in the workspace that Gemini CLI must not load.
pub fn prepare(
    launch: &Launch<Settings>,
    untrusted_path: Option<&str>,
    command: &mut Command,
    variables: &mut BTreeMap<String, String>,
) -> Result<()> {
    let Launch { settings, environment, overrides, .. } = launch;
    let mut memory =
        instructions(settings.system_prompt.as_deref(), &environment.memory, &[]).unwrap_or_default();
    if let Some(path) = untrusted_path {
        let has_lenient_mode =
            settings.mode.as_deref().is_some_and(|mode| !["default", "plan"].contains(&mode));
        if has_lenient_mode || !environment.mcp_servers.is_empty() {
            let reason =
                "Gemini CLI allows MCP servers and this mode only in a workspace whose settings it loads";
            return Err(project_settings::create_error(path, reason));
        }
        variables.insert(GEMINI_TRUST_VARIABLE.into(), "false".into());
        // Gemini CLI does not read GEMINI.md in an untrusted workspace.
        let file = environment.workspace.as_ref().map(|workspace| format!("{workspace}/GEMINI.md"));
        if let Some(text) = file.and_then(|file| std::fs::read_to_string(file).ok()) {
            memory += &format!("\n\n# The repository's GEMINI.md\n\n{text}");
        }
    }
    let servers: Map<_, _> = environment
        .mcp_servers
        .iter()
        .map(|(name, server)| (name.clone(), build_mcp_server(server)))
        .collect();
    let mut user_settings = json!({
        "security": { "auth": { "selectedType": "gemini-api-key" } },
        "privacy": { "usageStatisticsEnabled": false },
        "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false },
        // The agent can write a `.env`, whose variables can point to other settings files.
        "advanced": { "ignoreLocalEnv": true },
        // A repository's hooks would run without approval. Only a root-owned settings file could take
        // precedence over the repository's.
        "hooksConfig": { "enabled": false },
        // Commands run on pipes, because no caller can type into an interactive shell.
        "tools": { "shell": { "enableInteractiveShell": false } },
        "mcpServers": servers,
    });
    if let Some(retries) = settings.max_retries {
        user_settings["general"]["maxAttempts"] = (retries + 1).into();
    }
    let files =
        [("settings.json", &*user_settings.to_string()), ("GEMINI.md", &memory), ("ask.toml", POLICY)];
    reset_home(environment, ".gemini", &RETAINED_ENTRIES, &files)?;
    reset_home(environment, ".env", &[], &[])?;
    command
        .arg("--acp")
        .arg("--approval-mode=default")
        .flag("admin-policy", environment.home.iter().map(|home| format!("{home}/.gemini/ask.toml")))
        .flag("model", overrides.model.as_ref().or(settings.model.as_ref()));
    Ok(())
}

fn build_mcp_server(server: &McpServer) -> Value {
    let mut entry = match &server.transport {
        McpTransport::Stdio { command, args, env } => json!({ "command": command, "args": args, "env": env }),
        McpTransport::Http { url, headers } => json!({ "type": "http", "url": url, "headers": headers }),
        McpTransport::Sse { url, headers } => json!({ "type": "sse", "url": url, "headers": headers }),
    };
    entry["excludeTools"] = json!(server.disabled_tools);
    if let Some(tools) = &server.enabled_tools {
        entry["includeTools"] = json!(tools);
    }
    if let Some(timeout) = server.get_combined_timeout_ms() {
        entry["timeout"] = timeout.into();
    }
    entry
}
