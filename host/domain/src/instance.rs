use std::sync::Arc;

use async_trait::async_trait;

use crate::turn::Turn;
use crate::turn_error::TurnError;

/// The agent, caller and conversation that an instance serves.
#[derive(Clone, Copy, Debug)]
pub struct InstanceOwner<'a> {
    pub agent: &'a str,
    pub caller: &'a str,
    /// `None` if the instance serves every conversation of the caller.
    pub context_id: Option<&'a str>,
}

/// If a context id has this prefix, child processes cannot write to the workspace and no approval is
/// requested.
pub const READ_ONLY_CONTEXT_PREFIX: &str = "read-only:";

pub fn is_read_only(context_id: &str) -> bool {
    context_id.starts_with(READ_ONLY_CONTEXT_PREFIX)
}

/// A running plugin. Dropping an instance also terminates its child processes, without waiting for them.
#[async_trait]
pub trait Instance: Send {
    /// Runs one turn. The future may be dropped at any point, after which the only valid call is
    /// [`Self::stop`].
    async fn execute(&mut self, turn: Arc<dyn Turn>) -> Result<(), TurnError>;

    /// False after a trap or an abandoned turn.
    fn is_reusable(&self) -> bool;

    /// Shuts down, and returns once every child process has exited. This takes a few seconds at most.
    async fn stop(self: Box<Self>);
}
