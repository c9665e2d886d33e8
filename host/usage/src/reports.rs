//! The usage reports that plugins can query. A caller sees its own spend and logs, and an operator sees those
//! of all callers.

use a2a_host_config::Budgets;
use a2a_host_domain::contract::{
    BreakerState, BudgetStatus, Estimate, LogEntry, LogFilter, ProviderStatus, Range, Spend, Total,
};
use a2a_host_domain::executor::{TurnError, Usage};
use a2a_host_domain::routing::{Availability, BackendAllowlist};
use a2a_host_domain::{TaskHeader, Text, Timestamp};
use a2a_host_store::usage_store::UsageLogFilter;

use crate::period::get_range_start;
use crate::pricing::to_dollars;
use crate::tracker::{CALL_LOG, get_decision_log, to_internal_error, to_rejected_error};
use crate::{ProviderEntry, ProviderTable, UsageTracker};

const DEFAULT_LOG_LIMIT: u32 = 20;
const MAX_LOG_LIMIT: u32 = 200;

/// Returns the caller whose records `task` may read. `None` means all callers.
fn authorize_caller_filter(task: &TaskHeader, requested: Option<String>) -> Result<Option<Text>, TurnError> {
    match requested.map(Text::from) {
        requested if task.operator => Ok(requested),
        Some(other) if other != task.caller => {
            Err(to_rejected_error("Only an operator may see another caller's records."))
        }
        _ => Ok(Some(task.caller.clone())),
    }
}

impl UsageTracker {
    pub async fn report_providers(
        &self,
        table: &ProviderTable,
        allowlist: BackendAllowlist<'_>,
        task: &TaskHeader,
    ) -> Result<Vec<ProviderStatus>, TurnError> {
        if table.providers().any(|provider| provider.settings.allowance.is_some()) {
            self.flush().await.map_err(to_internal_error)?;
        }
        let visible = table.providers().filter(|provider| allowlist.can_view(&provider.name));
        Ok(visible.map(|provider| provider.build_status(task.operator)).collect())
    }

    pub async fn report_spend(
        &self,
        table: &ProviderTable,
        allowlist: BackendAllowlist<'_>,
        task: &TaskHeader,
        budgets: &Budgets,
        (range, caller): (Range, Option<String>),
    ) -> Result<Spend, TurnError> {
        let caller = authorize_caller_filter(task, caller)?;
        let (since, usage_store) = (get_range_start(range, Timestamp::now()), self.writer.usage_store());
        self.flush().await.map_err(to_internal_error)?;
        let stored = usage_store.query_totals(self.writer.agent.clone(), caller.clone(), since).await;
        let totals = stored.map_err(to_internal_error)?.into_iter().filter(|(backend, _, sum)| {
            let is_provider = table.get_backend(backend).is_some_and(|provider| provider.is_provider);
            allowlist.can_view(backend) && (is_provider || sum.calls + sum.unpriced_calls > 0)
        });
        let totals = totals.map(|(backend, model, sum)| Total {
            backend: backend.into(),
            model: model.into(),
            requests: sum.requests as u64,
            failures: sum.failures as u64,
            fallbacks: sum.fallbacks as u64,
            calls: sum.calls as u64,
            input_tokens: sum.input_tokens as u64,
            output_tokens: sum.output_tokens as u64,
            known_cost_usd: to_dollars(sum.nanodollars),
            unpriced: sum.unpriced_calls as u64,
        });
        let (payer, mut budget) = (caller.as_ref().unwrap_or(&task.caller), None);
        if let Some(configured) = budgets.get_for_caller(payer) {
            let account = self.get_account(payer, configured);
            let reset_at = account.end.to_string();
            let used_usd =
                to_dollars(usage_store.get_charged_amount(account).await.map_err(to_internal_error)?);
            budget = Some(BudgetStatus { limit_usd: configured.usd, used_usd, reset_at });
        }
        Ok(Spend {
            since: since.to_string(),
            caller: caller.map(String::from),
            totals: totals.collect(),
            budget,
        })
    }

    pub async fn list_calls(
        &self,
        allowlist: BackendAllowlist<'_>,
        task: &TaskHeader,
        filter: LogFilter,
    ) -> Result<Vec<LogEntry>, TurnError> {
        let mut calls = self.query_log(CALL_LOG, task, filter).await?;
        calls.retain(|call| {
            call.record["backend"].as_str().is_some_and(|backend| allowlist.can_view(backend))
        });
        Ok(calls)
    }

    pub async fn list_decisions(
        &self,
        plugin: &str,
        task: &TaskHeader,
        filter: LogFilter,
    ) -> Result<Vec<LogEntry>, TurnError> {
        self.query_log(get_decision_log(plugin), task, filter).await
    }

    async fn query_log(
        &self,
        log: Text,
        task: &TaskHeader,
        filter: LogFilter,
    ) -> Result<Vec<LogEntry>, TurnError> {
        let to_invalid_id_error = |_| to_rejected_error("taskId is not the id of a task.");
        let filter = UsageLogFilter {
            agent: self.writer.agent.clone(),
            log,
            caller: authorize_caller_filter(task, filter.caller)?,
            task_id: filter.task_id.map(|id| id.parse().map_err(to_invalid_id_error)).transpose()?,
            before: filter.before.and_then(|id| id.try_into().ok()).unwrap_or(i64::MAX),
            limit: filter.limit.unwrap_or(DEFAULT_LOG_LIMIT).min(MAX_LOG_LIMIT).into(),
        };
        self.flush().await.map_err(to_internal_error)?;
        let stored = self.writer.usage_store().query_log(filter).await.map_err(to_internal_error)?;
        let entries = stored.into_iter().map(|(number, entry)| {
            Ok(LogEntry {
                id: number as u64,
                time: entry.time.to_string(),
                caller: entry.caller.into(),
                task_id: entry.task_id.to_string(),
                record: serde_json::from_str(&entry.json).map_err(to_internal_error)?,
            })
        });
        entries.collect()
    }
}

impl ProviderTable {
    pub fn estimate_costs(&self, allowlist: BackendAllowlist<'_>, input: u64, output: u64) -> Vec<Estimate> {
        let estimate = |provider: &ProviderEntry| {
            let model = provider.get_current_model();
            let usage = Usage { model: model.clone().unwrap_or_default(), input, output, ..Usage::default() };
            // A coding agent makes an unbounded number of model calls.
            let cost_usd = provider
                .compute_cost(&usage)
                .filter(|_| !provider.runs_programs || provider.pricing.is_free());
            Estimate { backend: provider.name.to_string(), model, cost_usd }
        };
        self.providers().filter(|provider| allowlist.can_view(&provider.name)).map(estimate).collect()
    }
}

impl ProviderEntry {
    fn get_current_model(&self) -> Option<String> {
        self.model.clone().or_else(|| self.stats.lock().model.clone()).map(String::from)
    }

    pub(crate) fn build_status(&self, for_operator: bool) -> ProviderStatus {
        let (info, model, now) = (self.backend.info(), self.get_current_model(), Timestamp::now());
        let mut capabilities =
            [&self.provider.capabilities[..], &self.settings.capabilities, &["chat".into()]].concat();
        capabilities.extend(self.runs_programs.then(|| "coding".into()));
        capabilities.sort();
        capabilities.dedup();
        let stats = self.stats.lock();
        let ((availability, delay_ms), (recent_count, recent_ms)) =
            (stats.breaker.get_availability(now), stats.get_recent_successes(now));
        let mut last_failure = stats.last_failure.clone();
        if let Some(failure) = last_failure.as_mut().filter(|_| !for_operator) {
            failure.message = None;
        }
        ProviderStatus {
            name: self.name.to_string(),
            plugin: info.manifest.name.clone(),
            model,
            capabilities,
            runs_programs: self.runs_programs,
            breaker: match availability {
                Availability::Ready => BreakerState::Closed,
                _ if delay_ms == 0 => BreakerState::HalfOpen,
                _ => BreakerState::Open,
            },
            cooling_down: availability == Availability::Cooling,
            retry_after_ms: stats.get_availability(now).1,
            times_opened: stats.breaker.times_opened,
            consecutive_failures: stats.breaker.failures,
            requests: stats.requests,
            failures: stats.failures,
            running: stats.running,
            queued: 0,
            max_concurrent: info.max_concurrent_tasks as u64,
            last_success: stats.last_success.map(|micros| Timestamp(micros / 1000).to_string()),
            last_failure,
            recent_count,
            recent_ms,
            quotas: stats.list_quotas(now),
        }
    }
}
