//! The tools of a coding agent: MCP servers, memory and sub-agents.

use std::collections::{BTreeMap, HashSet};

use a2a_host_contract::{McpServer, McpTransport};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::checks::{
    YEAR_MS, check_each, check_header, check_headers, check_not_blank, check_range,
    check_url_without_credentials, require,
};
use crate::error::CheckResult;

/// The MCP server that the host itself provides.
pub const SUB_AGENT_SERVER: &str = "a2a-subagents";

/// One entry of `mcp`, in any of the formats that the vendors' programs use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct McpSettings {
    #[serde(rename = "type")]
    kind: McpKind,
    enabled: Option<bool>,
    command: Option<CommandLine>,
    args: Option<Vec<String>>,
    #[serde(alias = "environment")]
    env: Option<BTreeMap<String, String>>,
    url: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    oauth: Option<serde_json::Value>,
    terminate_on_close: Option<bool>,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Option<Vec<String>>,
    #[serde(alias = "timeoutSeconds")]
    startup_timeout_sec: Option<f64>,
    #[serde(alias = "sseReadTimeoutSeconds")]
    tool_timeout_sec: Option<f64>,
    /// In milliseconds. The default for `startupTimeoutSec` and `toolTimeoutSec`.
    timeout: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum McpKind {
    #[serde(alias = "local")]
    Stdio,
    #[serde(alias = "remote")]
    Http,
    Sse,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a program, or a list of it and its arguments")]
enum CommandLine {
    Program(String),
    Argv(Vec<String>),
}

impl McpSettings {
    /// The server in its normalized form, with the real URL and headers. None if it is disabled.
    pub fn to_server(&self) -> Option<McpServer> {
        let (url, headers) = (self.url.clone().unwrap_or_default(), self.headers.clone().unwrap_or_default());
        let transport = match self.kind {
            McpKind::Http => McpTransport::Http { url, headers },
            McpKind::Sse => McpTransport::Sse { url, headers },
            McpKind::Stdio => {
                let argv = match &self.command {
                    Some(CommandLine::Program(program)) => std::slice::from_ref(program),
                    Some(CommandLine::Argv(argv)) => argv,
                    None => &[],
                };
                let mut argv = argv.iter().cloned();
                McpTransport::Stdio {
                    command: argv.next().unwrap_or_default(),
                    args: argv.chain(self.args.iter().flatten().cloned()).collect(),
                    env: self.env.clone().unwrap_or_default(),
                }
            }
        };
        let to_millis = |seconds: Option<f64>| seconds.map(|seconds| (seconds * 1e3) as u64).or(self.timeout);
        self.enabled.unwrap_or(true).then(|| McpServer {
            transport,
            enabled_tools: self.enabled_tools.clone(),
            disabled_tools: self.disabled_tools.clone().unwrap_or_default(),
            startup_timeout_ms: to_millis(self.startup_timeout_sec),
            tool_timeout_ms: to_millis(self.tool_timeout_sec),
        })
    }

    /// Whether a remote server is notified when a session ends.
    pub fn terminates_on_close(&self) -> bool {
        self.terminate_on_close.unwrap_or(true)
    }

    fn validate(&self, key: &str) -> CheckResult {
        let Some(server) = self.to_server() else { return Ok(()) };
        let get_key = |name: &str| format!("{key}.{name}");
        let is_local = self.kind == McpKind::Stdio;
        for (name, is_set, applies) in [
            ("command", self.command.is_some(), is_local),
            ("args", self.args.is_some(), is_local),
            ("env", self.env.is_some(), is_local),
            ("url", self.url.is_some(), !is_local),
            ("headers", self.headers.is_some(), !is_local),
            ("oauth", self.oauth.is_some(), !is_local),
            ("terminateOnClose", self.terminate_on_close.is_some(), self.kind == McpKind::Http),
        ] {
            require(&get_key(name), applies || !is_set, "does not apply to a server of this type")?;
        }
        let no_oauth = self.oauth.as_ref().is_none_or(|oauth| *oauth == false);
        require(
            &get_key("oauth"),
            no_oauth,
            "the host cannot sign in with OAuth; give a token in `headers`",
        )?;
        for (name, seconds) in
            [("startupTimeoutSec", self.startup_timeout_sec), ("toolTimeoutSec", self.tool_timeout_sec)]
        {
            check_range(&get_key(name), seconds.unwrap_or(1.0), 0.001, (YEAR_MS / 1000) as f64)?;
        }
        check_range(&get_key("timeout"), self.timeout.unwrap_or(1), 1, YEAR_MS)?;
        match &server.transport {
            McpTransport::Stdio { command, .. } => check_not_blank(&get_key("command"), command),
            McpTransport::Http { url, headers: headers_by_name }
            | McpTransport::Sse { url, headers: headers_by_name } => {
                check_url_without_credentials(&get_key("url"), url)?;
                check_headers(&get_key("headers"), headers_by_name)
            }
        }
    }
}

/// Paths are relative to the configuration file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct MemorySettings {
    pub instructions: Option<String>,
    /// Directories, each with a `SKILL.md`.
    pub skills: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SubAgentSettings {
    pub agents: Vec<SubAgent>,
    pub options: SubAgentOptions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SubAgent {
    /// The prefix of the sub-agent's tool names.
    pub name: String,
    pub agent_card_url: String,
    /// Overrides the endpoint URL in the agent's card.
    pub endpoint_url_override: Option<String>,
    pub auth: Option<SubAgentAuth>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SubAgentAuth {
    mode: AuthMode,
    token: Option<String>,
    header_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum AuthMode {
    None,
    Bearer,
    ApiKey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SubAgentOptions {
    pub response_mode: ResponseMode,
    pub probe_timeout_ms: u64,
    /// How long a call waits before it returns a task id instead of an answer. 0 is unlimited.
    pub sync_budget_ms: u64,
    /// Whether this agent's own skills are tools too.
    pub own_skills: bool,
}

impl Default for SubAgentOptions {
    fn default() -> Self {
        Self {
            response_mode: ResponseMode::Artifact,
            probe_timeout_ms: 5000,
            sync_budget_ms: 30_000,
            own_skills: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ResponseMode {
    Artifact,
    Structured,
    Compact,
    Raw,
}

impl SubAgent {
    /// The header's name, its value's prefix, and the token that follows the prefix.
    pub fn get_credential(&self) -> Option<(&str, &str, &str)> {
        let auth = self.auth.as_ref()?;
        let token = auth.token.as_deref().unwrap_or_default().trim();
        match auth.mode {
            AuthMode::None => None,
            AuthMode::Bearer => Some(("Authorization", "Bearer ", token)),
            AuthMode::ApiKey => Some((auth.header_name.as_deref().unwrap_or("X-API-Key"), "", token)),
        }
    }

    fn validate(&self, key: &str) -> CheckResult {
        let get_key = |name: &str| format!("{key}.{name}");
        check_tool_name(&get_key("name"), &self.name)?;
        check_url_without_credentials(&get_key("agentCardUrl"), &self.agent_card_url)?;
        self.endpoint_url_override
            .iter()
            .try_for_each(|url| check_url_without_credentials(&get_key("endpointUrlOverride"), url))?;
        let Some(SubAgentAuth { mode, token, header_name }) = &self.auth else { return Ok(()) };
        require(
            &get_key("auth.token"),
            token.is_none() || *mode != AuthMode::None,
            "the mode none sends no token",
        )?;
        let takes_name = *mode == AuthMode::ApiKey;
        require(&get_key("auth.headerName"), header_name.is_none() || takes_name, "needs the mode api_key")?;
        let Some((name, _, token)) = self.get_credential() else { return Ok(()) };
        check_not_blank(&get_key("auth.token"), token)?;
        check_header(&get_key("auth"), name, token)
    }
}

pub(crate) fn validate_tools(settings: &Settings) -> CheckResult {
    for (name, server) in &settings.mcp {
        let key = format!("mcp.{name}");
        check_tool_name(&key, name)?;
        require(&key, name != SUB_AGENT_SERVER, "this name is the host's own, for `subAgents`")?;
        server.validate(&key)?;
    }
    settings.memory.instructions.iter().try_for_each(|path| check_not_blank("memory.instructions", path))?;
    check_each("memory.skills", &settings.memory.skills, |key, path| check_not_blank(key, path))?;

    let SubAgentSettings { agents, options } = &settings.sub_agents;
    let mut names = HashSet::new();
    check_each("subAgents.agents", agents, |key, agent| {
        require(&format!("{key}.name"), names.insert(&agent.name), "another sub-agent has the same name")?;
        agent.validate(key)
    })?;
    check_range("subAgents.options.probeTimeoutMs", options.probe_timeout_ms, 1, YEAR_MS)?;
    check_range("subAgents.options.syncBudgetMs", options.sync_budget_ms, 0, YEAR_MS)?;

    for (block, entries) in [("backends", &settings.backends), ("skills", &settings.skills)] {
        for (name, grants) in entries.iter().filter_map(|(name, entry)| Some((name, entry.grants.as_ref()?)))
        {
            check_each(&format!("{block}.{name}.grants.mcp"), &grants.mcp, |key, server| {
                let exists = server == SUB_AGENT_SERVER || settings.mcp.contains_key(server);
                require(key, exists, &format!("expected a key of `mcp`, or {SUB_AGENT_SERVER}"))
            })?;
        }
    }
    Ok(())
}

fn check_tool_name(key: &str, name: &str) -> CheckResult {
    let is_valid =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    require(key, is_valid, "a name is letters, digits, `-` and `_`")
}
