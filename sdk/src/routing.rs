//! Statistics and logs of the agent's backends. Every call except `report_quota` and `log_decision` requires
//! a `backend` grant.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::bindings::a2a_host::plugin::backends::{Candidate, Lineup, LineupRequest, Standing};
use crate::{
    DelegateFailure, Error, Estimate, LogEntry, LogFilter, Offering, ProviderStatus, Query, Range, RateLimit,
    Report, Result, Spend, Turn, sys,
};

impl Turn<'_> {
    /// Reports the rate limits in the provider's latest response.
    pub fn report_quota(&self, limits: Vec<RateLimit>) -> Result<()> {
        Ok(self.handle.report(&serde_json::to_string(&Report::Quota(limits))?)?)
    }

    /// Appends an entry of up to 16 KB to this plugin's log. Still works after the task is stopped.
    pub fn log_decision(&self, decision: &impl Serialize) -> Result<()> {
        let report = Report::Decision(serde_json::value::to_raw_value(decision)?);
        Ok(self.handle.report(&serde_json::to_string(&report)?)?)
    }

    /// Returns each backend's availability and statistics for this turn.
    pub fn line_up(&self, request: &LineupRequest) -> Result<Lineup> {
        Ok(sys::get_lineup(request)?)
    }

    pub fn providers(&self) -> Result<Vec<ProviderStatus>> {
        run_query(&Query::Providers)
    }

    /// Only an operator may set `caller` to another caller. For an operator, None selects all callers.
    pub fn spend(&self, range: Range, caller: Option<String>) -> Result<Spend> {
        run_query(&Query::Spend { range, caller })
    }

    pub fn estimates(&self, input_tokens: u64, output_tokens: u64) -> Result<Vec<Estimate>> {
        run_query(&Query::Estimate { input_tokens, output_tokens })
    }

    /// Returns the log of model calls, newest first.
    pub fn calls(&self, filter: LogFilter) -> Result<Vec<LogEntry>> {
        run_query(&Query::Calls(filter))
    }

    /// Returns the entries that this plugin passed to [`log_decision`](Self::log_decision), newest first.
    pub fn decisions(&self, filter: LogFilter) -> Result<Vec<LogEntry>> {
        run_query(&Query::Decisions(filter))
    }

    /// The skills on the agent's public card.
    pub fn offering(&self) -> Result<Offering> {
        run_query(&Query::Skills)
    }
}

fn run_query<T: DeserializeOwned>(query: &Query) -> Result<T> {
    Ok(serde_json::from_str(&sys::query(&serde_json::to_string(query)?)?)?)
}

impl Error {
    /// For an error from [`Turn::delegate`], returns the backend's progress before the failure.
    pub fn delegation(&self) -> DelegateFailure {
        self.details.clone().and_then(|details| serde_json::from_value(details).ok()).unwrap_or_default()
    }
}
