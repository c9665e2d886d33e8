use a2a_host_domain::{Text, Timestamp};
use async_trait::async_trait;
use rusqlite::{Connection, Row, ToSql, params};

use super::SqliteStore;
use super::rows::{read_id, select};
use crate::Result;
use crate::usage_store::{
    BudgetAccount, COLUMNS, UsageBatch, UsageLogEntry, UsageLogFilter, UsageStore, UsageTotals,
    get_rollup_caller, get_rollup_range, sql,
};

/// Changes no row if the batch is already the agent's latest. Schema version 1 has no table for batch ids, so
/// they are stored in `readings` under a name that no agent can have.
const RECORD_BATCH_ID: &str = "INSERT INTO readings VALUES ('/batches', ?, ?)
    ON CONFLICT (agent, backend) DO UPDATE SET json = excluded.json WHERE json <> excluded.json";

fn read_text(row: &Row, column: usize) -> rusqlite::Result<Text> {
    row.get::<_, String>(column).map(Text::from)
}

fn insert_batch(connection: &Connection, batch: &UsageBatch) -> Result<()> {
    let run = |sql: &str, values: &[&dyn ToSql]| connection.prepare_cached(sql)?.execute(values);
    let agent = &*batch.agent;
    if run(RECORD_BATCH_ID, params![agent, &*batch.id])? == 0 {
        return Ok(());
    }
    let placeholders = ", ?".repeat(COLUMNS.len());
    let upsert = format!(
        "INSERT INTO rollups VALUES (?, ?, ?, ?, ?, ?{placeholders}) {}",
        sql::build_rollup_upsert_clause()
    );
    for ((span, key), totals) in batch.compute_rollups() {
        let counts = totals.to_array();
        let counts: Vec<_> = counts.iter().map(|count| count as &dyn ToSql).collect();
        let key_values = params![agent, &*key.caller, span, key.start.0, &*key.backend, &*key.model];
        run(&upsert, &[key_values, &counts].concat())?;
    }
    for UsageLogEntry { log, time, caller, task_id, json } in &batch.entries {
        let values = params![agent, &**log, time.0, &**caller, task_id.as_bytes(), json];
        run("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)?;
    }
    for (backend, json) in &batch.backend_stats {
        run("INSERT OR REPLACE INTO readings VALUES (?, ?, ?)", params![agent, &**backend, json])?;
    }
    for (statement, value) in sql::build_prune_statements(batch) {
        run(&format!("{statement} ?"), params![value])?;
    }
    Ok(())
}

#[async_trait]
impl UsageStore for SqliteStore {
    async fn write_batch(&self, batch: &UsageBatch) -> Result<()> {
        let batch = batch.clone();
        self.writer.run(move |connection| insert_batch(connection, &batch)).await
    }

    async fn query_totals(
        &self,
        agent: Text,
        caller: Option<Text>,
        since: Timestamp,
    ) -> Result<Vec<(Text, Text, UsageTotals)>> {
        let (caller, first_hour, first_day) = get_rollup_range(caller, since);
        let read = move |connection: &Connection| {
            let values = params![&*agent, &*caller, first_hour, first_day];
            select(connection, &sql::build_totals_query(), values, |row| {
                let totals = UsageTotals::from_columns(|index| row.get(index))?;
                Ok((read_text(row, COLUMNS.len())?, read_text(row, COLUMNS.len() + 1)?, totals))
            })
        };
        self.scans.run(read).await
    }

    async fn query_series(
        &self,
        agent: Text,
        caller: Option<Text>,
        since: Timestamp,
        step_ms: i64,
    ) -> Result<Vec<(Timestamp, Text, UsageTotals)>> {
        let caller = get_rollup_caller(caller);
        let read = move |connection: &Connection| {
            let values = params![&*agent, &*caller, step_ms, since.0];
            select(connection, &sql::build_series_query(), values, |row| {
                let totals = UsageTotals::from_columns(|index| row.get(index))?;
                Ok((Timestamp(row.get(COLUMNS.len())?), read_text(row, COLUMNS.len() + 1)?, totals))
            })
        };
        self.scans.run(read).await
    }

    async fn query_log(&self, filter: UsageLogFilter) -> Result<Vec<(i64, UsageLogEntry)>> {
        let read = move |connection: &Connection| {
            let UsageLogFilter { agent, log, caller, task_id, before, limit } = &filter;
            let task_id = task_id.map(|task_id| task_id.into_bytes());
            let values = params![&**agent, &**log, caller.as_deref(), task_id, before, limit];
            select(connection, &sql::build_log_query(&filter), values, |row| {
                let (time, caller, task_id) = (Timestamp(row.get(1)?), read_text(row, 2)?, read_id(row, 3)?);
                Ok((
                    row.get(0)?,
                    UsageLogEntry { log: log.clone(), time, caller, task_id, json: row.get(4)? },
                ))
            })
        };
        self.scans.run(read).await
    }

    async fn load_backend_stats(&self, agent: Text) -> Result<Vec<(Text, String)>> {
        let read = |row: &Row| Ok((read_text(row, 0)?, row.get(1)?));
        self.lookups
            .run(move |connection| select(connection, sql::SELECT_BACKEND_STATS, [&*agent], read))
            .await
    }

    async fn try_charge(&self, account: BudgetAccount, nanodollars: i64, limit: i64) -> Result<bool> {
        let charge = move |connection: &Connection| {
            let BudgetAccount { agent, caller, start, end } = &account;
            let values = params![&**agent, &**caller, start.0, end.0, nanodollars, limit];
            select(connection, sql::TRY_CHARGE, values, |_| Ok(()))
        };
        Ok(!self.writer.run(charge).await?.is_empty())
    }

    async fn get_charged_amount(&self, account: BudgetAccount) -> Result<i64> {
        let read = move |connection: &Connection| {
            let values = params![&*account.agent, &*account.caller, account.start.0, account.end.0];
            select(connection, sql::SELECT_CHARGED_AMOUNT, values, |row| row.get(0))
        };
        Ok(self.lookups.run(read).await?.pop().unwrap_or(0))
    }
}
