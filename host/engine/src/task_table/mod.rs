//! Finds a task: among the live tasks, among the suspended tasks, or in the store.

mod suspended;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use a2a_host_domain::{Caller, Error, TaskId, TaskProjection, TaskState, Text};
use a2a_host_store::{LoadResult, MAX_INLINE_BYTES, StoreError, StoredTask};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::suspended::RunnerState;
use self::suspended::SuspendedTasks;
use crate::agent::AgentContext;
use crate::error::report_store_error;
use crate::in_flight;
use crate::task::LiveTask;

/// A task moves between `live` and `suspended` under the lock of `suspended`, which is acquired first.
pub(crate) struct TaskTable {
    agent: Arc<AgentContext>,
    /// Every task whose terminal status is not stored yet, unless it is suspended.
    live: Mutex<HashMap<TaskId, Arc<LiveTask>>>,
    suspended: Mutex<SuspendedTasks>,
    suspension_notify: Notify,
}

enum Location {
    Memory(Arc<LiveTask>),
    Suspended { generation: u64 },
    Store,
}

pub(crate) fn parse_task_id(task_id: &str) -> Result<TaskId, Error> {
    TaskId::try_parse(task_id).map_err(|_| Error::TaskNotFound)
}

impl TaskTable {
    pub fn new(agent: Arc<AgentContext>) -> Self {
        Self { agent, live: Mutex::default(), suspended: Mutex::default(), suspension_notify: Notify::new() }
    }

    pub fn insert_live(&self, task: Arc<LiveTask>) {
        self.live.lock().insert(task.header.id, task);
    }

    /// Removes only this copy, because a task that lost its lease may since have been recovered again.
    pub fn remove_live(&self, task: &Arc<LiveTask>) {
        if let Entry::Occupied(entry) = self.live.lock().entry(task.header.id)
            && Arc::ptr_eq(entry.get(), task)
        {
            entry.remove();
        }
    }

    pub fn get_live(&self, id: TaskId) -> Option<Arc<LiveTask>> {
        self.live.lock().get(&id).cloned()
    }

    pub fn list_live(&self) -> Vec<Arc<LiveTask>> {
        self.live.lock().values().cloned().collect()
    }

    /// A live task, or a suspended task whose log is loaded.
    pub fn get_in_memory(&self, id: TaskId) -> Option<Arc<LiveTask>> {
        if let Location::Memory(task) = self.locate(id) { Some(task) } else { None }
    }

    /// Counts the live and suspended tasks, in the order of [`TaskState::ALL`].
    pub fn count_by_state(&self) -> [u64; TaskState::ALL.len()] {
        let mut counts = [0; TaskState::ALL.len()];
        self.suspended.lock().states().for_each(|state| counts[state as usize] += 1);
        self.list_live().iter().for_each(|task| counts[task.lock().log.state() as usize] += 1);
        counts
    }

    /// Removes the tasks whose lease is lost, and returns those that may have readers.
    pub fn remove_lease_lost(&self) -> Vec<Arc<LiveTask>> {
        let mut removed = self.suspended.lock().remove_lease_lost();
        removed
            .extend(self.live.lock().extract_if(|_, task| task.lock().is_lease_lost()).map(|(_, task)| task));
        removed
    }

    fn locate(&self, id: TaskId) -> Location {
        let get_live = || self.get_live(id).map(Location::Memory);
        get_live().unwrap_or_else(|| {
            let suspended = self.suspended.lock();
            suspended.locate(id).or_else(get_live).unwrap_or(Location::Store)
        })
    }

    /// The copy of `caller`'s task that this host runs, which a command may change.
    pub async fn find_owned(&self, caller: &Caller, id: TaskId) -> Result<Arc<LiveTask>, Error> {
        self.check_owner(caller, self.load_for_reader(&caller.name, id).await)
    }

    /// A read-only copy of `caller`'s task from the store, which may lack the events that `projection` omits.
    pub async fn find_stored(
        &self,
        caller: &Caller,
        id: TaskId,
        projection: TaskProjection,
    ) -> Result<Arc<LiveTask>, Error> {
        self.check_owner(caller, self.load_read_only(&caller.name, id, projection).await)
    }

    /// As [`Self::find_stored`], but prefers the copy in memory.
    pub async fn find_projection(
        &self,
        caller: &Caller,
        id: TaskId,
        projection: TaskProjection,
    ) -> Result<Arc<LiveTask>, Error> {
        match self.get_in_memory(id) {
            Some(task) => self.check_owner(caller, Ok(Some(task))),
            None => self.find_stored(caller, id, projection).await,
        }
    }

    /// The task of another caller or agent gives the same error as a task that does not exist.
    fn check_owner(
        &self,
        caller: &Caller,
        loaded: Result<Option<Arc<LiveTask>>, StoreError>,
    ) -> Result<Arc<LiveTask>, Error> {
        let is_owned =
            |task: &Arc<LiveTask>| task.header.caller == caller.name && task.header.agent == self.agent.id;
        loaded.map_err(report_store_error)?.filter(is_owned).ok_or(Error::TaskNotFound)
    }

    /// For the host's own use: the owner is not checked.
    pub async fn load(&self, id: TaskId) -> Result<Option<Arc<LiveTask>>, StoreError> {
        self.load_for_reader(&Text::default(), id).await
    }

    /// A task leaves memory only after its end or its pause is stored, so memory or the store always has it.
    async fn load_for_reader(&self, reader: &Text, id: TaskId) -> Result<Option<Arc<LiveTask>>, StoreError> {
        loop {
            let generation = match self.locate(id) {
                Location::Memory(task) => return Ok(Some(task)),
                Location::Store => return self.load_read_only(reader, id, TaskProjection::FULL).await,
                Location::Suspended { generation } => generation,
            };
            let Some(stored) = self.load_stored(reader, id, TaskProjection::FULL).await? else {
                return Ok(None);
            };
            if let Some(task) = self.suspended.lock().restore(generation, stored) {
                return Ok(Some(task));
            }
        }
    }

    /// Nothing updates the copy, so it is marked as abandoned, which fails a wait for more events.
    async fn load_read_only(
        &self,
        reader: &Text,
        id: TaskId,
        projection: TaskProjection,
    ) -> Result<Option<Arc<LiveTask>>, StoreError> {
        Ok(self.load_stored(reader, id, projection).await?.map(LiveTask::from_stored).inspect(|task| {
            let mut data = task.lock();
            let has_ended = data.log.has_visibly_ended();
            data.set_abandoned(!has_ended);
        }))
    }

    /// A large task waits for `reader`'s share of `server.maxInFlightMb`.
    pub async fn load_stored(
        &self,
        reader: &Text,
        id: TaskId,
        projection: TaskProjection,
    ) -> Result<Option<StoredTask>, StoreError> {
        match self.agent.store.load_projection(id, projection, MAX_INLINE_BYTES).await? {
            LoadResult::Complete(stored) => Ok(stored),
            LoadResult::TooLarge(byte_count) => {
                // The permit of an earlier load would grow without waiting.
                drop(in_flight::take_response_permit());
                in_flight::reserve_response(reader, byte_count).await;
                self.load_large(id, projection, byte_count).await
            }
        }
    }

    /// `byte_count` must already be reserved.
    pub async fn load_large(
        &self,
        id: TaskId,
        projection: TaskProjection,
        byte_count: usize,
    ) -> Result<Option<StoredTask>, StoreError> {
        let load = self.agent.store.load_projection(id, projection, usize::MAX);
        match in_flight::poll_cpu_bound(byte_count, load).await? {
            LoadResult::Complete(stored) => Ok(stored),
            LoadResult::TooLarge(size) => {
                Err(StoreError::Other(format!("task {id} has {size} bytes, too many to load")))
            }
        }
    }
}
