//! Repeated timings and their statistics.

use std::time::Duration;

use anyhow::Result;

/// Zero if there are no times.
pub fn percentile(times: &[Duration], percent: usize) -> Duration {
    let mut times = times.to_vec();
    times.sort_unstable();
    times.get(times.len() * percent / 100).or(times.last()).copied().unwrap_or_default()
}

pub fn median(times: &[Duration]) -> Duration {
    percentile(times, 50)
}

/// Calls `run` once to warm up, and then `samples` times. `run` times itself, so that its checks are
/// excluded.
pub async fn measure_median(
    samples: usize,
    mut run: impl AsyncFnMut() -> Result<Duration>,
) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..=samples {
        times.push(run().await?);
    }
    Ok(median(&times[1..]))
}
