//! The requests and results of `backends.query`. Times are RFC 3339, and an unknown cost is null.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Skill;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Query {
    /// Returns a list of `ProviderStatus`.
    Providers,
    /// Returns a `Spend`. Only an operator may set `caller` to another caller. For an operator, None selects
    /// all callers.
    Spend { range: Range, caller: Option<String> },
    /// Returns an `Estimate` for each provider.
    Estimate { input_tokens: u64, output_tokens: u64 },
    /// Returns a `LogEntry` for each model call, newest first.
    Calls(LogFilter),
    /// Returns a `LogEntry` for each decision that this plugin reported, newest first.
    Decisions(LogFilter),
    /// Returns an `Offering`.
    Skills,
}

/// A period that starts on an hour boundary and ends now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Range {
    #[serde(rename = "1d")]
    Day,
    #[serde(rename = "7d")]
    Week,
    #[default]
    #[serde(rename = "30d")]
    Month,
    #[serde(rename = "90d")]
    Quarter,
    #[serde(rename = "ytd")]
    ThisYear,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LogFilter {
    /// As in `Query::Spend`.
    pub caller: Option<String>,
    pub task_id: Option<String>,
    /// A pagination cursor: only entries older than this `id` are returned.
    pub before: Option<u64>,
    /// 20 by default, and at most 200.
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LogEntry {
    pub id: u64,
    pub time: String,
    pub caller: String,
    pub task_id: String,
    pub record: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProviderStatus {
    pub name: String,
    pub plugin: String,
    pub model: Option<String>,
    pub capabilities: Vec<String>,
    pub runs_programs: bool,
    pub breaker: BreakerState,
    /// The circuit breaker is open because the provider requested a retry delay.
    pub cooling_down: bool,
    /// The time for which routing will still skip the provider, because of its circuit breaker or a quota.
    pub retry_after_ms: u64,
    pub times_opened: u64,
    pub consecutive_failures: u32,
    /// The total number of turns started. `failures` counts those that failed.
    pub requests: u64,
    pub failures: u64,
    pub running: u64,
    pub queued: u64,
    pub max_concurrent: u64,
    pub last_success: Option<String>,
    pub last_failure: Option<LastFailure>,
    /// The number of turns completed in the last five minutes. `recent_ms` has the durations of the latest
    /// 100 at most.
    pub recent_count: u64,
    pub recent_ms: Vec<f64>,
    pub quotas: Vec<Quota>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum BreakerState {
    #[default]
    Closed,
    Open,
    HalfOpen,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LastFailure {
    pub time: String,
    /// As in a failed task's `code`.
    pub code: String,
    /// Set only for operators, because the message may quote another caller's request.
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Quota {
    pub unit: String,
    pub used: u64,
    pub total: u64,
    pub reset_at: Option<String>,
    /// True for a quota that the operator configured, false for one that the provider reported.
    pub configured: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spend {
    pub since: String,
    /// None means all callers.
    pub caller: Option<String>,
    /// One entry for each provider and model.
    pub totals: Vec<Total>,
    /// The budget of `caller`, or of the requesting caller if `caller` is None.
    pub budget: Option<BudgetStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Total {
    pub backend: String,
    pub model: String,
    pub requests: u64,
    pub failures: u64,
    /// Requests that this backend received after another backend failed.
    pub fallbacks: u64,
    pub calls: u64,
    /// Includes cached tokens.
    pub input_tokens: u64,
    /// Includes reasoning tokens.
    pub output_tokens: u64,
    pub known_cost_usd: f64,
    /// Calls excluded from `known_cost_usd` because their price or token count is unknown.
    pub unpriced: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BudgetStatus {
    pub limit_usd: f64,
    /// Spent, or reserved by a running task.
    pub used_usd: f64,
    pub reset_at: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Estimate {
    pub backend: String,
    pub model: Option<String>,
    pub cost_usd: Option<f64>,
}

/// The skills on the agent's public card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Offering {
    pub time: String,
    pub skills: Vec<Skill>,
}
