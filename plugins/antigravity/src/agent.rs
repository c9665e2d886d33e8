use std::time::Duration;

use a2a_host_sdk::coding::{Agent, Ending, Launch, chosen_model, instructions, reset_home};
use a2a_host_sdk::process::{Child, Command};
use a2a_host_sdk::prompt::Input;
use a2a_host_sdk::{Error, Manifest, McpServer, McpTransport, Needs, Result, Turn, manifest};
use a2a_host_sdk_acp::{Client, Habits, Plan};
use serde_json::{Value, json};

use crate::settings::{API_KEY_SETTING, PROGRAM, Settings};

const BRIDGE: &str = include_str!("../bridge.py");
const REQUIREMENTS: &str = include_str!("../requirements.txt");
const DEFAULT_STARTUP_TIMEOUT_MS: u64 = 60_000;

pub struct Antigravity(Client);

impl Agent for Antigravity {
    type Settings = Settings;

    fn manifest() -> Manifest {
        let install = format!("{{folder}}/bin/pip install {REQUIREMENTS}");
        let split_command = |command: &str| command.split_whitespace().map(String::from).collect();
        Manifest {
            setup: vec![split_command("python3 -m venv {folder}"), split_command(&install)],
            ..manifest!("antigravity")
        }
    }

    fn needs(settings: &Settings) -> Result<Needs> {
        settings.needs()
    }

    fn start(launch: &Launch<Settings>) -> Result<Self> {
        reset_home(launch.environment, ".gemini", &[], &[])?;
        let mut command = Command::new(PROGRAM);
        // In isolated mode Python imports nothing from the workspace or the home, which the agent can write.
        command.arg("-I").arg("-c").arg(BRIDGE).options.terminal = true;
        Client::start(&command, "Antigravity", Habits { hears_reasons: true, ..Habits::default() }).map(Self)
    }

    fn prompt(&mut self, launch: &Launch<Settings>, turn: &Turn, inputs: Vec<Input>) -> Result<Ending> {
        let plan = Plan {
            params: json!({ "cwd": launch.environment.workspace, "mcpServers": [], "_meta": build_bridge_options(launch)? }),
            saved: launch.session,
            model: None,
            mode: None,
            preamble: None,
            patience: Duration::from_millis(
                launch.settings.bridge_startup.map_or(DEFAULT_STARTUP_TIMEOUT_MS, u64::from),
            ),
        };
        self.0.prompt(turn, plan, inputs)
    }

    fn child(&mut self) -> Option<&mut Child> {
        Some(self.0.child())
    }
}

/// The options from which the bridge builds the SDK's configuration.
fn build_bridge_options(launch: &Launch<Settings>) -> Result<Value> {
    let Launch { settings, environment, overrides, .. } = launch;
    let home = environment.home.as_deref().unwrap_or_default();
    let servers = environment.mcp_servers.iter().map(build_mcp_server);
    Ok(json!({
        "baseUrl": settings.get_endpoint()?.url_for_child(environment, API_KEY_SETTING),
        "apiKey": environment.secrets.get(API_KEY_SETTING),
        "model": overrides.model.as_deref().or(chosen_model(settings.model.as_deref())),
        "maxOutputTokens": overrides.max_output_tokens,
        "maxRetries": settings.max_retries,
        "instructions": instructions(settings.system_instructions.as_deref(), &environment.memory, &[]),
        "workspaces": environment.workspace.iter().chain(settings.list_additional_workspaces()).collect::<Vec<_>>(),
        "readable": environment.memory.skills.iter().map(|skill| &skill.path).collect::<Vec<_>>(),
        "saveDir": settings.save_dir.clone().unwrap_or_else(|| format!("{home}/antigravity/sessions")),
        "appDataDir": settings.app_data_dir.clone().unwrap_or_else(|| format!("{home}/antigravity/data")),
        "skillsPaths": settings.skills_paths,
        "responseSchema": settings.parse_response_schema()?,
        "capabilities": settings.capabilities,
        "rules": settings.policies.get_rules(),
        "mcpServers": servers.collect::<Result<Vec<_>>>()?,
    }))
}

/// Builds the SDK's `McpServerConfig`, which accepts either enabled or disabled tools, but not both.
fn build_mcp_server((name, server): (&String, &McpServer)) -> Result<Value> {
    if matches!(server.transport, McpTransport::Sse { .. }) {
        return Err(Error::invalid_config(format!(
            "mcp.{name}: Antigravity does not support servers of the type sse"
        )));
    }
    let mut entry = json!(server.transport);
    entry["name"] = json!(name);
    let timeout = server.get_combined_timeout_ms();
    entry["timeout_seconds"] = json!(timeout.map(|ms| ms.div_ceil(1000)));
    match &server.enabled_tools {
        None => entry["disabled_tools"] = json!(server.disabled_tools),
        Some(enabled) => {
            let remaining_tools: Vec<_> =
                enabled.iter().filter(|tool| !server.disabled_tools.contains(tool)).collect();
            // The SDK treats an empty list as all tools.
            if remaining_tools.is_empty() {
                return Err(Error::invalid_config(format!(
                    "mcp.{name}: enabledTools and disabledTools leave no tool enabled"
                )));
            }
            entry["enabled_tools"] = json!(remaining_tools);
        }
    }
    Ok(entry)
}
