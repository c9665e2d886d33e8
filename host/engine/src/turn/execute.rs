//! The sequence of a turn.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use a2a_host_domain::executor::{Instance, Turn, TurnError};
use a2a_host_domain::workspace::{WorkspaceProvider, wrap_with_guard};

use super::{TaskTurn, TurnContext, create_internal_error, create_stopped_error};
use crate::instances::{InstanceReservation, requests_catch_up};
use crate::patches::prepare_workspace;

/// The outcome of a turn that reached its backend.
pub(crate) struct TurnOutcome {
    pub result: Result<(), TurnError>,
    pub(super) duration: Duration,
    pub(super) cost: Option<f64>,
}

impl TaskTurn {
    /// Runs the turn. Fails if a budget, a circuit breaker or a quota refuses it before it reaches its backend.
    ///
    /// Large futures are pinned before `select!`, which would copy them, and rarely polled ones are boxed.
    pub async fn execute(self: &Arc<Self>) -> Result<TurnOutcome, TurnError> {
        let TurnContext { services, task, conversation, .. } = &self.context;
        let provider = &*self.usage.provider;

        // 1. Reserve the budget, and pass the circuit breaker and the quotas.
        let is_billable = provider.is_billable();
        let reservation = if is_billable { Box::pin(self.reserve_budget()).await? } else { None };
        let attempt =
            match services.agent.usage_tracker.begin_attempt(provider, &task.header, self.usage.route) {
                Ok(attempt) => attempt,
                Err(error) => {
                    Box::pin(self.settle_budget(reservation, Some(0.0))).await;
                    return Err(error);
                }
            };
        self.begin_span();
        self.usage.started_at.store(attempt.started_at().0, Relaxed);
        let event_count = if provider.is_provider { task.lock().log.len() } else { 0 };

        // The block ends before step 5, so that the first-output timeout drops the instance before then.
        let result = {
            let running = pin!(async {
                // 2. Acquire an instance.
                let mut timeout = pin!(async { Box::pin(self.wait_for_delegated_timeout()).await });
                let acquiring = pin!(self.acquire_instance());
                let mut instance = tokio::select! {
                    biased;
                    instance = acquiring => instance?,
                    error = &mut timeout => return Err(error),
                    () = task.wait_for_stop() => return Err(create_stopped_error()),
                };

                // 3. Run the plugin.
                let result = tokio::select! {
                    biased;
                    result = instance.execute(self.clone()) => result,
                    error = &mut timeout => Err(error),
                    () = async { Box::pin(self.wait_for_forced_stop()).await } => Err(create_stopped_error()),
                };

                // 4. Release the instance. That of a stopped task is stopped, so that no child outlives the task.
                if self.close_output() && instance.is_reusable() {
                    services
                        .instances
                        .release_instance(task, conversation, &self.pool, instance, self.reuses_context())
                        .await;
                } else {
                    instance.stop().await;
                }
                result
            });
            tokio::select! {
                biased;
                result = running => result,
                error = async { Box::pin(self.wait_for_first_output_timeout(event_count)).await } => Err(error),
            }
        };

        // 5. Record the attempt, and settle the budget.
        let (duration, cost) =
            self.record_attempt(attempt, &result, reservation.as_ref(), is_billable, event_count);
        if is_billable {
            Box::pin(self.settle_budget(reservation, cost)).await;
        }
        Ok(TurnOutcome { result, duration, cost })
    }

    fn begin_span(&self) {
        let task = &self.context.task;
        if task.header.trace.is_some() {
            let configured_model =
                self.pool.backend.provider().and_then(|provider| provider.model.as_deref());
            let (model, message) = (self.overrides.model.as_deref().or(configured_model), self.message());
            task.with_spans(|spans| {
                spans.begin_turn(self.delegators.len(), self.pool.info(), model, &message)
            });
        }
    }

    async fn acquire_instance(&self) -> Result<Box<dyn Instance>, TurnError> {
        let (header, pool) = (&self.context.task.header, &self.pool);
        if let Some(provider) = pool.backend.workspace_provider() {
            return Box::pin(self.prepare_workspace_and_instance(provider)).await;
        }
        match self.context.conversation.take_idle_instance(header, pool).await {
            Some(instance) => Ok(instance),
            None => pool.backend.start_instance(pool.get_instance_owner(header)).await,
        }
    }

    async fn prepare_workspace_and_instance(
        &self,
        provider: &dyn WorkspaceProvider,
    ) -> Result<Box<dyn Instance>, TurnError> {
        let TurnContext { task, conversation, .. } = &self.context;
        let owner = self.pool.get_instance_owner(&task.header);
        let workspace = provider.open_workspace(owner);
        let preparation = async {
            let Some(workspace) = workspace?.filter(|it| !conversation.has_workspace(it)) else {
                return Ok(());
            };
            if let Some(notice) = prepare_workspace(self.agent(), task, &*workspace).await? {
                self.report_progress(&notice)?;
            }
            let notices = workspace.begin_task(task.header.id, requests_catch_up(task)).await?;
            conversation.add_workspace(workspace, self.pool.info().max_output_bytes, notices.for_agent);
            notices.for_caller.map_or(Ok(()), |notice| self.report_progress(&notice))
        };
        let prepared = preparation.await;
        // Taken even after an error, so that another backend cannot use the reservation.
        let reservation = conversation.take_reservation();
        prepared?;
        match reservation {
            Some(InstanceReservation::Instance(instance)) => Ok(instance),
            Some(InstanceReservation::Permit(permit)) => {
                Ok(wrap_with_guard(self.pool.backend.start_instance(owner).await?, permit))
            }
            None => Err(create_internal_error(format!(
                "no instance reservation exists for task {} on backend {}",
                task.header.id,
                self.pool.info().name
            ))),
        }
    }

    /// Returns whether the turn ended without being stopped. After the outermost turn, stop requests are ignored.
    fn close_output(&self) -> bool {
        self.context.task.update_output(|data| {
            if let Err(error) = self.create_tracer().flush_thinking(data) {
                tracing::warn!(%error, "a trace was dropped");
            }
            data.suspend_for_pending_origin();
            let is_stopped = data.lifecycle.has_stop_reason();
            if !is_stopped && !self.is_delegated() {
                data.lifecycle.seal();
            }
            !is_stopped
        })
    }
}
