//! Parses a model provider's error document, and classifies the error as the request's or the provider's.
//!
//! The HTTP status alone is insufficient: some providers return 400 for an exhausted balance or an invalid
//! key, and 403 for one flagged prompt. The kind decides whether a circuit breaker opens for all callers.

use std::time::Duration;

use serde_json::Value;

use crate::json::{Lenient, parse_foreign};
use crate::{Error, ErrorKind};

const MAX_MESSAGE_CHARS: usize = 500;

/// Each list has lowercase fragments of an error's message or of its codes.
const CONTENT_POLICY: [&str; 11] = [
    "content_filter",
    "content_policy",
    "invalid_prompt",
    "requires moderation",
    "was flagged",
    "request blocked",
    "violates usage guidelines",
    "violate our usage policy",
    "support image input",
    "image input is not supported",
    "required for image input",
];
const TOO_LARGE: [&str; 17] = [
    "context_length_exceeded",
    "exceed_context_size",
    "request_too_large",
    "string_above_max_length",
    "request too large",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "context length",
    "context window",
    "context limit",
    "context size",
    "maximum prompt length",
    "maximum model length",
    "input token count",
    "payload size exceeds",
    "reduce the length of the messages",
];
const BILLING: [&str; 7] = [
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
    "insufficient_quota",
    "credit balance is too low",
    "insufficient balance",
    "api usage limits",
];
const CREDENTIALS: [&str; 9] = [
    "api_key_invalid",
    "invalid_api_key",
    "api key not valid",
    "api key expired",
    "incorrect api key",
    "pass a valid api key",
    "organization has been disabled",
    "location is not supported",
    "failed_precondition",
];
const UNKNOWN_MODEL: [&str; 7] = [
    "model_not_found",
    "model not found",
    "model not exist",
    "invalid_model",
    "invalid model",
    "not a valid model",
    "unknown_model",
];
const UNSUPPORTED_PARAMETER: [&str; 6] = [
    "unsupported_parameter",
    "unsupported parameter",
    "unsupported_value",
    "unknown_parameter",
    "unrecognized request argument",
    "extra_forbidden",
];

#[derive(Clone, Debug, PartialEq)]
pub struct ProviderError {
    pub status: u16,
    /// The provider's message, truncated to `MAX_MESSAGE_CHARS`.
    pub message: String,
    pub retry_after: Option<Duration>,
    /// The lowercase message and codes, without the fields that repeat the request.
    signature: String,
    /// The request field that the provider names as the cause.
    parameter: String,
    is_moderated: bool,
}

impl ProviderError {
    /// Parses a failed response's `body`, which may be JSON or plain text.
    pub fn from_body(status: u16, body: &[u8]) -> Self {
        let document = parse_foreign(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into());
        Self::from_document(status, &document)
    }

    /// Parses an error event in a 200 response. The status is derived from the event's code or type.
    pub fn from_event(event: &Value) -> Self {
        let error = get_error_object(event);
        let status = [&error["code"], &error["type"]].into_iter().find_map(|code| match code.text() {
            "invalid_request_error" => Some(400),
            "authentication_error" | "invalid_api_key" => Some(401),
            "billing_error" => Some(402),
            "permission_error" => Some(403),
            "request_too_large" => Some(413),
            "rate_limit_error" | "rate_limit_exceeded" | "insufficient_quota" => Some(429),
            text => code.as_u64().or(text.parse().ok()).filter(|status| (400..600).contains(status)),
        });
        Self::from_document(status.map_or(500, |status| status as u16), event)
    }

    fn from_document(status: u16, document: &Value) -> Self {
        let error = get_error_object(document);
        // Google's details, or the validation errors of Mistral and other FastAPI servers.
        let details = [&error["details"], &error["detail"], &error["message"]["detail"]];
        let details = || details.iter().flat_map(|list| list.items());
        let codes = [&error["code"], &error["type"], &error["status"], &error["metadata"]["error_type"]];
        let codes =
            codes.into_iter().chain(details().flat_map(|detail| [&detail["reason"], &detail["type"]]));
        let message = find_message(document).unwrap_or_default().to_lowercase();
        // Text after a URL scheme may be the caller's input, and must not affect classification.
        let mut signature = message.split("://").next().unwrap_or_default().to_owned();
        codes.for_each(|code| signature.extend([" ", &code.text().to_lowercase()]));
        let location = details().find_map(|detail| detail["loc"][1].as_str());
        let retry_delay =
            details().find_map(|detail| detail["retryDelay"].text().strip_suffix('s')?.parse().ok());
        Self {
            status,
            message: provider_message(document),
            retry_after: retry_delay.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
            signature,
            parameter: location.unwrap_or(error["param"].text()).into(),
            is_moderated: ["reasons", "patterns"].iter().any(|field| error["metadata"][field].is_array()),
        }
    }

    fn matches_any(&self, fragments: &[&str]) -> bool {
        fragments.iter().any(|fragment| self.signature.contains(fragment))
    }

    /// Whether the request exceeds the model's context window or the provider's size limit.
    pub fn is_request_too_large(&self) -> bool {
        match self.status {
            413 => true,
            401..=403 => false,
            // OpenAI returns 429 for a single request that exceeds the tokens-per-minute limit.
            429 => self.signature.starts_with("request too large"),
            _ => self.matches_any(&TOO_LARGE),
        }
    }

    /// Whether the provider does not support the request field `name`.
    pub fn rejects_parameter(&self, name: &str) -> bool {
        let is_named = self.parameter == name || self.parameter.is_empty() && self.signature.contains(name);
        is_named && self.matches_any(&UNSUPPORTED_PARAMETER)
    }

    /// Returns `Rejected` if the request caused the error. Any other kind is a failure of the provider or of
    /// the account.
    pub fn get_kind(&self) -> ErrorKind {
        let is_account_error = matches!(self.status, 401 | 402 | 429);
        let is_content_rejected = self.is_moderated || !is_account_error && self.matches_any(&CONTENT_POLICY);
        if is_content_rejected || self.is_request_too_large() {
            return ErrorKind::Rejected;
        }
        match Error::from_status(self.status, "").kind {
            ErrorKind::Rejected if self.parameter.starts_with("messages") => ErrorKind::Rejected,
            ErrorKind::Rejected if self.matches_any(&BILLING) => ErrorKind::RateLimit,
            ErrorKind::Rejected if self.matches_any(&CREDENTIALS) => ErrorKind::Auth,
            // The operator's settings choose the model and the parameters, so every request would fail.
            ErrorKind::Rejected
                if self.matches_any(&UNKNOWN_MODEL) || self.matches_any(&UNSUPPORTED_PARAMETER) =>
            {
                ErrorKind::Unavailable
            }
            kind => kind,
        }
    }

    /// Creates an error whose message is `prefix` followed by the provider's message.
    pub fn to_error(&self, prefix: &str) -> Error {
        let separator = if self.message.is_empty() { "" } else { ": " };
        let message = format!("{prefix}{separator}{}", self.message);
        Error { retry_after: self.retry_after, ..Error::new(self.get_kind(), message) }
    }
}

/// Gemini wraps the document in a list. Mistral, xAI and older vLLM put its fields at the top level.
fn get_error_object(document: &Value) -> &Value {
    let document = document.get(0).unwrap_or(document);
    if document["error"].is_object() { &document["error"] } else { document }
}

fn find_message(document: &Value) -> Option<String> {
    let error = get_error_object(document);
    let message =
        [&error["message"], &error["error"], &error["detail"], error].into_iter().find_map(Value::as_str)?;
    // OpenRouter's message is generic when it forwards an upstream provider's error.
    let upstream = error["metadata"]["raw"].as_str().map(|raw| {
        serde_json::from_str(raw)
            .ok()
            .and_then(|document| find_message(&document))
            .unwrap_or_else(|| raw.into())
    });
    Some(upstream.map_or_else(|| message.into(), |upstream| format!("{message}: {upstream}")))
}

/// Extracts the message from an error document in any of the providers' formats.
pub fn provider_message(document: &Value) -> String {
    find_message(document)
        .unwrap_or_else(|| document.to_string())
        .trim()
        .chars()
        .take(MAX_MESSAGE_CHARS)
        .collect()
}
