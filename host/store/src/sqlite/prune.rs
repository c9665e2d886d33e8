use rusqlite::{Connection, params};

use super::rows::{read_id, select};
use crate::{Result, Retention};

/// Task ids increase with time, so the tasks to prune are at the start of the table. SQLite reuses the freed
/// pages, so the file stops growing.
pub(super) fn prune_tasks(connection: &Connection, retention: Retention) -> Result<usize> {
    let (id_cutoff, time_cutoff) = retention.compute_cutoffs(get_used_bytes(connection)?);
    let sql = "SELECT id FROM tasks WHERE id < ? AND state >= 4 AND changed < ?
               AND NOT EXISTS (SELECT 1 FROM webhooks WHERE task = tasks.id AND next IS NOT NULL) ORDER BY id LIMIT ?";
    let values = params![id_cutoff.as_bytes(), time_cutoff.0, Retention::BATCH_SIZE as i64];
    let mut pruned_count = 0;
    for id in select(connection, sql, values, |row| read_id(row, 0))? {
        // Once the store is within its size limit, only the age limit applies.
        if retention.compute_cutoffs(get_used_bytes(connection)?).1 != time_cutoff {
            break;
        }
        let id = id.as_bytes();
        let digests: Vec<Vec<u8>> =
            select(connection, "SELECT receipts FROM events WHERE task = ?", [id], |row| row.get(0))?;
        for digest in digests.concat().chunks(size_of::<crate::IdempotencyKey>()) {
            connection
                .prepare_cached("DELETE FROM receipts WHERE digest = ? AND task = ?")?
                .execute(params![digest, id])?;
        }
        pruned_count += connection.prepare_cached("DELETE FROM tasks WHERE id = ?")?.execute([id])?;
    }
    Ok(pruned_count)
}

fn get_used_bytes(connection: &Connection) -> Result<u64> {
    let sql = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(connection.prepare_cached(sql)?.query_row([], |row| row.get::<_, i64>(0))? as u64)
}
