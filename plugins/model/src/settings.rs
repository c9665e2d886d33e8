use std::collections::BTreeMap;
use std::num::NonZeroU64;

use a2a_host_sdk::{CostBound, Endpoint, Error, Provider, Result, Secret};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub const API_KEY_SETTING: &str = "apiKey";

/// Headers that the host sets or that the plugin relies on.
const RESERVED_HEADERS: [&str; 6] =
    ["accept-encoding", "connection", "content-length", "content-type", "host", "transfer-encoding"];

/// Fields of `extraBody` that cannot increase the cost of a call.
const COST_NEUTRAL_FIELDS: [&str; 14] = [
    "frequency_penalty",
    "metadata",
    "min_p",
    "presence_penalty",
    "reasoning_effort",
    "response_format",
    "seed",
    "stop",
    "stop_sequences",
    "temperature",
    "thinking",
    "top_k",
    "top_p",
    "user",
];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("examples" = [
    {"api": "anthropic", "model": "claude-haiku-4-5"},
    {"api": "openai", "model": "gpt-5.5"},
]))]
pub struct Settings {
    #[serde(default)]
    pub api: Api,
    /// The API's base URL. Defaults to the vendor's URL.
    base_url: Option<String>,
    pub model: String,
    /// The API key. At the vendor's origin, defaults to OPENAI_API_KEY or ANTHROPIC_API_KEY.
    #[expect(dead_code, reason = "its placeholder comes from the environment, wherever the key was set")]
    api_key: Option<Secret>,
    /// The header that carries apiKey with no prefix, instead of the API's standard header.
    pub api_key_header: Option<String>,
    /// Azure's api-version query parameter.
    api_version: Option<String>,
    /// Additional headers for each request.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    pub system_prompt: Option<String>,
    /// The maximum number of output tokens.
    pub max_tokens: Option<NonZeroU64>,
    #[schemars(range(min = 0, max = 2))]
    pub temperature: Option<f64>,
    /// The number of earlier turns of the conversation to send.
    #[serde(default = "default_history_turns")]
    pub history_turns: u32,
    /// Whether a caller's image and PDF URLs are passed to the provider to fetch. Defaults to true only at
    /// the vendor's origin.
    pub allow_urls: Option<bool>,
    /// Additional fields for each request body, such as top_p or reasoning_effort.
    #[serde(default)]
    pub extra_body: Map<String, Value>,
}

fn default_history_turns() -> u32 {
    100
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    #[default]
    Openai,
    Anthropic,
}

impl Api {
    pub fn get_key_variable(self) -> &'static str {
        match self {
            Self::Openai => "OPENAI_API_KEY",
            Self::Anthropic => "ANTHROPIC_API_KEY",
        }
    }
}

impl Settings {
    pub fn get_endpoint(&self) -> Result<Endpoint> {
        if let Some(reserved_field) =
            ["model", "messages", "stream"].iter().find(|key| self.extra_body.contains_key(**key))
        {
            return Err(Error::invalid_config(format!("extraBody cannot set {reserved_field}")));
        }
        let vendor_url = match self.api {
            Api::Openai => "https://api.openai.com/v1",
            Api::Anthropic => "https://api.anthropic.com",
        };
        self.validate_headers()?;
        // A provider's console shows the URL of the operation, so the operation's path is removed.
        let base_url = self.split_base_url().map(|(url, _)| url.trim_end_matches('/'));
        let base_url = base_url.map(|url| url.trim_suffix("/chat/completions").trim_suffix("/v1/messages"));
        Endpoint::new(base_url, vendor_url)
    }

    /// Splits `baseUrl` into the URL and the version, if the query has only `api-version`.
    fn split_base_url(&self) -> Option<(&str, Option<&str>)> {
        let url = self.base_url.as_deref()?;
        let parts = url.split_once("?api-version=").filter(|(_, version)| !version.contains(['&', '#']));
        Some(parts.map_or((url, None), |(url, version)| (url, Some(version))))
    }

    pub fn get_api_version(&self) -> Option<&str> {
        self.api_version.as_deref().or_else(|| self.split_base_url()?.1)
    }

    fn validate_headers(&self) -> Result<()> {
        for name in self.headers.keys().chain(&self.api_key_header) {
            let is_token = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
            if name.is_empty() || !is_token || RESERVED_HEADERS.contains(&name.to_ascii_lowercase().as_str())
            {
                return Err(Error::invalid_config(format!("{name:?} is not a header that can be set")));
            }
        }
        match self.headers.iter().find(|(_, value)| value.contains(char::is_control)) {
            Some((name, _)) => Err(Error::invalid_config(format!("headers.{name} has a control character"))),
            None => Ok(()),
        }
    }

    pub fn describe_provider(&self, endpoint: &Endpoint) -> Provider {
        let extra_body = Value::from(self.extra_body.clone()).to_string();
        let bound = CostBound {
            extra_input_bytes: (self.system_prompt.as_ref().map_or(0, String::len) + extra_body.len()) as u64,
            history_turns: self.history_turns,
            max_output_tokens: self.max_tokens.map(u64::from),
        };
        Provider {
            model: Some(self.model.clone()),
            url: Some(format!("{}{}", endpoint.origin, endpoint.path)),
            capabilities: endpoint.is_local().then(|| "local".into()).into_iter().collect(),
            bound: self
                .extra_body
                .keys()
                .all(|key| COST_NEUTRAL_FIELDS.contains(&key.as_str()))
                .then_some(bound),
        }
    }
}
