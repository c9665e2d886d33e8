//! The retention policy, which selects terminal tasks to prune by their age and by the size of the store.

use a2a_host_config::RetentionSettings;
use a2a_host_domain::{TaskId, Timestamp};

use crate::usage_store::DAY_MS;

/// Even if the store is full, a caller has this long to fetch a result.
const MIN_RETENTION_MS: i64 = 2000;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub now: Timestamp,
    pub ended_before: Timestamp,
    pub max_bytes: u64,
}

impl Retention {
    /// The maximum number of tasks that one call prunes. It is small so that a queued write is not delayed
    /// noticeably.
    pub(crate) const BATCH_SIZE: usize = 200;

    pub fn from_settings(now: Timestamp, settings: &RetentionSettings) -> Self {
        let ended_before = if settings.days > 0.0 {
            now.0.saturating_sub((settings.days * DAY_MS as f64) as i64)
        } else {
            0
        };
        let max_bytes = if settings.max_mb > 0 { settings.max_mb.saturating_mul(1 << 20) } else { u64::MAX };
        Self { now, ended_before: Timestamp(ended_before), max_bytes }
    }

    /// Returns the exclusive upper bounds on the id and on the end time of tasks to prune, given the store's
    /// size.
    pub(crate) fn compute_cutoffs(&self, used_bytes: u64) -> (TaskId, Timestamp) {
        let size_cutoff = (used_bytes > self.max_bytes).then_some(Timestamp(self.now.0 - MIN_RETENTION_MS));
        let cutoff = self.ended_before.max(size_cutoff.unwrap_or_default());
        // A version 7 UUID begins with 48 bits of milliseconds.
        (TaskId::from_u128((cutoff.0.max(0) as u128) << 80), cutoff)
    }
}
