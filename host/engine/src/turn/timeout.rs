//! The timeouts of a turn: its working time, its first output, and the grace period after a stop.
//!
//! Working time accrues only for a task's innermost turn, and not while the task is paused.

use std::future::pending;
use std::time::Duration;

use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_usage::RouteKind;
use tokio::time::{Instant, sleep, timeout};

use super::{TaskTurn, TurnUsage};
use crate::agent::InstancePool;
use crate::task::{LiveTask, StopReason, TaskData};

/// How long a plugin that handles cancellation may continue to run after a stop.
const CANCEL_GRACE_PERIOD: Duration = Duration::from_secs(2);

/// Returns when the turn at delegation depth `depth` has exceeded its backend's working time.
pub(crate) async fn wait_for_turn_timeout(
    task: &LiveTask,
    pool: &InstancePool,
    depth: usize,
    working_time: &mut Duration,
) -> TurnError {
    let Some(limit) = pool.info().wall_time_limit else { return pending().await };
    let is_working = |data: &TaskData| data.delegation_depth() == depth && !data.log.state().is_paused();
    loop {
        task.wait_until(|data| is_working(data).then_some(())).await;
        let started_at = Instant::now();
        let interruption = task.wait_until(|data| (!is_working(data)).then_some(()));
        if timeout(limit.saturating_sub(*working_time), interruption).await.is_err() {
            let subject = if depth == 0 { "task".into() } else { format!("backend {:?}", pool.info().name) };
            let reason = format!("The {subject} timed out after {} s.", limit.as_secs_f64());
            return TurnError::new(TurnErrorKind::Timeout, reason);
        }
        *working_time += started_at.elapsed();
    }
}

/// Pauses the delegating turn's timeout until the future is dropped, while a delegated turn is queued.
pub(super) async fn pause_turn_timeout(task: &LiveTask) -> ! {
    task.update(TaskData::enter_delegation);
    let _guard = DelegationGuard(task);
    pending().await
}

impl TaskTurn {
    /// Times a delegated turn instead of its delegator. The task's runner times the outermost turn.
    pub(super) async fn wait_for_delegated_timeout(&self) -> TurnError {
        if !self.is_delegated() {
            return pending().await;
        }
        let task = &self.context.task;
        let depth = task.update(TaskData::enter_delegation);
        let (_guard, mut working_time) = (DelegationGuard(task), Duration::ZERO);
        wait_for_turn_timeout(task, &self.pool, depth, &mut working_time).await
    }

    /// Returns if a routed provider adds no output to the first `event_count` events within `firstOutputMs`.
    pub(super) async fn wait_for_first_output_timeout(&self, event_count: usize) -> TurnError {
        let TurnUsage { provider, route, .. } = &self.usage;
        let is_enforced = *route != RouteKind::Direct && !provider.runs_programs;
        if let Some(timeout_ms) = provider.settings.first_output_ms.filter(|_| is_enforced) {
            sleep(Duration::from_millis(timeout_ms)).await;
            if !self.has_output_since(event_count) {
                let name = &self.pool.info().name;
                let reason = format!(
                    "Backend {name} produced no output within {timeout_ms} ms (provider.firstOutputMs)."
                );
                return TurnError::new(TurnErrorKind::Timeout, reason);
            }
        }
        pending().await
    }

    /// Returns when the task is stopped and the plugin's grace period, if it has one, has elapsed.
    pub(super) async fn wait_for_forced_stop(&self) {
        let has_grace_period = self.context.task.wait_until(|data| {
            Some(!matches!(data.lifecycle.stop_reason()?, StopReason::Suspend) && data.has_graceful_cancel())
        });
        if has_grace_period.await {
            sleep(CANCEL_GRACE_PERIOD).await;
        }
        // A delegated turn stops its own instance, and waits for that instance's children.
        drop(self.delegation_lock.lock().await);
    }
}

struct DelegationGuard<'a>(&'a LiveTask);

impl Drop for DelegationGuard<'_> {
    fn drop(&mut self) {
        self.0.update(TaskData::exit_delegation);
    }
}
