//! Batches usage changes, and writes them to the store at most a few times per second.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use a2a_host_config::RetentionSettings;
use a2a_host_domain::{TaskHeader, Text, Timestamp, new_id};
use a2a_host_store::usage_store::{UsageBatch, UsageLogEntry, UsageStore, UsageTotals};
use a2a_host_store::{Result, Retention, TaskStore};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::period::get_period_bounds;
use crate::stats::BackendStats;

const FLUSH_DELAY: Duration = Duration::from_millis(250);
/// While the store is unavailable, further log entries are dropped. The totals are retained.
const MAX_PENDING_ENTRIES: usize = 200_000;
const MAX_ENTRIES: u64 = 1_000_000;
/// Limits the logs to about a quarter of a size-limited store.
const ENTRIES_PER_MB: u64 = 128;

pub(crate) type SharedStats = Arc<Mutex<BackendStats>>;

pub(crate) struct UsageWriter {
    pub agent: Text,
    pub retention: Mutex<RetentionSettings>,
    store: Arc<dyn TaskStore>,
    backend_stats: Mutex<HashMap<Text, SharedStats>>,
    entries: Mutex<Vec<UsageLogEntry>>,
    is_dirty: AtomicBool,
    dirty_notify: Notify,
    /// A batch that the store has not confirmed. The lock serializes writes.
    unconfirmed: tokio::sync::Mutex<Option<UsageBatch>>,
}

impl UsageWriter {
    pub async fn open(agent: Text, store: Arc<dyn TaskStore>) -> Result<Self> {
        let stored = store.usage_store().load_backend_stats(agent.clone()).await?.into_iter();
        let backend_stats =
            stored.map(|(name, json)| Ok((name, Arc::new(Mutex::new(serde_json::from_str(&json)?)))));
        Ok(Self {
            agent,
            retention: Mutex::default(),
            store,
            backend_stats: Mutex::new(backend_stats.collect::<Result<_>>()?),
            entries: Mutex::default(),
            is_dirty: AtomicBool::new(false),
            dirty_notify: Notify::new(),
            unconfirmed: Default::default(),
        })
    }

    pub fn usage_store(&self) -> &dyn UsageStore {
        self.store.usage_store()
    }

    pub fn get_or_create_stats(&self, backend: &Text) -> SharedStats {
        self.backend_stats.lock().entry(backend.clone()).or_default().clone()
    }

    pub fn append_log_entry(&self, log: Text, task: &TaskHeader, json: String) {
        let mut entries = self.entries.lock();
        if entries.len() < MAX_PENDING_ENTRIES {
            let (time, caller) = (Timestamp::now(), task.caller.clone());
            entries.push(UsageLogEntry { log, time, caller, task_id: task.id, json });
        }
        self.mark_dirty();
    }

    pub fn mark_dirty(&self) {
        if !self.is_dirty.load(SeqCst) && !self.is_dirty.swap(true, SeqCst) {
            self.dirty_notify.notify_one();
        }
    }

    pub async fn run(self: Arc<Self>) {
        loop {
            self.dirty_notify.notified().await;
            sleep(FLUSH_DELAY).await;
            if let Err(error) = self.flush().await {
                // Requests and /ready already report an unavailable store.
                tracing::debug!(%error, "cannot write usage to the store");
                self.dirty_notify.notify_one();
            }
        }
    }

    pub async fn flush(&self) -> Result<()> {
        let mut unconfirmed = self.unconfirmed.lock().await;
        if let Some(batch) = &*unconfirmed {
            self.usage_store().write_batch(batch).await?;
            *unconfirmed = None;
        }
        if self.is_dirty.swap(false, SeqCst) {
            self.usage_store().write_batch(unconfirmed.insert(self.take_batch())).await?;
            *unconfirmed = None;
        }
        self.sync_allowances().await
    }

    fn take_batch(&self) -> UsageBatch {
        let (time, retention) = (Timestamp::now(), self.retention.lock().clone());
        let mut batch = UsageBatch {
            id: new_id(),
            agent: self.agent.clone(),
            time,
            entries: std::mem::take(&mut self.entries.lock()),
            prune_before: Retention::from_settings(time, &retention).ended_before,
            max_entries: match retention.max_mb {
                0 => MAX_ENTRIES,
                max_mb => max_mb.saturating_mul(ENTRIES_PER_MB).min(MAX_ENTRIES),
            } as i64,
            ..UsageBatch::default()
        };
        for (name, stats) in self.backend_stats.lock().iter() {
            let mut stats = stats.lock();
            if !stats.pending_totals.is_empty() {
                batch.totals.extend(stats.pending_totals.drain());
                let json = serde_json::to_string(&*stats).ok();
                batch.backend_stats.extend(json.map(|json| (name.clone(), json)));
            }
        }
        // Replicas must lock rows in the same order to avoid deadlocks.
        batch.backend_stats.sort();
        batch
    }

    async fn sync_allowances(&self) -> Result<()> {
        let now = Timestamp::now();
        let mut by_start = BTreeMap::<Timestamp, Vec<_>>::new();
        for (name, stats) in self.backend_stats.lock().iter() {
            if let Some(allowance) = stats.lock().allowance {
                let (start, _) = get_period_bounds(allowance.period, now);
                by_start.entry(start).or_default().push((name.clone(), stats.clone()));
            }
        }
        for (start, backend_stats) in by_start {
            let mut stored = HashMap::<Text, UsageTotals>::default();
            for (backend, _, totals) in
                self.usage_store().query_totals(self.agent.clone(), None, start).await?
            {
                *stored.entry(backend).or_default() += totals;
            }
            for (name, stats) in backend_stats {
                stats.lock().merge_stored_usage(now, stored.remove(&name).unwrap_or_default());
            }
        }
        Ok(())
    }
}
