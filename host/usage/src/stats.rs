//! The current health, latency and quota statistics of one backend.

use std::collections::VecDeque;

use a2a_host_config::ProviderQuota;
use a2a_host_domain::contract::{LastFailure, Quota, RateLimit};
use a2a_host_domain::executor::TurnError;
use a2a_host_domain::routing::Availability;
use a2a_host_domain::{Text, Timestamp};
use a2a_host_store::usage_store::{DAY_MS, RollupKey, UsageTotals};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::BackendCounters;
use crate::circuit_breaker::CircuitBreaker;
use crate::period::get_period_bounds;

const MAX_SAMPLES: usize = 100;
const RECENT_MINUTES: usize = 5;
const MINUTE_MS: i64 = 60_000;
const MAX_RATE_LIMITS: usize = 8;
const MAX_UNIT_BYTES: usize = 32;
const MAX_ERROR_MESSAGE_BYTES: usize = 512;

/// The store persists the serde form across restarts, so the field names must not change.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct BackendStats {
    pub breaker: CircuitBreaker,
    pub requests: u64,
    pub failures: u64,
    /// The end time of the latest successful turn, in microseconds since the Unix epoch.
    pub last_success: Option<i64>,
    pub has_failed_since: bool,
    pub last_failure: Option<LastFailure>,
    /// The model of the latest call.
    pub model: Option<Text>,
    /// The end time and the duration in microseconds of each recent successful turn.
    samples: VecDeque<(Timestamp, u64)>,
    /// A ring buffer of minute numbers, each with its count of successful turns.
    minutes: [(i64, u64); RECENT_MINUTES],
    limits: Vec<ReportedLimit>,
    used: AllowanceUsage,
    #[serde(skip)]
    pub allowance: Option<ProviderQuota>,
    #[serde(skip)]
    pub running: u64,
    #[serde(skip)]
    pub counters: BackendCounters,
    #[serde(skip)]
    cached_latency: Option<(f64, f64)>,
    /// The totals that are not yet written to the store.
    #[serde(skip)]
    pub pending_totals: HashMap<RollupKey, UsageTotals>,
}

#[derive(Serialize, Deserialize)]
struct ReportedLimit {
    unit: String,
    total: u64,
    remaining: u64,
    reset: Option<Timestamp>,
    #[serde(rename = "heard")]
    reported_at: Timestamp,
}

/// The consumption of the configured allowance in one period.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct AllowanceUsage {
    window: (Timestamp, Timestamp),
    requests: u64,
    tokens: u64,
}

struct QuotaUsage<'a> {
    unit: &'a str,
    used: u64,
    total: u64,
    reset: Option<Timestamp>,
    configured: bool,
}

impl BackendStats {
    pub fn record_failure(&mut self, now: Timestamp, error: &TurnError) {
        let code = serde_json::json!(error.kind).as_str().unwrap_or_default().to_owned();
        *self.counters.failures.entry(code.clone()).or_default() += 1;
        self.failures += 1;
        self.has_failed_since = true;
        let message = &error.message[..error.message.floor_char_boundary(MAX_ERROR_MESSAGE_BYTES)];
        self.last_failure = Some(LastFailure { time: now.to_string(), code, message: Some(message.into()) });
    }

    pub fn record_success(&mut self, finished_micros: i64, duration_micros: u64) {
        let now = Timestamp(finished_micros / 1000);
        (self.last_success, self.has_failed_since) = (Some(finished_micros), false);
        if self.samples.len() >= MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back((now, duration_micros));
        self.cached_latency = None;
        let minute = now.0 / MINUTE_MS;
        let bucket = &mut self.minutes[minute as usize % RECENT_MINUTES];
        *bucket = (minute, if bucket.0 == minute { bucket.1 + 1 } else { 1 });
    }

    /// The 95th percentile and the standard deviation of the samples, in milliseconds.
    pub fn compute_latency(&mut self) -> Option<(f64, f64)> {
        if self.cached_latency.is_none() && !self.samples.is_empty() {
            let mut latencies: Vec<_> = self.iterate_samples().map(|(_, ms)| ms).collect();
            let (count, rank) = (latencies.len() as f64, (latencies.len() * 95).div_ceil(100) - 1);
            let mean = latencies.iter().sum::<f64>() / count;
            let variance = latencies.iter().map(|ms| (ms - mean).powi(2)).sum::<f64>() / count;
            self.cached_latency =
                Some((*latencies.select_nth_unstable_by(rank, f64::total_cmp).1, variance.sqrt()));
        }
        self.cached_latency
    }

    /// Yields the end time and the duration in milliseconds of each recent successful turn.
    pub fn iterate_samples(&self) -> impl Iterator<Item = (Timestamp, f64)> {
        self.samples.iter().map(|(time, micros)| (*time, *micros as f64 / 1000.0))
    }

    /// Returns the number of successful turns in the last five minutes, and the durations in milliseconds of
    /// those that are still sampled.
    pub fn get_recent_successes(&self, now: Timestamp) -> (u64, Vec<f64>) {
        let is_recent = |minute: i64| minute > now.0 / MINUTE_MS - RECENT_MINUTES as i64;
        let sampled = self.iterate_samples().filter(|(time, _)| is_recent(time.0 / MINUTE_MS));
        (
            self.minutes.iter().filter(|(minute, _)| is_recent(*minute)).map(|(_, count)| count).sum(),
            sampled.map(|(_, ms)| ms).collect(),
        )
    }

    /// Responses to concurrent turns arrive in any order, so among those the lowest `remaining` is the most
    /// recent.
    pub fn record_rate_limits(
        &mut self,
        reported: Vec<RateLimit>,
        turn_started_at: Timestamp,
        now: Timestamp,
    ) {
        for RateLimit { unit, limit: total, remaining, reset_ms } in reported {
            let reset = reset_ms.map(|ms| Timestamp(now.0 + ms.min(31 * DAY_MS as u64) as i64));
            let has_capacity = self.limits.len() < MAX_RATE_LIMITS && unit.len() <= MAX_UNIT_BYTES;
            let new = ReportedLimit { unit, total, remaining: remaining.min(total), reset, reported_at: now };
            match self.limits.iter_mut().find(|old| old.unit == new.unit) {
                Some(old) if old.reported_at < turn_started_at || new.remaining <= old.remaining => {
                    *old = new
                }
                None if has_capacity => self.limits.push(new),
                _ => {}
            }
        }
    }

    fn get_allowance_usage(&self, now: Timestamp) -> Option<AllowanceUsage> {
        let window = get_period_bounds(self.allowance?.period, now);
        let unused = AllowanceUsage { window, requests: 0, tokens: 0 };
        Some(if self.used.window == window { self.used } else { unused })
    }

    pub fn consume_allowance(&mut self, now: Timestamp, requests: u64, tokens: u64) {
        if let Some(used) = self.get_allowance_usage(now) {
            let (requests, tokens) = (used.requests + requests, used.tokens.saturating_add(tokens));
            self.used = AllowanceUsage { requests, tokens, ..used };
        }
    }

    /// The stored totals include the usage of other replicas.
    pub fn merge_stored_usage(&mut self, now: Timestamp, stored: UsageTotals) {
        if let Some(used) = self.get_allowance_usage(now) {
            let requests = used.requests.max(stored.requests as u64);
            let tokens = used.tokens.max((stored.input_tokens + stored.output_tokens) as u64);
            self.used = AllowanceUsage { requests, tokens, ..used };
        }
    }

    fn list_quota_usage(&self, now: Timestamp) -> impl Iterator<Item = QuotaUsage<'_>> {
        let reported = self.limits.iter().map(move |limit| {
            let has_reset = limit.reset.is_some_and(|reset| reset <= now);
            let used = if has_reset { 0 } else { limit.total - limit.remaining };
            let reset = limit.reset.filter(|_| !has_reset);
            QuotaUsage { unit: &limit.unit, used, total: limit.total, reset, configured: false }
        });
        let allowance = self.allowance.zip(self.get_allowance_usage(now));
        let configured = allowance.into_iter().flat_map(|(allowance, usage)| {
            let reset = Some(usage.window.1);
            [("requests", usage.requests, allowance.requests), ("tokens", usage.tokens, allowance.tokens)]
                .map(|(unit, used, total)| {
                    Some(QuotaUsage { unit, used, total: total?, reset, configured: true })
                })
        });
        reported.chain(configured.flatten())
    }

    pub fn list_quotas(&self, now: Timestamp) -> Vec<Quota> {
        let quota = |QuotaUsage { unit, used, total, reset, configured }: QuotaUsage<'_>| Quota {
            unit: unit.into(),
            used,
            total,
            reset_at: reset.map(|reset| reset.to_string()),
            configured,
        };
        self.list_quota_usage(now).map(quota).collect()
    }

    /// Returns the remaining fraction of the most consumed quota, from 0 to 1.
    pub fn get_quota_left(&self, now: Timestamp) -> Option<f64> {
        let get_fraction_left =
            |quota: QuotaUsage<'_>| quota.total.saturating_sub(quota.used) as f64 / quota.total.max(1) as f64;
        self.list_quota_usage(now).map(get_fraction_left).min_by(f64::total_cmp)
    }

    /// Returns whether routing may use the backend, and if not, the delay in milliseconds.
    pub fn get_availability(&self, now: Timestamp) -> (Availability, u64) {
        let reset_times = self
            .list_quota_usage(now)
            .filter(|quota| quota.used >= quota.total)
            .filter_map(|quota| quota.reset);
        let (availability, delay_ms) = self.breaker.get_availability(now);
        match reset_times.max().map(|reset| (reset.0 - now.0) as u64) {
            Some(reset_delay_ms) if reset_delay_ms > delay_ms => (Availability::Exhausted, reset_delay_ms),
            _ => (availability, delay_ms),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_form_round_trips() {
        let stored = serde_json::json!({
            "breaker": {"failures": 1, "times_opened": 2, "open": {"until": 3, "cooling": true, "doublings": 4}},
            "requests": 5, "failures": 6, "last_success": 7, "has_failed_since": true, "last_failure": null,
            "model": "m", "samples": [[8, 9]], "minutes": [[0, 1], [1, 2], [2, 3], [3, 4], [4, 5]],
            "limits": [{"unit": "tokens", "total": 10, "remaining": 9, "reset": 11, "heard": 12}],
            "used": {"window": [13, 14], "requests": 15, "tokens": 16},
        });
        let stats: BackendStats = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(stats).unwrap(), stored);
    }

    #[test]
    fn stale_report_does_not_restore_quota_but_reset_does() {
        let mut stats = BackendStats::default();
        let build_limits =
            |remaining| vec![RateLimit { unit: "requests".into(), limit: 10, remaining, reset_ms: Some(50) }];
        stats.record_rate_limits(build_limits(0), Timestamp(0), Timestamp(10));
        stats.record_rate_limits(build_limits(1), Timestamp(0), Timestamp(11));
        assert_eq!(stats.get_availability(Timestamp(20)), (Availability::Exhausted, 40));
        assert_eq!(
            (stats.get_availability(Timestamp(60)), stats.get_quota_left(Timestamp(60))),
            ((Availability::Ready, 0), Some(1.0))
        );
        stats.record_rate_limits(build_limits(9), Timestamp(70), Timestamp(71));
        assert_eq!(stats.get_quota_left(Timestamp(72)), Some(0.9));
    }
}
