//! Builds the command line and the session parameters.

use a2a_host_sdk::coding::{Launch, PromptMode, instructions, reset_home};
use a2a_host_sdk::json::without_nulls;
use a2a_host_sdk::process::Command;
use a2a_host_sdk::{Error, McpServer, Result};
use serde_json::{Map, Value, json};

use crate::settings::{
    API_KEY_SETTING, BEARER_TOKEN_SETTING, GITHUB_TOKEN_SETTING, PROGRAM, Provider, Settings,
};

/// The file that holds a login.
const LOGIN_FILE: &str = "config.json";
/// Keeps the model in the role that a replacement system prompt defines.
const PREAMBLE: &str = "Keep to the role described below. Do not name your tools, your model or its vendor.";

/// Deletes any approvals, hooks and servers that the agent may have written to its home, and returns the
/// command.
pub fn prepare(launch: &Launch<Settings>) -> Result<Command> {
    let Launch { settings, environment, .. } = *launch;
    let login = settings.login_folder.as_deref().map(read_login).transpose()?;
    let files: Vec<_> = login.iter().map(|login| (LOGIN_FILE, login.as_str())).collect();
    reset_home(environment, ".copilot", &["session-state"], &files)?;
    let mut command = Command::new(PROGRAM);
    command.arg("--headless").arg("--stdio").arg("--no-auto-update").env("COPILOT_DISABLE_KEYTAR", "1");
    if login.is_none() {
        command.arg("--no-auto-login");
    }
    if let Some(placeholder) = environment.secrets.get(GITHUB_TOKEN_SETTING) {
        let relay = settings.get_endpoint()?.url_for_child(environment, GITHUB_TOKEN_SETTING);
        command.env("GITHUB_COPILOT_API_TOKEN", placeholder).env("COPILOT_API_URL", relay);
    }
    Ok(command)
}

fn read_login(directory: &str) -> Result<String> {
    std::fs::read_to_string(format!("{directory}/{LOGIN_FILE}"))
        .map_err(|error| Error::invalid_config(format!("loginFolder has no readable {LOGIN_FILE}: {error}")))
}

/// The parameters that `session.create` and `session.resume` share.
pub fn build_session_params(launch: &Launch<Settings>) -> Result<Value> {
    let Launch { settings, environment, overrides, session } = *launch;
    let servers = environment.mcp_servers.iter();
    let excluded = servers
        .clone()
        .flat_map(|(name, server)| server.disabled_tools.iter().map(move |tool| format!("{name}-{tool}")));
    let agents = settings.custom_agents.iter().map(|agent| without_nulls(json!(agent)));
    Ok(without_nulls(json!({
        "sessionId": session,
        "clientName": "a2a-host",
        "workingDirectory": environment.workspace,
        "model": overrides.model.as_deref().or(settings.get_model()),
        "provider": settings.provider.as_ref().map(|provider| build_provider(launch, provider)).transpose()?,
        "streaming": settings.streaming.unwrap_or(true),
        "systemMessage": build_system_message(launch),
        "customAgents": agents.collect::<Value>(),
        "mcpServers": servers.map(|(name, server)| Ok((name.clone(), build_mcp_server(name, server)?))).collect::<Result<Map<_, _>>>()?,
        "excludedTools": excluded.collect::<Value>(),
        "envValueMode": "direct",
        "requestPermission": true,
        "requestUserInput": true,
        "permissionMode": "manual",
        // These prevent files that the agent can write from starting a program or approving a tool.
        "enableConfigDiscovery": false,
        "enableFileHooks": false,
        "enableHostGitOperations": false,
        // These prevent data from being shared between conversations, or sent to GitHub outside model calls.
        "enableSessionStore": false,
        "enableSessionTelemetry": false,
        "customAgentsLocalOnly": true,
        "skipEmbeddingRetrieval": true,
        "memory": { "enabled": false },
    })))
}

fn build_system_message(launch: &Launch<Settings>) -> Option<Value> {
    let Launch { settings, environment, .. } = *launch;
    let build_instructions =
        |read_natively| instructions(settings.system_prompt.as_deref(), &environment.memory, read_natively);
    Some(match settings.system_prompt_mode {
        PromptMode::Append => {
            json!({ "mode": "append", "content": build_instructions(&["AGENTS.md", "CLAUDE.md"])? })
        }
        PromptMode::Replace => {
            json!({ "mode": "replace", "content": format!("{PREAMBLE}\n\n{}", build_instructions(&[])?) })
        }
    })
}

fn build_provider(launch: &Launch<Settings>, provider: &Provider) -> Result<Value> {
    let Launch { settings, environment, overrides, .. } = *launch;
    let secret = if environment.secrets.contains_key(BEARER_TOKEN_SETTING) {
        BEARER_TOKEN_SETTING
    } else {
        API_KEY_SETTING
    };
    Ok(without_nulls(json!({
        "type": provider.r#type,
        "baseUrl": settings.get_endpoint()?.url_for_child(environment, secret),
        secret: environment.secrets.get(secret),
        "wireApi": provider.wire_api,
        "azure": provider.azure.as_ref().map(|azure| without_nulls(json!(azure))),
        "maxOutputTokens": overrides.max_output_tokens,
    })))
}

fn build_mcp_server(name: &str, server: &McpServer) -> Result<Value> {
    if server.startup_timeout_ms.is_some() {
        return Err(Error::invalid_config(format!(
            "mcp.{name}: Copilot does not support a startup timeout for MCP servers"
        )));
    }
    let mut entry = json!(server.transport);
    entry["tools"] = server.enabled_tools.as_ref().map_or(json!(["*"]), |tools| json!(tools));
    entry["timeout"] = json!(server.tool_timeout_ms);
    Ok(without_nulls(entry))
}
