//! Task listings. Each caller and state is one index range, so the cost of a page is independent of the
//! store's size.

use a2a_host_domain::Timestamp;
use rusqlite::{Connection, Row, params};

use super::rows::{TaskRows, read_id, select};
use crate::{MAX_INLINE_BYTES, Result, StateCounts, StoredPage, TaskQuery};

/// Returns each caller and state with its number of tasks.
fn select_counts(
    connection: &Connection,
    agent: &str,
    caller: Option<&str>,
) -> Result<Vec<(String, u8, i64)>> {
    let sql = match caller {
        Some(_) => "SELECT caller, state, tasks FROM counts WHERE agent = ?1 AND caller = ?2 AND tasks > 0",
        None => "SELECT caller, state, tasks FROM counts WHERE agent = ?1 AND ?2 IS NULL AND tasks > 0",
    };
    select(connection, sql, params![agent, caller], |row| row.try_into())
}

pub(super) fn count_by_state(connection: &Connection, agent: &str) -> Result<StateCounts> {
    let mut counts = StateCounts::default();
    for (_, state, task_count) in select_counts(connection, agent, None)? {
        counts.add(state.into(), task_count);
    }
    Ok(counts)
}

/// Returns the page with `tasks` empty, and the undecoded rows of those tasks.
pub(super) fn select_page(connection: &Connection, query: &TaskQuery) -> Result<(StoredPage, Vec<TaskRows>)> {
    let source = match query.context_id {
        Some(_) => "tasks INDEXED BY tasks_by_context WHERE context = ?3",
        None => "tasks INDEXED BY tasks_by_change WHERE ?3 IS NULL",
    };
    let matching = format!(
        "{source} AND agent = ?1 AND caller = ?2 AND state = ?4 AND changed >= ?5 AND (?6 IS NULL OR skill = ?6)"
    );
    let count_sql = format!("SELECT count(*) FROM {matching}");
    let page_sql = format!(
        "SELECT changed, id FROM {matching} AND (changed, id) < (?7, ?8) ORDER BY changed DESC, id DESC LIMIT ?9"
    );
    let (agent, context, skill) = (&*query.agent, query.context_id.as_deref(), query.skill.as_deref());
    let ((Timestamp(since), _), (Timestamp(until), last_id)) = (query.lower_bound(), query.upper_bound());
    let limit = query.fetch_count() as i64;
    let read_cursor = |row: &Row| Ok((Timestamp(row.get(0)?), read_id(row, 1)?));
    let (mut cursors, mut total) = (Vec::new(), 0);
    for (caller, state, task_count) in select_counts(connection, agent, query.caller.as_deref())? {
        if query.state.is_some_and(|requested| requested as u8 != state) {
            continue;
        }
        let values = params![agent, caller, context, state, since, skill, until, last_id.as_bytes(), limit];
        total += match query.has_precomputed_total() {
            true => task_count,
            false => connection.prepare_cached(&count_sql)?.query_row(&values[..6], |row| row.get(0))?,
        };
        cursors.extend(select(connection, &page_sql, values, read_cursor)?);
    }
    let next = query.truncate_to_page(&mut cursors);
    let (mut page, projection) =
        (StoredPage { next, total: total as u64, ..StoredPage::default() }, query.projection());
    let sizes =
        cursors.iter().map(|cursor| Ok((*cursor, TaskRows::measure(connection, cursor.1, projection)?)));
    let sizes = sizes.collect::<Result<Vec<_>>>()?;
    if sizes.iter().map(|(_, size)| size).sum::<usize>() > MAX_INLINE_BYTES {
        page.deferred = sizes;
        return Ok((page, Vec::new()));
    }
    Ok((page, TaskRows::read_all(connection, cursors.iter().map(|cursor| cursor.1), projection)?))
}
