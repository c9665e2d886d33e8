use a2a_host_domain::{Event, TaskId, Text};
use async_trait::async_trait;
use tokio::sync::{broadcast, watch};
use tokio_postgres::Row;

use super::PostgresStore;
use super::database::Params;
use super::rows::{encode_id, read_id, read_scalar, read_text};
use crate::{
    ClusterStore, CommandId, ConversationKey, FencingToken, LeaseResult, Notification, RecoveryWork, Result,
    StoreError,
};

fn read_conversation(row: &Row) -> Result<ConversationKey> {
    let get_text = |column| row.try_get::<_, &str>(column).map(Text::from);
    Ok(ConversationKey {
        agent: get_text("agent")?,
        caller: get_text("caller")?,
        context_id: get_text("context")?,
    })
}

#[async_trait]
impl ClusterStore for PostgresStore {
    async fn acquire_lease(
        &self,
        key: &ConversationKey,
        current_token: Option<FencingToken>,
    ) -> Result<LeaseResult> {
        let params: Params =
            &[&&*key.agent, &&*key.caller, &&*key.context_id, &&*self.replica_id, &current_token];
        let read = |row: &Row| {
            Ok(LeaseResult::Acquired { fencing_token: row.try_get(0)?, needs_recovery: row.try_get(1)? })
        };
        let lease = self.select_one("SELECT * FROM claim($1, $2, $3, $4, $5)", params, read).await?;
        Ok(lease.unwrap_or(LeaseResult::Unavailable))
    }

    async fn release_lease(&self, key: &ConversationKey, token: FencingToken) -> Result<()> {
        let sql = "DELETE FROM leases WHERE agent = $1 AND caller = $2 AND context = $3 AND replica = $4 AND fence = $5
                   RETURNING set_config('synchronous_commit', 'off', true)";
        self.execute(sql, &[&&*key.agent, &&*key.caller, &&*key.context_id, &&*self.replica_id, &token]).await
    }

    fn subscribe_lease_expiry(&self) -> watch::Receiver<()> {
        let mut receiver = self.lease_expiry.clone();
        receiver.mark_unchanged();
        receiver
    }

    async fn list_orphaned_conversations(
        &self,
        agent: &str,
        include_own: bool,
    ) -> Result<Vec<ConversationKey>> {
        let sql = "SELECT DISTINCT agent, caller, context FROM unfinished_work AS work WHERE agent = $1 AND NOT EXISTS (
                     SELECT FROM leases JOIN replicas ON id = replica
                     WHERE (agent, caller, context) = (work.agent, work.caller, work.context)
                       AND expires > now() AND NOT (replica = $2 AND $3))";
        self.select(sql, &[&agent, &&*self.replica_id, &include_own], read_conversation).await
    }

    async fn load_recovery_work(&self, key: &ConversationKey) -> Result<RecoveryWork> {
        let params: Params = &[&&*key.agent, &&*key.caller, &&*key.context_id];
        let sql = "SELECT id FROM tasks WHERE agent = $1 AND caller = $2 AND context = $3 AND state < 4 ORDER BY id";
        let unfinished_tasks = self.select(sql, params, |row| read_id(row, 0)).await?;
        let condition = "agent = $1 AND caller = $2 AND context = $3 AND next IS NOT NULL";
        Ok(RecoveryWork {
            unfinished_tasks,
            pending_webhooks: self.select_webhooks(condition, params).await?,
        })
    }

    fn subscribe_notifications(&self) -> broadcast::Receiver<Notification> {
        self.incoming.subscribe()
    }

    async fn load_events_after(&self, task_id: TaskId, count: usize) -> Result<Option<Vec<Event>>> {
        // Batches do not overlap, so the first required batch is the last one that starts at or before
        // `count`.
        let sql = "SELECT after, batch FROM events WHERE task = $1
                   AND after >= (SELECT max(after) FROM events WHERE task = $1 AND after <= $2) ORDER BY after";
        let read = |row: &Row| {
            Ok((row.try_get::<_, i64>(0)? as usize, serde_json::from_str::<Vec<Event>>(row.try_get(1)?)?))
        };
        let batches = self.select(sql, &[&encode_id(&task_id), &(count as i64)], read).await?;
        let skip_count = batches.first().map(|(after, _)| count - after);
        Ok(skip_count
            .map(|skip_count| batches.into_iter().flat_map(|(_, events)| events).skip(skip_count).collect()))
    }

    async fn enqueue_command(&self, key: &ConversationKey, command: &str) -> Result<CommandId> {
        let sql = "INSERT INTO orders (agent, caller, context, body) VALUES ($1, $2, $3, $4) RETURNING id";
        let params: Params = &[&&*key.agent, &&*key.caller, &&*key.context_id, &command];
        let id = self.select_one(sql, params, read_scalar).await?;
        self.publish(Notification::CommandEnqueued);
        id.ok_or_else(|| StoreError::Other("the insert of a command returned no id".into()))
    }

    async fn dequeue_commands(&self, agent: &str) -> Result<Vec<(CommandId, ConversationKey, String)>> {
        // A sender that is still waiting enqueues its command again, so an old command has been abandoned.
        let sql = "WITH taken AS (
                     SELECT orders.* FROM orders JOIN leases USING (agent, caller, context)
                     WHERE agent = $1 AND replica = $2 AND body IS NOT NULL AND placed > now() - interval '3 seconds'
                     FOR UPDATE OF orders SKIP LOCKED
                   ), emptied AS (UPDATE orders SET body = NULL WHERE id IN (SELECT id FROM taken))
                   SELECT * FROM taken ORDER BY id";
        self.select(sql, &[&agent, &&*self.replica_id], |row| {
            Ok((row.try_get("id")?, read_conversation(row)?, row.try_get("body")?))
        })
        .await
    }

    async fn complete_command(&self, id: CommandId, result: &str) -> Result<()> {
        self.execute("UPDATE orders SET outcome = $2 WHERE id = $1", &[&id, &result]).await?;
        self.publish(Notification::CommandCompleted(id));
        Ok(())
    }

    async fn take_command_result(&self, id: CommandId) -> Result<Option<String>> {
        let sql = "DELETE FROM orders WHERE id = $1 AND outcome IS NOT NULL RETURNING outcome";
        self.select_one(sql, &[&id], read_scalar).await
    }

    async fn cancel_command(&self, id: CommandId) -> Result<bool> {
        self.returns_rows("DELETE FROM orders WHERE id = $1 AND body IS NOT NULL RETURNING id", &[&id]).await
    }

    async fn load_document(&self, name: &str) -> Result<Option<Text>> {
        self.select_one("SELECT body FROM documents WHERE name = $1", &[&name], |row| read_text(row, 0)).await
    }

    async fn compare_and_swap_document(&self, name: &str, expected: Option<&str>, new: &str) -> Result<bool> {
        let sql = "INSERT INTO documents VALUES ($1, $3) ON CONFLICT (name) DO UPDATE SET body = $3 WHERE documents.body = $2 RETURNING name";
        self.returns_rows(sql, &[&name, &expected, &new]).await
    }
}
