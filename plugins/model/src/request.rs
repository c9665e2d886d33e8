//! The URL, headers and body fields that requests to both APIs share.

use a2a_host_sdk::Endpoint;
use a2a_host_sdk::http::Request;
use a2a_host_sdk::json::without_nulls;
use serde_json::Value;

use crate::settings::{Api, Settings};

const AZURE_DOMAINS: [&str; 6] = [
    ".openai.azure.com",
    ".openai.azure.us",
    ".openai.azure.cn",
    ".cognitiveservices.azure.com",
    ".services.ai.azure.com",
    ".api.cognitive.microsoft.com",
];

pub fn build_url(settings: &Settings, endpoint: &Endpoint, path: &str) -> String {
    let query =
        settings.get_api_version().map(|version| format!("?api-version={}", encode_component(version)));
    format!("{}{path}{}", endpoint.origin, query.unwrap_or_default())
}

/// Adds `key` and the operator's headers, which replace existing headers of the same name.
pub fn add_headers(settings: &Settings, mut request: Request, key: Option<&str>) -> Request {
    let key_header = key.map(|key| match (settings.api_key_header.as_deref(), settings.api) {
        (Some(name), _) => (name, key.to_owned()),
        (None, Api::Anthropic) => ("x-api-key", key.to_owned()),
        // Azure's versioned API accepts only an Entra token as a bearer token.
        (None, Api::Openai) if settings.get_api_version().is_some() => ("api-key", key.to_owned()),
        (None, Api::Openai) => ("authorization", format!("Bearer {key}")),
    });
    let configured = settings.headers.iter().map(|(name, value)| (name.as_str(), value.clone()));
    for (name, value) in
        key_header.into_iter().chain([("accept", "text/event-stream".into())]).chain(configured)
    {
        request.headers.retain(|(existing, _)| !existing.eq_ignore_ascii_case(name));
        request = request.header(name, value);
    }
    request
}

/// Adds the fields that both APIs share to `body`, and removes null fields.
pub fn add_common_fields(settings: &Settings, mut body: Value) -> Value {
    body["stream"] = true.into();
    body["temperature"] = settings.temperature.into();
    for (key, value) in &settings.extra_body {
        body[key] = value.clone();
    }
    without_nulls(body)
}

pub fn get_hostname(endpoint: &Endpoint) -> &str {
    let authority = endpoint.origin.split_once("://").map_or("", |(_, authority)| authority);
    authority.split(':').next().unwrap_or_default()
}

pub fn is_azure(endpoint: &Endpoint) -> bool {
    AZURE_DOMAINS.iter().any(|domain| get_hostname(endpoint).ends_with(domain))
}

/// Percent-encodes `text` for a URL's path segment or query value.
pub fn encode_component(text: &str) -> String {
    let encode_byte = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(encode_byte).collect()
}
