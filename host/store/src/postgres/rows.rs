//! Row decoding, and the queries that load tasks and webhooks.

use a2a_host_domain::{TaskId, TaskProjection, Text, Timestamp};
use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use super::PostgresStore;
use super::database::Params;
use crate::{ListCursor, LoadResult, Result, StoreError, StoredTask, Webhook};

/// Selects the event batches that a [`TaskProjection`] needs. `$1` is `include_artifacts`, and `$2` is true for
/// [`TaskProjection::STATUS_ONLY`].
const BATCHES: &str = "events WHERE task = tasks.id AND (has_status OR $1)
    AND (NOT $2 OR after = (SELECT max(after) FROM events WHERE task = tasks.id AND has_status))";

impl PostgresStore {
    /// `condition` follows `WHERE`, and its parameters start at `$3`.
    pub(super) async fn select_tasks(
        &self,
        projection: TaskProjection,
        condition: &str,
        params: Params<'_>,
    ) -> Result<Vec<StoredTask>> {
        let columns = format!("header, ARRAY(SELECT batch FROM {BATCHES} ORDER BY after)");
        self.select_projected(&columns, projection, condition, params, read_task).await
    }

    /// Returns the cursor and the size in bytes of each task that [`Self::select_tasks`] would load.
    pub(super) async fn measure_tasks(
        &self,
        projection: TaskProjection,
        condition: &str,
        params: Params<'_>,
    ) -> Result<Vec<(ListCursor, usize)>> {
        let columns = format!("changed, id, {}", build_size_expression());
        let read = |row: &Row| Ok((read_cursor(row)?, row.try_get::<_, i64>(2)? as usize));
        self.select_projected(&columns, projection, condition, params, read).await
    }

    pub(super) async fn select_task_within_limit(
        &self,
        task_id: TaskId,
        projection: TaskProjection,
        max_bytes: usize,
    ) -> Result<LoadResult<StoredTask>> {
        let size = build_size_expression();
        let columns = format!(
            "CASE WHEN {size} <= $4 THEN header END,
             CASE WHEN {size} <= $4 THEN ARRAY(SELECT batch FROM {BATCHES} ORDER BY after) END, {size}"
        );
        let read = |row: &Row| match row.try_get::<_, Option<&str>>(0)? {
            Some(_) => Ok(LoadResult::Complete(Some(read_task(row)?))),
            None => Ok(LoadResult::TooLarge(row.try_get::<_, i64>(2)? as usize)),
        };
        let params: Params = &[&encode_id(&task_id), &i64::try_from(max_bytes).unwrap_or(i64::MAX)];
        let mut rows = self.select_projected(&columns, projection, "id = $3", params, read).await?;
        Ok(rows.pop().unwrap_or(LoadResult::Complete(None)))
    }

    async fn select_projected<T>(
        &self,
        columns: &str,
        projection: TaskProjection,
        condition: &str,
        params: Params<'_>,
        read: fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let flags: Params = &[&projection.include_artifacts, &(projection == TaskProjection::STATUS_ONLY)];
        let sql = format!("SELECT {columns} FROM tasks WHERE {condition}");
        self.select(&sql, &[flags, params].concat(), read).await
    }

    pub(super) async fn select_webhooks(
        &self,
        condition: &str,
        params: Params<'_>,
    ) -> Result<Vec<(TaskId, Webhook)>> {
        let sql = format!(
            "SELECT task, next, config FROM webhooks JOIN tasks ON tasks.id = task WHERE {condition} ORDER BY task, webhooks.id"
        );
        let read = |row: &Row| {
            let next_event = row.try_get::<_, Option<i64>>(1)?.map(|number| number as u64);
            Ok((read_id(row, 0)?, Webhook { next_event, config: serde_json::from_str(row.try_get(2)?)? }))
        };
        self.select(&sql, params, read).await
    }
}

fn build_size_expression() -> String {
    format!("octet_length(header) + (SELECT coalesce(sum(octet_length(batch)), 0) FROM {BATCHES})")
}

pub(super) fn encode_id(id: &TaskId) -> &[u8] {
    id.as_bytes()
}

pub(super) fn read_id(row: &Row, column: usize) -> Result<TaskId> {
    TaskId::from_slice(row.try_get(column)?).map_err(|error| StoreError::Other(error.to_string()))
}

pub(super) fn read_text(row: &Row, column: usize) -> Result<Text> {
    Ok(row.try_get::<_, &str>(column)?.into())
}

pub(super) fn read_cursor(row: &Row) -> Result<ListCursor> {
    Ok((Timestamp(row.try_get(0)?), read_id(row, 1)?))
}

pub(super) fn read_scalar<T: for<'a> FromSql<'a>>(row: &Row) -> Result<T> {
    Ok(row.try_get(0)?)
}

fn read_task(row: &Row) -> Result<StoredTask> {
    Ok(StoredTask::decode(row.try_get(0)?, row.try_get::<_, Vec<&str>>(1)?)?)
}
