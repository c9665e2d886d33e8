use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Describes the service behind a backend, for routing, pricing and budgets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Provider {
    pub model: Option<String>,
    /// The URL that serves the model. It selects the price list.
    pub url: Option<String>,
    /// Such as `chat`, `coding` or `local`.
    pub capabilities: Vec<String>,
    /// Required for the backend to run under a budget.
    pub bound: Option<CostBound>,
}

/// Declares that a turn is exactly one model call, which respects `Overrides.max_output_tokens`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CostBound {
    /// The size of the call's input other than the conversation, such as a system prompt.
    pub extra_input_bytes: u64,
    /// The number of earlier turns that the call includes.
    pub history_turns: u32,
    /// The backend's configured limit.
    pub max_output_tokens: Option<u64>,
}

/// Data that a plugin passes to the host to record.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Report {
    /// The rate limits in the provider's latest response.
    Quota(Vec<RateLimit>),
    /// An entry of up to 16 KB for this plugin's log, which `Query::Decisions` reads.
    Decision(Box<RawValue>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RateLimit {
    /// Such as `requests` or `tokens`.
    pub unit: String,
    pub limit: u64,
    pub remaining: u64,
    /// The time until `remaining` equals `limit` again.
    pub reset_ms: Option<u64>,
}
