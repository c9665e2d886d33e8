//! Converts between records and rows. JSON is encoded and decoded outside the worker threads.

use a2a_host_domain::{Event, TaskId, TaskProjection};
use rusqlite::types::Assign;
use rusqlite::{Connection, OptionalExtension, Params, Row, ToSql, ffi, params};

use crate::{MAX_INLINE_BYTES, Result, StoredTask, TaskWrite, Webhook};

pub(super) fn read_id(row: &Row, column: usize) -> rusqlite::Result<TaskId> {
    row.get(column).map(TaskId::from_bytes)
}

pub(super) fn select<T>(
    connection: &Connection,
    sql: &str,
    values: impl Params,
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(connection.prepare_cached(sql)?.query_map(values, read)?.collect::<rusqlite::Result<_>>()?)
}

pub(super) struct EncodedWrite {
    write: TaskWrite,
    header: Vec<u8>,
    /// The JSON of each row of events.
    batches: Vec<Vec<u8>>,
    webhooks: Vec<WebhookRow>,
}

/// UTF-8 text that is bound without the copy that SQLite makes of any other parameter. Pass it only to
/// `execute` of a cached statement that is dropped before the text.
struct BorrowedText<'a>(&'a [u8]);

impl ToSql for BorrowedText<'_> {
    #[expect(unsafe_code, reason = "rusqlite has no safe way to bind borrowed text")]
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        // SAFETY: the text outlives `execute`, and a statement's bindings are cleared when it returns to the cache.
        unsafe { assign.assign_text_slice(self.0, ffi::SQLITE_STATIC()) }
    }
}

fn encode_json(value: &(impl serde::Serialize + ?Sized), size: usize) -> Result<Vec<u8>> {
    // Base64 and escapes add to `size`. Growing the buffer would copy it.
    let mut json = Vec::with_capacity(size + size / 2 + 256);
    serde_json::to_writer(&mut json, value)?;
    Ok(json)
}

fn encode_events(events: &[Event]) -> Result<Vec<u8>> {
    encode_json(events, events.iter().map(Event::size).sum())
}

/// Splits events into rows, so that a read can skip large events. A retry with more events produces rows that
/// start at the same events, and therefore replaces the earlier rows.
fn split_into_rows(mut events: &[Event]) -> impl Iterator<Item = &[Event]> {
    std::iter::from_fn(move || {
        let mut row_bytes = events.first()?.size();
        let fitting = events[1..].iter().take_while(|event| {
            row_bytes += event.size();
            row_bytes <= MAX_INLINE_BYTES
        });
        let length = 1 + fitting.count();
        events.split_off(..length)
    })
}

impl EncodedWrite {
    pub fn encode(write: TaskWrite) -> Result<Self> {
        let TaskWrite { header, events, stored_event_count: after, .. } = &write;
        Ok(Self {
            header: if *after == 0 { encode_json(header, header.content_size())? } else { Vec::new() },
            batches: split_into_rows(events).map(encode_events).collect::<Result<_>>()?,
            webhooks: write.webhooks.iter().map(WebhookRow::encode).collect::<Result<_>>()?,
            write,
        })
    }

    pub fn execute(&self, connection: &Connection) -> Result<()> {
        let TaskWrite { header, stored_event_count: after, state, updated_at, .. } = &self.write;
        let (id, agent, caller, context) =
            (header.id.as_bytes(), &*header.agent, &*header.caller, &*header.context_id);
        let run = |sql, values: &[&dyn ToSql]| connection.prepare_cached(sql)?.execute(values);
        let has_status = self.write.has_status();
        // A commit that reported an error may still have succeeded, so each of these statements is
        // idempotent.
        let (skill, header_json) = (header.skill.as_deref(), BorrowedText(&self.header));
        let values = params![id, agent, caller, context, *state as u8, updated_at.0, skill, header_json];
        let is_new =
            *after == 0 && run("INSERT OR IGNORE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)? == 1;
        if has_status && !is_new {
            let values = params![*state as u8, updated_at.0, id];
            run("UPDATE tasks SET state = ?, changed = ? WHERE id = ?", values)?;
        }
        let mut digests: Vec<u8> =
            self.write.idempotency_keys.iter().flat_map(|(key, _)| key.to_be_bytes()).collect();
        let mut row_after = *after as i64;
        for (events, batch) in split_into_rows(&self.write.events).zip(&self.batches) {
            let has_status = events.iter().any(|event| event.as_status().is_some());
            let values =
                params![id, row_after, has_status, std::mem::take(&mut digests), BorrowedText(batch)];
            run("REPLACE INTO events VALUES (?, ?, ?, ?, ?)", values)?;
            row_after += events.len() as i64;
        }
        for (key, event) in &self.write.idempotency_keys {
            run("REPLACE INTO receipts VALUES (?, ?, ?)", params![key.to_be_bytes(), id, *event as i64])?;
        }
        for (key, state) in &self.write.plugin_states {
            let sql = "INSERT INTO saved_states VALUES (?, ?, ?, ?, ?, ?)
                       ON CONFLICT DO UPDATE SET through = max(through, excluded.through), state = excluded.state";
            run(sql, params![agent, caller, context, &**key, id, state])?;
        }
        self.webhooks.iter().try_for_each(|webhook| webhook.write(connection, header.id))
    }
}

pub(super) struct TaskRows {
    header: String,
    batches: Vec<String>,
}

/// Selects the event batches of task `?1` that a [`TaskProjection`] needs. `?2` is `include_artifacts`, and
/// `?3` is true if the history is omitted. In that case a row that contains only the first event, which is
/// the caller's message, is skipped.
macro_rules! projected_batches {
    () => {
        "events WHERE task = ?1 AND (has_status OR ?2) AND CASE WHEN NOT ?3 THEN true
         WHEN ?2 THEN after > 0 OR NOT EXISTS (SELECT 1 FROM events WHERE task = ?1 AND after = 1 AND has_status)
         ELSE after = (SELECT max(after) FROM events WHERE task = ?1 AND has_status) END"
    };
}

impl TaskRows {
    /// The number of bytes that [`Self::read`] would read, or 0 if there is no such task.
    pub fn measure(connection: &Connection, id: TaskId, projection: TaskProjection) -> Result<usize> {
        let sql = concat!(
            "SELECT octet_length(header) + (SELECT coalesce(sum(octet_length(batch)), 0) FROM ",
            projected_batches!(),
            ") FROM tasks WHERE id = ?1"
        );
        let values =
            params![id.as_bytes(), projection.include_artifacts, projection.history_length == Some(0)];
        Ok(select(connection, sql, values, |row| row.get::<_, i64>(0))?.pop().unwrap_or(0) as usize)
    }

    pub fn read(connection: &Connection, id: TaskId, projection: TaskProjection) -> Result<Option<Self>> {
        let mut header = connection.prepare_cached("SELECT header FROM tasks WHERE id = ?")?;
        let Some(header) = header.query_row([id.as_bytes()], |row| row.get(0)).optional()? else {
            return Ok(None);
        };
        let sql = concat!("SELECT batch FROM ", projected_batches!(), " ORDER BY after");
        let values =
            params![id.as_bytes(), projection.include_artifacts, projection.history_length == Some(0)];
        Ok(Some(Self { header, batches: select(connection, sql, values, |row| row.get(0))? }))
    }

    pub fn read_all(
        connection: &Connection,
        ids: impl IntoIterator<Item = TaskId>,
        projection: TaskProjection,
    ) -> Result<Vec<Self>> {
        ids.into_iter().filter_map(|id| Self::read(connection, id, projection).transpose()).collect()
    }

    pub fn decode(self) -> Result<StoredTask> {
        Ok(StoredTask::decode(&self.header, self.batches)?)
    }

    pub fn decode_all(rows: Vec<Self>) -> Result<Vec<StoredTask>> {
        rows.into_iter().map(Self::decode).collect()
    }
}

pub(super) struct WebhookRow {
    id: String,
    next_event: Option<i64>,
    config: String,
}

impl WebhookRow {
    pub fn encode(webhook: &Webhook) -> Result<Self> {
        let next_event = webhook.next_event.map(|number| number as i64);
        Ok(Self {
            id: webhook.config.id.to_string(),
            next_event,
            config: serde_json::to_string(&webhook.config)?,
        })
    }

    pub fn write(&self, connection: &Connection, task_id: TaskId) -> Result<()> {
        let mut replace = connection.prepare_cached("REPLACE INTO webhooks VALUES (?, ?, ?, ?)")?;
        replace.execute(params![task_id.as_bytes(), self.id, self.next_event, self.config])?;
        Ok(())
    }

    /// `row` has all columns of `webhooks`, in order.
    pub fn read(row: &Row) -> rusqlite::Result<(TaskId, Self)> {
        Ok((read_id(row, 0)?, Self { id: row.get(1)?, next_event: row.get(2)?, config: row.get(3)? }))
    }

    pub fn decode(self) -> Result<Webhook> {
        let next_event = self.next_event.map(|number| number as u64);
        Ok(Webhook { config: serde_json::from_str(&self.config)?, next_event })
    }
}
