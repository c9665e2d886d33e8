//! The commands that change a task. They run on the host that runs the task's conversation.

mod push_configs;
mod send;

use std::sync::Arc;

use a2a_host_domain::{Caller, Error, PushConfig, SendRequest, TaskId, Text};
use serde::{Deserialize, Serialize};

pub(crate) use self::send::{AcceptedMessage, MessagePosition};
use crate::agent::AgentContext;
use crate::error::{create_shutdown_error, create_store_unavailable_error};
use crate::idempotency::IdempotencyCache;
use crate::observability::Observer;
use crate::scheduler::Scheduler;
use crate::task::{CallerLimiter, Lease, StopReason};
use crate::task_table::TaskTable;
use crate::webhooks::WebhookDispatcher;

/// Replicas exchange its serialized form, and that of [`CommandResult`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Command {
    Send(Box<SendRequest>),
    Cancel(TaskId),
    CreatePush(TaskId, PushConfig),
    DeletePush(TaskId, Text),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum CommandResult {
    Sent(TaskId, MessagePosition),
    Push(PushConfig),
    #[serde(rename = "Nothing")]
    Empty,
}

impl CommandResult {
    pub fn create_mismatch_error() -> Error {
        Error::Internal("Another replica returned a result that does not match the command".into())
    }
}

pub(crate) struct CommandExecutor {
    agent: Arc<AgentContext>,
    tasks: Arc<TaskTable>,
    scheduler: Arc<Scheduler>,
    webhooks: Arc<WebhookDispatcher>,
    idempotency: Arc<IdempotencyCache>,
    caller_limiter: Arc<CallerLimiter>,
    observer: Arc<Observer>,
}

impl CommandExecutor {
    pub fn new(
        agent: Arc<AgentContext>,
        tasks: Arc<TaskTable>,
        scheduler: Arc<Scheduler>,
        webhooks: Arc<WebhookDispatcher>,
        idempotency: Arc<IdempotencyCache>,
        caller_limiter: Arc<CallerLimiter>,
        observer: Arc<Observer>,
    ) -> Self {
        Self { agent, tasks, scheduler, webhooks, idempotency, caller_limiter, observer }
    }

    /// With a shared store, `lease` is that of the command's conversation.
    pub async fn execute_command(
        self: &Arc<Self>,
        caller: &Caller,
        command: Command,
        lease: Option<Arc<Lease>>,
    ) -> Result<CommandResult, Error> {
        match command {
            Command::Send(request) => {
                let accepted = self.accept_message(caller, *request, lease).await?;
                // Other replicas can find the task only once it is stored.
                accepted.wait_until_stored().await.map_err(|_| create_store_unavailable_error())?;
                Ok(CommandResult::Sent(accepted.task.header.id, accepted.position))
            }
            Command::Cancel(task_id) => {
                self.cancel_task(caller, task_id).await.map(|()| CommandResult::Empty)
            }
            Command::CreatePush(task_id, config) => {
                self.create_push_config(caller, task_id, config).await.map(CommandResult::Push)
            }
            Command::DeletePush(task_id, config_id) => {
                self.delete_push_config(task_id, config_id).await.map(|()| CommandResult::Empty)
            }
        }
    }

    /// Requests the stop, and does not wait for it.
    async fn cancel_task(&self, caller: &Caller, task_id: TaskId) -> Result<(), Error> {
        let task = self.tasks.find_owned(caller, task_id).await?;
        let result = task.update(|data| {
            data.lifecycle.request_stop(StopReason::Cancel);
            if data.is_abandoned() { Err(create_shutdown_error()) } else { Ok(()) }
        });
        self.scheduler.resume_task(&task);
        result
    }
}
