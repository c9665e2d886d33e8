use std::hash::{BuildHasher, RandomState};

use a2a_host_sdk::coding::{Agent, Ending, INTERRUPT_PATIENCE, Launch};
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::process::Child;
use a2a_host_sdk::prompt::Input;
use a2a_host_sdk::sse::Events;
use a2a_host_sdk::{Error, Manifest, McpServer, McpTransport, Needs, Result, Timer, Turn, manifest};
use serde_json::{Value, json};

use crate::api::{Api, is_not_found};
use crate::exchange::Exchange;
use crate::prompt::build_prompt_body;
use crate::settings::{PASSWORD_SETTING, Settings};
use crate::{launch, permissions};

pub struct OpenCode {
    api: Api,
    /// None for an external server.
    child: Option<Child>,
    /// The session's id, and the permission rules that must be last in the session's rule list.
    session: Option<(String, Vec<Value>)>,
}

impl Agent for OpenCode {
    type Settings = Settings;

    fn manifest() -> Manifest {
        manifest!("opencode")
    }

    fn needs(settings: &Settings) -> Result<Needs> {
        settings.needs()
    }

    fn start(launch: &Launch<Settings>) -> Result<Self> {
        let Launch { settings, environment, .. } = launch;
        let directory = environment.workspace.as_deref().or(settings.project_directory.as_deref());
        if let Some(server) = settings.get_external_server()? {
            let password = environment.secrets.get(PASSWORD_SETTING).map(String::as_str);
            let api =
                Api::new(server.origin + &server.path, directory, settings.username.as_deref(), password);
            return Ok(Self { api, child: None, session: None });
        }
        // The hasher's key is 128 bits from the system's random source.
        let random = RandomState::new();
        let password = format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1));
        let child = launch::build_command(launch, &password)?.spawn()?;
        let url = format!("http://127.0.0.1:{}", child.port().unwrap_or_default());
        Ok(Self { api: Api::new(url, directory, None, Some(&password)), child: Some(child), session: None })
    }

    fn prompt(&mut self, launch: &Launch<Settings>, turn: &Turn, inputs: Vec<Input>) -> Result<Ending> {
        let (session, events) = match self.prepare_session(launch, turn) {
            Ok(ready) => ready,
            // An external server may recover with the session intact, so only a 404 replaces the session.
            Err(error) if self.child.is_none() && !is_not_found(&error) => return Err(error),
            Err(error) => return Ok(Ending::NeverBegan(error)),
        };
        let ending = self
            .api
            .post(turn, &format!("/session/{session}/prompt_async"), &build_prompt_body(launch, inputs))
            .and_then(|_| turn.save_state(&session))
            .and_then(|()| Exchange::new(&self.api, launch.settings, turn, &session).run(events));
        if ending.is_err() {
            // A failure to abort is ignored, because the turn's error is more informative.
            let abort = self.api.build_request("POST", &format!("/session/{session}/abort"), None);
            let _ = abort.send_until(&Timer::after(INTERRUPT_PATIENCE));
        }
        ending.map(Ending::Finished)
    }

    fn child(&mut self) -> Option<&mut Child> {
        None
    }
}

impl OpenCode {
    /// Opens the session, enforces its permission rules, registers the MCP servers, and subscribes to events.
    fn prepare_session(&mut self, launch: &Launch<Settings>, turn: &Turn) -> Result<(String, Events)> {
        let (id, rules) = self.session.take().map_or_else(|| self.open_session(launch, turn), Ok)?;
        // A session's stored rules take precedence over all others, and the agent can write the store.
        let path = format!("/session/{id}");
        if !self.api.get(turn, &path)?["permission"].items().ends_with(&rules) {
            self.api.call(turn, "PATCH", &path, Some(&json!({ "permission": rules })))?;
        }
        // An external server loses its MCP registrations when it restarts.
        let servers = &launch.environment.mcp_servers;
        let server_statuses = if servers.is_empty() { Value::Null } else { self.api.get(turn, "/mcp")? };
        for (name, server) in
            servers.iter().filter(|(name, _)| server_statuses[name]["status"] != "connected")
        {
            let status =
                self.api.post(turn, "/mcp", &json!({ "name": name, "config": build_mcp_config(server) }))?;
            if status[name]["status"] != "connected" {
                turn.progress(&format!("The MCP server {name} is not available."))?;
            }
        }
        self.session = Some((id.clone(), rules));
        Ok((id, self.api.subscribe(turn)?))
    }

    fn open_session(&mut self, launch: &Launch<Settings>, turn: &Turn) -> Result<(String, Vec<Value>)> {
        if let Some(child) = &mut self.child {
            while !child
                .read_line(turn)?
                .ok_or_else(|| child.ended_early("OpenCode"))?
                .contains("listening on")
            {}
        }
        // The default agent comes first.
        let (agents, requested_agent) = (self.api.get(turn, "/agent")?, launch.settings.agent.as_deref());
        let agent =
            agents.items().iter().find(|agent| requested_agent.is_none_or(|name| agent["name"] == name));
        let create_unknown_agent_error = || {
            Error::invalid_config(format!(
                "agent: OpenCode has no agent named {}",
                requested_agent.unwrap_or_default()
            ))
        };
        let agent_rules = agent.ok_or_else(create_unknown_agent_error)?["permission"].items();
        let mut rules = if self.child.is_some() {
            agent_rules.to_vec()
        } else {
            permissions::restrict_rules(agent_rules)
        };
        rules.extend(permissions::build_tool_filters(&launch.environment.mcp_servers));

        if let Some(saved) = launch.session {
            if self.child.is_none() {
                // A killed host may have left a turn running.
                self.api.call(turn, "POST", &format!("/session/{saved}/abort"), None)?;
            }
            return Ok((saved.into(), rules));
        }
        let prefix = launch.settings.title_prefix.as_deref().unwrap_or("A2A Session");
        let title = format!("{prefix} - {}", turn.info()?.context_id);
        let created = self.api.post(turn, "/session", &json!({ "title": title, "permission": rules }))?;
        Ok((created["id"].text().into(), rules))
    }
}

fn build_mcp_config(server: &McpServer) -> Value {
    let mut config = match &server.transport {
        McpTransport::Stdio { command, args, env } => {
            let command_line: Vec<_> = [command].into_iter().chain(args).collect();
            json!({ "type": "local", "command": command_line, "environment": env })
        }
        McpTransport::Http { url, headers } | McpTransport::Sse { url, headers } => {
            json!({ "type": "remote", "url": url, "headers": headers, "oauth": false })
        }
    };
    if let Some(timeout) = server.get_combined_timeout_ms() {
        config["timeout"] = timeout.into();
    }
    config
}
