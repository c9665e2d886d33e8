//! Routes one request: lists the candidates, orders them, and delegates with fallback.

use std::num::NonZeroU64;
use std::time::Duration;

use a2a_host_sdk::routing::{Candidate, Lineup, LineupRequest, Standing};
use a2a_host_sdk::{DelegateFailure, Error, ErrorKind, Overrides, Result, Turn, TurnInfo};
use a2a_host_sdk_skill::NO_PROVIDER;

use crate::decision::{Decision, RankedBackend, SkippedBackend};
use crate::input::Input;
use crate::score::Scorer;
use crate::settings::{Combo, Strategy, Target};
use crate::strategy::Choice;

const MAX_ATTEMPTS: usize = 20;
/// The maximum length of each backend list in a decision.
const MAX_LISTED_BACKENDS: usize = 5;
const MAX_LISTED_BACKENDS_IN_DRY_RUN: usize = 25;
const MAX_ROLE_BYTES: usize = 64;

pub struct RoutingRequest<'a> {
    pub combo_name: &'a str,
    pub combo: &'a Combo,
    /// Restricts the combo to the backend or model with this name.
    pub backend_filter: Option<&'a str>,
    pub input: &'a Input,
    pub info: &'a TurnInfo,
}

impl RoutingRequest<'_> {
    fn get_budget(&self) -> Option<f64> {
        self.input.budget.into_iter().chain(self.combo.budget).min_by(f64::total_cmp)
    }

    fn get_lineup(&self, turn: &Turn) -> Result<Lineup> {
        let target = |target: &Target| (target.get_backend().into(), target.get_model().map(String::from));
        turn.line_up(&LineupRequest {
            targets: self.combo.backends.as_ref().map(|targets| targets.iter().map(target).collect()),
            // A dry run has its own counter, so that it does not advance the rotation of real requests.
            rotation: [self.combo_name, if self.input.dry_run { " (dry run)" } else { "" }].concat(),
            max_cost_usd: self.get_budget(),
            max_output_tokens: self.input.max_tokens.map(NonZeroU64::get),
        })
    }

    fn list_choices<'a>(&'a self, lineup: &'a Lineup) -> Vec<Choice<'a>> {
        let choices = lineup.candidates.iter().enumerate().map(|(index, candidate)| {
            let target = self.combo.backends.as_ref().and_then(|targets| targets.get(index));
            Choice {
                candidate,
                model: target.and_then(Target::get_model),
                weight: target.map_or(1.0, Target::get_weight),
                score: None,
            }
        });
        choices
            .filter(|choice| {
                self.backend_filter
                    .is_none_or(|backend_filter| matches_name(choice.candidate, backend_filter))
            })
            .collect()
    }

    /// `describe_combos` lists the configured combos, for an error message.
    pub fn execute(&self, turn: &Turn, describe_combos: impl Fn() -> String) -> Result<()> {
        let lineup = self.get_lineup(turn)?;
        let mut requested = self.list_choices(&lineup);
        if requested.is_empty() {
            return Err(self.create_no_match_error(turn, &lineup, &describe_combos())?);
        }
        // A resumed task must go to the backend that paused it, regardless of that backend's availability.
        if self.info.resumed.is_some() {
            let paused_choice = turn.saved_state()?;
            requested.retain(|choice| {
                paused_choice.as_ref().is_some_and(|paused_choice| *paused_choice == encode_choice(choice))
            });
            requested.truncate(1);
        }
        let (mut usable, unusable): (Vec<_>, Vec<_>) = requested.iter().partition(|choice| {
            self.info.resumed.is_some()
                || matches!(choice.candidate.standing, Standing::Ready | Standing::Probe)
        });
        let scorer = Scorer::new(self.combo.pack, usable.iter().map(|choice: &Choice| choice.candidate));
        self.combo.strategy.sort_choices(&mut usable, lineup.ticket, &scorer);

        let max_listed =
            if self.input.dry_run { MAX_LISTED_BACKENDS_IN_DRY_RUN } else { MAX_LISTED_BACKENDS };
        let role = self.input.role.as_deref().unwrap_or("general");
        let mut decision = Decision {
            request_id: &self.info.task_id,
            timestamp: &lineup.time,
            task_type: &role[..role.floor_char_boundary(MAX_ROLE_BYTES)],
            combo_id: self.combo_name,
            strategy: self.combo.strategy,
            pack: (self.combo.strategy == Strategy::Auto).then_some(self.combo.pack),
            budget: self.get_budget(),
            dry_run: self.input.dry_run,
            considered: requested.len(),
            candidates: usable.iter().take(max_listed).map(RankedBackend::from_choice).collect(),
            skipped: unusable
                .iter()
                .take(max_listed)
                .map(|choice| SkippedBackend::from_standing(choice.candidate))
                .collect(),
            cost: Some(0.0),
            ..Decision::default()
        };
        let result = match usable.first() {
            None => Err(create_unavailable_error(&unusable, &mut decision)),
            Some(best) if self.input.dry_run => {
                decision.select(best, &scorer);
                Ok(())
            }
            Some(_) => self.delegate_with_fallback(turn, &usable, &scorer, &mut decision),
        };
        decision.success = result.is_ok();
        let result = if self.input.dry_run { turn.text(&decision.format_dry_run()) } else { result };
        let published = decision.publish(turn);
        result.and(published)
    }

    fn delegate_with_fallback<'a>(
        &self,
        turn: &Turn,
        order: &[Choice<'a>],
        scorer: &Scorer,
        decision: &mut Decision<'a>,
    ) -> Result<()> {
        let mut errors = Vec::new();
        for choice in order.iter().take(MAX_ATTEMPTS) {
            let backend = &choice.candidate.backend;
            let overrides = Overrides {
                model: choice.model.map(String::from),
                max_output_tokens: self.input.max_tokens.map(NonZeroU64::get),
                max_cost_usd: self.get_budget(),
            };
            turn.save_state(&encode_choice(choice))?;
            let error = match turn.delegate(backend, &overrides) {
                Ok(outcome) => {
                    decision.select(choice, scorer);
                    decision.record_attempt(outcome);
                    return Ok(());
                }
                Err(error) => error,
            };
            let DelegateFailure { committed, outcome, .. } = error.delegation();
            let failure_list =
                if outcome.is_some() { &mut decision.fallbacks_triggered } else { &mut decision.skipped };
            let is_final = committed || error.kind == ErrorKind::Stopped;
            failure_list.extend((!is_final).then(|| SkippedBackend::from_error(backend, &error)));
            if let Some(outcome) = outcome {
                decision.select(choice, scorer);
                decision.record_attempt(outcome);
            }
            if is_final {
                return Err(error);
            }
            errors.push(error);
        }
        let kind = errors
            .iter()
            .map(|error| error.kind)
            .reduce(|a, b| if a == b { a } else { ErrorKind::Unavailable });
        let retry_after = errors.iter().map(|error| error.retry_after).min().flatten();
        Err(Error { retry_after, ..create_routing_error(kind.unwrap_or(ErrorKind::Unavailable), decision) })
    }

    fn create_no_match_error(&self, turn: &Turn, lineup: &Lineup, combo_list: &str) -> Result<Error> {
        let names: Vec<_> = lineup.candidates.iter().map(|candidate| candidate.backend.as_str()).collect();
        let rule = "A backend that runs programs is reached only through a combo that names it.";
        Ok(match self.backend_filter.filter(|_| !names.is_empty()) {
            Some(backend_filter) => Error::rejected(format!(
                "No backend or model is named {backend_filter:?}. Use auto, a combo, or one of: {}. {combo_list} {rule}",
                names.join(", ")
            )),
            None if turn.providers()?.is_empty() => Error::unavailable(NO_PROVIDER),
            None => Error::rejected(format!("{rule} {combo_list}")),
        })
    }
}

/// Whether `name` is the candidate's backend name, its model name, or `BACKEND/MODEL`.
fn matches_name(Candidate { backend, model, .. }: &Candidate, name: &str) -> bool {
    let qualified = name.strip_prefix(backend.as_str()).and_then(|rest| rest.strip_prefix('/'));
    backend == name || model.as_deref().is_some_and(|model| model == name || Some(model) == qualified)
}

fn encode_choice(choice: &Choice<'_>) -> String {
    [&choice.candidate.backend, "/", choice.model.unwrap_or_default()].concat()
}

fn create_unavailable_error(unusable: &[Choice<'_>], decision: &mut Decision<'_>) -> Error {
    let candidates = || unusable.iter().map(|choice| choice.candidate);
    let retry_after_ms = candidates().map(|candidate| candidate.retry_after_ms).filter(|ms| *ms > 0).min();
    let has_standing =
        |standings: &[Standing]| candidates().any(|candidate| standings.contains(&candidate.standing));
    let kind = match () {
        () if has_standing(&[Standing::Open]) => ErrorKind::Unavailable,
        () if has_standing(&[Standing::Cooling, Standing::Exhausted]) => ErrorKind::RateLimit,
        () if has_standing(&[Standing::OverBudget, Standing::Unbounded]) => ErrorKind::Rejected,
        () => ErrorKind::Unavailable,
    };
    Error { retry_after: retry_after_ms.map(Duration::from_millis), ..create_routing_error(kind, decision) }
}

fn create_routing_error(kind: ErrorKind, decision: &mut Decision<'_>) -> Error {
    let failures = decision.fallbacks_triggered.iter().chain(&decision.skipped);
    let reasons: Vec<_> = failures
        .map(|failure| format!(" {}: {}.", failure.provider, failure.reason.trim_end_matches('.')))
        .collect();
    let message = format!("No backend could answer.{}", reasons.concat());
    // Only a budget rejects a request before it reaches a backend.
    if kind == ErrorKind::Rejected && decision.provider_selected.is_none() {
        decision.budget_error = Some(message.clone());
    }
    let is_for_operator = matches!(kind, ErrorKind::Internal | ErrorKind::InvalidConfig);
    Error::new(if is_for_operator { ErrorKind::Unavailable } else { kind }, message)
}
