//! The queries that a plugin can make about the agent's backends, and its reports about its own.

use a2a_host_domain::contract::{Offering, Query, Report, Skill};
use a2a_host_domain::executor::TurnError;
use a2a_host_domain::routing::{BackendAllowlist, CandidateList, CandidateRequest, RoutingApi};
use a2a_host_domain::{Json, Timestamp};
use async_trait::async_trait;
use serde::Serialize;

use super::{TaskTurn, create_internal_error};
use crate::task::mask_json;

impl TaskTurn {
    fn list_skills(&self) -> Offering {
        let snapshot = &self.context.snapshot;
        let configured = snapshot.settings.agent_card.skills.iter().map(|skill| Skill {
            id: skill.id.clone(),
            name: skill.name.clone(),
            description: skill.description.clone(),
            tags: skill.tags.clone(),
            examples: skill.examples.clone(),
            ..Skill::default()
        });
        let skills = configured.chain(snapshot.backend_set.list_offered_skills().cloned()).collect();
        Offering { time: Timestamp::now().to_string(), skills }
    }

    fn encode_masked(&self, document: &impl Serialize) -> Result<String, TurnError> {
        let mut json = Json::encode(document).map_err(create_internal_error)?;
        mask_json(self.secrets(), &mut json);
        Ok(json.as_str().into())
    }
}

#[async_trait]
impl RoutingApi for TaskTurn {
    fn submit_report(&self, report: Report) -> Result<(), TurnError> {
        let (task, info) = (&self.context.task, self.pool.info());
        match report {
            Report::Quota(limits) => {
                self.usage.provider.record_rate_limits(limits, self.usage.get_start_time())
            }
            Report::Decision(decision) => {
                let decision = self.encode_masked(&decision)?;
                if task.lock().output.charge_bytes(decision.len(), info.max_output_bytes) {
                    self.agent().usage_tracker.log_decision(&task.header, &info.manifest.name, decision)?;
                }
            }
        }
        Ok(())
    }

    async fn list_candidates(
        &self,
        request: CandidateRequest,
        allowlist: BackendAllowlist<'_>,
    ) -> Result<CandidateList, TurnError> {
        let (table, caller) = (self.context.get_provider_table(), &self.context.task.header.caller);
        let limits = self.compute_budget_limits(request.max_cost_usd, request.max_output_tokens)?;
        let prompt_size =
            self.measure_prompt(if limits.has_budget() { table.max_history_turns() } else { 0 }).await?;
        self.agent()
            .usage_tracker
            .list_candidates(table, request, allowlist, caller, prompt_size, &limits)
            .await
    }

    async fn run_query(&self, query: Query, allowlist: BackendAllowlist<'_>) -> Result<String, TurnError> {
        let (tracker, table) = (&self.agent().usage_tracker, self.context.get_provider_table());
        let (snapshot, task) = (&self.context.snapshot, &self.context.task.header);
        match query {
            Query::Providers => {
                let mut providers = tracker.report_providers(table, allowlist, task).await?;
                providers
                    .iter_mut()
                    .for_each(|status| self.agent().complete_provider_status(snapshot, status));
                self.encode_masked(&providers)
            }
            Query::Spend { range, caller } => {
                let budgets = &snapshot.settings.budgets;
                self.encode_masked(
                    &tracker.report_spend(table, allowlist, task, budgets, (range, caller)).await?,
                )
            }
            Query::Estimate { input_tokens, output_tokens } => {
                self.encode_masked(&table.estimate_costs(allowlist, input_tokens, output_tokens))
            }
            Query::Calls(filter) => self.encode_masked(&tracker.list_calls(allowlist, task, filter).await?),
            Query::Decisions(filter) => self
                .encode_masked(&tracker.list_decisions(&self.pool.info().manifest.name, task, filter).await?),
            Query::Skills => self.encode_masked(&self.list_skills()),
        }
    }

    fn runs_programs(&self, backend: &str) -> bool {
        self.context.get_provider_table().get_backend(backend).is_some_and(|provider| provider.runs_programs)
    }
}
