//! What a runner does while its task waits for input: the input timeout, and suspension.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use a2a_host_config::{OnTimeout, Settings};
use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_domain::{Json, Status, TaskState, Timestamp};
use tokio::time::sleep;

use super::runner::Runner;
use crate::agent::InstancePool;
use crate::task::{LiveTask, StopReason, TaskData};
use crate::task_table::RunnerState;
use crate::turn::decline_timed_out_request;

impl Runner<'_> {
    pub(super) async fn try_suspend(&self, state: &RunnerState) -> bool {
        let Self { scheduler, task, .. } = *self;
        self.acquire_paused_permit();
        // Recovery may have appended a patch to the log.
        task.wait_until(|data| {
            (data.log.is_stored() || data.is_abandoned() || data.lifecycle.has_stop_reason()).then_some(())
        })
        .await;
        let Some(pause) = task.lock().log.last_status().cloned() else { return false };
        let timeout = get_input_timeout(&scheduler.agent.borrow_snapshot().settings, &pause.status);
        scheduler.tasks.try_suspend(
            task,
            state,
            timeout.map(|timeout| get_remaining_time(timeout, &pause.status)),
        )
    }

    fn acquire_paused_permit(&self) {
        self.task.lock().acquire_paused_permit(&self.scheduler.caller_limiter, &self.task.header.caller);
    }

    /// Handles each pause of a running turn, until the task is stopped or its outcome is decided.
    pub(super) async fn monitor_pauses(&self, pool: &InstancePool) {
        let Self { scheduler, task, conversation } = *self;
        while task.lock().lifecycle.is_active() {
            task.wait_until(|data| data.log.state().is_paused().then_some(())).await;
            let idle_ttl = Duration::from_millis(scheduler.agent.borrow_snapshot().settings.session.idle_ttl);
            let suspend_signal = async {
                tokio::select! {
                    () = sleep(idle_ttl) => {}
                    () = conversation.turn_lock.wait_for_contention() => {}
                    () = pool.semaphore.wait_for_contention() => {}
                    () = wait_for_byte_contention(task) => {}
                    () = scheduler.services.instances.wait_for_contention(conversation) => {}
                }
            };
            self.acquire_paused_permit();
            self.wait_for_pause_end(suspend_signal).await;
            let mut data = task.lock();
            if !data.log.state().is_paused() {
                data.release_paused_permit();
            }
        }
    }

    /// Returns when the current pause has ended or the task has been stopped. The task is suspended if
    /// `suspend_signal` completes first.
    pub(super) async fn wait_for_pause_end(&self, suspend_signal: impl Future<Output = ()>) {
        let Self { scheduler, task, .. } = *self;
        let Some(pause) =
            task.lock().log.last_status().filter(|change| change.status.state.is_paused()).cloned()
        else {
            return;
        };
        let is_open =
            |data: &TaskData| data.log.last_status().is_some_and(|status| Arc::ptr_eq(status, &pause));
        let settings = scheduler.agent.borrow_snapshot().settings.clone();
        let timeout = get_input_timeout(&settings, &pause.status).unwrap_or_default();
        let stop_reason = tokio::select! {
            () = task.wait_until(|data| (data.lifecycle.has_stop_reason() || !is_open(data)).then_some(())) => return,
            () = sleep(get_remaining_time(timeout, &pause.status)), if !timeout.is_zero() => {
                let message = format!("No answer came within {} s.", timeout.as_secs_f64());
                if settings.interactions.on_timeout == OnTimeout::Deny {
                    // Only a stored request can be answered.
                    let _ = task.wait_for_log(|log| !log.has_unstored_transition()).await;
                    let tracer = scheduler.services.traces.create_tracer(&settings, &task.header);
                    if task.update(|data| !is_open(data) || decline_timed_out_request(data, &tracer, &message)) {
                        return;
                    }
                }
                // The details are only for the log.
                let details = Json::encode(&serde_json::json!({"unanswered": true})).ok();
                StopReason::InputTimeout(TurnError { details, ..TurnError::new(TurnErrorKind::Timeout, message) })
            }
            () = scheduler.agent.draining.cancelled() => StopReason::Shutdown,
            () = suspend_signal => StopReason::Suspend,
        };
        task.update(|data| {
            if is_open(data) {
                data.inputs.discard_unshown();
                data.lifecycle.request_stop(stop_reason);
            }
        });
    }
}

/// None if the pause is unlimited.
fn get_input_timeout(settings: &Settings, pause: &Status) -> Option<Duration> {
    let interactions = &settings.interactions;
    let auth_timeout_ms = interactions.auth_timeout_ms.filter(|_| pause.state == TaskState::AuthRequired);
    Some(Duration::from_millis(auth_timeout_ms.unwrap_or(interactions.timeout_ms)))
        .filter(|timeout| !timeout.is_zero())
}

fn get_remaining_time(timeout: Duration, pause: &Status) -> Duration {
    let elapsed_ms = u64::try_from(Timestamp::now().0 - pause.time.0).unwrap_or(0);
    timeout.saturating_sub(Duration::from_millis(elapsed_ms))
}

/// Returns when a request waits for the share of `server.maxInFlightMb` that this task's messages hold.
async fn wait_for_byte_contention(task: &LiveTask) {
    let semaphore = task.lock().get_request_semaphore();
    match semaphore {
        Some(semaphore) => semaphore.wait_for_contention().await,
        None => pending().await,
    }
}
