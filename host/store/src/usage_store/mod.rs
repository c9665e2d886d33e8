//! Storage for usage totals, usage logs, backend statistics and budget accounts.
//!
//! Reports read hourly and daily rollups, maintained per caller and for all callers, so the cost of a report
//! does not grow with the number of calls.

pub(crate) mod sql;

use std::collections::BTreeMap;
use std::ops::AddAssign;

use a2a_host_domain::{TaskId, Text, Timestamp};
use async_trait::async_trait;

use crate::Result;

pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;

/// Each rollup span with its retention: hourly rollups cover a quarter, and daily rollups cover a year.
const ROLLUP_RETENTION: [(i64, i64); 2] = [(HOUR_MS, 92 * DAY_MS), (DAY_MS, 400 * DAY_MS)];
/// The caller key of the rollups over all callers. No caller has an empty name.
const ALL_CALLERS: &str = "";
/// The column names of [`UsageTotals`], in the order of `to_array` and `from_columns`.
pub(crate) const COLUMNS: [&str; 10] = [
    "requests",
    "failures",
    "fallbacks",
    "answers",
    "micros",
    "calls",
    "unpriced",
    "input",
    "output",
    "nanodollars",
];

#[async_trait]
pub trait UsageStore: Send + Sync {
    /// Atomic and idempotent: a failed batch may be retried before the agent's next batch, and counts once.
    async fn write_batch(&self, batch: &UsageBatch) -> Result<()>;
    /// Returns the totals per backend and model, from the hour that starts at `since`. A `caller` of `None`
    /// means all callers.
    async fn query_totals(
        &self,
        agent: Text,
        caller: Option<Text>,
        since: Timestamp,
    ) -> Result<Vec<(Text, Text, UsageTotals)>>;
    /// Returns the totals per step and backend, sorted in that order. `step_ms` is an hour or a day, and
    /// `since` is aligned to it.
    async fn query_series(
        &self,
        agent: Text,
        caller: Option<Text>,
        since: Timestamp,
        step_ms: i64,
    ) -> Result<Vec<(Timestamp, Text, UsageTotals)>>;
    /// Returns the matching entries with their sequence numbers, newest first.
    async fn query_log(&self, filter: UsageLogFilter) -> Result<Vec<(i64, UsageLogEntry)>>;
    /// Returns the latest statistics of each backend, as JSON.
    async fn load_backend_stats(&self, agent: Text) -> Result<Vec<(Text, String)>>;

    /// Adds `nanodollars` to the account unless the sum would exceed `limit`. Returns whether it was added.
    async fn try_charge(&self, account: BudgetAccount, nanodollars: i64, limit: i64) -> Result<bool>;
    async fn get_charged_amount(&self, account: BudgetAccount) -> Result<i64>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UsageTotals {
    pub requests: i64,
    pub failures: i64,
    pub fallbacks: i64,
    /// The number of successful requests. `success_micros` is their total duration.
    pub successes: i64,
    pub success_micros: i64,
    pub calls: i64,
    pub unpriced_calls: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub nanodollars: i64,
}

impl UsageTotals {
    pub(crate) fn to_array(self) -> [i64; COLUMNS.len()] {
        [
            self.requests,
            self.failures,
            self.fallbacks,
            self.successes,
            self.success_micros,
            self.calls,
            self.unpriced_calls,
            self.input_tokens,
            self.output_tokens,
            self.nanodollars,
        ]
    }

    pub(crate) fn from_columns<E>(get_column: impl Fn(usize) -> Result<i64, E>) -> Result<Self, E> {
        Ok(Self {
            requests: get_column(0)?,
            failures: get_column(1)?,
            fallbacks: get_column(2)?,
            successes: get_column(3)?,
            success_micros: get_column(4)?,
            calls: get_column(5)?,
            unpriced_calls: get_column(6)?,
            input_tokens: get_column(7)?,
            output_tokens: get_column(8)?,
            nanodollars: get_column(9)?,
        })
    }
}

impl AddAssign for UsageTotals {
    fn add_assign(&mut self, other: Self) {
        let (left, right) = (self.to_array(), other.to_array());
        let Ok(sum) = Self::from_columns::<!>(|index| Ok(left[index].saturating_add(right[index])));
        *self = sum;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RollupKey {
    pub caller: Text,
    pub start: Timestamp,
    pub backend: Text,
    pub model: Text,
}

/// One entry of a usage log, such as a model call.
#[derive(Clone, Debug, PartialEq)]
pub struct UsageLogEntry {
    pub log: Text,
    pub time: Timestamp,
    pub caller: Text,
    pub task_id: TaskId,
    pub json: String,
}

#[derive(Clone, Debug)]
pub struct UsageLogFilter {
    pub agent: Text,
    pub log: Text,
    pub caller: Option<Text>,
    pub task_id: Option<TaskId>,
    pub before: i64,
    pub limit: i64,
}

/// One caller's spend in one period.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BudgetAccount {
    pub agent: Text,
    pub caller: Text,
    pub start: Timestamp,
    pub end: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct UsageBatch {
    pub id: Text,
    pub agent: Text,
    pub time: Timestamp,
    /// Hourly totals.
    pub totals: Vec<(RollupKey, UsageTotals)>,
    pub entries: Vec<UsageLogEntry>,
    /// The statistics of each backend, as JSON.
    pub backend_stats: Vec<(Text, String)>,
    /// Log entries are pruned if they are older than `prune_before`, or not among the newest `max_entries`.
    pub prune_before: Timestamp,
    pub max_entries: i64,
}

impl UsageBatch {
    /// Returns the increment of every rollup row that `totals` contributes to, keyed by span.
    pub(crate) fn compute_rollups(&self) -> BTreeMap<(i64, RollupKey), UsageTotals> {
        let mut rows = BTreeMap::<_, UsageTotals>::new();
        for (key, totals) in &self.totals {
            for (span, _) in ROLLUP_RETENTION {
                let start = Timestamp(key.start.0 - key.start.0.rem_euclid(span));
                for caller in [key.caller.clone(), ALL_CALLERS.into()] {
                    *rows.entry((span, RollupKey { caller, start, ..key.clone() })).or_default() += *totals;
                }
            }
        }
        rows
    }

    /// Returns each span with the start time below which its rollups are pruned.
    pub(crate) fn get_rollup_cutoffs(&self) -> [(i64, i64); 2] {
        ROLLUP_RETENTION.map(|(span, retention_ms)| (span, self.time.0 - retention_ms))
    }

    /// An account whose period ended before this time has no unsettled reservation, and is pruned.
    pub(crate) fn get_account_cutoff(&self) -> Timestamp {
        Timestamp(self.time.0 - DAY_MS)
    }
}

/// The caller key of a caller's rollups. `None` means all callers.
pub(crate) fn get_rollup_caller(caller: Option<Text>) -> Text {
    caller.unwrap_or(ALL_CALLERS.into())
}

/// Selects the rollups from `since` to now: the caller key, the first hour, and the first whole day.
pub(crate) fn get_rollup_range(caller: Option<Text>, since: Timestamp) -> (Text, i64, i64) {
    (get_rollup_caller(caller), since.0, since.0 + (-since.0).rem_euclid(DAY_MS))
}
