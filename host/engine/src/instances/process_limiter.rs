//! Enforces `session.maxProcesses`, the limit on instances that run programs, whether busy or idle.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use a2a_host_domain::Text;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::agent::AgentContext;
use crate::sync::{FairSemaphore, wait_until};

/// A paused task that is asked to release its permit may be answered at that moment, and then retains the permit.
const RELEASE_RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct ProcessLimiter {
    permit_count: AtomicUsize,
    /// Only the holder of its single permit tries to acquire, so that callers are served round-robin.
    queue: FairSemaphore,
    /// Notified when a permit is released, or its instance becomes idle.
    available_notify: Notify,
    /// One paused task must release its permit.
    is_release_requested: AtomicBool,
    release_notify: Notify,
}

pub(crate) struct ProcessPermit(Arc<ProcessLimiter>);

/// Withdraws a release request when it is dropped.
struct ReleaseRequest<'a>(&'a ProcessLimiter);

impl Default for ProcessLimiter {
    fn default() -> Self {
        Self {
            permit_count: AtomicUsize::new(0),
            queue: FairSemaphore::new(1),
            available_notify: Notify::new(),
            is_release_requested: AtomicBool::new(false),
            release_notify: Notify::new(),
        }
    }
}

impl ProcessLimiter {
    pub fn count_permits(&self) -> usize {
        self.permit_count.load(SeqCst)
    }

    pub fn notify_available(&self) {
        self.available_notify.notify_waiters();
    }

    /// Returns to one waiter for each release request.
    pub async fn wait_for_release_request(&self) {
        wait_until(&self.release_notify, || self.is_release_requested.swap(false, SeqCst).then_some(()))
            .await;
    }

    /// Succeeds only if a permit is free and no task is queued for one.
    pub fn try_acquire(self: &Arc<Self>, agent: &AgentContext) -> Option<ProcessPermit> {
        let _queue_head = self.queue.try_acquire(&Text::default())?;
        self.take_free_permit(agent)
    }

    /// Queues for a permit. One is freed by `evict_one`, or else by suspending a paused task.
    pub async fn acquire(
        self: &Arc<Self>,
        agent: &AgentContext,
        caller: &Text,
        evict_one: impl Fn() -> Option<JoinHandle<()>>,
    ) -> ProcessPermit {
        let _queue_head = self.queue.acquire(caller).await;
        loop {
            let available = self.available_notify.notified();
            if let Some(permit) = self.take_free_permit(agent) {
                return permit;
            }
            if let Some(eviction) = evict_one() {
                eviction.await.ok();
            } else {
                let _request = self.request_release();
                timeout(RELEASE_RETRY_INTERVAL, available).await.ok();
            }
        }
    }

    /// Waits for evictions, but not for a running task, which might be waiting for the current task.
    pub async fn acquire_without_queueing(
        self: &Arc<Self>,
        agent: &AgentContext,
        evict_one: impl Fn() -> Option<JoinHandle<()>>,
    ) -> Option<ProcessPermit> {
        loop {
            if let Some(permit) = self.take_free_permit(agent) {
                return Some(permit);
            }
            evict_one()?.await.ok();
        }
    }

    fn take_free_permit(self: &Arc<Self>, agent: &AgentContext) -> Option<ProcessPermit> {
        let limit = agent.borrow_snapshot().settings.session.max_processes;
        self.permit_count.try_update(SeqCst, SeqCst, |count| (count < limit).then_some(count + 1)).ok()?;
        Some(ProcessPermit(self.clone()))
    }

    fn request_release(&self) -> ReleaseRequest<'_> {
        self.is_release_requested.store(true, SeqCst);
        self.release_notify.notify_waiters();
        ReleaseRequest(self)
    }
}

impl Drop for ProcessPermit {
    fn drop(&mut self) {
        self.0.permit_count.fetch_sub(1, SeqCst);
        self.0.notify_available();
    }
}

impl Drop for ReleaseRequest<'_> {
    fn drop(&mut self) {
        self.0.is_release_requested.store(false, SeqCst);
    }
}
