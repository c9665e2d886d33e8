//! The requests and responses that protocol bindings exchange with the engine.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Event, Json, Message, Task, TaskState, Text, Timestamp, TraceContext};

/// The identity of a caller. Tasks and conversations are private to `name`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub name: Text,
    /// Permits the operator routes. Over A2A, an operator still cannot see other callers' tasks.
    pub operator: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SendRequest {
    pub message: Message,
    pub task_id: Option<Text>,
    pub context_id: Option<Text>,
    pub metadata: Option<Json>,
    /// The extensions that are active for this request.
    pub extensions: Vec<Text>,
    pub return_immediately: bool,
    pub history_length: Option<usize>,
    pub push: Option<PushConfig>,
    /// Takes precedence over `metadata.skill`.
    pub skill: Option<Text>,
    /// [`TaskHeader`](crate::TaskHeader) documents `earlier` and `unattended`.
    pub earlier: Vec<Arc<Message>>,
    pub unattended: bool,
    /// The trace context from the request headers, not yet validated.
    pub trace: Option<Box<TraceContext>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SendResult {
    Task(Task),
    Message { context_id: Text, message: Arc<Message> },
}

/// One item of a stream.
#[derive(Clone, Debug, PartialEq)]
pub enum StreamUpdate {
    /// The first item. `number` is `None` if a resumed stream repeats state that the client already has.
    Initial { number: Option<u64>, result: Box<SendResult> },
    /// `ends_stream` marks the last item.
    Event { number: u64, event: Event, ends_stream: bool },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListRequest {
    pub context_id: Option<Text>,
    pub state: Option<TaskState>,
    /// Inclusive.
    pub changed_since: Option<Timestamp>,
    /// From 1 to 100; 50 by default.
    pub page_size: Option<usize>,
    pub page_token: Option<Text>,
    pub history_length: Option<usize>,
    pub include_artifacts: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TaskPage {
    pub tasks: Vec<Task>,
    pub next_page_token: Option<Text>,
    pub page_size: usize,
    /// The number of matching tasks across all pages.
    pub total: u64,
}

/// The webhook configuration for a task's push notifications.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PushConfig {
    /// If empty, the engine assigns an id.
    pub id: Text,
    pub url: Text,
    pub token: Option<Text>,
    pub auth: Option<PushAuth>,
    /// The binding's name for the wire format that the receiver expects.
    pub format: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PushAuth {
    pub scheme: Text,
    pub credentials: Option<Text>,
}
