//! A turn's budget, and the usage that it reports to the usage tracker.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use a2a_host_domain::executor::{HistoryScope, Turn, TurnError, TurnErrorKind, Usage};
use a2a_host_domain::{Event, Json, Timestamp};
use a2a_host_usage::{
    Attempt, AttemptResult, BudgetLimits, BudgetReservation, PromptSize, ProviderEntry, RouteKind,
};
use parking_lot::Mutex;
use serde::Deserialize;

use super::{TaskTurn, TurnContext};
use crate::agent::InstancePool;
use crate::task::StopReason;

pub(super) struct TurnUsage {
    pub provider: Arc<ProviderEntry>,
    pub route: RouteKind,
    /// This turn's model calls, without those of the turns that it delegates to.
    pub calls: Mutex<Vec<Usage>>,
    /// The most output tokens that the budget reservation covers.
    pub max_output_tokens: OnceLock<u64>,
    pub started_at: AtomicI64,
    pub has_requested_input: AtomicBool,
}

/// The members of a plugin's error details that affect usage tracking.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ErrorFlags {
    /// True if the provider may bill work that was not reported. False if the reported usage is complete.
    uncounted: Option<bool>,
    /// The request can cause this error, so it must not open the circuit breaker for other callers.
    request_specific: bool,
}

impl ErrorFlags {
    fn from_error(error: &TurnError) -> Self {
        error.details.as_ref().and_then(|details| details.decode().ok()).unwrap_or_default()
    }
}

impl TurnUsage {
    pub fn new(context: &TurnContext, pool: &InstancePool) -> Self {
        let (usage_tracker, settings) = (&context.services.agent.usage_tracker, &context.snapshot.settings);
        Self {
            provider: usage_tracker.resolve_provider(context.get_provider_table(), settings, &pool.backend),
            route: RouteKind::Direct,
            calls: Mutex::default(),
            max_output_tokens: OnceLock::new(),
            started_at: AtomicI64::new(0),
            has_requested_input: AtomicBool::new(false),
        }
    }

    pub fn get_start_time(&self) -> Timestamp {
        Timestamp(self.started_at.load(Relaxed))
    }
}

impl TaskTurn {
    /// Reports the turn to the usage tracker and to its span, and returns its duration and cost. `event_count`
    /// is the length of the log when the turn started.
    pub(super) fn record_attempt(
        &self,
        mut attempt: Attempt<'_>,
        result: &Result<(), TurnError>,
        reservation: Option<&BudgetReservation>,
        is_billable: bool,
        event_count: usize,
    ) -> (Duration, Option<f64>) {
        if self.usage.has_requested_input.load(Relaxed) {
            attempt.exclude_wait_time(self.compute_paused_ms());
        }
        let cause = result.as_ref().err().map(|error| self.resolve_cause(error));
        let (error, calls) = (cause.as_ref(), self.usage.calls.lock());
        let outcome = AttemptResult {
            error,
            calls: &calls,
            has_unreported_usage: is_billable && self.has_unreported_usage(error, &calls, event_count),
            is_request_specific: error.is_some_and(|error| ErrorFlags::from_error(error).request_specific),
        };
        if let Some(reservation) = reservation {
            self.usage.provider.record_overrun(reservation, &calls);
        }
        self.context
            .task
            .with_spans(|spans| spans.end_turn(self.delegators.len(), error, &calls, outcome.cost()));
        (attempt.finish(&outcome), outcome.cost())
    }

    /// The error to attribute to the backend. The message is masked, because the usage tracker stores it.
    fn resolve_cause(&self, error: &TurnError) -> TurnError {
        let cause = match self.context.task.lock().lifecycle.stop_reason() {
            Some(StopReason::Fail(cause)) => cause.clone(),
            Some(StopReason::InputTimeout(cause)) => {
                TurnError { kind: TurnErrorKind::Stopped, ..cause.clone() }
            }
            _ => error.clone(),
        };
        TurnError { message: self.secrets().mask(&cause.message).into(), ..cause }
    }

    /// How long the task has been paused since this turn started.
    fn compute_paused_ms(&self) -> i64 {
        let (data, mut interval_end, mut paused_ms) = (self.context.task.lock(), Timestamp::now(), 0);
        let statuses =
            data.log.events().iter().rev().filter_map(Event::as_status).map(|change| &change.status);
        for status in statuses.take_while(|status| status.time >= self.usage.get_start_time()) {
            paused_ms += if status.state.is_paused() { interval_end.0 - status.time.0 } else { 0 };
            interval_end = status.time;
        }
        paused_ms
    }

    /// Whether the provider may bill work that `calls` omits. An interrupted call is billed too.
    fn has_unreported_usage(&self, error: Option<&TurnError>, calls: &[Usage], event_count: usize) -> bool {
        let Some(error @ TurnError { kind, .. }) = error else { return calls.is_empty() };
        let uncounted = ErrorFlags::from_error(error).uncounted;
        if uncounted == Some(false) && !calls.is_empty() {
            return false;
        }
        let was_in_flight =
            matches!(kind, TurnErrorKind::Stopped | TurnErrorKind::Timeout | TurnErrorKind::Limit)
                || uncounted == Some(true)
                || self.has_output_since(event_count);
        was_in_flight
            && (calls.is_empty() || self.usage.provider.has_cost_bound() && *kind != TurnErrorKind::Rejected)
    }

    /// None if no budget applies.
    pub(super) async fn reserve_budget(&self) -> Result<Option<BudgetReservation>, TurnError> {
        let (provider, overrides) = (&self.usage.provider, &self.overrides);
        let limits = self.compute_budget_limits(overrides.max_cost_usd, overrides.max_output_tokens)?;
        if !limits.has_budget() {
            return Ok(None);
        }
        let prompt_size = self.measure_prompt(provider.history_turns()).await?;
        let (model, caller) = (overrides.model.as_deref(), &self.context.task.header.caller);
        let reservation =
            self.agent().usage_tracker.reserve_budget(provider, model, caller, prompt_size, &limits).await?;
        self.usage.max_output_tokens.get_or_init(|| reservation.max_output_tokens());
        Ok(Some(reservation))
    }

    pub(super) async fn settle_budget(&self, reservation: Option<BudgetReservation>, cost: Option<f64>) {
        self.context.task.lock().output.cost.add_turn(cost, reservation.as_ref().map(BudgetReservation::usd));
        if let Some(reservation) = reservation {
            self.agent().usage_tracker.settle_reservation(reservation, cost).await;
        }
    }

    /// A plugin's `max_cost_usd` can only lower the request's own budget.
    pub(super) fn compute_budget_limits(
        &self,
        max_cost_usd: Option<f64>,
        max_output_tokens: Option<u64>,
    ) -> Result<BudgetLimits, TurnError> {
        let (task, message) = (&self.context.task, self.message());
        let requested = [parse_budget(&task.header.request_metadata)?, parse_budget(&message.metadata)?];
        let budgets = requested.into_iter().chain([max_cost_usd, self.overrides.max_cost_usd]).flatten();
        Ok(BudgetLimits {
            request_usd: budgets.min_by(f64::total_cmp).map(|budget| budget - task.lock().output.cost.usd),
            caller_budget: self.context.snapshot.settings.budgets.get_for_caller(&task.header.caller),
            max_output_tokens,
        })
    }

    pub(super) async fn measure_prompt(&self, history_turns: usize) -> Result<PromptSize, TurnError> {
        let mut size = PromptSize::default();
        size.add_message(&self.message());
        let history = match history_turns {
            0 => self.context.task.header.earlier.clone(),
            _ => self.load_history(HistoryScope::All, history_turns).await?.0,
        };
        history.iter().for_each(|message| size.add_message(message));
        Ok(size)
    }
}

fn parse_budget(metadata: &Option<Json>) -> Result<Option<f64>, TurnError> {
    #[derive(Deserialize)]
    struct Metadata {
        budget: Option<f64>,
    }
    let Some(metadata) = metadata else { return Ok(None) };
    let create_error =
        |_| TurnError::new(TurnErrorKind::Rejected, "metadata.budget must be a number of US dollars.");
    metadata.decode::<Metadata>().map(|metadata| metadata.budget).map_err(create_error)
}
