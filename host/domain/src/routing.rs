//! The interface through which routing plugins read usage statistics. `plugin.wit` documents each call and
//! field.

use a2a_host_contract::{Query, Report};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::Text;
use crate::turn_error::TurnError;

#[async_trait]
pub trait RoutingApi: Send + Sync {
    fn submit_report(&self, report: Report) -> Result<(), TurnError>;
    async fn list_candidates(
        &self,
        request: CandidateRequest,
        allowlist: BackendAllowlist<'_>,
    ) -> Result<CandidateList, TurnError>;
    /// Returns the result as JSON.
    async fn run_query(&self, query: Query, allowlist: BackendAllowlist<'_>) -> Result<String, TurnError>;
    fn runs_programs(&self, backend: &str) -> bool;
}

/// The backends that a plugin was granted, sorted by name.
#[derive(Clone, Copy)]
pub struct BackendAllowlist<'a>(pub &'a [String]);

impl BackendAllowlist<'_> {
    pub const WILDCARD: &'static str = "*";

    fn contains(self, backend: &str) -> bool {
        self.0.binary_search_by(|granted| granted.as_str().cmp(backend)).is_ok()
    }

    pub fn can_view(self, backend: &str) -> bool {
        self.contains(Self::WILDCARD) || self.contains(backend)
    }

    /// A backend that runs programs must have been granted by name.
    pub fn can_use(self, backend: &str, runs_programs: bool) -> bool {
        if runs_programs { self.contains(backend) } else { self.can_view(backend) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct CandidateRequest {
    pub targets: Option<Vec<(String, Option<String>)>>,
    pub rotation: String,
    pub max_cost_usd: Option<f64>,
    pub max_output_tokens: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CandidateList {
    pub candidates: Vec<Candidate>,
    pub ticket: u64,
    pub time: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Candidate {
    pub backend: Text,
    pub model: Option<Text>,
    pub standing: Availability,
    pub retry_after_ms: u64,
    pub quota_left: Option<f64>,
    pub estimate_usd: Option<f64>,
    pub latency_ms: Option<(f64, f64)>,
    pub quality: f64,
    pub tier: f64,
    pub requests: u64,
    pub last_good: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Availability {
    Ready,
    Probe,
    Open,
    Cooling,
    Exhausted,
    Unbounded,
    OverBudget,
    #[default]
    Missing,
}

impl Availability {
    /// Whether a router may send a turn to the backend.
    pub fn accepts_turns(self) -> bool {
        matches!(self, Self::Ready | Self::Probe)
    }
}
