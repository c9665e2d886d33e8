//! Budget enforcement. The maximum cost of a turn is reserved before the turn runs, and settled to the actual
//! cost afterwards. If the host crashes in between, the reservation remains charged, because the money may
//! have been spent.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use a2a_host_config::Budget;
use a2a_host_domain::executor::{TurnError, Usage};
use a2a_host_domain::{Content, Message, Text, Timestamp};
use a2a_host_store::usage_store::BudgetAccount;

use crate::period::get_period_bounds;
use crate::pricing::{Rates, count_tokens, to_dollars, to_nanodollars};
use crate::tracker::{to_internal_error, to_rejected_error};
use crate::{ProviderEntry, UsageTracker};

/// The output limit under a budget, if neither the backend nor the request sets one.
const DEFAULT_OUTPUT_TOKENS: u64 = 4096;
/// A request's budget may lower the output limit, but not below this.
const MIN_OUTPUT_TOKENS: u64 = 256;
/// The tokens that a chat template adds around the conversation, and around each part.
const TEMPLATE_TOKENS: u64 = 128;
const PART_TOKENS: u64 = 32;

#[derive(Clone, Copy, Debug, Default)]
pub struct BudgetLimits {
    /// The remainder of the request's budget.
    pub request_usd: Option<f64>,
    pub caller_budget: Option<Budget>,
    pub max_output_tokens: Option<u64>,
}

impl BudgetLimits {
    pub fn has_budget(&self) -> bool {
        self.request_usd.is_some() || self.caller_budget.is_some()
    }
}

/// The size of a conversation.
#[derive(Clone, Copy, Debug, Default)]
pub struct PromptSize {
    pub(crate) bytes: u64,
    parts: u64,
    /// The token count of an image or a document cannot be derived from its size.
    has_files: bool,
}

impl PromptSize {
    pub fn add_message(&mut self, message: &Message) {
        for part in &message.parts {
            self.parts += 1;
            match &part.content {
                Content::Text(text) => self.bytes += text.len() as u64,
                Content::Data(json) => self.bytes += json.as_str().len() as u64,
                Content::Raw(_) | Content::Url(_) => self.has_files = true,
            }
            self.bytes += part.filename.as_ref().map_or(0, |name| name.len() as u64);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CostEstimate {
    pub max_output_tokens: u64,
    pub nanodollars: i64,
}

/// The reason that a turn cannot run under a budget.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EstimateError {
    NoBound,
    NoPrice,
    HasFiles,
    OverBudget,
}

/// The amount reserved for one turn.
pub struct BudgetReservation {
    estimate: CostEstimate,
    account: Option<BudgetAccount>,
}

impl BudgetReservation {
    pub fn max_output_tokens(&self) -> u64 {
        self.estimate.max_output_tokens
    }

    pub fn usd(&self) -> f64 {
        to_dollars(self.estimate.nanodollars)
    }
}

impl ProviderEntry {
    /// Records by how many tokens the output of `calls` exceeded the limit that `reservation` covered.
    pub fn record_overrun(&self, reservation: &BudgetReservation, calls: &[Usage]) {
        let output_tokens = calls.iter().map(|call| count_tokens(call).1).fold(0, u64::saturating_add);
        self.overrun_tokens.fetch_max(output_tokens.saturating_sub(reservation.max_output_tokens()), Relaxed);
    }

    /// Returns an upper bound on the cost of a turn, given that a token is at least one byte.
    pub(crate) fn estimate_max_cost(
        &self,
        prompt: PromptSize,
        limits: &BudgetLimits,
        get_rates: impl FnOnce(u64) -> Option<Rates>,
    ) -> Result<CostEstimate, EstimateError> {
        let bound = self.provider.bound.as_ref().ok_or(EstimateError::NoBound)?;
        let input = (prompt.bytes + prompt.parts * PART_TOKENS + TEMPLATE_TOKENS)
            .saturating_add(bound.extra_input_bytes);
        let output_limit = bound.max_output_tokens.into_iter().chain(limits.max_output_tokens).min();
        let rates = get_rates(input).ok_or(EstimateError::NoPrice)?;
        if prompt.has_files {
            return Err(EstimateError::HasFiles);
        }
        let fixed_cost =
            input as f64 * rates.max_input + self.overrun_tokens.load(Relaxed) as f64 * rates.output;
        let output_limit = output_limit.unwrap_or(DEFAULT_OUTPUT_TOKENS);
        fit_output_to_budget(rates, fixed_cost, output_limit, limits.request_usd)
    }

    fn describe_estimate_error(&self, error: EstimateError, model: Option<&str>) -> String {
        let name = &self.name;
        let prices_key = format!("{}{name}.provider.prices", if self.is_skill { "" } else { "backends." });
        let cause = match error {
            EstimateError::OverBudget => {
                return format!("The request's budget does not cover an answer from {name}.");
            }
            EstimateError::HasFiles => "the conversation holds a file, whose token count is unknown.".into(),
            EstimateError::NoBound => format!(
                "its plugin declares no limit on its model calls. If they are free, set {prices_key} to 0."
            ),
            EstimateError::NoPrice => {
                let model = model.or(self.model.as_deref()).unwrap_or_default();
                format!("the model {model:?} has no known price. Set {prices_key}.")
            }
        };
        format!("A budget applies, and the cost of {name} cannot be bounded: {cause}")
    }
}

/// `fixed_cost` is the part of the cost, in dollars, that the output limit does not affect.
fn fit_output_to_budget(
    rates: Rates,
    fixed_cost: f64,
    output_limit: u64,
    cap: Option<f64>,
) -> Result<CostEstimate, EstimateError> {
    let build_estimate = |max_output_tokens: u64| CostEstimate {
        max_output_tokens,
        nanodollars: to_nanodollars(fixed_cost + max_output_tokens as f64 * rates.output),
    };
    let Some(cap) = cap.filter(|cap| build_estimate(output_limit).nanodollars > to_nanodollars(*cap)) else {
        return Ok(build_estimate(output_limit));
    };
    let affordable = (((cap - fixed_cost) / rates.output) as u64).min(output_limit);
    (affordable >= MIN_OUTPUT_TOKENS).then(|| build_estimate(affordable)).ok_or(EstimateError::OverBudget)
}

impl UsageTracker {
    pub(crate) fn get_account(&self, caller: &Text, budget: Budget) -> BudgetAccount {
        let (start, end) = get_period_bounds(budget.period, Timestamp::now());
        BudgetAccount { agent: self.writer.agent.clone(), caller: caller.clone(), start, end }
    }

    /// `provider` must be [billable](ProviderEntry::is_billable).
    pub async fn reserve_budget(
        &self,
        provider: &ProviderEntry,
        model: Option<&str>,
        caller: &Text,
        prompt: PromptSize,
        limits: &BudgetLimits,
    ) -> Result<BudgetReservation, TurnError> {
        let name = &provider.name;
        let estimate = provider
            .estimate_max_cost(prompt, limits, |input| provider.pricing.compute_rates(model, input))
            .map_err(|error| to_rejected_error(provider.describe_estimate_error(error, model)))?;
        let Some(budget) = limits.caller_budget else {
            return Ok(BudgetReservation { estimate, account: None });
        };
        self.charge_reservation(name, estimate, caller, budget).await
    }

    async fn charge_reservation(
        &self,
        name: &str,
        estimate: CostEstimate,
        caller: &Text,
        budget: Budget,
    ) -> Result<BudgetReservation, TurnError> {
        let account = self.get_account(caller, budget);
        let limit = to_nanodollars(budget.usd);
        let charged = self.writer.usage_store().try_charge(account.clone(), estimate.nanodollars, limit);
        if charged.await.map_err(to_internal_error)? {
            return Ok(BudgetReservation { estimate, account: Some(account) });
        }
        let reason = format!(
            "{name} could cost up to ${}, which is more than is left of your budget of ${} until {}.",
            to_dollars(estimate.nanodollars),
            budget.usd,
            account.end
        );
        let retry_after = u64::try_from(account.end.0 - Timestamp::now().0).ok().map(Duration::from_millis);
        Err(TurnError { retry_after, ..to_rejected_error(reason) })
    }

    /// If `cost` is unknown, the full reservation remains charged.
    pub async fn settle_reservation(&self, reservation: BudgetReservation, cost: Option<f64>) {
        let Some((account, cost)) = reservation.account.zip(cost) else { return };
        let difference = to_nanodollars(cost).min(i64::MAX >> 16) - reservation.estimate.nanodollars;
        if let Err(error) = self.writer.usage_store().try_charge(account, difference, i64::MAX).await {
            tracing::warn!(%error, "cannot settle a budget reservation; its full amount counts as spent");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use a2a_host_config::Period;
    use a2a_host_store::MemoryStore;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Reserve(i64),
        /// The second field is the actual cost as a percentage of the reservation, if known.
        Settle(prop::sample::Index, Option<i64>),
    }

    fn step_strategy() -> impl Strategy<Value = Step> {
        let settle = (any::<prop::sample::Index>(), prop::option::weighted(0.8, 0..=100_i64));
        prop_oneof![
            (0..400_000_000_i64).prop_map(Step::Reserve),
            settle.prop_map(|(index, cost_percent)| Step::Settle(index, cost_percent))
        ]
    }

    #[tokio::main(flavor = "current_thread")]
    async fn run_budget_steps(steps: Vec<Step>) {
        let tracker = UsageTracker::start("agent".into(), Arc::new(MemoryStore::new(0))).await.unwrap();
        let (caller, budget) = (&Text::from("ann"), Budget { usd: 1.0, period: Period::Month });
        let (mut reservations, mut expected_charge) = (Vec::new(), 0);
        for step in steps {
            match step {
                Step::Reserve(reserved) => {
                    let estimate = CostEstimate { max_output_tokens: 1, nanodollars: reserved };
                    let reservation = tracker.charge_reservation("a", estimate, caller, budget).await;
                    assert_eq!(reservation.is_ok(), expected_charge + reserved <= to_nanodollars(budget.usd));
                    reservations.extend(reservation.inspect(|_| expected_charge += reserved));
                }
                Step::Settle(index, cost_percent) if !reservations.is_empty() => {
                    let reservation = reservations.remove(index.index(reservations.len()));
                    let reserved = reservation.estimate.nanodollars;
                    let cost = cost_percent.map(|percent| reserved * percent / 100);
                    expected_charge -= reserved - cost.unwrap_or(reserved);
                    tracker.settle_reservation(reservation, cost.map(to_dollars)).await;
                }
                Step::Settle(..) => {}
            }
            let account = tracker.get_account(caller, budget);
            let charged = tracker.writer.usage_store().get_charged_amount(account).await.unwrap();
            assert_eq!(charged, expected_charge);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn reservation_succeeds_only_within_remaining_budget(steps in prop::collection::vec(step_strategy(), 0..60)) {
            run_budget_steps(steps);
        }

        #[test]
        fn estimate_fits_cap_and_fails_only_if_minimum_output_exceeds_it(
            prices in (0..50_u32, 0..200_u32), input in 1..5000_u64, output_limit in 1..9000_u64, cap in 0.0..0.5_f64,
        ) {
            let (price, output) = (f64::from(prices.0) / 1e6, f64::from(prices.1) / 1e6);
            let cost = |tokens: u64| to_nanodollars(input as f64 * price + tokens as f64 * output);
            match fit_output_to_budget(Rates { input: price, max_input: price, output }, input as f64 * price, output_limit, Some(cap)) {
                Ok(estimate) => {
                    prop_assert!((output_limit.min(MIN_OUTPUT_TOKENS)..=output_limit).contains(&estimate.max_output_tokens));
                    prop_assert_eq!(estimate.nanodollars, cost(estimate.max_output_tokens));
                    prop_assert!(estimate.nanodollars <= to_nanodollars(cap));
                }
                Err(_) => prop_assert!(cost(output_limit.min(MIN_OUTPUT_TOKENS)) > to_nanodollars(cap)),
            }
        }
    }
}
