//! The availability, cost and latency of each backend for one turn, from which a router chooses.

use std::hash::BuildHasher;

use a2a_host_domain::executor::TurnError;
use a2a_host_domain::routing::{Availability, BackendAllowlist, Candidate, CandidateList, CandidateRequest};
use a2a_host_domain::{Text, Timestamp};

use crate::budget::EstimateError;
use crate::pricing::{to_dollars, to_nanodollars};
use crate::tracker::to_internal_error;
use crate::{BudgetLimits, PromptSize, ProviderEntry, ProviderTable, UsageTracker};

/// The assumptions of a cost estimate about the prompt and the response.
const BYTES_PER_TOKEN: u64 = 4;
const TYPICAL_OUTPUT_TOKENS: u64 = 500;
const MAX_ROTATIONS: usize = 4096;

struct CandidateContext<'a> {
    now: Timestamp,
    prompt: PromptSize,
    limits: &'a BudgetLimits,
    /// The remainder of the caller's budget.
    remaining_nanodollars: i64,
}

impl UsageTracker {
    pub async fn list_candidates(
        &self,
        table: &ProviderTable,
        request: CandidateRequest,
        allowlist: BackendAllowlist<'_>,
        caller: &Text,
        prompt: PromptSize,
        limits: &BudgetLimits,
    ) -> Result<CandidateList, TurnError> {
        let mut remaining_nanodollars = i64::MAX;
        if let Some(budget) = limits.caller_budget {
            let account = self.get_account(caller, budget);
            let charged =
                self.writer.usage_store().get_charged_amount(account).await.map_err(to_internal_error)?;
            remaining_nanodollars = to_nanodollars(budget.usd) - charged;
        }
        let context = CandidateContext { now: Timestamp::now(), prompt, limits, remaining_nanodollars };
        let candidates = match &request.targets {
            None => table
                .providers()
                .filter(|entry| !entry.runs_programs && allowlist.can_view(&entry.name))
                .map(|entry| context.build_candidate(entry, None))
                .collect(),
            Some(targets) => targets
                .iter()
                .map(|(name, model)| match table.get_backend(name) {
                    Some(entry) if allowlist.can_use(name, entry.runs_programs) => {
                        context.build_candidate(entry, model.as_deref())
                    }
                    _ => Candidate { backend: name.into(), ..Candidate::default() },
                })
                .collect(),
        };
        let ticket = self.increment_rotation(&request.rotation);
        Ok(CandidateList { candidates, ticket, time: context.now.to_string() })
    }

    fn increment_rotation(&self, rotation: &str) -> u64 {
        let mut counters = self.rotation_counters.lock();
        if counters.len() >= MAX_ROTATIONS {
            counters.clear();
        }
        let key = counters.hasher().hash_one(rotation);
        *counters.entry(key).and_modify(|count| *count += 1).or_default()
    }
}

impl CandidateContext<'_> {
    fn build_candidate(&self, entry: &ProviderEntry, model: Option<&str>) -> Candidate {
        let rates = entry.is_provider.then(|| entry.pricing.get_cached_rates(model)).flatten();
        let bound = entry.provider.bound.as_ref();
        let output_limits = [self.limits.max_output_tokens, bound.and_then(|bound| bound.max_output_tokens)];
        let output = output_limits.into_iter().flatten().fold(TYPICAL_OUTPUT_TOKENS, u64::min);
        let input = self.prompt.bytes.saturating_add(bound.map_or(0, |bound| bound.extra_input_bytes));
        let estimate = rates
            .map(|rates| input.div_ceil(BYTES_PER_TOKEN) as f64 * rates.input + output as f64 * rates.output);
        let budget_status = (self.limits.has_budget() && entry.is_billable()).then(|| {
            match entry.estimate_max_cost(self.prompt, self.limits, |_| rates) {
                Ok(max_cost) => {
                    (max_cost.nanodollars > self.remaining_nanodollars).then_some(Availability::OverBudget)
                }
                Err(EstimateError::OverBudget) => Some(Availability::OverBudget),
                Err(_) => Some(Availability::Unbounded),
            }
        });
        let mut stats = entry.stats.lock();
        let (availability, retry_after_ms) = stats.get_availability(self.now);
        Candidate {
            backend: entry.name.clone(),
            model: model.map(Text::from).or_else(|| entry.model.clone()).or_else(|| stats.model.clone()),
            standing: budget_status.flatten().unwrap_or(availability),
            retry_after_ms,
            quota_left: stats.get_quota_left(self.now),
            estimate_usd: estimate.map(|usd| to_dollars(to_nanodollars(usd))),
            latency_ms: stats.compute_latency(),
            quality: entry.settings.quality,
            tier: entry.settings.tier,
            requests: stats.requests,
            last_good: stats.last_success.filter(|_| !stats.has_failed_since).unwrap_or(0) as u64,
        }
    }
}
