//! Coordination between replicas that share a store.
//!
//! A conversation runs on the one replica that holds its lease. A lease is valid while its replica keeps
//! sending heartbeats to the store. Other replicas reach the lease holder through a command queue.

use a2a_host_domain::{Event, TaskId, Text};
use async_trait::async_trait;
use tokio::sync::{broadcast, watch};

use crate::{ConversationKey, FencingToken, Result, Webhook};

pub type CommandId = i64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseResult {
    /// `needs_recovery` is set if the previous lease holder left unfinished work.
    Acquired {
        fencing_token: FencingToken,
        needs_recovery: bool,
    },
    Unavailable,
}

#[derive(Debug)]
pub struct RecoveryWork {
    /// Oldest first.
    pub unfinished_tasks: Vec<TaskId>,
    pub pending_webhooks: Vec<(TaskId, Webhook)>,
}

/// A hint that the tables have changed. Notifications can be lost, so subscribers also poll.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notification {
    TaskUpdated(TaskId),
    CommandEnqueued,
    CommandCompleted(CommandId),
}

#[async_trait]
pub trait ClusterStore: Send + Sync {
    /// Acquires the lease unless another live replica holds it. If `current_token` is still valid, that token
    /// is returned.
    async fn acquire_lease(
        &self,
        conversation: &ConversationKey,
        current_token: Option<FencingToken>,
    ) -> Result<LeaseResult>;
    async fn release_lease(&self, conversation: &ConversationKey, token: FencingToken) -> Result<()>;
    /// The receiver is notified whenever heartbeats failed for so long that this replica may have lost its
    /// leases.
    fn subscribe_lease_expiry(&self) -> watch::Receiver<()>;

    /// Lists conversations with unfinished work whose lease no other live replica holds. `include_own` adds
    /// the conversations whose lease is recorded for this replica.
    async fn list_orphaned_conversations(
        &self,
        agent: &str,
        include_own: bool,
    ) -> Result<Vec<ConversationKey>>;
    async fn load_recovery_work(&self, conversation: &ConversationKey) -> Result<RecoveryWork>;

    fn subscribe_notifications(&self) -> broadcast::Receiver<Notification>;
    /// Returns the task's events after the first `count`, or `None` if the task was deleted.
    async fn load_events_after(&self, task_id: TaskId, count: usize) -> Result<Option<Vec<Event>>>;

    async fn enqueue_command(&self, conversation: &ConversationKey, command: &str) -> Result<CommandId>;
    /// Returns the commands for this replica's conversations, oldest first. Each command is returned once.
    async fn dequeue_commands(&self, agent: &str) -> Result<Vec<(CommandId, ConversationKey, String)>>;
    async fn complete_command(&self, id: CommandId, result: &str) -> Result<()>;
    /// Removes and returns the command's result, if it is complete.
    async fn take_command_result(&self, id: CommandId) -> Result<Option<String>>;
    /// Returns true if the command was removed before any replica dequeued it.
    async fn cancel_command(&self, id: CommandId) -> Result<bool>;

    /// Loads a small text that all replicas share, such as the callers' API keys.
    async fn load_document(&self, name: &str) -> Result<Option<Text>>;
    /// Returns false if the current content differs from `expected`.
    async fn compare_and_swap_document(&self, name: &str, expected: Option<&str>, new: &str) -> Result<bool>;
}
