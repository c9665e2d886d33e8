use a2a_host_domain::{TaskId, TaskProjection, Text, Timestamp};
use async_trait::async_trait;
use rusqlite::{Connection, Row, params};

use super::rows::{EncodedWrite, TaskRows, WebhookRow, read_id, select};
use super::{SqliteStore, file, list, prune};
use crate::usage_store::UsageStore;
use crate::{
    ConversationKey, IdempotencyKey, IdempotencyRecord, LoadResult, LoadedTurns, MAX_INLINE_BYTES,
    PluginState, Result, Retention, StateCounts, StoredPage, StoredTask, TaskQuery, TaskStore, TaskWrite,
    Webhook,
};

impl SqliteStore {
    /// Calls `read` with the ids of the tasks that [`TaskStore::list_turns`] selects. Returns `None` if there
    /// are none.
    async fn read_turns<T: Send + 'static>(
        &self,
        key: ConversationKey,
        after: TaskId,
        limit: usize,
        read: impl Fn(&Connection, Vec<TaskId>) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let select_newest = move |connection: &Connection, limit: usize| {
            let sql = "SELECT id FROM tasks INDEXED BY tasks_by_context
                       WHERE agent = ? AND caller = ? AND context = ? AND id > ? AND state >= 4 ORDER BY id DESC LIMIT ?";
            let values = params![&*key.agent, &*key.caller, &*key.context_id, after.as_bytes(), limit as i64];
            select(connection, sql, values, |row| read_id(row, 0))
        };
        // The result is usually empty: a new conversation has no turns, and a warm instance has seen all of
        // them.
        let probe = select_newest.clone();
        if self.read_inline(move |connection| probe(connection, 1)).await?.is_empty() {
            return Ok(None);
        }
        let read = move |connection: &Connection| {
            read(connection, select_newest(connection, limit)?.into_iter().rev().collect())
        };
        self.lookups.run(read).await.map(Some)
    }

    /// Uses `scans`, because on `lookups` a large read would delay every send.
    async fn load_large(&self, task_id: TaskId, projection: TaskProjection) -> Result<Option<StoredTask>> {
        let rows = self.scans.run(move |connection| TaskRows::read(connection, task_id, projection)).await?;
        rows.map(TaskRows::decode).transpose()
    }
}

#[async_trait]
impl TaskStore for SqliteStore {
    async fn append(&self, write: TaskWrite) -> Result<()> {
        file::check_free_space(&self.path, write.size())?;
        let rows = EncodedWrite::encode(write)?;
        self.writer.run(move |connection| rows.execute(connection)).await
    }

    async fn load(&self, task_id: TaskId) -> Result<Option<StoredTask>> {
        match self.load_projection(task_id, TaskProjection::FULL, MAX_INLINE_BYTES).await? {
            LoadResult::Complete(task) => Ok(task),
            LoadResult::TooLarge(_) => self.load_large(task_id, TaskProjection::FULL).await,
        }
    }

    async fn load_projection(
        &self,
        task_id: TaskId,
        projection: TaskProjection,
        max_bytes: usize,
    ) -> Result<LoadResult<StoredTask>> {
        let read_if_small =
            move |connection: &Connection| match TaskRows::measure(connection, task_id, projection)? {
                size if size > MAX_INLINE_BYTES.min(max_bytes) => Ok(LoadResult::TooLarge(size)),
                _ => TaskRows::read(connection, task_id, projection).map(LoadResult::Complete),
            };
        match self.lookups.run(read_if_small).await? {
            LoadResult::Complete(rows) => rows.map(TaskRows::decode).transpose().map(LoadResult::Complete),
            LoadResult::TooLarge(size) if size > max_bytes => Ok(LoadResult::TooLarge(size)),
            LoadResult::TooLarge(_) => self.load_large(task_id, projection).await.map(LoadResult::Complete),
        }
    }

    async fn find_idempotency_record(&self, key: IdempotencyKey) -> Result<Option<IdempotencyRecord>> {
        let read = move |connection: &Connection| {
            let sql = "SELECT task, event FROM receipts WHERE digest = ?";
            let read = |row: &Row| {
                Ok(IdempotencyRecord {
                    task_id: read_id(row, 0)?,
                    event_number: row.get::<_, i64>(1)? as u64,
                })
            };
            Ok(select(connection, sql, [key.to_be_bytes()], read)?.pop())
        };
        self.read_inline(read).await
    }

    async fn list(&self, query: TaskQuery) -> Result<StoredPage> {
        let (page, rows) = self.scans.run(move |connection| list::select_page(connection, &query)).await?;
        Ok(StoredPage { tasks: TaskRows::decode_all(rows)?, ..page })
    }

    async fn count_by_state(&self, agent: Text) -> Result<StateCounts> {
        self.scans.run(move |connection| list::count_by_state(connection, &agent)).await
    }

    async fn list_unfinished(&self, agent: Text) -> Result<Vec<TaskId>> {
        let sql =
            "SELECT id FROM tasks INDEXED BY tasks_unfinished WHERE agent = ? AND state < 4 ORDER BY id";
        self.scans.run(move |connection| select(connection, sql, [&*agent], |row| read_id(row, 0))).await
    }

    async fn list_turns(&self, key: ConversationKey, after: TaskId, limit: usize) -> Result<Vec<StoredTask>> {
        let read = |connection: &Connection, ids| TaskRows::read_all(connection, ids, TaskProjection::FULL);
        TaskRows::decode_all(self.read_turns(key, after, limit, read).await?.unwrap_or_default())
    }

    async fn load_turns(
        &self,
        key: ConversationKey,
        after: TaskId,
        limit: usize,
        max_bytes: usize,
    ) -> Result<LoadedTurns> {
        let read = move |connection: &Connection, ids: Vec<TaskId>| {
            let sizes = ids.iter().map(|id| TaskRows::measure(connection, *id, TaskProjection::FULL));
            match sizes.sum::<Result<usize>>()? <= max_bytes {
                true => Ok((TaskRows::read_all(connection, ids, TaskProjection::FULL)?, Vec::new())),
                false => Ok((Vec::new(), ids)),
            }
        };
        match self.read_turns(key, after, limit, read).await?.unwrap_or_default() {
            (rows, deferred) if deferred.is_empty() => TaskRows::decode_all(rows).map(LoadedTurns::Complete),
            (_, deferred) => Ok(LoadedTurns::Deferred(deferred)),
        }
    }

    async fn list_late_turns(
        &self,
        key: ConversationKey,
        before: TaskId,
        time: Timestamp,
    ) -> Result<Vec<TaskId>> {
        let read = move |connection: &Connection| {
            let sql = "SELECT id FROM tasks INDEXED BY tasks_by_context
                       WHERE agent = ? AND caller = ? AND context = ? AND id < ? AND state >= 4 AND changed > ?";
            let values = params![&*key.agent, &*key.caller, &*key.context_id, before.as_bytes(), time.0];
            select(connection, sql, values, |row| read_id(row, 0))
        };
        self.lookups.run(read).await
    }

    async fn load_plugin_state(&self, key: ConversationKey, state_key: Text) -> Result<Option<PluginState>> {
        let read = move |connection: &Connection| {
            let sql = "SELECT state, through FROM saved_states WHERE agent = ? AND caller = ? AND context = ? AND key = ?";
            let read = |row: &Row| Ok(PluginState { state: row.get(0)?, last_task_id: read_id(row, 1)? });
            Ok(select(connection, sql, [&*key.agent, &*key.caller, &*key.context_id, &*state_key], read)?
                .pop())
        };
        self.read_inline(read).await
    }

    async fn put_webhook(&self, task_id: TaskId, webhook: Webhook) -> Result<()> {
        let row = WebhookRow::encode(&webhook)?;
        self.writer.run(move |connection| row.write(connection, task_id)).await
    }

    async fn advance_webhook(&self, task_id: TaskId, id: Text, next_event: Option<u64>) -> Result<()> {
        let write = move |connection: &Connection| {
            let mut update =
                connection.prepare_cached("UPDATE webhooks SET next = ? WHERE task = ? AND id = ?")?;
            Ok(update.execute(params![next_event.map(|number| number as i64), task_id.as_bytes(), &*id])?)
        };
        self.writer.run(write).await.map(drop)
    }

    async fn delete_webhook(&self, task_id: TaskId, id: Text) -> Result<()> {
        let write = move |connection: &Connection| {
            Ok(connection.execute(
                "DELETE FROM webhooks WHERE task = ? AND id = ?",
                params![task_id.as_bytes(), &*id],
            )?)
        };
        self.writer.run(write).await.map(drop)
    }

    async fn list_webhooks(&self, task_id: TaskId) -> Result<Vec<Webhook>> {
        let sql = "SELECT * FROM webhooks WHERE task = ? ORDER BY id";
        let rows = self
            .lookups
            .run(move |connection| select(connection, sql, [task_id.as_bytes()], WebhookRow::read));
        rows.await?.into_iter().map(|(_, row)| row.decode()).collect()
    }

    async fn list_pending_webhooks(&self, agent: Text) -> Result<Vec<(TaskId, Webhook)>> {
        let sql = "SELECT webhooks.* FROM webhooks CROSS JOIN tasks ON tasks.id = task
                   WHERE next IS NOT NULL AND agent = ? ORDER BY task, webhooks.id";
        let rows = self.scans.run(move |connection| select(connection, sql, [&*agent], WebhookRow::read));
        rows.await?.into_iter().map(|(task_id, row)| Ok((task_id, row.decode()?))).collect()
    }

    async fn prune(&self, retention: Retention) -> Result<usize> {
        self.writer.run(move |connection| prune::prune_tasks(connection, retention)).await
    }

    fn usage_store(&self) -> &dyn UsageStore {
        self
    }

    async fn check_writable(&self) -> Result<()> {
        self.writer.run(file::write_noop).await
    }

    async fn close(&self) {
        // The last connection to close checkpoints the WAL, which only the writer can do.
        self.inline_reader.lock().take();
        for worker in [&self.lookups, &self.scans, &self.writer] {
            worker.close().await;
        }
        if let Err(error) = self.lock.unlock() {
            tracing::warn!(%error, "cannot release the store's file lock before the process exits");
        }
    }
}
