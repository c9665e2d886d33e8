//! Composes an agent's components, and starts, reloads and shuts them down.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_config::Settings;
use a2a_host_domain::executor::BackendSet;
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_domain::{Error, TaskHeader, TaskId, Text};
use a2a_host_store::TaskStore;
use a2a_host_telemetry::TraceExporter;
use a2a_host_usage::UsageTracker;
use tokio::time::timeout;

use crate::agent::{AgentContext, AgentSnapshot};
use crate::cluster::Cluster;
use crate::commands::CommandExecutor;
use crate::coordinator::Coordinator;
use crate::error::{StartError, report_store_error};
use crate::idempotency::IdempotencyCache;
use crate::instances::InstanceManager;
use crate::observability::Observer;
use crate::persist::TaskWriter;
use crate::scheduler::{Recovery, Scheduler};
use crate::task::{CallerLimiter, StopReason};
use crate::task_table::TaskTable;
use crate::trace::{TraceEmitter, redact};
use crate::turn::TurnServices;
use crate::webhooks::{PushEncoder, WebhookDispatcher};

/// How long a shutdown waits for stopped tasks to terminate their child processes and be stored.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct EngineDependencies {
    /// The name under which this agent's tasks are stored.
    pub agent: Text,
    pub store: Arc<dyn TaskStore>,
    pub secrets: SecretMasker,
    pub push_encoder: Arc<dyn PushEncoder>,
}

/// One running agent.
pub struct Engine {
    pub(super) agent: Arc<AgentContext>,
    pub(super) tasks: Arc<TaskTable>,
    pub(super) coordinator: Coordinator,
    pub(super) caller_limiter: Arc<CallerLimiter>,
    pub(super) instances: Arc<InstanceManager>,
    pub(super) observer: Arc<Observer>,
    scheduler: Arc<Scheduler>,
    webhooks: Arc<WebhookDispatcher>,
}

impl Engine {
    /// Starts an agent, and recovers the tasks and webhooks that the previous host left unfinished.
    pub async fn start(
        dependencies: EngineDependencies,
        settings: Arc<Settings>,
        backend_set: BackendSet,
    ) -> Result<Arc<Self>, StartError> {
        let EngineDependencies { agent: id, store, secrets, push_encoder } = dependencies;
        let observer = Arc::new(Observer::default());
        observer.configure_exporter(&settings.otel, &secrets, redact)?;
        let usage_tracker = UsageTracker::start(id.clone(), store.clone()).await?;
        let snapshot = AgentSnapshot::new(settings, backend_set, None)?;

        let agent = Arc::new(AgentContext::new(id, store, secrets, usage_tracker, snapshot));
        let (caller_limiter, idempotency) =
            (Arc::<CallerLimiter>::default(), Arc::<IdempotencyCache>::default());
        let tasks = Arc::new(TaskTable::new(agent.clone()));
        let instances = Arc::new(InstanceManager::new(agent.clone(), tasks.clone()));
        let webhooks =
            Arc::new(WebhookDispatcher::new(agent.clone(), tasks.clone(), observer.clone(), push_encoder));
        let traces = TraceEmitter::new(agent.clone(), webhooks.create_event_exporter());
        let services =
            TurnServices { agent: agent.clone(), tasks: tasks.clone(), instances: instances.clone(), traces };
        let writer = TaskWriter::new(agent.store.clone(), idempotency.clone(), webhooks.clone());
        let scheduler = Arc::new(Scheduler::new(services, writer, caller_limiter.clone(), observer.clone()));
        let executor = Arc::new(CommandExecutor::new(
            agent.clone(),
            tasks.clone(),
            scheduler.clone(),
            webhooks.clone(),
            idempotency,
            caller_limiter.clone(),
            observer.clone(),
        ));

        let recovery = Recovery::new(scheduler.clone(), webhooks.clone());
        let coordinator = if agent.store.cluster_store().is_some() {
            Coordinator::Clustered(Cluster::start(
                agent.clone(),
                tasks.clone(),
                executor,
                scheduler.clone(),
                recovery,
            ))
        } else {
            recovery.recover_agent().await?;
            Coordinator::Local { tasks: tasks.clone(), executor }
        };
        let limiter = caller_limiter.clone();
        agent.tracker.spawn(instances.clone().run_eviction_loop(move || limiter.prune_idle_callers()));
        agent.tracker.spawn(scheduler.clone().run_sweep_loop());
        Ok(Arc::new(Self {
            agent,
            tasks,
            coordinator,
            caller_limiter,
            instances,
            observer,
            scheduler,
            webhooks,
        }))
    }

    /// New tasks use `settings` and `backend_set`. Running tasks finish with the previous ones.
    pub fn reload(&self, settings: Arc<Settings>, backend_set: BackendSet) -> Result<(), StartError> {
        let current =
            Arc::new(AgentSnapshot::new(settings, backend_set, Some(&self.agent.borrow_snapshot()))?);
        self.observer.configure_exporter(&current.settings.otel, &self.agent.secrets, redact)?;
        let previous = self.agent.replace_snapshot(current.clone());
        self.instances
            .retire_pools(previous.pools().filter(|old| current.pools().all(|new| !Arc::ptr_eq(new, old))));
        self.instances.request_eviction();
        Ok(())
    }

    /// Rejects new tasks, and fails the running tasks that do not finish within `timeouts.shutdown`. Paused and
    /// queued tasks stay in the store for the next host.
    pub async fn shutdown(&self) {
        let (agent, snapshot, cluster) = (&self.agent, self.get_snapshot(), self.coordinator.as_cluster());
        agent.draining.cancel();
        agent.tracker.close();
        self.instances.retire_pools(snapshot.pools());
        if timeout(Duration::from_millis(snapshot.settings.timeouts.shutdown), agent.tracker.wait())
            .await
            .is_err()
        {
            self.tasks.list_live().iter().for_each(|task| task.request_stop(StopReason::Shutdown));
            if timeout(STOP_TIMEOUT, agent.tracker.wait()).await.is_err() {
                tracing::error!(agent = %agent.id, "some tasks could not be stored before shutdown");
            }
        }
        self.tasks.list_live().iter().for_each(|task| task.update(|data| data.set_abandoned(true)));
        self.instances.evict_cached(|_| true);
        if let Some(cluster) = cluster {
            cluster.leave();
        }
        let _ = timeout(STOP_TIMEOUT, agent.tracker.wait()).await;
        if let Err(error) = agent.usage_tracker.flush().await {
            tracing::error!(agent = %agent.id, %error, "the last usage records could not be stored");
        }
        self.webhooks.shutdown().await;
        if let Some(cluster) = cluster {
            cluster.release_leases();
        }
        self.observer.flush_spans().await;
        tracing::info!(agent = %agent.id, tasks_run = self.scheduler.started_task_count(), "agent stopped");
    }

    pub fn id(&self) -> &str {
        &self.agent.id
    }

    pub fn get_snapshot(&self) -> Arc<AgentSnapshot> {
        self.agent.get_snapshot()
    }

    /// None if tracing is disabled.
    pub fn get_traces(&self) -> Option<Arc<TraceExporter>> {
        self.observer.get_exporter()
    }

    /// Fails unless a task that is sent now could be run and stored.
    pub async fn check_ready(&self) -> Result<(), Error> {
        self.agent.check_accepting()?;
        self.agent.store.check_writable().await.map_err(report_store_error)
    }

    /// The header of a live task.
    pub fn find_task_header(&self, task_id: &str) -> Option<Arc<TaskHeader>> {
        Some(self.tasks.get_live(task_id.parse().ok()?)?.header.clone())
    }

    /// Whether a paused task is only releasing its instance, and will continue once it is answered.
    pub fn is_task_suspended(&self, id: TaskId) -> bool {
        self.tasks.get_live(id).is_some_and(|task| {
            let data = task.lock();
            data.log.state().is_paused()
                && matches!(data.lifecycle.stop_reason(), Some(StopReason::Suspend | StopReason::Shutdown))
        })
    }
}
