//! Acquires conversation leases, and recovers the work that a lease's previous holder left.

use std::sync::{Arc, Weak};

use a2a_host_store::{ClusterStore, ConversationKey, LeaseResult, StoreError};
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::agent::AgentContext;
use crate::error::report_store_error;
use crate::scheduler::{Recovery, Scheduler};
use crate::sync::KeyedMutex;
use crate::task::Lease;

pub(super) struct LeaseManager {
    agent: Arc<AgentContext>,
    scheduler: Arc<Scheduler>,
    recovery: Recovery,
    leases: Mutex<HashMap<ConversationKey, Weak<Lease>>>,
    /// Two concurrent acquisitions would each get a fencing token, and the second would invalidate the first.
    acquisition_locks: KeyedMutex,
}

impl LeaseManager {
    pub fn new(agent: Arc<AgentContext>, scheduler: Arc<Scheduler>, recovery: Recovery) -> Self {
        Self {
            agent,
            scheduler,
            recovery,
            leases: Mutex::default(),
            acquisition_locks: KeyedMutex::default(),
        }
    }

    fn get_held(&self, conversation: &ConversationKey) -> Option<Arc<Lease>> {
        self.leases.lock().get(conversation).and_then(Weak::upgrade).filter(|lease| !lease.is_lost())
    }

    fn list_leases(&self) -> Vec<Arc<Lease>> {
        self.leases.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// None if another replica holds the lease. Every call queries the store, because this process may have been
    /// frozen since the last one.
    pub async fn acquire_lease(
        self: &Arc<Self>,
        conversation: &ConversationKey,
    ) -> Result<Option<Arc<Lease>>, StoreError> {
        // Spawned, so that a client that disconnects cannot interrupt a recovery.
        let (this, conversation) = (self.clone(), conversation.clone());
        let handle = self.agent.tracker.spawn(async move { this.acquire_and_recover(conversation).await });
        handle.await.map_err(|error| StoreError::Other(error.to_string()))?
    }

    async fn acquire_and_recover(
        &self,
        conversation: ConversationKey,
    ) -> Result<Option<Arc<Lease>>, StoreError> {
        let Some(store) = self.agent.store.cluster_store() else { return Ok(None) };
        let _guard = self.acquisition_locks.lock(&conversation).await;
        let held = self.get_held(&conversation);
        let result = store.acquire_lease(&conversation, held.as_deref().map(Lease::fencing_token)).await?;
        if let Some(held) = held {
            if matches!(result, LeaseResult::Acquired { fencing_token, .. } if fencing_token == held.fencing_token())
            {
                return Ok(Some(held));
            }
            self.scheduler.revoke_leases(&[held]);
        }
        let LeaseResult::Acquired { fencing_token, needs_recovery } = result else { return Ok(None) };
        let lease = Arc::new(Lease::new(self.agent.store.clone(), conversation.clone(), fencing_token));
        let work = if needs_recovery { Some(store.load_recovery_work(&conversation).await?) } else { None };
        self.leases.lock().insert(conversation, Arc::downgrade(&lease));
        if let Some(work) = work {
            let recovered = self.recovery.recover_tasks(work, Some(&lease)).await;
            recovered.inspect_err(|_| self.scheduler.revoke_leases(std::slice::from_ref(&lease)))?;
        }
        Ok(Some(lease))
    }

    /// With `includes_own`, also adopts the conversations that the store lists as leased by this replica.
    pub async fn adopt_orphans(
        self: &Arc<Self>,
        store: &dyn ClusterStore,
        includes_own: bool,
    ) -> Result<(), StoreError> {
        self.leases.lock().retain(|_, lease| lease.strong_count() > 0);
        for conversation in store.list_orphaned_conversations(&self.agent.id, includes_own).await? {
            if self.get_held(&conversation).is_none() {
                // An error is only logged, so that it does not block the other conversations.
                let _ = self.acquire_lease(&conversation).await.map_err(report_store_error);
            }
        }
        Ok(())
    }

    pub fn release_all(&self) {
        self.list_leases().iter().for_each(|lease| lease.release());
    }

    pub fn revoke_all(&self) {
        let leases = self.list_leases();
        if !leases.is_empty() {
            tracing::warn!(agent = %self.agent.id, "the store was unreachable for too long; revoking the leases of {} conversations", leases.len());
            self.scheduler.revoke_leases(&leases);
        }
    }
}
