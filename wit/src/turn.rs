use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Interaction;

/// Turn metadata that most plugins do not need.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TurnInfo {
    pub task_id: String,
    pub context_id: String,
    pub skill: Option<String>,
    /// The request's metadata, as opposed to the message's.
    pub metadata: Option<Value>,
    /// The URIs of the extensions that are active for this request.
    pub extensions: Vec<String>,
    pub overrides: Overrides,
    /// Set when the caller answers a paused task whose original instance no longer exists.
    pub resumed: Option<Resumed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resumed {
    pub interaction: Interaction,
    pub accepted: bool,
    /// The text of the answer.
    pub text: String,
}

/// The parameters that a delegating plugin sets for the selected backend.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Overrides {
    pub model: Option<String>,
    pub max_output_tokens: Option<u64>,
    /// The maximum cost of the whole task, including earlier attempts. The host enforces this limit.
    pub max_cost_usd: Option<f64>,
}

/// The outcome of a delegated turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Delegated {
    /// The start time, in RFC 3339.
    pub began: String,
    pub duration_ms: u64,
    /// The model of the turn's last call.
    pub model: Option<String>,
    /// None if the cost is unknown.
    pub cost_usd: Option<f64>,
}

/// The `details` of an error from a backend that started the delegated turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DelegateFailure {
    /// The backend had produced output or side effects, which a fallback would repeat.
    pub committed: bool,
    pub outcome: Option<Delegated>,
    /// The `details` of the backend's original error.
    pub details: Option<Value>,
}
