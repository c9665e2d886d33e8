//! The MCP servers of one instance.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use a2a_host_config::SUB_AGENT_SERVER;
use a2a_host_contract::{Environment, McpServer, McpTransport};
use a2a_host_domain::executor::Turn;
use a2a_host_process::{ProcessSandbox, Service};
use a2a_host_runtime::paths::{normalize_path, resolve_symlinks};
use futures::future::join_all;

use crate::config::ToolConfig;
use crate::health::ServerHealth;
use crate::mcp_proxy::{MCP_PATH, McpProxy};
use crate::probe::probe_local_server;
use crate::subagents::{SubAgentServer, SubAgents};

/// A sub-agent call may wait for a person, so only the host's own time budget should end it.
const SUB_AGENT_TOOL_TIMEOUT_MS: u64 = 24 * 3_600_000;

#[derive(Default)]
pub struct InstanceTools {
    /// By server name, the HTTP services that the process sandbox must expose to the instance's children.
    pub services: BTreeMap<String, Service>,
    sub_agent_server: Option<Arc<SubAgentServer>>,
    health: Arc<ServerHealth>,
}

impl InstanceTools {
    pub async fn new(
        config: &ToolConfig,
        sub_agents: Option<&SubAgents>,
        agent: &str,
        backend: &str,
    ) -> Self {
        let mut tools = Self::default();
        for (name, remote) in &config.remote_servers {
            let proxy = McpProxy::new(name, remote.clone(), tools.health.clone());
            tools
                .services
                .insert(name.clone(), Service::new(move |request| proxy.clone().handle_request(request)));
        }
        if let Some(sub_agents) = sub_agents.filter(|_| config.sub_agents.is_some())
            && let Some(server) = sub_agents.create_server(agent, backend).await
        {
            tools.services.insert(SUB_AGENT_SERVER.into(), server.clone().into_service());
            tools.sub_agent_server = Some(server);
        }
        tools
    }

    /// Sets the MCP servers and the configured memory in `environment`. If the workspace is a clone,
    /// `source_directory` is its origin.
    pub fn describe(
        &self,
        config: &ToolConfig,
        sandbox: &ProcessSandbox,
        source_directory: Option<&Path>,
        visible_workspace: &Path,
        environment: &mut Environment,
    ) {
        environment.mcp_servers = config.local_servers.clone();
        for server in environment.mcp_servers.values_mut() {
            if let (McpTransport::Stdio { args, env, .. }, Some(source)) =
                (&mut server.transport, source_directory)
            {
                args.iter_mut()
                    .chain(env.values_mut())
                    .for_each(|value| rebase_path(value, source, visible_workspace));
            }
        }
        for (name, origin) in sandbox.list_service_origins() {
            let headers = [("Authorization".into(), self.services[&name].authorization.clone())].into();
            let server = match config.remote_servers.get(&name) {
                Some(remote) => remote.to_proxied_server(&origin, headers),
                None => McpServer {
                    transport: McpTransport::Http { url: format!("{origin}{MCP_PATH}"), headers },
                    enabled_tools: None,
                    disabled_tools: Vec::new(),
                    startup_timeout_ms: None,
                    tool_timeout_ms: Some(SUB_AGENT_TOOL_TIMEOUT_MS),
                },
            };
            environment.mcp_servers.insert(name, server);
        }
        environment.memory = config.memory.contents.clone();
    }

    /// Records which local servers of `environment` fail to start. Each proxy monitors its remote server.
    pub async fn probe_local_servers(
        &self,
        config: &ToolConfig,
        sandbox: &ProcessSandbox,
        environment: &Environment,
        read_only: bool,
    ) {
        config.missing_servers.iter().for_each(|(name, error)| self.health.record(name, Err(error.clone())));
        let local =
            environment.mcp_servers.iter().filter(|(name, _)| config.local_servers.contains_key(*name));
        let probes = local.map(|(name, server)| async {
            let result =
                config.probes.get_or_probe(name, probe_local_server(sandbox, server, read_only)).await;
            self.health.record(name, result.map_err(|error| error.to_string()));
        });
        join_all(probes.collect::<Vec<_>>()).await;
    }

    /// The servers act for `turn` until the result is dropped.
    pub fn attach_turn(&self, turn: &Arc<dyn Turn>) -> impl Send + use<> {
        let health_guard = self.health.clone().attach_turn(turn.clone());
        (health_guard, self.sub_agent_server.clone().map(|server| server.attach_turn(turn.clone())))
    }
}

/// If `value` is a path or a `--flag=path` inside `source`, points it at the same file in `workspace`.
fn rebase_path(value: &mut String, source: &Path, workspace: &Path) {
    let path_offset = value.find("=/").filter(|_| value.starts_with('-')).map_or(0, |index| index + 1);
    let (flag, path) = value.split_at(path_offset);
    if path.starts_with('/')
        && let Ok(relative) = resolve_symlinks(Path::new(path)).strip_prefix(source)
    {
        *value = format!("{flag}{}", normalize_path(&workspace.join(relative)).display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_inside_the_source_are_rebased() {
        for (value, expected) in [
            ("/no/repo", "/clone"),
            ("/no/repo/src/", "/clone/src"),
            ("--root=/no/repo/src", "--root=/clone/src"),
            ("/no/repository", "/no/repository"),
            ("/no/repo/../other", "/no/repo/../other"),
            ("no/repo", "no/repo"),
        ] {
            let mut value = value.to_owned();
            rebase_path(&mut value, Path::new("/no/repo"), Path::new("/clone"));
            assert_eq!(value, expected);
        }
    }
}
