use a2a_host_sdk::coding::{PromptMode, chosen_model, refuse_any, request_npm_program, writable};
use a2a_host_sdk::{Access, Endpoint, FolderNeed, Needs, Result, Secret, SecretNeed};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const DISPLAY_NAME: &str = "Copilot";
pub const PROGRAM: &str = "copilot";
pub const GITHUB_TOKEN_SETTING: &str = "githubToken";
pub const API_KEY_SETTING: &str = "apiKey";
pub const BEARER_TOKEN_SETTING: &str = "bearerToken";
const DEFAULT_BASE_URL: &str = "https://api.githubcopilot.com";
/// The origin that verifies a login, and the model origin of each plan type.
const LOGIN_ORIGINS: [&str; 5] = [
    "https://api.github.com",
    DEFAULT_BASE_URL,
    "https://api.individual.githubcopilot.com",
    "https://api.business.githubcopilot.com",
    "https://api.enterprise.githubcopilot.com",
];
/// The workspace paths that Copilot loads when a user runs it in that workspace.
const GUARDED_PATHS: [&str; 5] =
    [".github/hooks", ".github/copilot", ".github/extensions", ".github/mcp.json", ".mcp.json"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("examples" = [{"workspaceDirectory": "."}]))]
pub struct Settings {
    /// The working directory. By default each conversation gets an empty directory.
    workspace_directory: Option<String>,
    /// The path of the program. Defaults to `copilot` on the PATH. `copilot-runtime` also works.
    cli_path: Option<String>,
    /// Must be empty, because the host starts the program.
    cli_url: String,
    /// The token for GitHub's models. At GitHub's origin, defaults to GITHUB_TOKEN.
    github_token: Option<Secret>,
    /// The base URL of GitHub's models, if the plan has a separate origin.
    base_url: Option<String>,
    /// The absolute path of a directory that holds a Copilot login, instead of a token.
    pub login_folder: Option<String>,
    /// A custom model provider, instead of GitHub.
    pub provider: Option<Provider>,
    /// The provider's key. COPILOT_PROVIDER_API_KEY by default.
    api_key: Option<Secret>,
    /// For a provider that requires a bearer token instead of a key.
    bearer_token: Option<Secret>,
    model: Option<String>,
    /// Whether the answer is streamed. Defaults to true.
    pub streaming: Option<bool>,
    pub system_prompt: Option<String>,
    pub system_prompt_mode: PromptMode,
    /// Subagents to which Copilot may delegate.
    pub custom_agents: Vec<CustomAgent>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Provider {
    #[serde(default)]
    pub r#type: ProviderType,
    base_url: String,
    pub wire_api: Option<WireApi>,
    pub azure: Option<Azure>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProviderType {
    #[default]
    Openai,
    Azure,
    Anthropic,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WireApi {
    Completions,
    Responses,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Azure {
    api_version: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CustomAgent {
    name: String,
    display_name: Option<String>,
    description: Option<String>,
    prompt: String,
}

impl Settings {
    /// Returns the endpoint of the model's API.
    pub fn get_endpoint(&self) -> Result<Endpoint> {
        Endpoint::new(
            self.provider.as_ref().map(|provider| provider.base_url.as_str()).or(self.base_url.as_deref()),
            DEFAULT_BASE_URL,
        )
    }

    pub fn get_model(&self) -> Option<&str> {
        chosen_model(self.model.as_deref())
    }

    pub fn uses_token(&self) -> bool {
        self.provider.is_none() && self.login_folder.is_none()
    }

    pub fn needs(&self) -> Result<Needs> {
        self.validate()?;
        let mut needs = Needs {
            programs: vec![request_npm_program(
                PROGRAM,
                "@github/copilot",
                "cliPath",
                self.cli_path.as_deref(),
            )],
            workspace: self.workspace_directory.as_ref().map(writable),
            guarded: GUARDED_PATHS.map(String::from).into(),
            ..Needs::default()
        };
        let endpoint = self.get_endpoint()?;
        if let Some(login) = &self.login_folder {
            needs.folders.push(FolderNeed { path: login.clone(), access: Access::Read });
            needs.http = LOGIN_ORIGINS.map(String::from).into();
        } else if self.provider.is_some() {
            let (name, variable) = if self.bearer_token.is_some() {
                (BEARER_TOKEN_SETTING, None)
            } else {
                (API_KEY_SETTING, Some("COPILOT_PROVIDER_API_KEY".into()))
            };
            needs.http.push(endpoint.origin.clone());
            needs.secrets.push(SecretNeed {
                name: name.into(),
                origin: endpoint.origin,
                variable,
                optional: true,
                hint: None,
            });
        } else {
            let token = endpoint.key_need(GITHUB_TOKEN_SETTING, "GITHUB_TOKEN");
            let hint = token.hint.clone().or(Some("Or set provider or loginFolder instead".into()));
            needs.secrets.push(SecretNeed { optional: false, hint, ..token });
        }
        Ok(needs)
    }

    fn validate(&self) -> Result<()> {
        let has_token = self.github_token.is_some() || self.base_url.is_some();
        let auth_methods = [has_token, self.provider.is_some(), self.login_folder.is_some()];
        let key_count = [&self.api_key, &self.bearer_token].into_iter().flatten().count();
        refuse_any([
            (
                !self.cli_url.is_empty(),
                "cliUrl cannot be set: a Copilot server that is already running is neither confined nor private \
                 to a caller. Remove it, and the host starts its own",
            ),
            (
                auth_methods.into_iter().filter(|is_set| *is_set).count() > 1,
                "set only one of githubToken (with baseUrl), provider and loginFolder",
            ),
            (
                key_count > usize::from(self.provider.is_some()),
                "set at most one of apiKey and bearerToken, and only together with provider",
            ),
            (self.provider.is_some() && self.get_model().is_none(), "provider needs a model"),
            (
                self.system_prompt_mode == PromptMode::Replace && self.system_prompt.is_none(),
                "systemPromptMode replace needs a systemPrompt",
            ),
            (
                self.login_folder.as_ref().is_some_and(|path| !path.starts_with('/')),
                "loginFolder must be an absolute path",
            ),
        ])
    }
}
