//! The limits on each caller's running tasks, paused tasks and open streams.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use a2a_host_config::CallerLimits;
use a2a_host_domain::{Error, Text};
use foldhash::HashMap;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct CallerLimiter(Mutex<HashMap<Text, Arc<Counts>>>);

/// Indexed by [`LimitedResource`].
type Counts = [AtomicUsize; 3];

#[derive(Clone, Copy)]
pub(crate) enum LimitedResource {
    RunningTask,
    Stream,
    PausedTask,
}

/// Counts against its caller's limit until it is dropped.
pub(crate) struct CallerPermit {
    counts: Arc<Counts>,
    resource: LimitedResource,
}

impl LimitedResource {
    fn check_count(self, count: usize, limits: &CallerLimits) -> Result<(), Error> {
        let (limit, description, setting) = match self {
            Self::RunningTask => (limits.running_tasks, "running tasks", "runningTasks"),
            Self::Stream => (limits.open_streams, "open streams", "openStreams"),
            Self::PausedTask => {
                (limits.paused_tasks, "tasks that wait for an answer or a cancel", "pausedTasks")
            }
        };
        (count < limit).ok_or_else(|| Error::Limited {
            reason: format!("You already have {limit} {description}, the most that limits.{setting} allows"),
            retry_after: Duration::from_secs(1),
        })
    }
}

impl CallerPermit {
    /// Fails if this permit's caller has reached `limits.pausedTasks`.
    pub fn check_paused_limit(&self, limits: &CallerLimits) -> Result<(), Error> {
        let resource = LimitedResource::PausedTask;
        resource.check_count(self.counts[resource as usize].load(Relaxed), limits)
    }
}

impl CallerLimiter {
    pub fn try_acquire(
        &self,
        caller: &Text,
        resource: LimitedResource,
        limits: &CallerLimits,
    ) -> Result<CallerPermit, Error> {
        let (permit, previous_count) = self.increment_count(caller, resource);
        resource.check_count(previous_count, limits).map(|()| permit)
    }

    /// A pause cannot be refused, so the limit applies to new tasks: see [`CallerPermit::check_paused_limit`].
    pub(super) fn acquire_paused(&self, caller: &Text) -> CallerPermit {
        self.increment_count(caller, LimitedResource::PausedTask).0
    }

    fn increment_count(&self, caller: &Text, resource: LimitedResource) -> (CallerPermit, usize) {
        let counts = self.0.lock().entry(caller.clone()).or_default().clone();
        let previous_count = counts[resource as usize].fetch_add(1, Relaxed);
        (CallerPermit { counts, resource }, previous_count)
    }

    /// Counts the streams of `caller`, or of all callers if it is None.
    pub fn count_open_streams(&self, caller: Option<&Text>) -> usize {
        let callers = self.0.lock();
        let matching = callers.iter().filter(|(name, _)| caller.is_none_or(|caller| caller == *name));
        matching.map(|(_, counts)| counts[LimitedResource::Stream as usize].load(Relaxed)).sum()
    }

    pub fn prune_idle_callers(&self) {
        self.0.lock().retain(|_, counts| Arc::strong_count(counts) > 1);
    }
}

impl Drop for CallerPermit {
    fn drop(&mut self) {
        self.counts[self.resource as usize].fetch_sub(1, Relaxed);
    }
}
