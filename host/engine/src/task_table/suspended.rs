//! A suspended task is paused, and has no instance and no runner. Its log is in memory only while it has a
//! reader. A response, a cancel or its deadline gives it a runner again.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::{TaskId, TaskState};
use a2a_host_store::StoredTask;
use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

use super::{Location, TaskTable};
use crate::agent::InstancePool;
use crate::task::{LiveTask, TaskData};

/// What a suspended task's runner passes on to the task's next runner.
#[derive(Clone, Default)]
pub(crate) struct RunnerState {
    /// None for a recovered task, until it runs.
    pub pool: Option<Arc<InstancePool>>,
    /// The time that counts against the backend's timeout.
    pub working_time: Duration,
    /// The current pause has ended or timed out, so the task must not be suspended for it again.
    pub is_resumed: bool,
}

#[derive(Default)]
pub(super) struct SuspendedTasks {
    entries: HashMap<TaskId, Entry>,
    /// The entries that are [`Content::Loaded`].
    loaded_ids: HashSet<TaskId>,
    /// No entry has an earlier deadline.
    next_deadline: Option<Instant>,
    insertion_count: u64,
}

struct Entry {
    content: Content,
    runner_state: RunnerState,
    state: TaskState,
    deadline: Option<Instant>,
    /// Distinguishes this suspension from a later one of the same task, whose log is longer.
    generation: u64,
}

enum Content {
    Loaded(Arc<LiveTask>),
    /// What the store does not have: usage, spans, the lease.
    Unloaded(Box<TaskData>),
}

impl SuspendedTasks {
    pub fn locate(&self, id: TaskId) -> Option<Location> {
        self.entries.get(&id).map(|entry| match &entry.content {
            Content::Loaded(task) => Location::Memory(task.clone()),
            Content::Unloaded(_) => Location::Suspended { generation: entry.generation },
        })
    }

    pub fn states(&self) -> impl Iterator<Item = TaskState> {
        self.entries.values().map(|entry| entry.state)
    }

    /// Makes `stored` the task's log in memory. None if the task has been resumed since `generation`.
    pub fn restore(&mut self, generation: u64, stored: StoredTask) -> Option<Arc<LiveTask>> {
        let id = stored.header.id;
        let entry = self.entries.get_mut(&id).filter(|entry| entry.generation == generation)?;
        let task = match &mut entry.content {
            Content::Loaded(task) => task.clone(),
            Content::Unloaded(data) => LiveTask::restore(stored, std::mem::take(data)),
        };
        entry.content = Content::Loaded(task.clone());
        self.loaded_ids.insert(id);
        Some(task)
    }

    /// Returns the removed tasks that are loaded.
    pub fn remove_lease_lost(&mut self) -> Vec<Arc<LiveTask>> {
        let removed = self.entries.extract_if(|_, entry| match &entry.content {
            Content::Loaded(task) => task.lock().is_lease_lost(),
            Content::Unloaded(data) => data.is_lease_lost(),
        });
        let get_loaded = |(_, entry): (TaskId, Entry)| match entry.content {
            Content::Loaded(task) => Some(task),
            Content::Unloaded(_) => None,
        };
        removed.filter_map(get_loaded).collect()
    }

    fn unload(&mut self, id: TaskId) {
        if let Some(entry) = self.entries.get_mut(&id)
            && let Content::Loaded(task) = &mut entry.content
        {
            let Some(task) = Arc::get_mut(task) else { return };
            entry.content = Content::Unloaded(Box::new(task.unload()));
        }
        self.loaded_ids.remove(&id);
    }

    fn list_expired(&mut self, now: Instant) -> Vec<TaskId> {
        if self.next_deadline.is_none_or(|deadline| deadline > now) {
            return Vec::new();
        }
        self.next_deadline = self.entries.values().filter_map(|entry| entry.deadline).min();
        let expired = self.entries.iter().filter(|(_, entry)| entry.deadline.is_some_and(|time| time <= now));
        expired.map(|(id, _)| *id).collect()
    }
}

impl TaskTable {
    /// Returns false, and does nothing, unless the task is stored as paused and only waits for its response.
    pub fn try_suspend(
        &self,
        task: &Arc<LiveTask>,
        runner_state: &RunnerState,
        timeout: Option<Duration>,
    ) -> bool {
        let (suspended, id) = (&mut *self.suspended.lock(), task.header.id);
        let mut live = self.live.lock();
        let data = task.lock();
        let is_idle =
            data.log.state().is_paused() && data.log.is_stored() && !data.lifecycle.has_stop_reason();
        if !is_idle || data.is_abandoned() || data.is_lease_lost() || self.agent.draining.is_cancelled() {
            return false;
        }
        live.remove(&id);
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        suspended.next_deadline = suspended.next_deadline.into_iter().chain(deadline).min();
        suspended.insertion_count += 1;
        let entry = Entry {
            content: Content::Loaded(task.clone()),
            runner_state: runner_state.clone(),
            state: data.log.state(),
            deadline,
            generation: suspended.insertion_count,
        };
        suspended.entries.insert(id, entry);
        suspended.loaded_ids.insert(id);
        self.suspension_notify.notify_one();
        true
    }

    /// Makes `task` live again, and returns the state for its new runner. None if it is not suspended.
    pub fn try_resume(&self, task: &Arc<LiveTask>) -> Option<RunnerState> {
        let (suspended, id) = (&mut *self.suspended.lock(), task.header.id);
        if !matches!(&suspended.entries.get(&id)?.content, Content::Loaded(loaded) if Arc::ptr_eq(loaded, task))
        {
            return None;
        }
        let entry = suspended.entries.remove(&id)?;
        self.insert_live(task.clone());
        Some(RunnerState { is_resumed: true, ..entry.runner_state })
    }

    /// Drops a suspended task's log from memory, unless the task has a reader.
    pub fn unload_suspended(&self, id: TaskId) {
        self.suspended.lock().unload(id);
    }

    pub fn remove_suspended(&self, id: TaskId) {
        self.suspended.lock().entries.remove(&id);
    }

    /// Returns at once if any task is suspended.
    pub async fn wait_for_suspension(&self) {
        if self.suspended.lock().entries.is_empty() {
            self.suspension_notify.notified().await;
        }
    }

    /// Unloads the suspended tasks that no longer have a reader, and returns those whose pause has timed out.
    pub fn sweep_suspended(&self) -> Vec<TaskId> {
        let mut suspended = self.suspended.lock();
        Vec::from_iter(suspended.loaded_ids.iter().copied()).into_iter().for_each(|id| suspended.unload(id));
        suspended.list_expired(Instant::now())
    }

    /// For a shutdown. Returns the suspended tasks whose streams or spans a runner must end, and drops the others.
    pub fn drain_suspended(&self) -> Vec<TaskId> {
        let entries = &mut self.suspended.lock().entries;
        entries.retain(|_, entry| match &entry.content {
            Content::Loaded(_) => true,
            Content::Unloaded(data) => data.spans.is_some(),
        });
        entries.keys().copied().collect()
    }
}
