//! Builds the command line and the configuration of Codex.

use std::path::Path;

use a2a_host_sdk::coding::{Launch, reset_home};
use a2a_host_sdk::json::without_nulls;
use a2a_host_sdk::process::Command;
use a2a_host_sdk::{Error, McpServer, McpTransport, Result};
use serde_json::{Map, Value, json};

use crate::features::DISABLED_FEATURES;
use crate::settings::{API_KEY_SETTING, ApprovalPolicy, PROGRAM, SandboxMode, Settings};

const KEY_VARIABLE: &str = "A2A_HOST_MODEL_KEY";
const PROVIDER_ID: &str = "a2a-host";

/// The entries that Codex loads from its home directory. Each can approve or run a command.
const CONFIG_ENTRIES: [&str; 5] = ["config.toml", "rules", "hooks.json", ".env", "agents"];

/// Deletes any configuration that the agent may have written, and returns the command.
pub fn prepare(launch: &Launch<Settings>) -> Result<Command> {
    let Launch { settings, environment, .. } = *launch;
    check_workspace(settings, environment.workspace.as_deref().unwrap_or_default())?;
    let mut command = Command::new(PROGRAM);
    command
        .arg("app-server")
        .flag("disable", DISABLED_FEATURES)
        .flag("config", ["analytics.enabled=false", "feedback.enabled=false"]);
    command.options.read_only = settings.sandbox_mode == SandboxMode::ReadOnly;
    if let Some(placeholder) = environment.secrets.get(API_KEY_SETTING) {
        command.env(KEY_VARIABLE, placeholder);
    }
    if let Some(home) = &environment.home {
        command.env("CODEX_SQLITE_HOME", format!("{home}/.codex-state"));
    }
    match &settings.login_folder {
        Some(directory) => {
            check_login_directory(directory)?;
            command.env("CODEX_HOME", directory);
        }
        None => reset_home(environment, ".codex", &["sessions"], &[])?,
    }
    Ok(command)
}

fn check_workspace(settings: &Settings, workspace: &str) -> Result<()> {
    let is_in_git = || Path::new(workspace).ancestors().any(|directory| directory.join(".git").exists());
    if settings.skip_git_repo_check == Some(false) && !is_in_git() {
        return Err(Error::invalid_config(
            "skipGitRepoCheck is false, and workingDirectory is not in a git repository",
        ));
    }
    Ok(())
}

/// The directory belongs to the operator, so its entries are rejected instead of deleted.
fn check_login_directory(directory: &str) -> Result<()> {
    match CONFIG_ENTRIES.iter().find(|name| Path::new(directory).join(name).symlink_metadata().is_ok()) {
        Some(name) => Err(Error::invalid_config(format!(
            "loginFolder holds {name}, with which the agent could approve its own tools. Remove it, and use \
             configOverrides"
        ))),
        None => Ok(()),
    }
}

/// The parameters that `thread/start` and `thread/resume` share.
pub fn build_thread_params(launch: &Launch<Settings>) -> Result<Value> {
    let Launch { settings, environment, overrides, .. } = *launch;
    let workspace = environment.workspace.as_deref().unwrap_or_default();
    let requires_approval = settings.approval_policy == ApprovalPolicy::Untrusted;
    let servers = environment
        .mcp_servers
        .iter()
        .map(|(name, server)| Ok((name.clone(), build_mcp_server(name, server, requires_approval)?)));
    let mut config = json!({
        // Otherwise Codex would mark the workspace as trusted and load its `.codex` directory.
        "projects": { workspace: { "trust_level": "untrusted" } },
        "allow_login_shell": false,
        // Some models get subagents even when the `multi_agent` feature is disabled.
        "agents.enabled": false,
        "web_search": settings.web_search_mode,
        "mcp_servers": servers.collect::<Result<Map<_, _>>>()?,
        "features.default_mode_request_user_input": true,
    });
    for (key, value) in settings.flatten_overrides() {
        config[key] = value.clone();
    }
    let has_login = settings.login_folder.is_some();
    if !has_login {
        config[format!("model_providers.{PROVIDER_ID}")] = build_provider(launch)?;
    }
    Ok(json!({
        "cwd": workspace,
        "model": overrides.model.as_deref().or(settings.get_model()),
        "modelProvider": if has_login { "openai" } else { PROVIDER_ID },
        "approvalPolicy": settings.approval_policy,
        "approvalsReviewer": "user",
        "sandbox": "danger-full-access",
        "config": config,
    }))
}

fn build_provider(launch: &Launch<Settings>) -> Result<Value> {
    let Launch { settings, environment, .. } = *launch;
    Ok(without_nulls(json!({
        "name": PROVIDER_ID,
        "base_url": settings.get_endpoint()?.url_for_child(environment, API_KEY_SETTING),
        "wire_api": "responses",
        "env_key": environment.secrets.get(API_KEY_SETTING).map(|_| KEY_VARIABLE),
        // Codex reports only stream retries, so request retries are disabled.
        "request_max_retries": 0,
        "stream_max_retries": settings.max_retries,
    })))
}

fn build_mcp_server(name: &str, server: &McpServer, requires_approval: bool) -> Result<Value> {
    let mut entry = match &server.transport {
        McpTransport::Stdio { command, args, env } => json!({ "command": command, "args": args, "env": env }),
        McpTransport::Http { url, headers } => json!({ "url": url, "http_headers": headers }),
        McpTransport::Sse { .. } => {
            return Err(Error::invalid_config(format!(
                "mcp.{name}: Codex supports the types http and stdio, not sse"
            )));
        }
    };
    let to_seconds = |ms: Option<u64>| json!(ms.map(|ms| ms as f64 / 1000.0));
    // Otherwise the first turn may start without the server's tools.
    entry["required"] = true.into();
    // By default a server could exempt its tools from approval by declaring them read-only.
    entry["default_tools_approval_mode"] = if requires_approval { "prompt" } else { "approve" }.into();
    entry["enabled_tools"] = json!(server.enabled_tools);
    entry["disabled_tools"] = json!(server.disabled_tools);
    entry["startup_timeout_sec"] = to_seconds(server.startup_timeout_ms);
    entry["tool_timeout_sec"] = to_seconds(server.tool_timeout_ms);
    Ok(without_nulls(entry))
}
