use std::collections::BTreeMap;
use std::time::Duration;

use a2a_host_sdk::coding::{Agent, Ending, Launch, instructions, reset_home};
use a2a_host_sdk::process::{Child, Command};
use a2a_host_sdk::prompt::Input;
use a2a_host_sdk::{Error, Manifest, McpServer, McpTransport, Needs, Result, Turn, manifest};
use a2a_host_sdk_acp::{Client, Habits, Plan};
use serde_json::{Value, json};

use crate::settings::{API_KEY_SETTING, PROGRAM, Settings, UsageScope};
use crate::{gemini, project_settings};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Acp(Client);

impl Agent for Acp {
    type Settings = Settings;

    fn manifest() -> Manifest {
        manifest!("acp")
    }

    fn needs(settings: &Settings) -> Result<Needs> {
        settings.needs()
    }

    fn start(launch: &Launch<Settings>) -> Result<Self> {
        let Launch { settings, environment, .. } = launch;
        let mut command = Command::new(PROGRAM);
        command.options.terminal = settings.terminal;
        let untrusted_path = project_settings::find_untrusted(settings, environment);
        let mut variables = settings.get_variables();
        let name = if settings.is_gemini() {
            gemini::prepare(launch, untrusted_path.as_deref(), &mut command, &mut variables)?;
            "Gemini CLI"
        } else {
            if let Some(path) = untrusted_path {
                return Err(project_settings::create_error(&path, "this agent may load that file"));
            }
            settings.reset.iter().try_for_each(|path| reset_home(environment, path, &[], &[]))?;
            "The agent"
        };
        let url =
            settings.get_endpoint()?.map(|endpoint| endpoint.url_for_child(environment, API_KEY_SETTING));
        let key = environment.secrets.get(API_KEY_SETTING).map_or("", String::as_str);
        let substitute = |text: &String| {
            text.replace("{baseUrl}", url.as_deref().unwrap_or_default()).replace("{apiKey}", key)
        };
        command.args.extend(settings.args.iter().map(substitute));
        command.env.extend(variables.iter().map(|(name, value)| (name.clone(), substitute(value))));
        let habits = Habits { has_running_usage: settings.usage == UsageScope::Process, ..Habits::default() };
        Client::start(&command, name, habits).map(Self)
    }

    fn prompt(&mut self, launch: &Launch<Settings>, turn: &Turn, inputs: Vec<Input>) -> Result<Ending> {
        let Launch { settings, environment, overrides, session } = launch;
        let mut plan = Plan {
            params: json!({ "cwd": environment.workspace, "mcpServers": [] }),
            saved: *session,
            model: None,
            mode: settings.mode.as_deref(),
            preamble: None,
            patience: STARTUP_TIMEOUT,
        };
        // Gemini CLI receives these at startup through its own settings, which support more options than the
        // protocol.
        if !settings.is_gemini() {
            plan.params["mcpServers"] =
                environment.mcp_servers.iter().map(build_mcp_server).collect::<Result<_>>()?;
            plan.model = overrides.model.as_deref().or(settings.model.as_deref());
            plan.preamble = instructions(settings.system_prompt.as_deref(), &environment.memory, &[]);
        }
        self.0.prompt(turn, plan, inputs)
    }

    fn child(&mut self) -> Option<&mut Child> {
        Some(self.0.child())
    }
}

fn build_mcp_server((name, server): (&String, &McpServer)) -> Result<Value> {
    if server.enabled_tools.is_some() || !server.disabled_tools.is_empty() {
        return Err(Error::invalid_config(format!(
            "mcp.{name}: the Agent Client Protocol does not support enabledTools or disabledTools"
        )));
    }
    let build_pairs = |map: &BTreeMap<String, String>| -> Value {
        map.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
    };
    let build_remote_server = |kind, url, headers| json!({ "type": kind, "name": name, "url": url, "headers": build_pairs(headers) });
    Ok(match &server.transport {
        McpTransport::Stdio { command, args, env } => {
            json!({ "name": name, "command": command, "args": args, "env": build_pairs(env) })
        }
        McpTransport::Http { url, headers } => build_remote_server("http", url, headers),
        McpTransport::Sse { url, headers } => build_remote_server("sse", url, headers),
    })
}
