//! Gives each task a runner, which takes it through its queues and pauses to its end. Only the runner ends a task.

mod pause;
mod recovery;
mod runner;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;

use a2a_host_domain::TaskId;
use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use tokio::time::sleep;

pub(crate) use self::recovery::Recovery;
use self::runner::{Runner, Suspended};
use crate::agent::{AgentContext, InstancePool};
use crate::error::report_store_error;
use crate::observability::Observer;
use crate::persist::TaskWriter;
use crate::task::{CallerLimiter, EventLog, Lease, LiveTask, StopReason};
use crate::task_table::{RunnerState, TaskTable};
use crate::turn::TurnServices;

const SWEEP_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Scheduler {
    agent: Arc<AgentContext>,
    tasks: Arc<TaskTable>,
    services: Arc<TurnServices>,
    writer: TaskWriter,
    caller_limiter: Arc<CallerLimiter>,
    observer: Arc<Observer>,
    started_task_count: AtomicU64,
}

impl Scheduler {
    pub fn new(
        services: TurnServices,
        writer: TaskWriter,
        caller_limiter: Arc<CallerLimiter>,
        observer: Arc<Observer>,
    ) -> Self {
        Self {
            agent: services.agent.clone(),
            tasks: services.tasks.clone(),
            services: Arc::new(services),
            writer,
            caller_limiter,
            observer,
            started_task_count: AtomicU64::new(0),
        }
    }

    pub fn started_task_count(&self) -> u64 {
        self.started_task_count.load(Relaxed)
    }

    /// Makes a new or recovered task live. Polls its runner once, so the turn may finish before this returns.
    pub fn start_task(self: &Arc<Self>, task: Arc<LiveTask>, pool: Option<Arc<InstancePool>>) {
        self.tasks.insert_live(task.clone());
        self.spawn_runner(task, RunnerState { pool, ..RunnerState::default() });
    }

    /// Gives the task a runner if it is suspended. Call it after answering or stopping a task.
    pub fn resume_task(self: &Arc<Self>, task: &Arc<LiveTask>) {
        if let Some(state) = self.tasks.try_resume(task) {
            self.spawn_runner(task.clone(), state);
        }
    }

    fn spawn_runner(self: &Arc<Self>, task: Arc<LiveTask>, state: RunnerState) {
        let (scheduler, shutdown_guard) = (self.clone(), self.agent.tracker.token());
        let mut future = Box::pin(async move {
            let (_shutdown_guard, id) = (shutdown_guard, task.header.id);
            let reference = scheduler.services.instances.open_conversation(&task.header);
            let outcome = {
                let runner =
                    Runner { scheduler: &scheduler, task: &task, conversation: &reference.conversation };
                // Pinned first, because `try_join!` would copy these large futures.
                let running = pin!(runner.run_task(state));
                let persisting = pin!(async {
                    scheduler.writer.persist_task(&task, |lease| scheduler.revoke_leases(&[lease])).await;
                    Ok(())
                });
                // `running` is polled first, so that a task that never waits is stored in a single write.
                tokio::try_join!(biased; running, persisting).map(drop)
            };
            if let Err(Suspended) = outcome {
                drop(task);
                return scheduler.tasks.unload_suspended(id);
            }
            // Readers that wait for a rejected task's log to be stored must stop waiting.
            if task.lock().is_rejected() {
                task.update(|data| data.log = EventLog::default());
            }
            scheduler.tasks.remove_live(&task);
        });
        // Polling here queues tasks in their order of arrival, and saves the spawn for a task that never waits.
        if future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            tokio::spawn(future);
        }
    }

    /// Stops everything that runs under `leases`, and stores nothing more of it. The next holder of each
    /// conversation, which may be this replica, continues from what is stored.
    pub fn revoke_leases(&self, leases: &[Arc<Lease>]) {
        leases.iter().for_each(|lease| lease.mark_lost());
        for task in self.tasks.remove_lease_lost() {
            task.update(|data| {
                let error =
                    TurnError::new(TurnErrorKind::Unavailable, "This replica lost the conversation's lease.");
                data.lifecycle.request_stop(StopReason::Fail(error));
                self.writer.discard_idempotency_records(data);
            });
        }
        self.services.instances.evict_cached(|cached| cached.is_lease_lost());
    }

    /// Until shutdown, unloads the suspended tasks that have no reader and resumes those whose pause timed out.
    pub async fn run_sweep_loop(self: Arc<Self>) {
        let sweep = async {
            loop {
                self.tasks.wait_for_suspension().await;
                sleep(SWEEP_INTERVAL).await;
                self.load_and_resume(self.tasks.sweep_suspended()).await;
            }
        };
        self.agent.draining.run_until_cancelled(sweep).await;
        self.load_and_resume(self.tasks.drain_suspended()).await;
    }

    async fn load_and_resume(self: &Arc<Self>, ids: Vec<TaskId>) {
        for id in ids {
            match self.tasks.load(id).await.map_err(report_store_error) {
                Ok(Some(task)) => self.resume_task(&task),
                Ok(None) => self.tasks.remove_suspended(id),
                Err(_) => return,
            }
        }
    }
}
