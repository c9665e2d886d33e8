//! The life of one task on this host: queue, run a turn, and either end or wait for input and repeat.
//!
//! A large future is pinned before `select!` or `join!`, which would otherwise copy it.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use a2a_host_domain::contract::Lifetime;
use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_domain::{StatusChange, TaskState};

use super::Scheduler;
use crate::agent::InstancePool;
use crate::call_chain::check_call_chain;
use crate::instances::Conversation;
use crate::sync::FifoGuard;
use crate::task::{LiveTask, StopReason};
use crate::task_table::RunnerState;
use crate::turn::{TaskTurn, TurnContext, TurnServices, wait_for_turn_timeout};

pub(super) struct Runner<'a> {
    pub scheduler: &'a Scheduler,
    pub task: &'a Arc<LiveTask>,
    pub conversation: &'a Arc<Conversation>,
}

/// The task has been suspended, and its runner has finished.
pub(super) struct Suspended;

impl<'a> Runner<'a> {
    /// Returns the conversation's lock, which must be held until the task is stored, even during a store outage,
    /// because the conversation's next turn reads this turn from the store.
    pub async fn run_task(&self, mut state: RunnerState) -> Result<Option<FifoGuard<'a>>, Suspended> {
        let Self { scheduler, task, conversation } = *self;
        loop {
            let is_resumed = std::mem::take(&mut state.is_resumed);
            if task.lock().log.state().is_paused() {
                if !is_resumed && Box::pin(self.try_suspend(&state)).await {
                    return Err(Suspended);
                }
                Box::pin(self.wait_for_pause_end(pending())).await;
            }
            task.lock().release_paused_permit();
            let Some(turn_guard) = run_until_stopped(task, conversation.turn_lock.lock()).await else {
                self.finish_task(Ok(()));
                return Ok(None);
            };
            state.pool = state
                .pool
                .or_else(|| scheduler.agent.borrow_snapshot().find_task_pool(&task.header).cloned());
            let mut result = match &state.pool {
                Some(pool) => self.acquire_permits_and_run_turn(pool, &mut state.working_time).await,
                None => {
                    let reason = format!("The backend {:?} is no longer configured.", task.header.backend);
                    Err(TurnError::new(TurnErrorKind::Unavailable, reason))
                }
            };
            if let Some(resources) = conversation.take_resources() {
                result = result.and(Box::pin(resources.release(&scheduler.agent, task)).await);
            }
            if !task.lock().lifecycle.clear_suspension() {
                self.finish_task(result);
                return Ok(Some(turn_guard));
            }
            task.wait_until(|data| {
                (data.log.is_stored() || data.is_abandoned() || data.is_lease_lost()).then_some(())
            })
            .await;
        }
    }

    /// Acquires the backend's permits, marks the task as working, and runs one turn. Returns `Ok` if the task is
    /// stopped before the turn starts.
    async fn acquire_permits_and_run_turn(
        &self,
        pool: &Arc<InstancePool>,
        working_time: &mut Duration,
    ) -> Result<(), TurnError> {
        let Self { scheduler, task, conversation } = *self;
        let TurnServices { agent, tasks, instances, traces } = &*scheduler.services;
        check_call_chain(agent, tasks, &task.header, pool)?;
        let Some(_permit) = run_until_stopped(task, pool.semaphore.acquire(&task.header.caller)).await else {
            return Ok(());
        };
        if pool.has_workspace()
            && Box::pin(run_until_stopped(task, instances.reserve_instance(task, conversation, pool)))
                .await
                .transpose()?
                .is_none()
        {
            return Ok(());
        }
        // The shutdown would interrupt the task, whereas the next host can run it to completion.
        if agent.check_accepting().is_err() && task.lock().log.state() == TaskState::Submitted {
            task.request_stop(StopReason::Shutdown);
            return Ok(());
        }
        let snapshot = agent.get_snapshot();
        let (must_store_first, resumed) = task.update(|data| {
            // After a crash, a task that is stored as queued or paused runs again, so it must not have started.
            // Nor must a task whose send is rejected. With a shared store, the write also checks the lease.
            let must_store_first = !data.log.is_unread()
                || data.lease().is_some()
                || agent.store.is_durable() && has_side_effects(pool);
            if data.log.state() == TaskState::Submitted {
                data.log.push(StatusChange::new(TaskState::Working));
                traces.create_tracer(&snapshot.settings, &task.header).record_task_start(data);
                scheduler.started_task_count.fetch_add(1, Relaxed);
            }
            (must_store_first, data.inputs.take_resumed())
        });
        if must_store_first && task.wait_for_log(|log| !log.has_unstored_transition()).await.is_err() {
            return Ok(());
        }
        let context = TurnContext {
            services: scheduler.services.clone(),
            task: task.clone(),
            conversation: conversation.clone(),
            snapshot,
            resumed,
        };
        let turn = Arc::new(TaskTurn::new(context, pool.clone()));
        let execution = pin!(turn.execute());
        tokio::select! {
            biased;
            outcome = execution => outcome?.result,
            never = async { Box::pin(self.monitor_turn(pool, working_time)).await } => never,
        }
    }

    /// Stops the task when its turn or a pause times out, or when a paused task must release its instance.
    async fn monitor_turn(&self, pool: &InstancePool, working_time: &mut Duration) -> ! {
        let enforce_timeout = async {
            let error = wait_for_turn_timeout(self.task, pool, 0, working_time).await;
            self.task.request_stop(StopReason::Fail(error));
        };
        tokio::join!(enforce_timeout, self.monitor_pauses(pool));
        pending().await
    }

    fn finish_task(&self, result: Result<(), TurnError>) {
        let (Scheduler { agent, services, observer, .. }, header) = (self.scheduler, &self.task.header);
        self.task.update(|data| {
            data.release_paused_permit();
            if data.is_rejected() {
                return data.release_running_permit();
            }
            let stop_reason = data.lifecycle.stop_reason();
            if matches!(stop_reason, Some(StopReason::Shutdown)) && data.log.state() != TaskState::Working {
                data.set_abandoned(true);
                return observer.record_task_end(header, data);
            }
            if let Some(TurnError { kind, message, details, .. }) = stop_reason.map_or(result.as_ref().err(), StopReason::as_error) {
                let details = details.as_ref().map(|details| details.as_str());
                tracing::warn!(task = %header.id, backend = %header.backend, ?kind, reason = ?message, details, "task failed");
            }
            services.traces.create_tracer(&agent.borrow_snapshot().settings, header).record_task_end(data, &result);
            data.finish(&agent.secrets, result);
            observer.record_task_end(header, data);
        });
    }
}

/// Whether running the backend can affect anything but the task's log: it has a grant, or retains state.
fn has_side_effects(pool: &InstancePool) -> bool {
    pool.info().may_access_secrets || pool.info().lifetime != Lifetime::Caller
}

/// None if the task is stopped before `future` completes.
async fn run_until_stopped<T>(task: &LiveTask, future: impl Future<Output = T>) -> Option<T> {
    if task.lock().lifecycle.has_stop_reason() {
        return None;
    }
    tokio::select! {
        biased;
        output = future => Some(output),
        () = task.wait_for_stop() => None,
    }
}
