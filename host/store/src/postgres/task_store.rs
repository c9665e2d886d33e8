use a2a_host_domain::{TaskId, TaskProjection, Text, Timestamp};
use async_trait::async_trait;
use tokio_postgres::Row;

use super::PostgresStore;
use super::database::Params;
use super::rows::{encode_id, read_id, read_scalar};
use crate::usage_store::UsageStore;
use crate::{
    ClusterStore, ConversationKey, IdempotencyKey, IdempotencyRecord, LoadResult, LoadedTurns, Notification,
    PluginState, Result, Retention, StateCounts, StoreError, StoredPage, StoredTask, TaskQuery, TaskStore,
    TaskWrite, Webhook,
};

const NEWEST_TURNS: &str =
    "agent = $3 AND caller = $4 AND context = $5 AND id > $6 AND state >= 4 ORDER BY id DESC LIMIT $7";

#[async_trait]
impl TaskStore for PostgresStore {
    async fn append(&self, write: TaskWrite) -> Result<()> {
        let TaskWrite { header, stored_event_count: after, events, .. } = &write;
        let (digests, digest_events): (Vec<_>, Vec<_>) = write
            .idempotency_keys
            .iter()
            .map(|(key, event)| (key.to_be_bytes().to_vec(), *event as i64))
            .unzip();
        let (keys, states): (Vec<_>, Vec<_>) =
            write.plugin_states.iter().map(|(key, state)| (&**key, state.as_bytes())).unzip();
        let (webhook_ids, next_events): (Vec<_>, Vec<_>) = write
            .webhooks
            .iter()
            .map(|webhook| (webhook.config.id.as_bytes(), webhook.next_event.map(|number| number as i64)))
            .unzip();
        let configs = write
            .webhooks
            .iter()
            .map(|webhook| serde_json::to_string(&webhook.config))
            .collect::<Result<Vec<_>, _>>()?;
        let header_json = if *after == 0 { serde_json::to_string(header)? } else { String::new() };
        let sql = "SELECT append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21)";
        #[rustfmt::skip]
        let params: Params = &[
            &encode_id(&header.id), &&*header.agent, &&*header.caller, &&*header.context_id, &header.skill.as_deref(),
            &header_json, &&*self.replica_id, &write.fencing_token, &(write.state as i16), &write.updated_at.0,
            &(*after as i64), &(*after as i64 + events.len() as i64), &write.has_status(), &serde_json::to_string(events)?,
            &digests, &digest_events, &keys, &states, &webhook_ids, &next_events, &configs,
        ];
        if self.select(sql, params, read_scalar::<bool>).await? != [true] {
            return Err(StoreError::LeaseLost);
        }
        self.publish(Notification::TaskUpdated(header.id));
        Ok(())
    }

    async fn load(&self, task_id: TaskId) -> Result<Option<StoredTask>> {
        Ok(self.select_tasks(TaskProjection::FULL, "id = $3", &[&encode_id(&task_id)]).await?.pop())
    }

    async fn load_projection(
        &self,
        task_id: TaskId,
        projection: TaskProjection,
        max_bytes: usize,
    ) -> Result<LoadResult<StoredTask>> {
        self.select_task_within_limit(task_id, projection, max_bytes).await
    }

    async fn find_idempotency_record(&self, key: IdempotencyKey) -> Result<Option<IdempotencyRecord>> {
        let read = |row: &Row| {
            let event_number = row.try_get::<_, i64>(1)? as u64;
            Ok(IdempotencyRecord { task_id: read_id(row, 0)?, event_number })
        };
        let sql = "SELECT task, event FROM receipts WHERE digest = $1";
        self.select_one(sql, &[&&key.to_be_bytes()[..]], read).await
    }

    async fn list(&self, query: TaskQuery) -> Result<StoredPage> {
        self.select_page(&query).await
    }

    async fn count_by_state(&self, agent: Text) -> Result<StateCounts> {
        let mut counts = StateCounts::default();
        let sql = "SELECT state, tasks FROM counts_by_state WHERE agent = $1";
        for row in self.database.query(sql, &[&&*agent]).await? {
            counts.add(row.try_get::<_, i16>(0)? as usize, row.try_get(1)?);
        }
        Ok(counts)
    }

    async fn list_unfinished(&self, agent: Text) -> Result<Vec<TaskId>> {
        let sql = "SELECT id FROM tasks WHERE agent = $1 AND state < 4 ORDER BY id";
        self.select(sql, &[&&*agent], |row| read_id(row, 0)).await
    }

    async fn list_turns(&self, key: ConversationKey, after: TaskId, limit: usize) -> Result<Vec<StoredTask>> {
        let params: Params =
            &[&&*key.agent, &&*key.caller, &&*key.context_id, &encode_id(&after), &(limit as i64)];
        let mut tasks = self.select_tasks(TaskProjection::FULL, NEWEST_TURNS, params).await?;
        tasks.reverse();
        Ok(tasks)
    }

    async fn load_turns(
        &self,
        key: ConversationKey,
        after: TaskId,
        limit: usize,
        max_bytes: usize,
    ) -> Result<LoadedTurns> {
        let params: Params =
            &[&&*key.agent, &&*key.caller, &&*key.context_id, &encode_id(&after), &(limit as i64)];
        let sizes = self.measure_tasks(TaskProjection::FULL, NEWEST_TURNS, params).await?;
        Ok(match sizes.iter().map(|(_, size)| size).sum::<usize>() {
            0 => LoadedTurns::Complete(Vec::new()),
            size if size <= max_bytes => LoadedTurns::Complete(self.list_turns(key, after, limit).await?),
            _ => LoadedTurns::Deferred(sizes.iter().rev().map(|((_, id), _)| *id).collect()),
        })
    }

    async fn list_late_turns(
        &self,
        key: ConversationKey,
        before: TaskId,
        time: Timestamp,
    ) -> Result<Vec<TaskId>> {
        let sql = "SELECT id FROM tasks
                   WHERE agent = $1 AND caller = $2 AND context = $3 AND id < $4 AND state >= 4 AND changed > $5";
        let params: Params = &[&&*key.agent, &&*key.caller, &&*key.context_id, &encode_id(&before), &time.0];
        self.select(sql, params, |row| read_id(row, 0)).await
    }

    async fn load_plugin_state(&self, key: ConversationKey, state_key: Text) -> Result<Option<PluginState>> {
        let sql = "SELECT state, through FROM saved_states WHERE agent = $1 AND caller = $2 AND context = $3 AND key = $4";
        let read = |row: &Row| {
            let state = String::from_utf8_lossy(row.try_get(0)?).into();
            Ok(PluginState { state, last_task_id: read_id(row, 1)? })
        };
        self.select_one(sql, &[&&*key.agent, &&*key.caller, &&*key.context_id, &&*state_key], read).await
    }

    async fn put_webhook(&self, task_id: TaskId, webhook: Webhook) -> Result<()> {
        let sql = "INSERT INTO webhooks VALUES ($1, $2, $3, $4)
                   ON CONFLICT (task, id) DO UPDATE SET next = excluded.next, config = excluded.config";
        let (next_event, config) =
            (webhook.next_event.map(|number| number as i64), serde_json::to_string(&webhook.config)?);
        self.execute(sql, &[&encode_id(&task_id), &webhook.config.id.as_bytes(), &next_event, &config]).await
    }

    async fn advance_webhook(&self, task_id: TaskId, id: Text, next_event: Option<u64>) -> Result<()> {
        // The cursor only advances, because a replica that was suspended may report stale progress.
        let sql = "UPDATE webhooks SET next = $3 WHERE task = $1 AND id = $2 AND next <= coalesce($3, next)";
        self.execute(sql, &[&encode_id(&task_id), &id.as_bytes(), &next_event.map(|number| number as i64)])
            .await
    }

    async fn delete_webhook(&self, task_id: TaskId, id: Text) -> Result<()> {
        let sql = "DELETE FROM webhooks WHERE task = $1 AND id = $2";
        self.execute(sql, &[&encode_id(&task_id), &id.as_bytes()]).await
    }

    async fn list_webhooks(&self, task_id: TaskId) -> Result<Vec<Webhook>> {
        let rows = self.select_webhooks("task = $1", &[&encode_id(&task_id)]).await?;
        Ok(rows.into_iter().map(|(_, webhook)| webhook).collect())
    }

    async fn list_pending_webhooks(&self, agent: Text) -> Result<Vec<(TaskId, Webhook)>> {
        self.select_webhooks("next IS NOT NULL AND agent = $1", &[&&*agent]).await
    }

    async fn prune(&self, retention: Retention) -> Result<usize> {
        let sql = "SELECT coalesce(sum(bytes), 0)::bigint FROM counts";
        let used_bytes = self.select_one(sql, &[], read_scalar::<i64>).await?.unwrap_or(0) as u64;
        let (id_cutoff, time_cutoff) = retention.compute_cutoffs(used_bytes);
        let excess_bytes = used_bytes.saturating_sub(retention.max_bytes) as i64;
        let limit = Retention::BATCH_SIZE as i64;
        let params: Params =
            &[&encode_id(&id_cutoff), &time_cutoff.0, &retention.ended_before.0, &excess_bytes, &limit];
        let sql = "SELECT prune($1, $2, $3, $4, $5)";
        Ok(self.select_one(sql, params, read_scalar::<i64>).await?.unwrap_or(0) as usize)
    }

    fn cluster_store(&self) -> Option<&dyn ClusterStore> {
        Some(self)
    }

    fn usage_store(&self) -> &dyn UsageStore {
        self
    }

    async fn check_writable(&self) -> Result<()> {
        // A no-op write that still requires a lock on `tasks` and a disk write.
        let sql = "WITH none AS (UPDATE tasks SET state = state WHERE false)
                     UPDATE replicas SET expires = expires WHERE id = $1 AND expires > now() RETURNING id";
        let is_live = self.returns_rows(sql, &[&&*self.replica_id]).await?;
        is_live.ok_or_else(|| StoreError::Other("this replica's heartbeat in PostgreSQL has expired".into()))
    }

    async fn close(&self) {
        self.heartbeat_task.abort();
        let sql =
            "WITH left_behind AS (DELETE FROM leases WHERE replica = $1) DELETE FROM replicas WHERE id = $1";
        if let Err(error) = self.execute(sql, &[&&*self.replica_id]).await {
            tracing::warn!(%error, "cannot release leases; other replicas take over only after store.leaseMs");
        }
        self.database.close();
    }
}
