//! A plugin delegates its turn to another of the agent's backends.

use std::sync::Arc;

use a2a_host_domain::Json;
use a2a_host_domain::contract::{DelegateFailure, Delegated, Overrides};
use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_usage::RouteKind;

use super::execute::TurnOutcome;
use super::timeout::pause_turn_timeout;
use super::{TaskTurn, TurnContext, create_stopped_error};
use crate::call_chain::check_call_chain;

impl TaskTurn {
    pub(super) async fn run_delegated_turn(
        &self,
        backend: &str,
        mut overrides: Overrides,
    ) -> Result<Delegated, TurnError> {
        let mut has_failed = self.delegation_lock.lock().await;
        let TurnContext { services, task, conversation, snapshot, resumed } = &self.context;
        let mut delegators = self.delegators.clone();
        delegators.push(snapshot.get_entry_name(&self.pool));
        if delegators.iter().any(|name| name == backend) {
            return Err(TurnError::new(
                TurnErrorKind::Denied,
                format!("Delegating to {backend:?} would make a loop."),
            ));
        }
        let create_error =
            || TurnError::new(TurnErrorKind::InvalidConfig, format!("there is no backend {backend:?}"));
        let pool = snapshot.get_backend_pool(backend).ok_or_else(create_error)?;
        check_call_chain(&services.agent, &services.tasks, &task.header, pool)?;
        let acquiring = async {
            let permit = pool.semaphore.acquire(&task.header.caller).await;
            if pool.has_workspace() {
                Box::pin(services.instances.reserve_instance(task, conversation, pool)).await?;
            }
            Ok::<_, TurnError>(permit)
        };
        let _permit = tokio::select! {
            biased;
            () = task.wait_for_stop() => return Err(create_stopped_error()),
            permit = acquiring => permit?,
            never = pause_turn_timeout(task) => never,
        };
        overrides.max_cost_usd =
            overrides.max_cost_usd.into_iter().chain(self.overrides.max_cost_usd).min_by(f64::total_cmp);
        let mut turn = Self { delegators, overrides, ..Self::new(self.context.clone(), pool.clone()) };
        turn.usage.route = if *has_failed {
            RouteKind::Fallback
        } else if resumed.is_some() {
            // Only the backend that requested input can continue from the response.
            RouteKind::Direct
        } else {
            RouteKind::Routed
        };
        let (turn, checkpoint) =
            (Arc::new(turn), task.update_output(|data| data.create_checkpoint(self.secrets())));

        let TurnOutcome { result, duration, cost } = match turn.execute().await {
            Ok(outcome) => outcome,
            Err(error) => {
                task.lock().roll_back_output(checkpoint, false, &pool.get_state_key());
                Box::pin(conversation.release_reservation()).await;
                return Err(error);
            }
        };
        let calls = turn.usage.calls.lock();
        let outcome = Delegated {
            began: turn.usage.get_start_time().to_string(),
            duration_ms: duration.as_millis() as u64,
            model: calls.last().map(|call| call.model.clone()),
            cost_usd: cost,
        };
        let Err(error) = result else {
            task.lock().output.inherit_final_message(checkpoint);
            return Ok(outcome);
        };
        *has_failed = true;
        // A coding agent may act on its model's output without emitting any event.
        let may_have_acted = turn.usage.provider.runs_programs && calls.iter().any(|call| call.output > 0);
        let has_called_tools = task.lock().output.tool_call_count > checkpoint.tool_call_count;
        let committed = may_have_acted || has_called_tools || turn.has_output_since(checkpoint.event_count);
        task.lock().roll_back_output(checkpoint, committed, &pool.get_state_key());
        let details = error.details.as_ref().and_then(|details| details.decode().ok());
        let details = Json::encode(&DelegateFailure { committed, outcome: Some(outcome), details }).ok();
        // The delegating plugin would read `Timeout` or `Limit` as its own stop, although the task continues.
        let is_delegate_limit = matches!(error.kind, TurnErrorKind::Timeout | TurnErrorKind::Limit)
            && !task.lock().lifecycle.has_stop_reason();
        let kind = if is_delegate_limit { TurnErrorKind::Unavailable } else { error.kind };
        Err(TurnError { kind, details, ..error })
    }
}
