//! The SQL that SQLite and PostgreSQL share. Parameters first appear in ascending order, because SQLite
//! numbers them by first appearance.

use super::{COLUMNS, DAY_MS, HOUR_MS, UsageBatch, UsageLogFilter};

pub const SELECT_BACKEND_STATS: &str = "SELECT backend, json FROM readings WHERE agent = $1";
pub const TRY_CHARGE: &str = "
    INSERT INTO accounts SELECT $1, $2, $3, $4, $5 WHERE CAST($5 AS bigint) <= CAST($6 AS bigint)
    ON CONFLICT (agent, caller, start, until) DO UPDATE SET nanodollars = accounts.nanodollars + $5
    WHERE accounts.nanodollars + $5 <= $6 RETURNING 1";
pub const SELECT_CHARGED_AMOUNT: &str =
    "SELECT nanodollars FROM accounts WHERE agent = $1 AND caller = $2 AND start = $3 AND until = $4";

/// The conflict clause of an `INSERT INTO rollups`.
pub fn build_rollup_upsert_clause() -> String {
    let sums = COLUMNS.map(|name| format!("{name} = rollups.{name} + excluded.{name}")).join(", ");
    format!("ON CONFLICT (agent, caller, span, start, backend, model) DO UPDATE SET {sums}")
}

fn build_sum_columns() -> String {
    COLUMNS.map(|name| format!("CAST(sum({name}) AS bigint)")).join(", ")
}

pub fn build_series_query() -> String {
    format!(
        "SELECT {}, start, backend FROM rollups WHERE agent = $1 AND caller = $2 AND span = $3 AND start >= $4
         GROUP BY start, backend ORDER BY start, backend",
        build_sum_columns()
    )
}

/// The parameters are the agent, followed by the values from `get_rollup_range`.
pub fn build_totals_query() -> String {
    let sums = build_sum_columns();
    let rows = "SELECT * FROM rollups WHERE agent = $1 AND caller = $2 AND span =";
    format!(
        "SELECT {sums}, backend, model
         FROM ({rows} {HOUR_MS} AND start >= $3 AND start < $4 UNION ALL {rows} {DAY_MS} AND start >= $4) AS covered
         GROUP BY backend, model ORDER BY backend, model"
    )
}

/// The parameters are the filter's fields in order. Each filter combination has its own SQL text, so that the
/// planner chooses the matching index.
pub fn build_log_query(filter: &UsageLogFilter) -> String {
    let caller = if filter.caller.is_some() { "caller = $3" } else { "CAST($3 AS text) IS NULL" };
    let (task, order) = match filter.task_id {
        Some(_) => ("task = $4", "number + 0"),
        None => ("CAST($4 AS bytea) IS NULL", "number"),
    };
    format!(
        "SELECT number, time, caller, task, json FROM entries
         WHERE agent = $1 AND log = $2 AND {caller} AND {task} AND {order} < $5 ORDER BY {order} DESC LIMIT $6"
    )
}

/// The deletions that follow a batch. Each statement lacks its final operand, which is the paired value.
pub fn build_prune_statements(batch: &UsageBatch) -> impl Iterator<Item = (String, i64)> {
    let excess_entries = "DELETE FROM entries WHERE number <= (SELECT max(number) FROM entries) -";
    // `time` has no index, so only the oldest entries are scanned.
    let expired_entries =
        "DELETE FROM entries WHERE number < (SELECT min(number) FROM entries) + 1000 AND time <";
    let expired_accounts = "DELETE FROM accounts WHERE until <";
    let expired_rollups = batch
        .get_rollup_cutoffs()
        .map(|(span, cutoff)| (format!("DELETE FROM rollups WHERE span = {span} AND start <"), cutoff));
    let statements = [
        (excess_entries, batch.max_entries),
        (expired_entries, batch.prune_before.0),
        (expired_accounts, batch.get_account_cutoff().0),
    ];
    statements.into_iter().map(|(statement, value)| (statement.into(), value)).chain(expired_rollups)
}
