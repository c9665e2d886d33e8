//! Prewarms one instance of each backend in use, for its next new conversation. The setting `session.spare`
//! and the log call such an instance a spare.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::contract::Lifetime;
use a2a_host_domain::executor::{Instance, InstanceOwner, is_read_only};
use a2a_host_domain::workspace::{PrewarmedInstance, wrap_with_guard};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until};

use super::process_limiter::{ProcessLimiter, ProcessPermit};
use crate::agent::{AgentContext, InstancePool};

/// How long after the start of a turn prewarming waits. A turn needs the CPU mostly at its start, and then waits
/// for its model.
const PREWARM_DELAY: Duration = Duration::from_secs(1);

pub(super) struct PrewarmPool {
    agent: Arc<AgentContext>,
    process_limiter: Arc<ProcessLimiter>,
    eviction_notify: Arc<Notify>,
    slots: Mutex<Vec<PrewarmSlot>>,
}

struct PrewarmSlot {
    pool: Arc<InstancePool>,
    /// The start of the backend's last turn. None after prewarming failed, so that it is not retried before the
    /// next turn.
    last_used: Option<Instant>,
    is_filling: bool,
    ready: Option<ReadyInstance>,
    /// Held while the instance is taken out of `ready` to be refreshed.
    refresh_lock: Arc<tokio::sync::Mutex<()>>,
}

struct ReadyInstance {
    instance: Box<dyn PrewarmedInstance>,
    permit: ProcessPermit,
}

impl ReadyInstance {
    fn into_instance(self) -> Box<dyn Instance> {
        wrap_with_guard(self.instance.into_instance(), self.permit)
    }
}

impl PrewarmPool {
    pub fn new(
        agent: Arc<AgentContext>,
        process_limiter: Arc<ProcessLimiter>,
        eviction_notify: Arc<Notify>,
    ) -> Self {
        Self { agent, process_limiter, eviction_notify, slots: Mutex::default() }
    }

    /// Creates the slot if necessary. None if the backend's instances cannot be prewarmed.
    fn with_slot<T>(
        &self,
        pool: &Arc<InstancePool>,
        access: impl FnOnce(&mut PrewarmSlot) -> T,
    ) -> Option<T> {
        if !pool.has_workspace() || pool.info().lifetime != Lifetime::Session {
            return None;
        }
        let mut slots = self.slots.lock();
        if !slots.iter().any(|slot| Arc::ptr_eq(&slot.pool, pool)) {
            slots.push(PrewarmSlot {
                pool: pool.clone(),
                last_used: Some(Instant::now()),
                is_filling: false,
                ready: None,
                refresh_lock: Arc::default(),
            });
        }
        slots.iter_mut().find(|slot| Arc::ptr_eq(&slot.pool, pool)).map(access)
    }

    /// Records the start of a turn, and returns whether an instance is ready or being refreshed.
    pub fn record_use(&self, pool: &Arc<InstancePool>) -> bool {
        let record = |slot: &mut PrewarmSlot| {
            slot.last_used = Some(Instant::now());
            slot.ready.is_some() || slot.refresh_lock.try_lock().is_err()
        };
        self.with_slot(pool, record) == Some(true)
    }

    pub fn take_any(&self) -> Option<Box<dyn Instance>> {
        self.slots.lock().iter_mut().find_map(|slot| slot.ready.take()).map(ReadyInstance::into_instance)
    }

    /// None if no turn has started within [`PREWARM_DELAY`].
    fn get_delay_deadline(&self) -> Option<Instant> {
        let last_used = self.slots.lock().iter().filter_map(|slot| slot.last_used).max();
        last_used.map(|time| time + PREWARM_DELAY).filter(|deadline| *deadline > Instant::now())
    }

    /// Binds the backend's prewarmed instance to a new conversation, after refreshing the instance if it is stale.
    pub async fn adopt_instance(
        self: &Arc<Self>,
        pool: &Arc<InstancePool>,
        owner: InstanceOwner<'_>,
    ) -> Option<Box<dyn Instance>> {
        // A prewarmed instance's program is already running, with write access.
        if owner.context_id.is_some_and(is_read_only) {
            return None;
        }
        let refresh_lock = self.with_slot(pool, |slot| slot.refresh_lock.clone())?;
        // A refresh that is already running may have missed a change.
        let guard = refresh_lock.clone().lock_owned().await;
        let _guard = match self.with_slot(pool, |slot| self.refresh_if_stale(slot, guard))? {
            Some(guard) => guard,
            None => refresh_lock.lock_owned().await,
        };
        self.with_slot(pool, |slot| slot.ready.take_if(|ready| ready.instance.bind(owner)))?
            .map(ReadyInstance::into_instance)
    }

    /// Starts a refresh that holds `guard`, or returns `guard` if none is needed. The refresh is spawned, so that
    /// canceling the task that waits for it does not leave the clone partly updated.
    fn refresh_if_stale(
        self: &Arc<Self>,
        slot: &mut PrewarmSlot,
        guard: OwnedMutexGuard<()>,
    ) -> Option<OwnedMutexGuard<()>> {
        let Some(ReadyInstance { instance, permit }) = slot.ready.take_if(|ready| ready.instance.is_stale())
        else {
            return Some(guard);
        };
        slot.is_filling = true;
        let (this, pool) = (self.clone(), slot.pool.clone());
        self.agent.tracker.spawn(async move {
            let refresh = async {
                pool.backend.workspace_provider()?.refresh_prewarmed_instance(&this.agent.id, instance).await
            };
            let refreshed = this.agent.draining.run_until_cancelled(refresh).await.flatten();
            let is_discarded = refreshed.is_none();
            this.store_instance(
                &pool,
                refreshed.map(|instance| ReadyInstance { instance, permit }),
                "a spare is updated",
            );
            drop(guard);
            if is_discarded {
                this.eviction_notify.notify_one();
            }
        });
        None
    }

    /// Stops unneeded instances, refreshes stale ones, and starts missing ones. The default backend gets an
    /// instance at once, and other backends after their first use. A backend that has long been idle gets none.
    pub fn reconcile_slots(self: &Arc<Self>) {
        let snapshot = self.agent.borrow_snapshot();
        let session = &snapshot.settings.session;
        self.with_slot(snapshot.default_pool(), |_| ());
        let is_delayed = self.get_delay_deadline().is_some();
        self.slots.lock().retain_mut(|slot| {
            let is_enabled = session.spare && !slot.pool.is_retired() && !self.agent.draining.is_cancelled();
            self.agent
                .stop_in_background(slot.ready.take_if(|_| !is_enabled).map(ReadyInstance::into_instance));
            let max_idle_time = PREWARM_DELAY + Duration::from_millis(session.idle_ttl);
            let is_in_use = slot.last_used.is_some_and(|time| time.elapsed() < max_idle_time);
            if is_in_use
                && !is_delayed
                && let Ok(guard) = slot.refresh_lock.clone().try_lock_owned()
            {
                self.refresh_if_stale(slot, guard);
            }
            if is_enabled
                && is_in_use
                && slot.ready.is_none()
                && !std::mem::replace(&mut slot.is_filling, true)
            {
                self.agent.tracker.spawn(self.clone().fill_slot(slot.pool.clone()));
            }
            !slot.pool.is_retired()
        });
    }

    async fn fill_slot(self: Arc<Self>, pool: Arc<InstancePool>) {
        let ready = self.agent.draining.run_until_cancelled(self.start_instance(&pool)).await.flatten();
        self.store_instance(&pool, ready, "a spare is ready");
    }

    fn store_instance(&self, pool: &Arc<InstancePool>, mut ready: Option<ReadyInstance>, log_message: &str) {
        self.with_slot(pool, |slot| {
            slot.is_filling = false;
            slot.ready = ready.take_if(|_| !pool.is_retired() && !self.agent.draining.is_cancelled());
            if slot.ready.is_some() {
                tracing::info!(agent = %self.agent.id, backend = %pool.info().name, "{log_message}");
            }
        });
        self.agent.stop_in_background(ready.map(ReadyInstance::into_instance));
        self.process_limiter.notify_available();
    }

    async fn start_instance(&self, pool: &Arc<InstancePool>) -> Option<ReadyInstance> {
        while let Some(deadline) = self.get_delay_deadline() {
            sleep_until(deadline).await;
        }
        let permit = self.process_limiter.try_acquire(&self.agent).filter(|_| !pool.is_retired())?;
        match pool.backend.workspace_provider()?.prewarm_instance(&self.agent.id).await {
            Ok(Some(instance)) => return Some(ReadyInstance { instance, permit }),
            Ok(None) => {}
            Err(error) => {
                let details = error.details.as_ref().map(|details| details.as_str());
                tracing::warn!(backend = %pool.info().name, reason = ?error.message, details, "cannot start a spare instance");
            }
        }
        self.with_slot(pool, |slot| slot.last_used = None);
        None
    }
}
