use a2a_host_sdk::Result;
use a2a_host_sdk::coding::{Launch, instructions};
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::process::{Child, Command};
use serde::Serialize;
use serde_json::json;

use crate::control::send_request;
use crate::mcp::{qualify_tool_name, register_servers};
use crate::settings::{API_KEY_SETTING, OutputFormat, PROGRAM, SettingSource, Settings};

pub fn build_command(launch: &Launch<Settings>) -> Result<Command> {
    let Launch { settings, environment, overrides, session } = *launch;
    let mut command = Command::new(PROGRAM);
    let sources: Vec<_> = settings.setting_sources.iter().map(format_flag_value).collect();
    // A resumed session would keep its last model, which may have been a router's override for one task.
    let default_model = session.filter(|_| sources.is_empty()).map(|_| "default");
    let configured = settings.model.as_deref().filter(|model| !["", "auto"].contains(model));
    let model = overrides.model.as_deref().or(configured).or(default_model);
    let servers = &environment.mcp_servers;
    let disabled_mcp_tools = servers
        .iter()
        .flat_map(|(name, server)| server.disabled_tools.iter().map(|tool| qualify_tool_name(name, tool)));
    command
        .arg("--print")
        .arg("--input-format=stream-json")
        .arg("--output-format=stream-json")
        .arg("--verbose")
        .arg("--include-partial-messages")
        .arg("--permission-prompt-tool=stdio")
        // These three flags prevent files that the agent can write from granting it permissions.
        .arg("--strict-mcp-config")
        .flag("setting-sources", [sources.join(",")])
        .flag("permission-mode", [format_flag_value(&settings.permission_mode)])
        // Otherwise a resumed session keeps its original system prompt after the settings change.
        .arg("--system-prompt-snapshot=off")
        .flag("system-prompt", &settings.custom_system_prompt)
        .flag("resume", session)
        .flag("model", model)
        .flag("fallback-model", &settings.fallback_model)
        .flag("effort", settings.effort.as_ref().map(format_flag_value))
        .flag("allowedTools", &settings.allowed_tools)
        .flag("disallowedTools", &settings.disallowed_tools)
        .flag("disallowedTools", disabled_mcp_tools)
        .flag("add-dir", &settings.additional_directories)
        .flag("add-dir", environment.memory.skills.iter().map(|skill| &skill.path))
        .flag("max-turns", settings.max_turns)
        .flag("max-budget-usd", settings.max_budget_usd)
        .flag(
            "json-schema",
            settings.output_format.iter().map(|OutputFormat::JsonSchema { schema }| json!(schema)),
        )
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        // Otherwise the model receives only the names of MCP tools, and must search for their schemas.
        .env("ENABLE_TOOL_SEARCH", "false")
        // A background command would start a turn outside any task.
        .env("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
    if let Some(thinking) = &settings.thinking {
        // The type would override a budget, and a budget implies `enabled`.
        command
            .flag("thinking", thinking.budget_tokens.is_none().then(|| format_flag_value(&thinking.r#type)))
            .flag("max-thinking-tokens", thinking.budget_tokens)
            .flag("thinking-display", thinking.display.as_ref().map(format_flag_value));
    }
    // Claude Code has one startup timeout for all servers.
    if let Some(timeout_ms) = servers.values().filter_map(|server| server.startup_timeout_ms).max() {
        command.env("MCP_TIMEOUT", timeout_ms.to_string());
    }
    if let Some(retries) = settings.max_retries {
        command.env("CLAUDE_CODE_MAX_RETRIES", retries.to_string());
    }
    if let Some(tokens) = overrides.max_output_tokens {
        command.env("CLAUDE_CODE_MAX_OUTPUT_TOKENS", tokens.to_string());
    }
    if let Some(directory) = &settings.login_folder {
        command.env("CLAUDE_CONFIG_DIR", directory);
    }
    if let Some(placeholder) = environment.secrets.get(API_KEY_SETTING) {
        let relay = settings.get_endpoint()?.url_for_child(environment, API_KEY_SETTING);
        command.env("ANTHROPIC_API_KEY", placeholder).env("ANTHROPIC_BASE_URL", relay);
    }
    Ok(command)
}

/// Returns the serialized name of `choice`, which is also its spelling as a flag value.
fn format_flag_value(choice: &impl Serialize) -> String {
    json!(choice).text().into()
}

/// Sends the instructions and MCP servers over stdin, because other users can read a command line and one
/// argument is limited to 128 KB. Claude Code handles its input in order, so no response is awaited.
pub fn send_initial_requests(child: &mut Child, launch: &Launch<Settings>) -> Result<()> {
    let Launch { settings, environment, .. } = *launch;
    let read_natively: &[&str] =
        if settings.setting_sources.contains(&SettingSource::Project) { &["CLAUDE.md"] } else { &[] };
    if let Some(text) =
        instructions(settings.system_prompt_append.as_deref(), &environment.memory, read_natively)
    {
        send_request(child, json!({ "subtype": "initialize", "appendSystemPrompt": text }))?;
    }
    register_servers(child, environment)
}
