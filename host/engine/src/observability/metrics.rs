//! The values for `/metrics`. A task costs three relaxed additions, and the rest is read on demand.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use a2a_host_domain::{Event, TaskState, Text};
use a2a_host_usage::{BackendMetrics, Histogram};

use crate::task::EventLog;

/// In the order of [`TaskState::ALL`].
type ByState<T> = [T; TaskState::ALL.len()];

/// The metrics of one agent on this host, except `stored_task_counts`, which all replicas share.
pub struct MetricsSnapshot {
    pub ended_task_counts: ByState<u64>,
    pub task_durations: Histogram,
    pub live_task_counts: ByState<u64>,
    /// None if the store fails or times out.
    pub stored_task_counts: Option<ByState<u64>>,
    pub open_stream_count: usize,
    pub cached_instance_count: usize,
    pub process_count: usize,
    pub webhook_success_count: u64,
    pub webhook_failure_count: u64,
    /// Each with the number of turns that are queued for it.
    pub backends: BTreeMap<Text, (BackendMetrics, usize)>,
}

#[derive(Default)]
pub(crate) struct Counters {
    ended_tasks: ByState<AtomicU64>,
    duration_buckets: [AtomicU64; Histogram::BUCKET_COUNT],
    duration_sum_micros: AtomicU64,
    webhook_successes: AtomicU64,
    webhook_failures: AtomicU64,
}

impl Counters {
    pub(super) fn record_task(&self, log: &EventLog) {
        let first = log.events().first().and_then(Event::as_status);
        let Some((first, last)) = first.zip(log.last_status()).filter(|_| log.state().is_terminal()) else {
            return;
        };
        let micros = u64::try_from(last.status.time.0 - first.status.time.0).unwrap_or(0) * 1000;
        self.ended_tasks[last.status.state as usize].fetch_add(1, Relaxed);
        self.duration_buckets[Histogram::find_bucket(micros)].fetch_add(1, Relaxed);
        self.duration_sum_micros.fetch_add(micros, Relaxed);
    }

    pub fn record_webhook_post(&self, is_success: bool) {
        if is_success { &self.webhook_successes } else { &self.webhook_failures }.fetch_add(1, Relaxed);
    }

    pub fn count_ended_tasks(&self) -> ByState<u64> {
        self.ended_tasks.each_ref().map(|count| count.load(Relaxed))
    }

    pub fn get_task_durations(&self) -> Histogram {
        let counts = self.duration_buckets.each_ref().map(|count| count.load(Relaxed));
        Histogram { counts, sum_micros: self.duration_sum_micros.load(Relaxed) }
    }

    /// The successes and the failures.
    pub fn count_webhook_posts(&self) -> (u64, u64) {
        (self.webhook_successes.load(Relaxed), self.webhook_failures.load(Relaxed))
    }
}
