//! One run of a plugin for a task. `execute` has the sequence of a turn, and `plugin_api` has the calls that the
//! plugin can make during it.

mod approvals;
mod auto_response;
mod delegate;
mod execute;
mod history;
mod plugin_api;
mod plugin_state;
mod routing_api;
mod timeout;
mod usage;

use std::sync::{Arc, OnceLock};

use a2a_host_domain::approvals::WorkspacePaths;
use a2a_host_domain::contract::{Overrides, Resumed};
use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_domain::{Event, Text};
use a2a_host_usage::ProviderTable;

pub(crate) use self::auto_response::decline_timed_out_request;
pub(crate) use self::timeout::wait_for_turn_timeout;
use self::usage::TurnUsage;
use crate::agent::{AgentContext, AgentSnapshot, InstancePool};
use crate::instances::{Conversation, InstanceManager};
use crate::task::{LiveTask, StopReason, TaskData};
use crate::task_table::TaskTable;
use crate::trace::{TraceEmitter, Tracer};

/// The components that a turn uses.
pub(crate) struct TurnServices {
    pub agent: Arc<AgentContext>,
    pub tasks: Arc<TaskTable>,
    pub instances: Arc<InstanceManager>,
    pub traces: TraceEmitter,
}

/// What a turn shares with the turns that it delegates to.
#[derive(Clone)]
pub(crate) struct TurnContext {
    pub services: Arc<TurnServices>,
    pub task: Arc<LiveTask>,
    pub conversation: Arc<Conversation>,
    pub snapshot: Arc<AgentSnapshot>,
    pub resumed: Option<Resumed>,
}

pub(crate) struct TaskTurn {
    context: TurnContext,
    pool: Arc<InstancePool>,
    /// The backends that delegated to this turn, outermost first.
    delegators: Vec<Text>,
    overrides: Overrides,
    /// Held while this turn delegates. The value is whether an earlier delegated turn failed.
    delegation_lock: tokio::sync::Mutex<bool>,
    usage: TurnUsage,
    workspace_paths: OnceLock<Arc<WorkspacePaths>>,
}

fn create_stopped_error() -> TurnError {
    TurnError::new(TurnErrorKind::Stopped, "The task was stopped.")
}

fn create_internal_error(cause: impl ToString) -> TurnError {
    TurnError::new(TurnErrorKind::Internal, cause.to_string())
}

impl TurnContext {
    fn get_provider_table(&self) -> &ProviderTable {
        self.services.agent.get_provider_table(&self.snapshot)
    }
}

impl TaskTurn {
    pub fn new(context: TurnContext, pool: Arc<InstancePool>) -> Self {
        Self {
            usage: TurnUsage::new(&context, &pool),
            context,
            pool,
            delegators: Vec::new(),
            overrides: Overrides::default(),
            delegation_lock: Default::default(),
            workspace_paths: OnceLock::new(),
        }
    }

    fn agent(&self) -> &AgentContext {
        &self.context.services.agent
    }

    fn secrets(&self) -> &SecretMasker {
        &self.agent().secrets
    }

    fn is_delegated(&self) -> bool {
        !self.delegators.is_empty()
    }

    /// Whether the task continues from the earlier tasks of its conversation: `session.reuseByContext`.
    fn reuses_context(&self) -> bool {
        self.context.snapshot.settings.session.reuse_by_context
    }

    fn create_tracer(&self) -> Tracer<'_> {
        let TurnContext { services, snapshot, task, .. } = &self.context;
        services.traces.create_tracer(&snapshot.settings, &task.header).with_backend(&self.pool.info().name)
    }

    /// All output passes through here, so that a stop and `limits.outputMb` apply to all of it.
    fn emit_output<T>(
        &self,
        byte_count: usize,
        write: impl FnOnce(&mut TaskData) -> T,
    ) -> Result<T, TurnError> {
        let (task, limit) = (&self.context.task, self.pool.info().max_output_bytes);
        let written = task.update_output(|data| match data.lifecycle.is_active() {
            true => Ok(data.output.charge_bytes(byte_count, limit).then(|| write(data))),
            false => Err(create_stopped_error()),
        })?;
        written.ok_or_else(|| {
            let reason =
                format!("The task's output went past its limit of {} MB (limits.outputMb).", limit >> 20);
            task.request_stop(StopReason::Fail(TurnError::new(TurnErrorKind::Limit, reason)));
            create_stopped_error()
        })
    }

    /// Charges the size after writing, because a long trace is truncated.
    fn emit_trace_events<T>(
        &self,
        write: impl FnOnce(&Tracer<'_>, &mut TaskData) -> T,
    ) -> Result<T, TurnError> {
        let (result, byte_count) = self.emit_output(0, |data| {
            let event_count = data.log.len();
            (
                write(&self.create_tracer(), data),
                data.log.events()[event_count..].iter().map(Event::size).sum(),
            )
        })?;
        self.emit_output(byte_count, |_| result)
    }

    /// Whether the log has anything but progress statuses after its first `event_count` events.
    fn has_output_since(&self, event_count: usize) -> bool {
        let is_progress =
            |event: &Event| event.as_status().is_some_and(|change| !change.status.state.is_paused());
        !self.context.task.lock().log.events()[event_count..].iter().all(is_progress)
    }
}
