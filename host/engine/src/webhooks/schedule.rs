//! The state of each pending webhook. An entry holds neither its task nor its configuration: a job
//! reads both when it runs.

use std::collections::{BTreeMap, BTreeSet, hash_map};
use std::sync::Arc;

use a2a_host_config::PushSettings;
use a2a_host_domain::{TaskId, Text};
use foldhash::HashMap;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::fair_queue::{FairQueue, Route};
use super::retry::compute_backoff;
use crate::task::Lease;

/// A task and the id of one of its webhooks.
pub(super) type Key = (TaskId, Text);

#[derive(Default)]
pub(super) struct Schedule {
    entries: BTreeMap<Key, Box<Entry>>,
    ready: FairQueue<Key>,
    retries: BTreeSet<(Instant, Key)>,
    counts_by_caller: HashMap<Text, usize>,
}

/// The parameters of a webhook's registration.
pub(super) struct Registration {
    pub caller: Text,
    pub route: Route,
    /// The number of the next event to deliver.
    pub cursor: u64,
    /// The permits that one job takes. It grows with the size of the task.
    pub cost: usize,
    pub lease: Option<Arc<Lease>>,
}

struct Entry {
    registration: Registration,
    /// Consecutive failed posts.
    failure_count: u32,
    phase: Phase,
}

enum Phase {
    /// Every visible event has been delivered.
    Idle,
    Ready,
    InFlight {
        cancellation: CancellationToken,
        has_new_events: bool,
        is_reconfigured: bool,
    },
    Backoff(Instant),
}

/// One run of an entry. It holds `cost` permits until it is passed to [`Schedule::complete_job`].
pub(super) struct Job {
    pub key: Key,
    pub cursor: u64,
    pub failure_count: u32,
    pub lease: Option<Arc<Lease>>,
    /// Canceled when the entry is removed.
    pub cancellation: CancellationToken,
    route: Route,
    cost: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    CaughtUp,
    /// More events are pending, but the job has used its time slice.
    Yielded,
    Failed,
}

impl Entry {
    fn is_lease_lost(&self) -> bool {
        self.registration.lease.as_deref().is_some_and(Lease::is_lost)
    }
}

impl Schedule {
    /// A webhook that replaces a pending one inherits its cursor, so that no event is skipped.
    pub fn register(&mut self, key: Key, mut registration: Registration) {
        if self.get_cursor(&key).is_none() {
            self.remove(&key);
            *self.counts_by_caller.entry(registration.caller.clone()).or_default() += 1;
            let entry = Entry { registration, failure_count: 0, phase: Phase::Idle };
            self.entries.insert(key.clone(), Box::new(entry));
            return self.set_phase(&key, Phase::Ready);
        }
        if !matches!(self.entries[&key].phase, Phase::InFlight { .. }) {
            self.set_phase(&key, Phase::Idle);
        }
        let Some(entry) = self.entries.get_mut(&key) else { return };
        registration.cursor = entry.registration.cursor;
        registration.lease = entry.registration.lease.take().or(registration.lease);
        (entry.registration, entry.failure_count) = (registration, 0);
        match &mut entry.phase {
            Phase::InFlight { is_reconfigured, .. } => *is_reconfigured = true,
            _ => self.set_phase(&key, Phase::Ready),
        }
    }

    pub fn remove(&mut self, key: &Key) {
        if let Some(Phase::InFlight { cancellation, .. }) = self.entries.get(key).map(|entry| &entry.phase) {
            cancellation.cancel();
        }
        self.set_phase(key, Phase::Idle);
        if let Some(entry) = self.entries.remove(key)
            && let hash_map::Entry::Occupied(mut count) =
                self.counts_by_caller.entry(entry.registration.caller)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// Removes the entries of conversations that another replica may have taken.
    pub fn prune_lease_lost(&mut self) {
        let lost = self.entries.iter().filter(|(_, entry)| entry.is_lease_lost());
        let keys: Vec<_> = lost.map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| self.remove(key));
    }

    /// Cancels every job and drops every entry, and so its lease.
    pub fn clear(&mut self) {
        for entry in std::mem::take(&mut self.entries).into_values() {
            if let Phase::InFlight { cancellation, .. } = entry.phase {
                cancellation.cancel();
            }
        }
        self.ready.clear_items();
        self.retries.clear();
        self.counts_by_caller.clear();
    }

    pub fn get_cursor(&self, key: &Key) -> Option<u64> {
        self.entries.get(key).filter(|entry| !entry.is_lease_lost()).map(|entry| entry.registration.cursor)
    }

    pub fn count_pending(&self, caller: &Text) -> usize {
        self.counts_by_caller.get(caller).copied().unwrap_or(0)
    }

    pub fn list_keys(&self, task: TaskId) -> Vec<Key> {
        let keys = self.entries.range((task, Text::default())..).map(|(key, _)| key);
        keys.take_while(|key| key.0 == task).cloned().collect()
    }

    /// Records that the entry's task has new events, and its new cost if that is known.
    pub fn notify(&mut self, key: &Key, cost: Option<usize>) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.registration.cost = cost.unwrap_or(entry.registration.cost);
        match &mut entry.phase {
            Phase::Idle => self.set_phase(key, Phase::Ready),
            Phase::InFlight { has_new_events, .. } => *has_new_events = true,
            Phase::Ready | Phase::Backoff(_) => {}
        }
    }

    pub fn get_next_retry(&self) -> Option<Instant> {
        self.retries.first().map(|(deadline, _)| *deadline)
    }

    /// Whether no job is running or waiting for a permit.
    pub fn is_idle(&self) -> bool {
        self.ready.is_idle()
    }

    pub fn start_job(&mut self, now: Instant) -> Option<Job> {
        while let Some((_, key)) = self.retries.first().filter(|(deadline, _)| *deadline <= now).cloned() {
            self.set_phase(&key, Phase::Ready);
        }
        let key = self.ready.pop(&|key| self.entries[key].registration.cost)?;
        let (entry, cancellation) = (self.entries.get_mut(&key)?, CancellationToken::new());
        entry.phase = Phase::InFlight {
            cancellation: cancellation.clone(),
            has_new_events: false,
            is_reconfigured: false,
        };
        let Registration { route, cursor, cost, ref lease, .. } = entry.registration;
        let (failure_count, lease) = (entry.failure_count, lease.clone());
        Some(Job { key, cursor, failure_count, lease, cancellation, route, cost })
    }

    /// Records the job's cursor. False if the webhook has been replaced or removed since the job started.
    pub fn advance(&mut self, job: &Job) -> bool {
        let entry = self.entries.get_mut(&job.key).filter(|_| !job.cancellation.is_cancelled());
        entry.is_some_and(|entry| {
            entry.registration.cursor = job.cursor;
            matches!(entry.phase, Phase::InFlight { is_reconfigured: false, .. })
        })
    }

    /// Records the outcome of a delivery. After a retryable failure, schedules the retry with backoff.
    pub fn complete_job(&mut self, job: &Job, outcome: Outcome, settings: &PushSettings) {
        self.ready.release(&job.route, job.cost);
        let entry = self.entries.get_mut(&job.key).filter(|_| !job.cancellation.is_cancelled());
        let Some(entry) = entry else { return };
        if entry.is_lease_lost() {
            return self.remove(&job.key);
        }
        let Phase::InFlight { has_new_events, is_reconfigured, .. } = entry.phase else { return };
        entry.failure_count = if is_reconfigured { 0 } else { job.failure_count };
        let phase = match outcome {
            _ if is_reconfigured => Phase::Ready,
            Outcome::Failed => Phase::Backoff(Instant::now() + compute_backoff(settings, job.failure_count)),
            Outcome::CaughtUp if !has_new_events => Phase::Idle,
            Outcome::CaughtUp | Outcome::Yielded => Phase::Ready,
        };
        self.set_phase(&job.key, phase);
    }

    /// Keeps `ready` and `retries` consistent with the entry.
    fn set_phase(&mut self, key: &Key, phase: Phase) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        match std::mem::replace(&mut entry.phase, phase) {
            Phase::Ready => self.ready.remove(&entry.registration.route, key),
            Phase::Backoff(deadline) => drop(self.retries.remove(&(deadline, key.clone()))),
            Phase::Idle | Phase::InFlight { .. } => {}
        }
        match entry.phase {
            Phase::Ready => self.ready.push(&entry.registration.route, key.clone()),
            Phase::Backoff(deadline) => drop(self.retries.insert((deadline, key.clone()))),
            Phase::Idle | Phase::InFlight { .. } => {}
        }
    }
}
