//! Parses the rate-limit headers of both APIs.

use std::time::{Duration, SystemTime};

use a2a_host_sdk::RateLimit;
use a2a_host_sdk::http::Response;

const UNITS: [&str; 4] = ["requests", "tokens", "input-tokens", "output-tokens"];

pub fn parse_limits(response: &Response) -> Vec<RateLimit> {
    let parse_limit = |unit: &str| {
        let header = |field: &str| {
            let names =
                [format!("x-ratelimit-{field}-{unit}"), format!("anthropic-ratelimit-{unit}-{field}")];
            names.iter().find_map(|name| response.header(name)).map(str::trim)
        };
        Some(RateLimit {
            unit: unit.into(),
            limit: header("limit")?.parse().ok().filter(|limit| *limit > 0)?,
            remaining: header("remaining")?.parse().ok()?,
            reset_ms: header("reset")
                .and_then(|reset| parse_reset_delay(reset, SystemTime::now()))
                .map(|delay| delay.as_millis() as u64),
        })
    };
    UNITS.into_iter().filter_map(parse_limit).collect()
}

/// Parses OpenAI's `retry-after-ms`, which is more precise than `Retry-After`.
pub fn parse_retry_after(response: &Response) -> Option<Duration> {
    Duration::try_from_secs_f64(response.header("retry-after-ms")?.trim().parse::<f64>().ok()? / 1000.0).ok()
}

/// OpenAI sends a duration such as `6m0s`, Anthropic a timestamp, and some other servers seconds.
fn parse_reset_delay(reset: &str, now: SystemTime) -> Option<Duration> {
    if let Ok(time) = reset.parse::<jiff::Timestamp>() {
        return Some(SystemTime::try_from(time).ok()?.duration_since(now).unwrap_or_default());
    }
    match reset.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => reset.parse::<jiff::SignedDuration>().ok()?.try_into().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reset_header_parses_in_each_provider_format() {
        let rows = [
            ("12ms", 12),
            ("6m0s", 360_000),
            ("2m59.56s", 179_560),
            ("1.5", 1500),
            ("1970-01-01T00:00:09Z", 9000),
        ];
        for (reset, ms) in rows {
            assert_eq!(
                parse_reset_delay(reset, SystemTime::UNIX_EPOCH),
                Some(Duration::from_millis(ms)),
                "{reset}"
            );
        }
        assert_eq!(
            ["soon", "-1", ""].map(|reset| parse_reset_delay(reset, SystemTime::UNIX_EPOCH)),
            [None; 3]
        );
    }
}
