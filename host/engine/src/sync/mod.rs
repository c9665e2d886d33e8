//! Synchronization primitives.

mod fair_semaphore;
mod fifo_lock;
mod keyed_mutex;

use tokio::sync::Notify;

pub use self::fair_semaphore::FairPermit;
pub(crate) use self::fair_semaphore::FairSemaphore;
pub(crate) use self::fifo_lock::{FifoGuard, FifoLock};
pub(crate) use self::keyed_mutex::KeyedMutex;

/// Calls `predicate` now and after each `notify_waiters` on `notify`, until it returns a value.
pub(crate) async fn wait_until<T>(notify: &Notify, mut predicate: impl FnMut() -> Option<T>) -> T {
    loop {
        // Created before the check, so that a notification between the two is not lost.
        let notified = notify.notified();
        if let Some(value) = predicate() {
            return value;
        }
        notified.await;
    }
}
