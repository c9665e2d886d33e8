use std::num::NonZeroU32;
use std::time::Duration;

use a2a_host_sdk::coding::{PromptMode, chosen_model, refuse_any, request_npm_program, writable};
use a2a_host_sdk::{Endpoint, Error, Needs, Overrides, Result, Secret, SecretNeed};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub const PROGRAM: &str = "opencode";
pub const API_KEY_SETTING: &str = "apiKey";
pub const PASSWORD_SETTING: &str = "password";
const DEFAULT_SERVER_URL: &str = "http://localhost:4096";

/// OpenCode's built-in providers whose key goes in a header: id, base URL and key variable.
const BUILT_IN_PROVIDERS: [(&str, &str, &str); 5] = [
    ("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    ("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    ("google", "https://generativelanguage.googleapis.com/v1beta", "GEMINI_API_KEY"),
    ("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    ("opencode", "https://opencode.ai/zen/v1", "OPENCODE_API_KEY"),
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("examples" = [
    {"model": "anthropic/claude-haiku-4-5", "projectDirectory": "."},
    {"model": "openai/gpt-5.5", "projectDirectory": "."},
]))]
pub struct Settings {
    /// The URL of an external server. By default each conversation gets its own confined server.
    base_url: Option<String>,
    /// The external server's user name. Defaults to opencode.
    pub username: Option<String>,
    /// The external server's password. Defaults to OPENCODE_SERVER_PASSWORD.
    password: Option<Secret>,
    api_version: Option<ApiVersion>,
    /// The working directory. By default each conversation gets an empty directory.
    pub project_directory: Option<String>,
    /// As PROVIDER/MODEL.
    model: Option<String>,
    /// One of OpenCode's agents, such as build or plan.
    pub agent: Option<String>,
    pub system_prompt: Option<String>,
    pub system_prompt_mode: PromptMode,
    /// The prefix of each session's title.
    pub title_prefix: Option<String>,
    /// Whether a turn reconnects after the event stream breaks. Defaults to true.
    enable_polling_fallback: Option<bool>,
    /// The delay before each reconnection attempt, in milliseconds.
    polling_interval: Option<NonZeroU32>,
    /// The time without events after which the server must pass a health check, in milliseconds.
    health_check: Option<u32>,
    /// The path of the program. Defaults to `opencode` on the PATH.
    executable_path: Option<String>,
    /// The base URL of the provider's API. A provider that is not built into OpenCode must be
    /// OpenAI-compatible.
    provider_url: Option<String>,
    /// The API key. At the provider's origin, defaults to the provider's standard variable.
    api_key: Option<Secret>,
    /// Additional OpenCode configuration, such as agents or a model's prices.
    pub config_overrides: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum ApiVersion {
    Number(u8),
    Text(String),
}

pub struct Provider {
    pub endpoint: Endpoint,
    pub is_built_in: bool,
    variable: &'static str,
}

impl Settings {
    pub fn is_external_server(&self) -> bool {
        self.base_url.is_some()
    }

    pub fn get_external_server(&self) -> Result<Option<Endpoint>> {
        self.base_url.as_deref().map(|url| Endpoint::new(Some(url), DEFAULT_SERVER_URL)).transpose()
    }

    /// Returns the provider id and the model id. A router's override keeps the configured provider.
    pub fn get_model<'a>(&'a self, overrides: &'a Overrides) -> Option<(&'a str, &'a str)> {
        let configured = self.model.as_deref().and_then(|model| model.split_once('/'));
        match (configured, overrides.model.as_deref()) {
            (configured, None) => configured,
            (None, Some(chosen)) => chosen.split_once('/'),
            (Some((provider, _)), Some(chosen)) => {
                Some((provider, chosen.trim_prefix(&format!("{provider}/"))))
            }
        }
    }

    pub fn get_provider(&self) -> Result<Provider> {
        let id = self.model.as_deref().and_then(|model| model.split_once('/')).map(|(id, _)| id);
        let built_in = BUILT_IN_PROVIDERS.iter().find(|(name, ..)| Some(*name) == id);
        let missing_url_message = format!(
            "providerUrl must be set, unless the model's provider is one of {}",
            BUILT_IN_PROVIDERS.map(|(id, ..)| id).join(", ")
        );
        refuse_any([
            (id.is_none(), "set model, as PROVIDER/MODEL, or baseUrl for a server that is already running"),
            (built_in.is_none() && self.provider_url.is_none(), &missing_url_message),
        ])?;
        let (_, api, variable) = built_in.unwrap_or(&BUILT_IN_PROVIDERS[0]);
        let endpoint = Endpoint::new(self.provider_url.as_deref(), api)
            .map_err(|error| Error::invalid_config(error.message.replace("baseUrl", "providerUrl")))?;
        Ok(Provider { endpoint, is_built_in: built_in.is_some(), variable })
    }

    /// Returns None if a broken event stream must fail the task.
    pub fn get_polling_interval(&self) -> Option<Duration> {
        let ms = self.polling_interval.map_or(2000, u32::from);
        (self.enable_polling_fallback != Some(false)).then(|| Duration::from_millis(ms.into()))
    }

    pub fn get_health_check_interval(&self) -> Duration {
        match self.health_check.unwrap_or(30_000) {
            0 => Duration::MAX,
            ms => Duration::from_millis(ms.into()),
        }
    }

    pub fn needs(&self) -> Result<Needs> {
        self.validate()?;
        let workspace = self.project_directory.as_ref().map(writable);
        let Some(server) = self.get_external_server()? else {
            let Provider { endpoint, variable, .. } = self.get_provider()?;
            let mut key = endpoint.key_need(API_KEY_SETTING, variable);
            key.hint = key.hint.map(|hint| hint.replace("baseUrl", "providerUrl"));
            return Ok(Needs {
                programs: vec![request_npm_program(
                    PROGRAM,
                    "opencode-ai",
                    "executablePath",
                    self.executable_path.as_deref(),
                )],
                workspace,
                guarded: [".opencode", "opencode.json", "opencode.jsonc"].map(String::from).into(),
                secrets: vec![key],
                ..Needs::default()
            });
        };
        let password = SecretNeed {
            name: PASSWORD_SETTING.into(),
            origin: server.origin.clone(),
            variable: Some("OPENCODE_SERVER_PASSWORD".into()),
            optional: true,
            hint: None,
        };
        // A remote server's project directory is not on this machine.
        let workspace = workspace.filter(|_| server.is_local());
        Ok(Needs { workspace, secrets: vec![password], outside_agent: true, ..Needs::default() })
    }

    fn validate(&self) -> Result<()> {
        let is_external = self.is_external_server();
        let has_managed_settings = self.executable_path.is_some()
            || self.provider_url.is_some()
            || self.api_key.is_some()
            || !self.config_overrides.is_empty();
        let is_supported = match &self.api_version {
            Some(ApiVersion::Number(number)) => *number == 1,
            Some(ApiVersion::Text(text)) => text == "1" || text == "auto",
            None => true,
        };
        refuse_any([
            (!is_supported, "apiVersion must be auto or 1: OpenCode's second API is not supported"),
            (
                chosen_model(self.model.as_deref()).is_some_and(|model| !model.contains('/')),
                "model must be written as PROVIDER/MODEL",
            ),
            (
                is_external && has_managed_settings,
                "executablePath, providerUrl, apiKey and configOverrides cannot be combined with baseUrl: a \
                 server that is already running has its own",
            ),
            (
                !is_external && (self.username.is_some() || self.password.is_some()),
                "username and password need baseUrl",
            ),
        ])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn get_needs(settings: Value) -> Result<Needs> {
        serde_json::from_value::<Settings>(settings).unwrap().needs()
    }

    #[test]
    fn key_variable_applies_only_to_provider_origin() {
        let variable = |url| {
            get_needs(json!({ "model": "anthropic/m", "providerUrl": url }))
                .unwrap()
                .secrets
                .remove(0)
                .variable
        };
        assert_eq!(variable(None).as_deref(), Some("ANTHROPIC_API_KEY"));
        assert_eq!(variable(Some("https://models.test")), None);
    }

    #[test]
    fn unsupported_settings_are_rejected_by_name() {
        for (settings, expected_text) in [
            (json!({}), "model"),
            (json!({ "model": "mine/m" }), "providerUrl"),
            (json!({ "baseUrl": DEFAULT_SERVER_URL, "apiVersion": 2 }), "apiVersion"),
            (json!({ "baseUrl": DEFAULT_SERVER_URL, "apiKey": "k" }), "apiKey"),
            (json!({ "model": "openai/m", "password": "p" }), "password"),
        ] {
            assert!(get_needs(settings).unwrap_err().message.contains(expected_text), "{expected_text}");
        }
    }
}
