use std::num::NonZeroU64;

use a2a_host_sdk::LogFilter;
use serde::Deserialize;

/// The skill's input, whose schema is in `preview.json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    pub model: Option<String>,
    pub combo: Option<String>,
    pub budget: Option<f64>,
    pub max_tokens: Option<NonZeroU64>,
    #[serde(default)]
    pub dry_run: bool,
    pub role: Option<String>,
    pub decisions: Option<LogFilter>,
}
