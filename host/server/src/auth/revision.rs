use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

/// Counts changes to keys and authorization settings, so that a request that spans none needs no second
/// check.
#[derive(Default)]
pub struct AuthRevision {
    count: AtomicU64,
    changed: Notify,
}

impl AuthRevision {
    pub fn get(&self) -> u64 {
        self.count.load(Ordering::Acquire)
    }

    /// Call this after the change has taken effect.
    pub fn increment(&self) {
        self.count.fetch_add(1, Ordering::Release);
        self.changed.notify_waiters();
    }

    /// Completes at the first increment after this call, even if it is first polled later.
    pub fn wait_for_change(&self) -> Notified<'_> {
        self.changed.notified()
    }
}
