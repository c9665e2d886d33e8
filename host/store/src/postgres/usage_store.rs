use a2a_host_domain::{Text, Timestamp};
use async_trait::async_trait;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::PostgresStore;
use super::database::Params;
use super::rows::{encode_id, read_id, read_scalar, read_text};
use crate::Result;
use crate::usage_store::{
    BudgetAccount, COLUMNS, UsageBatch, UsageLogEntry, UsageLogFilter, UsageStore, UsageTotals,
    get_rollup_caller, get_rollup_range, sql,
};

type Column<'a> = Box<dyn ToSql + Send + Sync + 'a>;

fn to_column<'a, R, T: ToSql + Send + Sync + 'a>(
    rows: impl IntoIterator<Item = R>,
    read: impl Fn(R) -> T,
) -> Column<'a> {
    Box::new(rows.into_iter().map(read).collect::<Vec<_>>())
}

/// Writes a batch in one statement. `fresh` is empty if an earlier attempt committed the batch but its
/// response was lost.
fn build_batch_statement() -> String {
    let counts: String = (16..16 + COLUMNS.len()).map(|index| format!(", ${index}::bigint[]")).collect();
    format!(
        "WITH fresh AS (INSERT INTO batches VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING $3::text AS agent),
         logged AS (INSERT INTO entries (agent, log, time, caller, task, json)
           SELECT * FROM fresh, unnest($4::text[], $5::bigint[], $6::text[], $7::bytea[], $8::text[])),
         read AS (INSERT INTO readings SELECT * FROM fresh, unnest($9::text[], $10::text[])
           ON CONFLICT (agent, backend) DO UPDATE SET json = excluded.json)
         INSERT INTO rollups
         SELECT * FROM fresh, unnest($11::text[], $12::bigint[], $13::bigint[], $14::text[], $15::text[]{counts}) {}",
        sql::build_rollup_upsert_clause()
    )
}

impl PostgresStore {
    /// Combines the deletions in one statement, to need only one round trip.
    async fn prune_usage(&self, batch: &UsageBatch) -> Result<()> {
        let batches = ("DELETE FROM batches WHERE time <".into(), batch.get_account_cutoff().0);
        let (statements, params): (Vec<String>, Vec<i64>) =
            sql::build_prune_statements(batch).chain([batches]).unzip();
        let statements: Vec<_> = (1..)
            .zip(statements)
            .map(|(index, statement)| format!("rule{index} AS ({statement} ${index})"))
            .collect();
        let params: Vec<_> = params.iter().map(|value| value as &(dyn ToSql + Sync)).collect();
        self.execute(&format!("WITH {} SELECT", statements.join(", ")), &params).await
    }
}

#[async_trait]
impl UsageStore for PostgresStore {
    async fn write_batch(&self, batch: &UsageBatch) -> Result<()> {
        let (entries, stats, rollups) = (&batch.entries, &batch.backend_stats, &batch.compute_rollups());
        let mut columns: Vec<Column<'_>> = vec![
            Box::new(&*batch.id),
            Box::new(batch.time.0),
            Box::new(&*batch.agent),
            to_column(entries, |entry| &*entry.log),
            to_column(entries, |entry| entry.time.0),
            to_column(entries, |entry| &*entry.caller),
            to_column(entries, |entry| encode_id(&entry.task_id)),
            to_column(entries, |entry| &*entry.json),
            to_column(stats, |(backend, _)| &**backend),
            to_column(stats, |(_, json)| &**json),
            to_column(rollups.keys(), |(_, key)| &*key.caller),
            to_column(rollups.keys(), |(span, _)| *span),
            to_column(rollups.keys(), |(_, key)| key.start.0),
            to_column(rollups.keys(), |(_, key)| &*key.backend),
            to_column(rollups.keys(), |(_, key)| &*key.model),
        ];
        columns.extend(
            (0..COLUMNS.len()).map(|index| to_column(rollups.values(), |totals| totals.to_array()[index])),
        );
        let params: Vec<_> = columns.iter().map(|array| &**array as &(dyn ToSql + Sync)).collect();
        self.execute(&build_batch_statement(), &params).await?;
        self.prune_usage(batch).await
    }

    async fn query_totals(
        &self,
        agent: Text,
        caller: Option<Text>,
        since: Timestamp,
    ) -> Result<Vec<(Text, Text, UsageTotals)>> {
        let (caller, first_hour, first_day) = get_rollup_range(caller, since);
        let read = |row: &Row| {
            let totals = UsageTotals::from_columns(|index| row.try_get(index))?;
            Ok((read_text(row, COLUMNS.len())?, read_text(row, COLUMNS.len() + 1)?, totals))
        };
        self.select(&sql::build_totals_query(), &[&&*agent, &&*caller, &first_hour, &first_day], read).await
    }

    async fn query_series(
        &self,
        agent: Text,
        caller: Option<Text>,
        since: Timestamp,
        step_ms: i64,
    ) -> Result<Vec<(Timestamp, Text, UsageTotals)>> {
        let caller = get_rollup_caller(caller);
        let read = |row: &Row| {
            let totals = UsageTotals::from_columns(|index| row.try_get(index))?;
            Ok((Timestamp(row.try_get(COLUMNS.len())?), read_text(row, COLUMNS.len() + 1)?, totals))
        };
        self.select(&sql::build_series_query(), &[&&*agent, &&*caller, &step_ms, &since.0], read).await
    }

    async fn query_log(&self, filter: UsageLogFilter) -> Result<Vec<(i64, UsageLogEntry)>> {
        let UsageLogFilter { agent, log, caller, task_id, before, limit } = &filter;
        let (sql, caller, task_id) =
            (sql::build_log_query(&filter), caller.as_deref(), task_id.as_ref().map(encode_id));
        let rows = self.database.query(&sql, &[&&**agent, &&**log, &caller, &task_id, before, limit]).await?;
        let read = |row: &Row| {
            let (time, caller, task_id) = (Timestamp(row.try_get(1)?), read_text(row, 2)?, read_id(row, 3)?);
            let entry = UsageLogEntry { log: log.clone(), time, caller, task_id, json: row.try_get(4)? };
            Ok((row.try_get(0)?, entry))
        };
        rows.iter().map(read).collect()
    }

    async fn load_backend_stats(&self, agent: Text) -> Result<Vec<(Text, String)>> {
        self.select(sql::SELECT_BACKEND_STATS, &[&&*agent], |row| Ok((read_text(row, 0)?, row.try_get(1)?)))
            .await
    }

    async fn try_charge(&self, account: BudgetAccount, nanodollars: i64, limit: i64) -> Result<bool> {
        let BudgetAccount { agent, caller, start, end } = &account;
        self.returns_rows(sql::TRY_CHARGE, &[&&**agent, &&**caller, &start.0, &end.0, &nanodollars, &limit])
            .await
    }

    async fn get_charged_amount(&self, account: BudgetAccount) -> Result<i64> {
        let BudgetAccount { agent, caller, start, end } = &account;
        let params: Params = &[&&**agent, &&**caller, &start.0, &end.0];
        Ok(self.select_one(sql::SELECT_CHARGED_AMOUNT, params, read_scalar).await?.unwrap_or(0))
    }
}
