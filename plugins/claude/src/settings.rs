use std::collections::BTreeMap;
use std::num::NonZeroU32;

use a2a_host_sdk::coding::{refuse_any, request_npm_program, writable};
use a2a_host_sdk::{Endpoint, Needs, Result, Secret, SecretNeed};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const DISPLAY_NAME: &str = "Claude Code";
pub const PROGRAM: &str = "claude";
pub const API_KEY_SETTING: &str = "apiKey";
const DEFAULT_BASE_URL: &str = "https://api.anthropic.com";
/// The origin that renews a subscription's token.
const LOGIN_ORIGIN: &str = "https://platform.claude.com";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("examples" = [{"workingDirectory": "."}]))]
pub struct Settings {
    /// The working directory. By default each conversation gets an empty directory.
    working_directory: Option<String>,
    /// Absolute paths of additional directories that the agent may read and write.
    pub additional_directories: Vec<String>,
    /// The path of the program. Defaults to `claude` on the PATH.
    executable_path_override: Option<String>,
    /// The base URL of the Messages API, without /v1.
    base_url: Option<String>,
    /// The API key. At Anthropic's origin, defaults to ANTHROPIC_API_KEY.
    api_key: Option<Secret>,
    /// The absolute path of a directory that holds a Claude Code login, instead of a key.
    pub login_folder: Option<String>,
    pub model: Option<String>,
    pub fallback_model: Option<String>,
    pub effort: Option<Effort>,
    pub thinking: Option<Thinking>,
    /// Adds a data part that matches this JSON Schema to the answer.
    pub output_format: Option<OutputFormat>,
    /// By default a tool that changes anything needs the caller's approval.
    pub permission_mode: PermissionMode,
    /// Must be set for the mode bypassPermissions.
    dangerously_allow_bypass_permissions: bool,
    /// Rules for tools that run without approval, such as "Bash(git diff *)".
    pub allowed_tools: Vec<String>,
    pub disallowed_tools: Vec<String>,
    pub system_prompt_append: Option<String>,
    /// Replaces Claude Code's own system prompt.
    pub custom_system_prompt: Option<String>,
    /// The workspace settings that Claude Code loads. None by default.
    pub setting_sources: Vec<SettingSource>,
    /// The maximum number of model calls for each task.
    pub max_turns: Option<NonZeroU32>,
    /// The maximum cost of each task, in US dollars.
    pub max_budget_usd: Option<f64>,
    /// Retries of a failed model call. Claude Code's default is 10.
    pub max_retries: Option<u32>,
    /// Whether a caller's image and PDF URLs are passed to the provider to fetch. Defaults to true only at
    /// Anthropic's origin.
    pub allow_urls: Option<bool>,
    /// Only `{"enabled": false}` is accepted, because the host confines Claude Code.
    sandbox: Map<String, Value>,
    /// Not supported. Must be empty.
    marketplaces: Map<String, Value>,
    /// Not supported. Every value must be false.
    enabled_plugins: BTreeMap<String, bool>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PermissionMode {
    #[default]
    Default,
    AcceptEdits,
    DontAsk,
    Plan,
    BypassPermissions,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SettingSource {
    User,
    Project,
    Local,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Thinking {
    pub r#type: ThinkingType,
    pub budget_tokens: Option<NonZeroU32>,
    pub display: Option<ThinkingDisplay>,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ThinkingType {
    Adaptive,
    Enabled,
    Disabled,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ThinkingDisplay {
    Summarized,
    Omitted,
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum OutputFormat {
    JsonSchema { schema: Map<String, Value> },
}

impl Settings {
    pub fn get_endpoint(&self) -> Result<Endpoint> {
        let mut endpoint = Endpoint::new(self.base_url.as_deref(), DEFAULT_BASE_URL)?;
        // Claude Code appends `/v1` itself.
        endpoint.path = endpoint.path.trim_end_matches("/v1").into();
        Ok(endpoint)
    }

    pub fn needs(&self) -> Result<Needs> {
        self.validate()?;
        let mut needs = Needs {
            programs: vec![request_npm_program(
                PROGRAM,
                "@anthropic-ai/claude-code",
                "executablePathOverride",
                self.executable_path_override.as_deref(),
            )],
            workspace: self.working_directory.as_ref().map(writable),
            folders: self.list_external_directories().map(writable).collect(),
            guarded: vec![".claude".into()],
            ..Needs::default()
        };
        if self.login_folder.is_some() {
            needs.http = vec![DEFAULT_BASE_URL.into(), LOGIN_ORIGIN.into()];
        } else {
            let key = self.get_endpoint()?.key_need(API_KEY_SETTING, "ANTHROPIC_API_KEY");
            let hint = key.hint.clone().or(Some("For a subscription, set loginFolder instead".into()));
            // Claude Code requires a key for every base URL.
            needs.secrets.push(SecretNeed { optional: false, hint, ..key });
        }
        Ok(needs)
    }

    fn list_external_directories(&self) -> impl Iterator<Item = &String> {
        self.additional_directories.iter().chain(&self.login_folder)
    }

    fn validate(&self) -> Result<()> {
        let is_bypass_mode = self.permission_mode == PermissionMode::BypassPermissions;
        let has_unused_budget = |thinking: &Thinking| {
            thinking.budget_tokens.is_some() && thinking.r#type != ThinkingType::Enabled
        };
        refuse_any([
            (
                self.thinking.as_ref().is_some_and(has_unused_budget),
                "thinking.budgetTokens needs the type enabled",
            ),
            (
                is_bypass_mode && !self.dangerously_allow_bypass_permissions,
                "permissionMode bypassPermissions needs dangerouslyAllowBypassPermissions",
            ),
            (
                self.setting_sources.contains(&SettingSource::User),
                "settingSources cannot have user: the agent can write those settings, and so could approve \
                 its own tools. Use allowedTools",
            ),
            (
                self.login_folder.is_some() && (self.api_key.is_some() || self.base_url.is_some()),
                "loginFolder cannot be combined with apiKey or baseUrl",
            ),
            (
                self.list_external_directories().any(|path| !path.starts_with('/')),
                "additionalDirectories and loginFolder must be absolute paths",
            ),
            (
                self.sandbox.iter().any(|(key, value)| key != "enabled" || *value != false),
                "sandbox cannot be set: the host confines Claude Code, and its own sandbox cannot start in \
                 there. Use grants for more origins and directories",
            ),
            (
                !self.marketplaces.is_empty() || self.enabled_plugins.values().any(|is_enabled| *is_enabled),
                "marketplaces and enabledPlugins cannot be set: plugins would be installed where the agent can \
                 write, and their hooks run without asking. Use memory.skills and mcp",
            ),
            (self.max_budget_usd.is_some_and(|dollars| dollars <= 0.0), "maxBudgetUsd must be above 0"),
        ])
    }
}
