use a2a_host_sdk::coding::{chosen_model, refuse_any, request_npm_program, writable};
use a2a_host_sdk::{Access, Endpoint, Error, FolderNeed, Needs, Result, Secret, SecretNeed};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::features::DISABLED_FEATURES;

pub const DISPLAY_NAME: &str = "Codex";
pub const PROGRAM: &str = "codex";
pub const API_KEY_SETTING: &str = "apiKey";
const DEFAULT_BASE_URL: &str = "https://api.openai.com/v1";
/// The origins at which a login calls the model and renews its token.
const LOGIN_ORIGINS: [&str; 3] = [DEFAULT_BASE_URL, "https://chatgpt.com", "https://auth.openai.com"];

/// The keys of Codex's configuration that the plugin sets, each with the setting to use instead.
const RESERVED_KEYS: [(&[&str], &str); 7] = [
    (&["approval_policy", "approvals_reviewer", "projects", "allow_login_shell"], "approvalPolicy"),
    (&["sandbox_mode", "sandbox_workspace_write", "permissions", "default_permissions"], "sandboxMode"),
    (&["model_provider", "model_providers", "openai_base_url"], "baseUrl"),
    (&["mcp_servers"], "mcp"),
    (&["model"], "model"),
    (&["web_search"], "webSearchMode"),
    (&["developer_instructions"], "developerInstructions"),
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("examples" = [{"workingDirectory": "."}]))]
pub struct Settings {
    /// The working directory. By default each conversation gets an empty directory.
    working_directory: Option<String>,
    /// Additional directories, with the same access as the workspace.
    additional_directories: Vec<String>,
    /// The path of the program. Defaults to `codex` on the PATH.
    codex_path_override: Option<String>,
    /// The base URL of the Responses API, with /v1.
    base_url: Option<String>,
    /// The API key. At OpenAI's origin, defaults to OPENAI_API_KEY.
    api_key: Option<Secret>,
    /// The absolute path of a directory that holds a Codex login, instead of a key.
    pub login_folder: Option<String>,
    model: Option<String>,
    /// Added to the system prompt.
    pub developer_instructions: Option<String>,
    /// By default each command, edit and MCP call needs the caller's approval.
    pub approval_policy: ApprovalPolicy,
    pub sandbox_mode: SandboxMode,
    /// Must be false. Commands can reach the origins in the backend's `grants.http`.
    network_access_enabled: bool,
    /// Whether the provider searches the web for the model.
    pub web_search_mode: WebSearchMode,
    /// If false, the working directory must be in a git repository.
    pub skip_git_repo_check: Option<bool>,
    /// Retries of a failed model call. Codex's default is 5.
    pub max_retries: Option<u32>,
    /// Additional Codex configuration, such as {"model_reasoning_effort": "low"}.
    config_overrides: Map<String, Value>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ApprovalPolicy {
    #[default]
    Untrusted,
    Never,
    OnFailure,
    OnRequest,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SandboxMode {
    #[default]
    WorkspaceWrite,
    ReadOnly,
    DangerFullAccess,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WebSearchMode {
    #[default]
    Disabled,
    Cached,
    Live,
}

impl Settings {
    pub fn get_endpoint(&self) -> Result<Endpoint> {
        Endpoint::new(self.base_url.as_deref(), DEFAULT_BASE_URL)
    }

    pub fn get_model(&self) -> Option<&str> {
        chosen_model(self.model.as_deref())
    }

    /// Returns `configOverrides` with dotted keys, so that a table extends the plugin's table instead of
    /// replacing it.
    pub fn flatten_overrides(&self) -> Vec<(String, &Value)> {
        fn list_leaves(table: &Map<String, Value>) -> Vec<(String, &Value)> {
            let entries = table.iter().flat_map(|(key, value)| match value.as_object() {
                Some(inner) => list_leaves(inner)
                    .into_iter()
                    .map(|(rest, leaf)| (format!("{key}.{rest}"), leaf))
                    .collect(),
                None => vec![(key.clone(), value)],
            });
            entries.collect()
        }
        list_leaves(&self.config_overrides)
    }

    pub fn needs(&self) -> Result<Needs> {
        self.validate()?;
        self.flatten_overrides().iter().try_for_each(|(key, _)| validate_override(key))?;
        let access = if self.sandbox_mode == SandboxMode::ReadOnly { Access::Read } else { Access::Write };
        let request_directory = |path: &String| FolderNeed { path: path.clone(), access };
        let mut needs = Needs {
            programs: vec![request_npm_program(
                PROGRAM,
                "@openai/codex",
                "codexPathOverride",
                self.codex_path_override.as_deref(),
            )],
            workspace: self.working_directory.as_ref().map(request_directory),
            folders: self.additional_directories.iter().map(request_directory).collect(),
            guarded: vec![".codex".into()],
            ..Needs::default()
        };
        if let Some(login) = &self.login_folder {
            needs.folders.push(writable(login));
            needs.http = LOGIN_ORIGINS.map(String::from).into();
            return Ok(needs);
        }
        let endpoint = self.get_endpoint()?;
        let key = endpoint.key_need(API_KEY_SETTING, "OPENAI_API_KEY");
        if key.optional && self.api_key.is_none() {
            needs.http.push(endpoint.origin);
        }
        let hint = key.hint.clone().or(Some("For a ChatGPT plan, set loginFolder instead".into()));
        needs.secrets.push(SecretNeed { hint, ..key });
        Ok(needs)
    }

    fn validate(&self) -> Result<()> {
        let has_provider = self.api_key.is_some() || self.base_url.is_some() || self.max_retries.is_some();
        refuse_any([
            (
                matches!(self.approval_policy, ApprovalPolicy::OnFailure | ApprovalPolicy::OnRequest),
                "approvalPolicy must be untrusted or never: on-failure and on-request rely on Codex's own \
                 sandbox, which the host's confinement replaces, so they would run commands without approval",
            ),
            (
                self.sandbox_mode == SandboxMode::DangerFullAccess,
                "sandboxMode cannot be danger-full-access: the host confines Codex. Use additionalDirectories \
                 and grants, or children.confinement",
            ),
            (
                self.network_access_enabled,
                "networkAccessEnabled cannot be true: commands reach only granted origins. List them in the \
                 backend's grants.http",
            ),
            (
                self.login_folder.is_some() && has_provider,
                "loginFolder cannot be combined with apiKey, baseUrl or maxRetries",
            ),
            (
                self.login_folder.as_ref().is_some_and(|path| !path.starts_with('/')),
                "loginFolder must be an absolute path",
            ),
        ])
    }
}

fn validate_override(key: &str) -> Result<()> {
    let (table, rest) = key.split_once('.').unwrap_or((key, ""));
    let reason = match RESERVED_KEYS.iter().find(|(keys, _)| keys.contains(&table)) {
        Some((_, setting)) => format!("the host sets it. Use {setting}"),
        None if table == "agents" || (table == "features" && DISABLED_FEATURES.contains(&rest)) => {
            "the host disables this feature".into()
        }
        None => return Ok(()),
    };
    Err(Error::invalid_config(format!("configOverrides cannot have {key}: {reason}")))
}
