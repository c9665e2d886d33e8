use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::{Notify, Semaphore};

use super::wait_until;

/// FIFO lock that notifies its holder when another task is waiting.
pub(crate) struct FifoLock {
    semaphore: Semaphore,
    waiter_count: AtomicUsize,
    waiter_added: Notify,
}

pub(crate) struct FifoGuard<'a>(&'a FifoLock);

struct WaiterGuard<'a>(&'a FifoLock);

impl Default for FifoLock {
    fn default() -> Self {
        Self { semaphore: Semaphore::new(1), waiter_count: AtomicUsize::new(0), waiter_added: Notify::new() }
    }
}

impl FifoLock {
    pub fn try_lock(&self) -> Option<FifoGuard<'_>> {
        self.semaphore.try_acquire().ok()?.forget();
        Some(FifoGuard(self))
    }

    pub async fn lock(&self) -> FifoGuard<'_> {
        if let Some(guard) = self.try_lock() {
            return guard;
        }
        self.waiter_count.fetch_add(1, SeqCst);
        let _waiter = WaiterGuard(self);
        self.waiter_added.notify_waiters();
        // The semaphore is never closed.
        if let Ok(permit) = self.semaphore.acquire().await {
            permit.forget();
        }
        FifoGuard(self)
    }

    pub async fn wait_for_contention(&self) {
        wait_until(&self.waiter_added, || (self.waiter_count.load(SeqCst) > 0).then_some(())).await;
    }
}

impl Drop for FifoGuard<'_> {
    fn drop(&mut self) {
        self.0.semaphore.add_permits(1);
    }
}

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.0.waiter_count.fetch_sub(1, SeqCst);
    }
}
