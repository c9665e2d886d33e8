//! One turn on one backend, from its admission by the circuit breaker to the recording of its usage.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use a2a_host_domain::executor::{TurnError, TurnErrorKind, Usage};
use a2a_host_domain::{TaskHeader, Text, Timestamp};
use a2a_host_store::usage_store::{RollupKey, UsageTotals};
use serde_json::json;

use crate::circuit_breaker::{BreakerPermit, CallOutcome};
use crate::period::truncate_to_hour;
use crate::pricing::{count_tokens, to_nanodollars};
use crate::tracker::CALL_LOG;
use crate::{ProviderEntry, UsageTracker};

const MAX_MODEL_CHARS: usize = 128;

/// Far above any real call, and small enough that no sum in a store overflows.
const MAX_COUNT: i64 = 1 << 43;

/// How the backend of a turn was selected.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RouteKind {
    /// The caller has no alternative backend, so neither the circuit breaker nor a quota blocks the turn.
    #[default]
    Direct,
    Routed,
    Fallback,
}

/// An attempt that is dropped before [`Self::finish`] counts as a request, but does not affect the backend's
/// health.
pub struct Attempt<'a> {
    tracker: &'a UsageTracker,
    provider: &'a ProviderEntry,
    task: &'a TaskHeader,
    route: RouteKind,
    started_micros: i64,
    permit: Option<BreakerPermit>,
}

pub struct AttemptResult<'a> {
    pub error: Option<&'a TurnError>,
    pub calls: &'a [Usage],
    /// The provider may have done billable work without reporting its usage.
    pub has_unreported_usage: bool,
    /// The request itself can cause the error, so the error does not count toward the circuit breaker.
    pub is_request_specific: bool,
}

impl AttemptResult<'_> {
    /// Returns `None` unless the cost of every call is known.
    pub fn cost(&self) -> Option<f64> {
        let total = self.calls.iter().try_fold(0.0, |sum, call| Some(sum + call.cost_usd?));
        total.filter(|_| !self.has_unreported_usage)
    }
}

fn get_unix_micros() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64
}

impl UsageTracker {
    pub fn begin_attempt<'a>(
        &'a self,
        provider: &'a ProviderEntry,
        task: &'a TaskHeader,
        route: RouteKind,
    ) -> Result<Attempt<'a>, TurnError> {
        let started_micros = get_unix_micros();
        let (now, mut stats) = (Timestamp(started_micros / 1000), provider.stats.lock());
        if route != RouteKind::Direct
            && let (availability, delay) = stats.get_availability(now)
            && !availability.accepts_turns()
        {
            let reason = format!("The backend {} is failing or out of quota.", provider.name);
            let retry_after = Some(Duration::from_millis(delay));
            return Err(TurnError { retry_after, ..TurnError::new(TurnErrorKind::Unavailable, reason) });
        }
        stats.requests += 1;
        stats.running += 1;
        stats.consume_allowance(now, 1, 0);
        let permit = Some(stats.breaker.acquire_permit(now));
        Ok(Attempt { tracker: self, provider, task, route, started_micros, permit })
    }
}

impl Attempt<'_> {
    pub fn started_at(&self) -> Timestamp {
        Timestamp(self.started_micros / 1000)
    }

    /// Excludes time spent waiting for the caller from the attempt's latency.
    pub fn exclude_wait_time(&mut self, waited_ms: i64) {
        self.started_micros += waited_ms * 1000;
    }

    /// Returns the duration of the attempt.
    pub fn finish(mut self, result: &AttemptResult<'_>) -> Duration {
        self.record(result)
    }

    fn record(&mut self, result: &AttemptResult<'_>) -> Duration {
        let Some(permit) = self.permit.take() else { return Duration::ZERO };
        let (provider, finished_micros) = (self.provider, get_unix_micros());
        let now = Timestamp(finished_micros / 1000);
        let duration_micros = u64::try_from(finished_micros - self.started_micros).unwrap_or(0);
        let error = result.error.filter(|error| error.kind != TurnErrorKind::Stopped);
        let build_key = |model: Text| RollupKey {
            caller: self.task.caller.clone(),
            start: truncate_to_hour(now),
            backend: provider.name.clone(),
            model,
        };

        let mut stats = provider.stats.lock();
        stats.running -= 1;
        stats.counters.add_turn(duration_micros, result.calls);
        stats.breaker.record_outcome(permit, classify_outcome(result), now, provider.settings.breaker);
        if result.error.is_none() {
            stats.record_success(finished_micros, duration_micros);
        } else if let Some(error) = error {
            stats.record_failure(now, error);
        }
        let mut model = provider.model.clone().or_else(|| stats.model.clone()).unwrap_or_default();
        for call in result.calls {
            model = call.model.chars().filter(|c| !c.is_control()).take(MAX_MODEL_CHARS).collect();
            let totals = to_totals(call);
            stats.consume_allowance(now, 0, (totals.input_tokens + totals.output_tokens) as u64);
            stats.model = Some(model.clone());
            *stats.pending_totals.entry(build_key(model.clone())).or_default() += totals;
        }
        if !provider.is_skill || provider.is_billable() || !result.calls.is_empty() {
            *stats.pending_totals.entry(build_key(model)).or_default() += UsageTotals {
                requests: 1,
                failures: error.is_some().into(),
                fallbacks: (self.route == RouteKind::Fallback).into(),
                successes: result.error.is_none().into(),
                success_micros: if result.error.is_none() { duration_micros as i64 } else { 0 },
                unpriced_calls: result.has_unreported_usage.into(),
                ..UsageTotals::default()
            };
            self.tracker.writer.mark_dirty();
        }
        drop(stats);
        result.calls.iter().for_each(|call| self.log_call(call));
        Duration::from_micros(duration_micros)
    }

    fn log_call(&self, call: &Usage) {
        let record = json!({
            "backend": self.provider.name,
            "model": call.model[..call.model.floor_char_boundary(MAX_MODEL_CHARS)],
            "inputTokens": call.input,
            "outputTokens": call.output,
            "cacheReadTokens": call.cache_read,
            "cacheWriteTokens": call.cache_write,
            "reasoningTokens": call.reasoning,
            "cost": call.cost_usd,
        });
        self.tracker.writer.append_log_entry(CALL_LOG, self.task, record.to_string());
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.permit.is_some() {
            let error = Some(&TurnError::new(TurnErrorKind::Stopped, ""));
            self.record(&AttemptResult {
                error,
                calls: &[],
                has_unreported_usage: self.provider.is_billable(),
                is_request_specific: false,
            });
        }
    }
}

fn to_totals(call: &Usage) -> UsageTotals {
    let (input, output) = count_tokens(call);
    UsageTotals {
        calls: 1,
        unpriced_calls: call.cost_usd.is_none().into(),
        input_tokens: input.min(MAX_COUNT as u64) as i64,
        output_tokens: output.min(MAX_COUNT as u64) as i64,
        nanodollars: call.cost_usd.map_or(0, to_nanodollars).min(MAX_COUNT),
        ..UsageTotals::default()
    }
}

/// An error that one caller's request can cause must not open the circuit breaker for other callers.
fn classify_outcome(result: &AttemptResult<'_>) -> CallOutcome {
    let Some(error) = result.error else { return CallOutcome::Success };
    match error.kind {
        _ if result.is_request_specific => CallOutcome::Inconclusive,
        TurnErrorKind::Rejected | TurnErrorKind::Stopped | TurnErrorKind::Limit => CallOutcome::Inconclusive,
        kind => CallOutcome::Failure {
            is_rate_limit: kind == TurnErrorKind::RateLimit,
            retry_after_ms: error.retry_after.map(|delay| delay.as_millis().try_into().unwrap_or(u64::MAX)),
        },
    }
}
