//! The record of one routing decision, for the reply and the decision log.

use a2a_host_sdk::routing::{Candidate, Standing};
use a2a_host_sdk::{Delegated, Error, ErrorKind, Part, Result, Turn};
use a2a_host_sdk_skill::words::{UNKNOWN, or_unknown, paragraphs, rounded, table, usd};
use serde::Serialize;
use serde_json::{Value, json};

use crate::score::{FACTORS, Scorer};
use crate::settings::{Pack, Strategy};
use crate::strategy::Choice;

const MAX_REASON_BYTES: usize = 200;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision<'a> {
    pub request_id: &'a str,
    pub timestamp: &'a str,
    pub task_type: &'a str,
    pub combo_id: &'a str,
    pub strategy: Strategy,
    pub pack: Option<Pack>,
    pub budget: Option<f64>,
    pub dry_run: bool,
    /// The number of backends that were considered. `candidates` and `skipped` are truncated.
    pub considered: usize,
    pub candidates: Vec<RankedBackend<'a>>,
    pub skipped: Vec<SkippedBackend<'a>>,
    pub provider_selected: Option<&'a str>,
    pub model_used: Option<String>,
    pub score: Option<f64>,
    pub factors: Vec<Factor>,
    pub fallbacks_triggered: Vec<SkippedBackend<'a>>,
    pub success: bool,
    /// `latency_ms` and `cost` are totals over all attempts.
    pub latency_ms: u64,
    pub estimated_cost: Option<f64>,
    pub cost: Option<f64>,
    #[serde(skip)]
    pub trace: Vec<Value>,
    /// The error message if a budget excluded every backend.
    #[serde(skip)]
    pub budget_error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RankedBackend<'a> {
    provider: &'a str,
    model: Option<&'a str>,
    score: Option<f64>,
    estimated_cost: Option<f64>,
}

#[derive(Serialize)]
pub struct SkippedBackend<'a> {
    pub provider: &'a str,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Factor {
    name: &'static str,
    value: f64,
    weight: f64,
    contribution: f64,
}

impl<'a> RankedBackend<'a> {
    pub fn from_choice(Choice { candidate, score, .. }: &Choice<'a>) -> Self {
        Self {
            provider: &candidate.backend,
            model: candidate.model.as_deref(),
            score: score.map(|score| rounded(score, 4)),
            estimated_cost: candidate.estimate_usd,
        }
    }
}

impl<'a> SkippedBackend<'a> {
    pub fn from_standing(candidate: &'a Candidate) -> Self {
        let reason = match candidate.standing {
            Standing::Ready | Standing::Probe | Standing::Open => "its circuit breaker is open",
            Standing::Cooling => "its provider requested a retry delay",
            Standing::Exhausted => "its quota is exhausted",
            Standing::Unbounded if candidate.estimate_usd.is_none() => {
                "it has no known price (provider.prices), and a budget applies"
            }
            Standing::Unbounded => "its cost cannot be bounded, and a budget applies",
            Standing::OverBudget => "it could cost more than the budget has left",
            Standing::Missing => "there is no such backend",
        };
        Self { provider: &candidate.backend, reason: reason.into() }
    }

    pub fn from_error(provider: &'a str, error: &Error) -> Self {
        let reason = match error.kind {
            // Only the operator may see the messages of these kinds.
            ErrorKind::Internal | ErrorKind::InvalidConfig => {
                "it has a configuration error or an internal error"
            }
            _ => &error.message[..error.message.floor_char_boundary(MAX_REASON_BYTES)],
        };
        Self { provider, reason: reason.into() }
    }
}

impl<'a> Decision<'a> {
    pub fn select(&mut self, choice: &Choice<'a>, scorer: &Scorer) {
        let ranked = RankedBackend::from_choice(choice);
        (self.provider_selected, self.model_used) = (Some(ranked.provider), ranked.model.map(String::from));
        (self.score, self.estimated_cost) = (ranked.score, ranked.estimated_cost);
        if choice.score.is_some() {
            let weighted =
                FACTORS.into_iter().zip(scorer.compute_factors(choice.candidate)).zip(scorer.weights);
            let factor = |((name, value), weight): ((_, f64), f64)| Factor {
                name,
                value: rounded(value, 4),
                weight,
                contribution: rounded(value * weight, 4),
            };
            self.factors = weighted.map(factor).collect();
        }
    }

    /// Adds a delegated turn on the selected backend to the trace and the totals.
    pub fn record_attempt(&mut self, outcome: Delegated) {
        let event = if self.trace.is_empty() { "primary_selected" } else { "fallback_needed" };
        self.trace
            .push(json!({ "event": event, "provider": self.provider_selected, "timestamp": outcome.began }));
        self.latency_ms += outcome.duration_ms;
        self.cost = self.cost.zip(outcome.cost_usd).map(|(total, cost)| rounded(total + cost, 9));
        self.model_used = outcome.model.or(self.model_used.take());
    }

    fn format_explanation(&self) -> String {
        let model = self.model_used.as_deref().unwrap_or(UNKNOWN);
        match self.provider_selected {
            None => "No backend was selected".into(),
            Some(provider) if self.dry_run => {
                format!(
                    "Would select {model} via provider \"{provider}\" (estimated cost: {})",
                    usd(self.estimated_cost)
                )
            }
            Some(provider) => {
                format!(
                    "Selected {model} via provider \"{provider}\" (latency: {}ms, cost: {})",
                    self.latency_ms,
                    usd(self.cost)
                )
            }
        }
    }

    pub fn format_dry_run(&self) -> String {
        let ranked = self.candidates.iter().map(|candidate| {
            [
                candidate.provider.into(),
                or_unknown(candidate.model),
                candidate.score.map(|score| score.to_string()).unwrap_or_default(),
                usd(candidate.estimated_cost),
            ]
        });
        let skipped = self.skipped.iter().map(|skipped| [skipped.provider.into(), skipped.reason.clone()]);
        paragraphs([
            &*format!("{}.", self.format_explanation()),
            &table(["Provider", "Model", "Score", "Estimated cost"], ranked),
            &table(["Skipped", "Reason"], skipped),
        ])
    }

    /// Writes the log first, because only that call still works after the task is stopped.
    pub fn publish(&self, turn: &Turn) -> Result<()> {
        let json = serde_json::value::to_raw_value(self)?;
        turn.log_decision(&json)?;
        turn.artifact("decision", &[Part::data(&json)?], true)?;
        let reason = match (&self.budget_error, self.budget) {
            (Some(budget_error), _) => budget_error.clone(),
            (None, Some(budget)) => format!("Within the budget of {}", usd(Some(budget))),
            (None, None) => "No budget was exceeded".into(),
        };
        let metadata = json!({
            "routing_explanation": self.format_explanation(),
            "cost_envelope": { "estimated": self.estimated_cost, "actual": self.cost, "currency": "USD" },
            "resilience_trace": self.trace,
            "policy_verdict": { "allowed": self.budget_error.is_none(), "reason": reason },
        });
        turn.conclude(&[], Some(&metadata))
    }
}
