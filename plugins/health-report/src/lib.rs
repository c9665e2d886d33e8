use a2a_host_sdk::{BreakerState, ProviderStatus, Result, Turn, export};
use a2a_host_sdk_skill::words::{or_unknown, paragraphs, rounded, table};
use a2a_host_sdk_skill::{Findings, Reporter, Reporting, Request, is_degraded};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

struct HealthReport;

impl Reporter for HealthReport {
    const PREVIEW: &'static str = include_str!("../preview.json");
    type Input = IgnoredAny;

    fn report(_: &Turn, _: Request<IgnoredAny>, providers: &[ProviderStatus]) -> Result<Findings> {
        let degraded: Vec<_> = providers.iter().filter(|provider| is_degraded(provider)).collect();
        let (total, healthy) = (providers.len(), providers.len() - degraded.len());
        let status = if total > 0 && healthy == total { "healthy" } else { "degraded" };
        let overall = LatencyDistribution::from_providers(providers);
        let rows = providers.iter().map(|provider| {
            [
                provider.name.clone(),
                describe_state(provider),
                provider.requests.to_string(),
                provider.failures.to_string(),
                or_unknown(LatencyDistribution::from_providers([provider]).get_percentile(95)),
                provider
                    .last_failure
                    .as_ref()
                    .map(|last| format!("{} at {}", last.code, last.time))
                    .unwrap_or_default(),
            ]
        });
        let text = paragraphs([
            &*format!("**Health: {status}.** {healthy} of {total} providers are healthy."),
            &format!("Answers in the last five minutes: {}.", overall.count),
            &table(["Provider", "State", "Requests", "Failures", "p95 ms", "Last failure"], rows),
        ]);
        let active_providers = providers.iter().filter(|provider| provider.running + provider.queued > 0);
        let is_locked_out = |provider: &&ProviderStatus| {
            provider.cooling_down || provider.breaker == BreakerState::Closed && provider.retry_after_ms > 0
        };
        let summary = json!({
            "status": status,
            "providerSummary": { "total": total, "healthy": healthy, "degradedCount": degraded.len() },
            "degradedProviders": degraded.iter().map(|provider| json!({
                "provider": provider.name,
                "state": provider.breaker,
                "failures": provider.consecutive_failures,
                "retryAfterMs": provider.retry_after_ms,
                "lastFailure": provider.last_failure.as_ref().map(|last| &last.time),
            })).collect::<Value>(),
            "activeRateLimits": active_providers.map(|provider| json!({
                "key": provider.name,
                "queued": provider.queued,
                "running": provider.running,
                "maxConcurrent": provider.max_concurrent,
            })).collect::<Value>(),
            "lockoutCount": providers.iter().filter(is_locked_out).count(),
            "telemetry": overall.to_json(),
        });
        Ok(Findings {
            text,
            summary,
            details: json!({ "providers": providers.iter().map(build_provider_details).collect::<Value>() }),
        })
    }
}

fn build_provider_details(provider: &ProviderStatus) -> Value {
    json!({
        "provider": provider.name,
        "state": provider.breaker,
        "timesOpened": provider.times_opened,
        "retryAfterMs": provider.retry_after_ms,
        "requests": provider.requests,
        "failures": provider.failures,
        "lastSuccess": provider.last_success,
        "lastFailure": provider.last_failure,
        "telemetry": LatencyDistribution::from_providers([provider]).to_json(),
    })
}

fn describe_state(provider: &ProviderStatus) -> String {
    let seconds = provider.retry_after_ms.div_ceil(1000);
    match provider.breaker {
        BreakerState::Open if provider.cooling_down => format!("cooling down for {seconds} s"),
        BreakerState::Open => format!("open for {seconds} s"),
        _ if seconds > 0 => format!("out of quota for {seconds} s"),
        BreakerState::HalfOpen => "being probed".into(),
        BreakerState::Closed if provider.requests == 0 => "not tried yet".into(),
        BreakerState::Closed => "healthy".into(),
    }
}

struct LatencyDistribution {
    count: u64,
    /// Latencies in milliseconds, ascending, each weighted by the number of answers that it represents.
    samples: Vec<(f64, f64)>,
}

impl LatencyDistribution {
    fn from_providers<'a>(providers: impl IntoIterator<Item = &'a ProviderStatus>) -> Self {
        let mut latency = Self { count: 0, samples: Vec::new() };
        for ProviderStatus { recent_count, recent_ms, .. } in providers {
            latency.count += recent_count;
            latency
                .samples
                .extend(recent_ms.iter().map(|ms| (*ms, *recent_count as f64 / recent_ms.len() as f64)));
        }
        latency.samples.sort_by(|a, b| a.0.total_cmp(&b.0));
        latency
    }

    fn get_percentile(&self, percent: u8) -> Option<f64> {
        let mut remaining_weight = self.count as f64 * f64::from(percent) / 100.0;
        let sample = self.samples.iter().find(|(_, weight)| {
            remaining_weight -= weight;
            remaining_weight <= 0.0
        });
        sample.map(|(ms, _)| rounded(*ms, 1))
    }

    fn to_json(&self) -> Value {
        let sum: f64 = self.samples.iter().map(|(ms, weight)| ms * weight).sum();
        let average = (self.count > 0).then(|| rounded(sum / self.count as f64, 1));
        let [p50, p95, p99] = [50, 95, 99].map(|percent| self.get_percentile(percent));
        json!({ "count": self.count, "avg": average, "p50": p50, "p95": p95, "p99": p99 })
    }
}

export!(Reporting<HealthReport>);
