//! Stops instances that have been idle too long, exceed a limit, or belong to a replaced backend.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::InstanceManager;
use super::conversations::CachedInstance;
use crate::agent::InstancePool;

const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_secs(30);

impl InstanceManager {
    /// Runs until a shutdown begins, and calls `after_pass` after each eviction pass.
    pub async fn run_eviction_loop(self: Arc<Self>, after_pass: impl Fn()) {
        loop {
            self.evict_expired();
            after_pass();
            tokio::select! {
                () = sleep(self.get_eviction_interval()) => {}
                () = self.eviction_notify.notified() => {}
                () = self.agent.draining.cancelled() => return self.prewarm_pool.reconcile_slots(),
            }
        }
    }

    pub fn request_eviction(&self) {
        self.eviction_notify.notify_one();
    }

    fn get_eviction_interval(&self) -> Duration {
        let session = &self.agent.borrow_snapshot().settings.session;
        let configured =
            Some(session.cleanup_interval).filter(|ms| *ms > 0).map_or(Duration::MAX, Duration::from_millis);
        configured.min(Duration::from_millis(session.idle_ttl) / 4).clamp(MIN_INTERVAL, MAX_INTERVAL)
    }

    fn evict_expired(&self) {
        let snapshot = self.agent.get_snapshot();
        let (now, idle_ttl) = (Instant::now(), Duration::from_millis(snapshot.settings.session.idle_ttl));
        let is_expired = move |idle_since: Instant| now.saturating_duration_since(idle_since) >= idle_ttl;
        self.agent.stop_in_background(snapshot.pools().flat_map(|pool| pool.take_expired(is_expired)));

        let mut idle_times = self.conversations.map_cached(|_, cached| cached.idle_since);
        idle_times.sort_unstable_by(|a, b| b.cmp(a));
        let newest_excess = idle_times.get(snapshot.settings.session.max_warm).copied();
        self.evict_cached(move |cached| {
            is_expired(cached.idle_since)
                || cached.pool.is_retired()
                || newest_excess.is_some_and(|newest| cached.idle_since <= newest)
        });
        self.prewarm_pool.reconcile_slots();
        snapshot
            .pools()
            .filter_map(|pool| pool.backend.workspace_provider())
            .for_each(|it| it.evict_expired());
    }

    pub fn retire_pools<'a>(&self, pools: impl Iterator<Item = &'a Arc<InstancePool>>) {
        self.agent.stop_in_background(pools.flat_map(|pool| pool.retire()));
    }

    /// Skips a conversation that is running a turn. The next pass handles it.
    pub fn evict_cached(&self, predicate: impl Fn(&CachedInstance) -> bool + Copy + Send + Sync + 'static) {
        let keys = self.conversations.map_cached(|key, cached| predicate(cached).then(|| key.clone()));
        for key in keys.into_iter().flatten() {
            let conversations = self.conversations.clone();
            self.agent.tracker.spawn(async move {
                let reference = conversations.open(key);
                let Some(_turn_guard) = reference.conversation.turn_lock.try_lock() else { return };
                reference.conversation.stop_cached(predicate).await;
            });
        }
    }

    /// Starts to free one process permit: that of a prewarmed instance, else that of the longest idle instance.
    pub(super) fn evict_one_process(&self) -> Option<JoinHandle<()>> {
        let take_from_pools = || {
            let snapshot = self.agent.borrow_snapshot();
            snapshot.pools().filter(|pool| pool.has_workspace()).find_map(|pool| pool.take_oldest())
        };
        if let Some(instance) = self.prewarm_pool.take_any().or_else(take_from_pools) {
            return Some(self.agent.tracker.spawn(instance.stop()));
        }
        let holds_permit = |cached: &CachedInstance| cached.pool.has_workspace();
        let candidates = self
            .conversations
            .map_cached(|key, cached| holds_permit(cached).then(|| (cached.idle_since, key.clone())));
        let (_, key) = candidates.into_iter().flatten().min()?;
        let conversations = self.conversations.clone();
        // Not under `turn_lock`, whose holder may be queued for a process permit behind the current task.
        Some(self.agent.tracker.spawn(async move {
            let reference = conversations.open(key);
            let _eviction_guard = reference.conversation.eviction_lock.lock().await;
            if let Some(cached) = reference.conversation.take_cached(holds_permit) {
                cached.instance.stop().await;
            }
        }))
    }
}
