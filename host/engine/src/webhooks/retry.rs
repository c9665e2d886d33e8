//! One delivery attempt, and the backoff before the next. The retries of webhooks are in `schedule`.

use std::time::Duration;

use a2a_host_config::PushSettings;
use a2a_host_egress::{Body, Client};
use http::{Request, StatusCode};
use tokio::time::timeout;

const MAX_BACKOFF: Duration = Duration::from_secs(300);

pub(super) enum DeliveryError {
    /// The receiver will not accept this request, but may accept the next event.
    Rejected(StatusCode),
    Retryable(String),
}

/// Exponential backoff with jitter, so that posts which failed together are not retried together.
pub(super) fn compute_backoff(settings: &PushSettings, failure_count: u32) -> Duration {
    let factor = 2u32.saturating_pow(failure_count.saturating_sub(1));
    let initial = Duration::from_millis(settings.retry_ms);
    initial.saturating_mul(factor).min(MAX_BACKOFF.max(initial)).mul_f64(rand::random_range(0.5..=1.0))
}

/// Sends `request` once, and classifies the response.
pub(super) async fn send_request(
    client: &Client,
    request: http::Result<Request<Body>>,
    timeout_ms: u64,
) -> Result<(), DeliveryError> {
    let create_error = |error: &dyn std::fmt::Display| DeliveryError::Retryable(error.to_string());
    let request = request.map_err(|error| create_error(&error))?;
    let response = timeout(Duration::from_millis(timeout_ms), client.send(request));
    match response
        .await
        .map_err(|error| create_error(&error))?
        .map_err(|error| create_error(&error))?
        .status()
    {
        status if status.is_success() => Ok(()),
        status @ (StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) => Err(create_error(&status)),
        status if status.is_server_error() => Err(create_error(&status)),
        status => Err(DeliveryError::Rejected(status)),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn backoff_doubles_with_jitter_up_to_five_minutes() {
        for (failure_count, max_ms) in [(1, 500), (2, 1000), (5, 8000), (11, 300_000), (10_000, 300_000)] {
            let delays: BTreeSet<_> = (0..100)
                .map(|_| compute_backoff(&PushSettings::default(), failure_count).as_millis())
                .collect();
            assert!(delays.len() > 10 && delays.iter().all(|delay| (max_ms / 2..=max_ms).contains(delay)));
        }
    }
}
