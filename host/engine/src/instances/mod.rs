//! Provides each turn with a plugin instance, and caches, prewarms and evicts instances.
//!
//! A backend that has a workspace runs programs, so its turn first reserves the workspace and a process permit.

mod conversations;
mod eviction;
mod prewarm;
mod process_limiter;
mod resources;
mod workspace_lock;

use std::future::pending;
use std::sync::Arc;

use a2a_host_domain::contract::Lifetime;
use a2a_host_domain::executor::{Instance, TurnError};
use a2a_host_domain::workspace::CATCH_UP_METADATA_KEY;
use a2a_host_domain::{TaskHeader, TaskId};
use a2a_host_store::ConversationKey;
use futures::future::select_all;
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) use self::conversations::Conversation;
use self::conversations::{CachedInstance, ConversationRef, ConversationTable};
use self::prewarm::PrewarmPool;
use self::process_limiter::ProcessLimiter;
pub(crate) use self::resources::InstanceReservation;
use self::workspace_lock::WorkspaceLock;
use crate::agent::{AgentContext, InstancePool};
use crate::call_chain::{create_deadlock_error, list_ancestor_backends, list_ancestors};
use crate::task::LiveTask;
use crate::task_table::TaskTable;

pub(crate) struct InstanceManager {
    agent: Arc<AgentContext>,
    tasks: Arc<TaskTable>,
    conversations: Arc<ConversationTable>,
    process_limiter: Arc<ProcessLimiter>,
    prewarm_pool: Arc<PrewarmPool>,
    /// Wakes the eviction loop before its interval has elapsed.
    eviction_notify: Arc<Notify>,
}

impl InstanceManager {
    pub fn new(agent: Arc<AgentContext>, tasks: Arc<TaskTable>) -> Self {
        let (process_limiter, eviction_notify) = (Arc::<ProcessLimiter>::default(), Arc::<Notify>::default());
        let prewarm_pool =
            Arc::new(PrewarmPool::new(agent.clone(), process_limiter.clone(), eviction_notify.clone()));
        Self { agent, tasks, conversations: Arc::default(), process_limiter, prewarm_pool, eviction_notify }
    }

    pub fn open_conversation(&self, header: &TaskHeader) -> ConversationRef<'_> {
        self.conversations.open((header.caller.clone(), header.context_id.clone()))
    }

    pub fn count_cached_instances(&self) -> usize {
        self.conversations.map_cached(|_, _| ()).len()
    }

    pub fn count_processes(&self) -> usize {
        self.process_limiter.count_permits()
    }

    /// For a backend that has a workspace. Waits for the lock of a shared workspace, and then for an idle instance
    /// or a process permit. `conversation` holds them for the turn.
    pub async fn reserve_instance(
        &self,
        task: &LiveTask,
        conversation: &Conversation,
        pool: &Arc<InstancePool>,
    ) -> Result<(), TurnError> {
        let header = &task.header;
        let directory = pool.backend.workspace_provider().and_then(|provider| provider.shared_directory());
        for lock in directory.map(WorkspaceLock::list_overlapping).unwrap_or_default() {
            if list_ancestors(header).into_iter().any(|ancestor| lock.is_held_by(ancestor)) {
                return Err(create_deadlock_error("the workspace"));
            }
            if !lock.is_held_by(header.id) {
                let guard = lock.acquire(header).await;
                conversation.with_resources(|resources| resources.workspace_guards.push(guard));
            }
        }
        let has_prewarmed = self.prewarm_pool.record_use(pool);
        if requests_catch_up(task) && conversation.with_resources(|resources| resources.workspaces.is_empty())
        {
            // The merge may change files that a running program has loaded, or that its path monitor would restore.
            conversation.stop_cached(|cached| cached.pool.has_workspace()).await;
        }
        let mut instance = conversation.take_idle_instance(header, pool).await;
        if instance.is_none() {
            // An evicted instance must have stopped before a new one resumes its conversation.
            drop(conversation.eviction_lock.lock().await);
            if has_prewarmed && self.is_first_turn(header).await {
                instance = self.prewarm_pool.adopt_instance(pool, pool.get_instance_owner(header)).await;
            }
            self.request_eviction();
        }
        let evict_one = || self.evict_one_process();
        let reservation = match instance {
            Some(instance) => InstanceReservation::Instance(instance),
            None if list_ancestor_backends(&self.agent, &self.tasks, header).is_empty() => {
                InstanceReservation::Permit(
                    self.process_limiter.acquire(&self.agent, &header.caller, evict_one).await,
                )
            }
            None => {
                let permit = self.process_limiter.acquire_without_queueing(&self.agent, evict_one).await;
                InstanceReservation::Permit(
                    permit.ok_or_else(|| create_deadlock_error("a permit of session.maxProcesses"))?,
                )
            }
        };
        conversation.with_resources(|resources| resources.reservation = Some(reservation));
        Ok(())
    }

    async fn is_first_turn(&self, header: &TaskHeader) -> bool {
        let turns = self.agent.store.list_turns(ConversationKey::from_header(header), TaskId::nil(), 1).await;
        turns.is_ok_and(|turns| turns.is_empty())
    }

    /// Caches a reusable instance for the lifetime that its plugin has, or stops it.
    pub async fn release_instance(
        &self,
        task: &LiveTask,
        conversation: &Conversation,
        pool: &Arc<InstancePool>,
        instance: Box<dyn Instance>,
        reuses_context: bool,
    ) {
        match pool.get_lifetime(&task.header) {
            Lifetime::Caller => {
                self.agent.stop_in_background(pool.insert_idle(&task.header.caller, instance))
            }
            Lifetime::Session if !pool.is_retired() && reuses_context => {
                let lease = task.lock().lease().cloned();
                let cached =
                    CachedInstance { pool: pool.clone(), instance, idle_since: Instant::now(), lease };
                conversation.cached_instances.lock().push(cached);
                self.request_eviction();
            }
            Lifetime::Session | Lifetime::Task => instance.stop().await,
        }
        if pool.has_workspace() {
            self.process_limiter.notify_available();
        }
    }

    /// Returns when another task waits for a resource that the paused task of `conversation` holds.
    pub async fn wait_for_contention(&self, conversation: &Conversation) {
        let Some(locks) = conversation.list_workspace_locks() else { return pending().await };
        let workspace_contention =
            async { select_all(locks.iter().map(|lock| Box::pin(lock.wait_for_contention()))).await };
        tokio::select! {
            () = self.process_limiter.wait_for_release_request() => {}
            _ = workspace_contention, if !locks.is_empty() => {}
        }
    }
}

/// Whether the task's message asks to merge the original's changes into the conversation's clone.
pub(crate) fn requests_catch_up(task: &LiveTask) -> bool {
    let data = task.lock();
    let message_metadata = data.log.first_message().and_then(|message| message.metadata.as_ref());
    let mut metadata = message_metadata.into_iter().chain(&task.header.request_metadata);
    metadata.any(|metadata| metadata.get_member(CATCH_UP_METADATA_KEY) == Some("true"))
}
