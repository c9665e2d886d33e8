//! The status and usage history of every backend, for the console.

use a2a_host_domain::contract::{ProviderStatus, Range};
use a2a_host_domain::{Caller, Text, Timestamp};
use a2a_host_store::StoreError;
use a2a_host_store::usage_store::{DAY_MS, HOUR_MS, UsageTotals};
use foldhash::HashMap;
use serde::Serialize;

use crate::period::get_range_start;
use crate::pricing::to_dollars;
use crate::{ProviderTable, UsageTracker};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendsOverview {
    pub since: Timestamp,
    pub step_ms: i64,
    pub backends: Vec<BackendOverview>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendOverview {
    #[serde(flatten)]
    pub status: ProviderStatus,
    pub is_provider: bool,
    /// The end time and the duration in milliseconds of each recent successful turn.
    pub latest: Vec<(Timestamp, f64)>,
    /// Oldest first. Steps without usage are omitted.
    pub points: Vec<UsagePoint>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsagePoint {
    pub start: Timestamp,
    pub requests: i64,
    pub failures: i64,
    pub tokens: i64,
    pub known_cost_usd: f64,
    /// Calls that are not in `known_cost_usd`.
    pub unpriced: i64,
    /// The mean duration of the successful turns.
    pub mean_ms: Option<f64>,
}

impl UsagePoint {
    fn new(start: Timestamp, totals: UsageTotals) -> Self {
        Self {
            start,
            requests: totals.requests,
            failures: totals.failures,
            tokens: totals.input_tokens.saturating_add(totals.output_tokens),
            known_cost_usd: to_dollars(totals.nanodollars),
            unpriced: totals.unpriced_calls,
            mean_ms: (totals.successes > 0)
                .then(|| (totals.success_micros / totals.successes) as f64 / 1000.0),
        }
    }
}

impl UsageTracker {
    /// The points cover the caller's own usage, or that of all callers for an operator.
    pub async fn build_overview(
        &self,
        table: &ProviderTable,
        caller: &Caller,
        range: Range,
    ) -> Result<BackendsOverview, StoreError> {
        let step_ms = if matches!(range, Range::Day | Range::Week) { HOUR_MS } else { DAY_MS };
        let Timestamp(start) = get_range_start(range, Timestamp::now());
        let (since, caller_filter) =
            (Timestamp(start - start.rem_euclid(step_ms)), (!caller.operator).then(|| caller.name.clone()));
        self.flush().await?;
        let mut points = HashMap::<Text, Vec<_>>::default();
        for (start, backend, totals) in self
            .writer
            .usage_store()
            .query_series(self.writer.agent.clone(), caller_filter, since, step_ms)
            .await?
        {
            points.entry(backend).or_default().push(UsagePoint::new(start, totals));
        }
        let backends = table.backends.iter().map(|(name, entry)| {
            let latest = entry.stats.lock().iterate_samples().collect();
            BackendOverview {
                status: entry.build_status(caller.operator),
                is_provider: entry.is_provider,
                latest,
                points: points.remove(name).unwrap_or_default(),
            }
        });
        Ok(BackendsOverview { since, step_ms, backends: backends.collect() })
    }
}
