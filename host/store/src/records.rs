use std::sync::Arc;

use a2a_host_domain::{
    Event, PushConfig, Task, TaskHeader, TaskId, TaskProjection, TaskState, Text, Timestamp,
};

/// A larger read must first acquire a share of `server.maxInFlightMb`.
pub const MAX_INLINE_BYTES: usize = 256 << 10;

/// Identifies one lease of one conversation. A token is never reused.
pub type FencingToken = i64;

/// The next events of one task, and the records that must be stored atomically with them.
#[derive(Clone, Debug)]
pub struct TaskWrite {
    pub header: Arc<TaskHeader>,
    /// If zero, this write creates the task.
    pub stored_event_count: u64,
    pub events: Vec<Event>,
    /// The task's state after `events`. `updated_at` is the time of that status.
    pub state: TaskState,
    pub updated_at: Timestamp,
    /// Each key is paired with the number of the event that contains its message.
    pub idempotency_keys: Vec<(IdempotencyKey, u64)>,
    /// The state that plugins saved for the conversation, by key.
    pub plugin_states: Vec<(Text, String)>,
    pub webhooks: Vec<Webhook>,
    /// A shared store rejects the write unless this token belongs to the conversation's current lease.
    pub fencing_token: Option<FencingToken>,
}

impl TaskWrite {
    /// The approximate number of bytes to write. A change of status rewrites the header.
    pub fn size(&self) -> usize {
        let header_bytes = if self.has_status() { self.header.content_size() } else { 0 };
        header_bytes + self.events.iter().map(Event::size).sum::<usize>()
    }

    pub(crate) fn has_status(&self) -> bool {
        self.events.iter().any(|event| event.as_status().is_some())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredTask {
    pub header: Arc<TaskHeader>,
    pub events: Arc<Vec<Event>>,
}

impl StoredTask {
    /// The approximate size in bytes.
    pub fn size(&self) -> usize {
        self.header.content_size() + self.events.iter().map(Event::size).sum::<usize>()
    }

    /// Decodes the JSON of the header and of each batch of events.
    pub(crate) fn decode(header: &str, batches: Vec<impl AsRef<str>>) -> serde_json::Result<Self> {
        let mut events = Vec::new();
        for batch in batches {
            events.extend(serde_json::from_str::<Vec<Event>>(batch.as_ref())?);
        }
        Ok(Self { header: serde_json::from_str(header)?, events: Arc::new(events) })
    }

    pub fn to_task(&self, projection: TaskProjection) -> Task {
        Task::from_events(self.header.clone(), &self.events, projection)
    }
}

/// The result of a read with a size limit.
#[derive(Debug, PartialEq)]
pub enum LoadResult<T> {
    /// None if there is no such task.
    Complete(Option<T>),
    /// The number of bytes that the read needs.
    TooLarge(usize),
}

/// A conversation's terminal tasks, oldest first.
#[derive(Debug, PartialEq)]
pub enum LoadedTurns {
    Complete(Vec<StoredTask>),
    /// The tasks exceed the size limit, so the reader must load them one at a time.
    Deferred(Vec<TaskId>),
}

/// A digest of a message and its sender, which identifies a duplicate request.
pub type IdempotencyKey = u128;

/// The task and event that recorded a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IdempotencyRecord {
    pub task_id: TaskId,
    pub event_number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConversationKey {
    pub agent: Text,
    pub caller: Text,
    pub context_id: Text,
}

impl ConversationKey {
    pub fn from_header(header: &TaskHeader) -> Self {
        Self {
            agent: header.agent.clone(),
            caller: header.caller.clone(),
            context_id: header.context_id.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PluginState {
    pub state: String,
    /// The newest task that saved this state.
    pub last_task_id: TaskId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Webhook {
    pub config: PushConfig,
    /// The number of the next event to deliver. `None` once delivery has finished.
    pub next_event: Option<u64>,
}
