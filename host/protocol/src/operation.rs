//! Operations and their results, independent of version and binding.

use std::time::Duration;

use a2a_host_domain::{
    Error, ListRequest, PushConfig, SendRequest, SendResult, Status, Task, TaskPage, Text,
};
use serde_json::Value;

/// The id of a 0.3 push config that was sent without one. 0.3 lets a client set and get a config without an
/// id.
pub const DEFAULT_PUSH_ID: &str = "default";

#[derive(Debug, PartialEq)]
pub enum Operation {
    Send(SendRequest),
    Stream {
        request: SendRequest,
        last_event_id: Option<u64>,
    },
    Get {
        task_id: Text,
        history_length: Option<usize>,
    },
    /// Gets a [`TaskRecord`]. It is not part of A2A.
    GetRecord {
        task_id: Text,
    },
    List(ListRequest),
    Cancel {
        task_id: Text,
    },
    Subscribe {
        task_id: Text,
        last_event_id: Option<u64>,
    },
    CreatePush {
        task_id: Text,
        config: PushConfig,
    },
    GetPush {
        task_id: Text,
        id: Option<Text>,
    },
    ListPush {
        task_id: Text,
        page_size: Option<usize>,
        page_token: Option<Text>,
    },
    DeletePush {
        task_id: Text,
        id: Text,
    },
    ExtendedCard,
}

/// The result of an operation that does not stream.
pub enum OperationResult {
    Send(SendResult),
    Task(Task),
    Record(Box<TaskRecord>),
    Page(TaskPage),
    PushConfig { task_id: Text, config: PushConfig },
    PushConfigPage { task_id: Text, configs: Vec<PushConfig>, next_page_token: Text },
    Deleted,
    Card(Value),
}

/// A task with its status history.
pub struct TaskRecord {
    pub task: Task,
    /// Oldest first.
    pub statuses: Vec<Status>,
    /// The wall-time limit of the task's backend.
    pub timeout: Option<Duration>,
}

impl OperationResult {
    /// The result of [`Operation::GetPush`] without an id: the default config, or else the first.
    pub fn select_default_push_config(task_id: Text, configs: Vec<PushConfig>) -> Result<Self, Error> {
        let config = configs.into_iter().min_by_key(|config| config.id != DEFAULT_PUSH_ID);
        Ok(Self::PushConfig { task_id, config: config.ok_or(Error::TaskNotFound)? })
    }

    /// Pages are ordered by id, and a token is the first id of its page, so a deletion between pages skips
    /// nothing.
    pub fn paginate_push_configs(
        task_id: Text,
        mut configs: Vec<PushConfig>,
        page_size: Option<usize>,
        page_token: Option<Text>,
    ) -> Self {
        let first_id = page_token.unwrap_or_default();
        configs.retain(|config| config.id >= first_id);
        configs.sort_by(|a, b| a.id.cmp(&b.id));
        let page_size = page_size.unwrap_or(configs.len());
        let next_page_token = configs.get(page_size).map(|next| next.id.clone()).unwrap_or_default();
        configs.truncate(page_size);
        Self::PushConfigPage { task_id, configs, next_page_token }
    }
}
