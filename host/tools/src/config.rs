//! The MCP servers, memory and sub-agents that one backend may use.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use a2a_host_config::{Grants, SUB_AGENT_SERVER, Settings, SubAgentSettings};
use a2a_host_contract::{Environment, McpServer, McpTransport};
use a2a_host_domain::credentials::{find_credential, find_url_password};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_process::{ProcessSandbox, find_program};
use a2a_host_runtime::paths::normalize_path;

use crate::mcp_proxy::{McpProxy, RemoteServer};
use crate::memory::{ConfigProblem, ConfiguredMemory, PathPolicy};
use crate::probe::{ProbeCache, ProbeError, probe_local_server};

#[derive(Default, PartialEq)]
pub struct ToolConfig {
    pub(crate) local_servers: BTreeMap<String, McpServer>,
    pub(crate) remote_servers: BTreeMap<String, Arc<RemoteServer>>,
    /// Set if the backend may use sub-agents. A program lists its tools once, so a change requires a new backend.
    pub(crate) sub_agents: Option<SubAgentSettings>,
    pub(crate) memory: ConfiguredMemory,
    /// The local servers' programs, and the files that their arguments name.
    pub programs: Vec<PathBuf>,
    /// The operator runs the agent, so `local_servers` has every server exactly as configured.
    pub is_external_agent: bool,
    /// The settings that were skipped.
    pub problems: Vec<ConfigProblem>,
    /// By server name, the error of each local server whose program was not found.
    pub(crate) missing_servers: BTreeMap<String, String>,
    pub(crate) probes: ProbeCache,
}

impl ToolConfig {
    /// `grants` selects the servers and the memory. None selects everything, which is for trusted plugins only.
    pub fn new(
        settings: &Settings,
        grants: Option<&Grants>,
        paths: &dyn PathPolicy,
    ) -> Result<Self, ConfigProblem> {
        let is_granted =
            |name: &str| grants.is_none_or(|grants| grants.mcp.iter().any(|granted| granted == name));
        let sub_agents = is_granted(SUB_AGENT_SERVER).then(|| settings.sub_agents.clone());
        let mut config = Self { sub_agents, ..Self::default() };
        for (name, mcp) in settings.mcp.iter().filter(|(name, _)| is_granted(name)) {
            let Some(server) = mcp.to_server() else { continue };
            if let McpTransport::Stdio { .. } = server.transport {
                config.add_local_server(name, server, paths);
            } else {
                let remote = RemoteServer::new(server, mcp.terminates_on_close(), settings.server.port);
                let remote = remote.map_err(|error| ConfigProblem::new(format!("mcp.{name}.url"), error))?;
                config.remote_servers.insert(name.clone(), Arc::new(remote));
            }
        }
        if grants.is_none_or(|grants| grants.memory) {
            config.memory = ConfiguredMemory::load(settings, paths, &mut config.problems);
        }
        Ok(config)
    }

    /// For an agent that the operator runs, which cannot reach the endpoints inside a process sandbox.
    pub fn for_external_agent(settings: &Settings, backend_key: &str, paths: &dyn PathPolicy) -> Self {
        let servers = settings.mcp.iter().filter_map(|(name, mcp)| Some((name.clone(), mcp.to_server()?)));
        let mut config =
            Self { local_servers: servers.collect(), is_external_agent: true, ..Self::default() };
        config.memory = ConfiguredMemory::load(settings, paths, &mut config.problems);
        if !settings.sub_agents.agents.is_empty() {
            let reason = format!("are unreachable from {backend_key}, whose agent the host does not start");
            config.problems.push(ConfigProblem::new("subAgents.agents", reason));
        }
        config
    }

    pub fn describe_for_external_agent(&self, environment: &mut Environment) {
        if self.is_external_agent {
            environment.mcp_servers = self.local_servers.clone();
            environment.memory = self.memory.contents.clone();
        }
    }

    /// The backend's programs need read access to these.
    pub fn get_skill_directories(&self) -> &[PathBuf] {
        &self.memory.skill_directories
    }

    fn add_local_server(&mut self, name: &str, mut server: McpServer, paths: &dyn PathPolicy) {
        let McpTransport::Stdio { command, args, .. } = &mut server.transport else { return };
        if command.contains('/') {
            *command = normalize_path(&paths.to_absolute(command)).to_string_lossy().into();
        }
        let Some(program) = find_program(command) else {
            let error = format!("the program `{command}` was not found");
            let reason = format!("the server is skipped, because {error}");
            self.missing_servers.insert(name.into(), error);
            return self.problems.push(ConfigProblem::new(format!("mcp.{name}"), reason));
        };
        *command = program.to_string_lossy().into();
        let scripts = args.iter().map(PathBuf::from).filter(|path| path.is_absolute() && path.is_file());
        self.programs.extend(scripts.chain([program]));
        self.local_servers.insert(name.into(), server);
    }

    /// Adds the credentials in the servers' variables and headers to `secrets`.
    pub fn register_secrets(&self, secrets: &SecretMasker) {
        for server in
            self.local_servers.values().chain(self.remote_servers.values().map(|remote| &remote.server))
        {
            let (McpTransport::Stdio { env: fields, .. }
            | McpTransport::Http { headers: fields, .. }
            | McpTransport::Sse { headers: fields, .. }) = &server.transport;
            let credentials = fields
                .iter()
                .flat_map(|(name, value)| [find_credential(name, value), find_url_password(value)]);
            credentials.flatten().for_each(|credential| secrets.add(credential));
        }
    }

    pub fn has_servers_to_probe(&self) -> bool {
        !self.is_external_agent && !(self.local_servers.is_empty() && self.remote_servers.is_empty())
    }

    /// Returns the name and error of each server that fails to start.
    pub async fn probe_servers(&self, sandbox: &ProcessSandbox) -> Vec<(String, ProbeError)> {
        let mut errors = Vec::new();
        for (name, server) in &self.local_servers {
            errors.extend(
                probe_local_server(sandbox, server, false).await.err().map(|error| (name.clone(), error)),
            );
        }
        for (name, remote) in &self.remote_servers {
            let proxy = McpProxy::new(name, remote.clone(), Arc::default());
            errors.extend(proxy.probe().await.err().map(|error| (name.clone(), error)));
        }
        errors
    }
}

/// For an agent that runs no program: one problem for each configured section that only a program could use.
pub fn list_unused_settings(settings: &Settings) -> impl Iterator<Item = ConfigProblem> {
    let sections = [
        ("mcp", settings.mcp.values().any(|mcp| mcp.to_server().is_some())),
        ("memory", settings.memory != Default::default()),
        ("subAgents", !settings.sub_agents.agents.is_empty()),
    ];
    let configured = sections.into_iter().filter(|(_, is_set)| *is_set);
    configured.map(|(key, _)| ConfigProblem::new(key, "has no effect, since no backend runs a coding agent"))
}
