use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use a2a_host_domain::{Text, Timestamp};
use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::Result;
use crate::usage_store::{
    BudgetAccount, DAY_MS, HOUR_MS, RollupKey, UsageBatch, UsageLogEntry, UsageLogFilter, UsageStore,
    UsageTotals, get_rollup_caller, get_rollup_range,
};

const MAX_ENTRY_BYTES: usize = 16 << 20;
/// Above this count, the oldest quarter of the rollups is evicted.
const MAX_ROLLUPS: usize = 100_000;

#[derive(Default)]
pub(crate) struct MemoryUsageStore(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    /// Keyed by agent and span.
    rollups: BTreeMap<(Text, i64, RollupKey), UsageTotals>,
    last_pruned_hour: i64,
    entries: VecDeque<(i64, Text, UsageLogEntry)>,
    last_entry_number: i64,
    entry_bytes: usize,
    backend_stats: HashMap<(Text, Text), String>,
    accounts: HashMap<BudgetAccount, i64>,
    last_batch_ids: HashMap<Text, Text>,
}

fn get_entry_size(entry: &UsageLogEntry) -> usize {
    size_of::<UsageLogEntry>() + entry.json.len()
}

impl Tables {
    fn select_rollups(
        &self,
        agent: &Text,
        caller: &Text,
        span: i64,
        starts: Range<i64>,
    ) -> impl Iterator<Item = (&RollupKey, &UsageTotals)> {
        let key_at = |start| {
            let (backend, model) = Default::default();
            let key = RollupKey { caller: caller.clone(), start: Timestamp(start), backend, model };
            (agent.clone(), span, key)
        };
        self.rollups
            .range(key_at(starts.start)..key_at(starts.end))
            .map(|((_, _, key), rollup)| (key, rollup))
    }

    fn prune(&mut self, batch: &UsageBatch) {
        while let Some((_, _, entry)) = self.entries.pop_front_if(|(number, _, entry)| {
            self.entry_bytes > MAX_ENTRY_BYTES
                || *number <= self.last_entry_number - batch.max_entries
                || entry.time < batch.prune_before
        }) {
            self.entry_bytes -= get_entry_size(&entry);
        }
        // Rollups expire on hour boundaries, so one scan per hour is enough.
        if std::mem::replace(&mut self.last_pruned_hour, batch.time.0 / HOUR_MS) != self.last_pruned_hour {
            let cutoffs = batch.get_rollup_cutoffs();
            let is_expired = |span, start| cutoffs.iter().any(|cutoff| cutoff.0 == span && start < cutoff.1);
            self.rollups.retain(|(_, span, key), _| !is_expired(*span, key.start.0));
        }
        if self.rollups.len() > MAX_ROLLUPS {
            let mut ends: Vec<_> = self.rollups.keys().map(|(_, span, key)| key.start.0 + span).collect();
            let cutoff = *ends.select_nth_unstable(MAX_ROLLUPS / 4).1;
            self.rollups.retain(|(_, span, key), _| key.start.0 + span > cutoff);
        }
        self.accounts.retain(|account, _| account.end >= batch.get_account_cutoff());
    }
}

#[async_trait]
impl UsageStore for MemoryUsageStore {
    async fn write_batch(&self, batch: &UsageBatch) -> Result<()> {
        let (tables, agent) = (&mut *self.0.lock(), &batch.agent);
        if tables
            .last_batch_ids
            .insert(agent.clone(), batch.id.clone())
            .is_some_and(|latest| latest == batch.id)
        {
            return Ok(());
        }
        for ((span, key), rollup) in batch.compute_rollups() {
            *tables.rollups.entry((agent.clone(), span, key)).or_default() += rollup;
        }
        for entry in &batch.entries {
            tables.last_entry_number += 1;
            tables.entry_bytes += get_entry_size(entry);
            tables.entries.push_back((tables.last_entry_number, agent.clone(), entry.clone()));
        }
        for (backend, json) in &batch.backend_stats {
            tables.backend_stats.insert((agent.clone(), backend.clone()), json.clone());
        }
        tables.prune(batch);
        Ok(())
    }

    async fn query_totals(
        &self,
        agent: Text,
        caller: Option<Text>,
        since: Timestamp,
    ) -> Result<Vec<(Text, Text, UsageTotals)>> {
        let (caller, first_hour, first_day) = get_rollup_range(caller, since);
        let (tables, mut totals) = (self.0.lock(), BTreeMap::<_, UsageTotals>::new());
        for (span, start, end) in [(HOUR_MS, first_hour, first_day), (DAY_MS, first_day, i64::MAX)] {
            for (key, rollup) in tables.select_rollups(&agent, &caller, span, start..end) {
                *totals.entry((&key.backend, &key.model)).or_default() += *rollup;
            }
        }
        Ok(totals
            .into_iter()
            .map(|((backend, model), rollup)| (backend.clone(), model.clone(), rollup))
            .collect())
    }

    async fn query_series(
        &self,
        agent: Text,
        caller: Option<Text>,
        since: Timestamp,
        step_ms: i64,
    ) -> Result<Vec<(Timestamp, Text, UsageTotals)>> {
        let (tables, mut steps) = (self.0.lock(), BTreeMap::<_, UsageTotals>::new());
        let caller = get_rollup_caller(caller);
        for (key, rollup) in tables.select_rollups(&agent, &caller, step_ms, since.0..i64::MAX) {
            *steps.entry((key.start, &key.backend)).or_default() += *rollup;
        }
        Ok(steps.into_iter().map(|((start, backend), rollup)| (start, backend.clone(), rollup)).collect())
    }

    async fn query_log(&self, filter: UsageLogFilter) -> Result<Vec<(i64, UsageLogEntry)>> {
        let tables = self.0.lock();
        let matching = tables.entries.iter().rev().filter(|(number, agent, entry)| {
            *number < filter.before
                && (agent, &entry.log) == (&filter.agent, &filter.log)
                && filter.caller.as_ref().is_none_or(|caller| *caller == entry.caller)
                && filter.task_id.is_none_or(|task| task == entry.task_id)
        });
        Ok(matching.take(filter.limit as usize).map(|(number, _, entry)| (*number, entry.clone())).collect())
    }

    async fn load_backend_stats(&self, agent: Text) -> Result<Vec<(Text, String)>> {
        let tables = self.0.lock();
        let agent_stats = tables.backend_stats.iter().filter(|((owner, _), _)| *owner == agent);
        Ok(agent_stats.map(|((_, backend), json)| (backend.clone(), json.clone())).collect())
    }

    async fn try_charge(&self, account: BudgetAccount, nanodollars: i64, limit: i64) -> Result<bool> {
        let mut tables = self.0.lock();
        let charged = tables.accounts.entry(account).or_default();
        let sum = Some(charged.saturating_add(nanodollars)).filter(|sum| *sum <= limit);
        Ok(sum.inspect(|sum| *charged = *sum).is_some())
    }

    async fn get_charged_amount(&self, account: BudgetAccount) -> Result<i64> {
        Ok(self.0.lock().accounts.get(&account).copied().unwrap_or(0))
    }
}
