use a2a_host_domain::{TaskId, TaskProjection, Text, Timestamp};
use async_trait::async_trait;

use crate::usage_store::UsageStore;
use crate::{
    ClusterStore, ConversationKey, IdempotencyKey, IdempotencyRecord, LoadResult, LoadedTurns, PluginState,
    Result, Retention, StateCounts, StoredPage, StoredTask, TaskQuery, TaskWrite, Webhook,
};

/// Each write is atomic, and durable when it returns. A failed write may be retried.
#[async_trait]
pub trait TaskStore: Send + Sync {
    async fn append(&self, write: TaskWrite) -> Result<()>;
    async fn load(&self, task_id: TaskId) -> Result<Option<StoredTask>>;
    /// Loads at least the events that `projection` needs, unless that would read more than `max_bytes`.
    async fn load_projection(
        &self,
        task_id: TaskId,
        _projection: TaskProjection,
        _max_bytes: usize,
    ) -> Result<LoadResult<StoredTask>> {
        Ok(LoadResult::Complete(self.load(task_id).await?))
    }
    async fn find_idempotency_record(&self, key: IdempotencyKey) -> Result<Option<IdempotencyRecord>>;
    /// Lists the most recently updated tasks first.
    async fn list(&self, query: TaskQuery) -> Result<StoredPage>;
    /// Counts the tasks of all the agent's callers.
    async fn count_by_state(&self, agent: Text) -> Result<StateCounts>;
    /// Lists the agent's non-terminal tasks, oldest first.
    async fn list_unfinished(&self, agent: Text) -> Result<Vec<TaskId>>;

    /// Lists the latest `limit` terminal tasks of a conversation with an id above `after`, oldest first.
    async fn list_turns(
        &self,
        conversation: ConversationKey,
        after: TaskId,
        limit: usize,
    ) -> Result<Vec<StoredTask>>;
    /// Like [`Self::list_turns`], unless that would read more than `max_bytes`.
    async fn load_turns(
        &self,
        conversation: ConversationKey,
        after: TaskId,
        limit: usize,
        _max_bytes: usize,
    ) -> Result<LoadedTurns> {
        self.list_turns(conversation, after, limit).await.map(LoadedTurns::Complete)
    }
    /// The tasks of a conversation with an id below `before` that ended after `time`, in no particular order.
    async fn list_late_turns(
        &self,
        conversation: ConversationKey,
        before: TaskId,
        time: Timestamp,
    ) -> Result<Vec<TaskId>>;
    async fn load_plugin_state(
        &self,
        conversation: ConversationKey,
        key: Text,
    ) -> Result<Option<PluginState>>;

    /// Inserts the webhook, or replaces the task's webhook with the same id.
    async fn put_webhook(&self, task_id: TaskId, webhook: Webhook) -> Result<()>;
    /// Records delivery progress, unless the webhook has been deleted.
    async fn advance_webhook(&self, task_id: TaskId, id: Text, next_event: Option<u64>) -> Result<()>;
    async fn delete_webhook(&self, task_id: TaskId, id: Text) -> Result<()>;
    /// Lists the task's webhooks, sorted by id.
    async fn list_webhooks(&self, task_id: TaskId) -> Result<Vec<Webhook>>;
    /// Lists the agent's webhooks that have undelivered events.
    async fn list_pending_webhooks(&self, agent: Text) -> Result<Vec<(TaskId, Webhook)>>;

    /// Deletes a bounded number of terminal tasks that exceed `retention`, oldest first. Returns the number
    /// deleted.
    async fn prune(&self, retention: Retention) -> Result<usize>;
    /// `None` if the store cannot be shared by several replicas.
    fn cluster_store(&self) -> Option<&dyn ClusterStore> {
        None
    }

    /// False if `append` cannot fail and no data outlives the process.
    fn is_durable(&self) -> bool {
        true
    }

    fn usage_store(&self) -> &dyn UsageStore;

    /// Fails if a write would fail.
    async fn check_writable(&self) -> Result<()>;
    /// Finishes pending writes, then releases the store's connections and locks.
    async fn close(&self);
}
