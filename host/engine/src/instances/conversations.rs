//! The conversations that have a live task or a cached instance. All others exist only in the store.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use a2a_host_domain::contract::Lifetime;
use a2a_host_domain::executor::Instance;
use a2a_host_domain::{TaskHeader, Text};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::resources::TaskResources;
use crate::agent::InstancePool;
use crate::sync::FifoLock;
use crate::task::Lease;

/// A caller and one of its context ids.
type Key = (Text, Text);

#[derive(Default)]
pub(super) struct ConversationTable(Mutex<HashMap<Key, Arc<Conversation>>>);

#[derive(Default)]
pub(crate) struct Conversation {
    /// One turn at a time. Cached instances are taken and stopped under this lock, so that an old instance has
    /// stopped before a new one resumes the conversation.
    pub turn_lock: FifoLock,
    pub(super) cached_instances: Mutex<Vec<CachedInstance>>,
    /// Held while a cached instance is stopped without `turn_lock`, to free its process permit.
    pub(super) eviction_lock: tokio::sync::Mutex<()>,
    /// Of the task that holds `turn_lock`.
    pub(super) resources: Mutex<Option<Box<TaskResources>>>,
    /// Changed only under the lock of [`ConversationTable`].
    reference_count: AtomicUsize,
}

pub(crate) struct CachedInstance {
    pub(super) pool: Arc<InstancePool>,
    pub(super) instance: Box<dyn Instance>,
    pub(super) idle_since: Instant,
    /// Pins the conversation to this replica.
    pub(super) lease: Option<Arc<Lease>>,
}

impl CachedInstance {
    /// If so, another replica may have run turns that this instance has not seen.
    pub fn is_lease_lost(&self) -> bool {
        self.lease.as_deref().is_some_and(Lease::is_lost)
    }
}

/// Retains a conversation in its table until it is dropped.
pub(crate) struct ConversationRef<'a> {
    table: &'a ConversationTable,
    key: Key,
    pub conversation: Arc<Conversation>,
}

impl ConversationTable {
    pub fn open(&self, key: Key) -> ConversationRef<'_> {
        let mut conversations = self.0.lock();
        let conversation = conversations.entry(key.clone()).or_default().clone();
        conversation.reference_count.fetch_add(1, Relaxed);
        ConversationRef { table: self, key, conversation }
    }

    /// Applies `map` to every cached instance.
    pub fn map_cached<T>(&self, map: impl Fn(&Key, &CachedInstance) -> T) -> Vec<T> {
        let conversations = self.0.lock();
        let map_conversation = |(key, conversation): (&Key, &Arc<Conversation>)| -> Vec<T> {
            conversation.cached_instances.lock().iter().map(|cached| map(key, cached)).collect()
        };
        conversations.iter().flat_map(map_conversation).collect()
    }
}

impl Conversation {
    /// Takes this conversation's cached instance of `pool`, or else an idle instance of the task's caller. A
    /// cached instance that cannot be reused is stopped.
    pub async fn take_idle_instance(
        &self,
        task: &TaskHeader,
        pool: &Arc<InstancePool>,
    ) -> Option<Box<dyn Instance>> {
        // Two pools of the same name that are both in use are different entries: `skills.x` and `backends.x`.
        let is_same_entry = |other: &Arc<InstancePool>| {
            Arc::ptr_eq(other, pool)
                || (other.info().name == pool.info().name && (other.is_retired() || pool.is_retired()))
        };
        match self.take_cached(|cached| is_same_entry(&cached.pool)) {
            Some(cached)
                if Arc::ptr_eq(&cached.pool, pool)
                    && cached.instance.is_reusable()
                    && !cached.is_lease_lost() =>
            {
                return Some(cached.instance);
            }
            Some(stale) => stale.instance.stop().await,
            None => {}
        }
        if pool.get_lifetime(task) == Lifetime::Caller { pool.take_idle(&task.caller) } else { None }
    }

    /// Removes the first cached instance that matches `predicate`.
    pub(super) fn take_cached(&self, predicate: impl Fn(&CachedInstance) -> bool) -> Option<CachedInstance> {
        self.cached_instances.lock().extract_if(.., |cached| predicate(cached)).next()
    }

    /// Removes and stops every cached instance that matches `predicate`.
    pub(super) async fn stop_cached(&self, predicate: impl Fn(&CachedInstance) -> bool) {
        let evicted: Vec<_> =
            self.cached_instances.lock().extract_if(.., |cached| predicate(cached)).collect();
        for cached in evicted {
            cached.instance.stop().await;
        }
    }
}

impl Drop for ConversationRef<'_> {
    fn drop(&mut self) {
        let mut conversations = self.table.0.lock();
        let Entry::Occupied(entry) = conversations.entry(std::mem::take(&mut self.key)) else { return };
        let Conversation { reference_count, cached_instances, .. } = &*self.conversation;
        if reference_count.fetch_sub(1, Relaxed) == 1 && cached_instances.lock().is_empty() {
            entry.remove();
        }
    }
}
