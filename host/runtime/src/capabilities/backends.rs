//! The `backends` interface: reads other backends' statistics, and delegates the turn to one.

use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_domain::routing::{
    Availability, BackendAllowlist, Candidate, CandidateList, CandidateRequest, RoutingApi,
};
use wasmtime::component::Resource;

use super::{HostState, InstanceCapabilities};
use crate::bindings::backends::{self as wit, Host};
use crate::bindings::streaming::Turn;
use crate::bindings::{HostResult, lift_document};
use crate::permission::Permission;

tokio::task_local! {
    /// Whether any delegation in the chain that leads to the running backend relied on a grant of `*`.
    static CHAIN_USES_WILDCARD: bool;
}

impl InstanceCapabilities {
    fn deny_backend(&self, backend: String) -> TurnError {
        let message = format!("The plugin may not use the backend {backend}.");
        self.logger.log_denial(&Permission::Backend(backend));
        TurnError::new(TurnErrorKind::Denied, message)
    }

    fn authorize_routing<'a>(
        &self,
        api: Option<&'a dyn RoutingApi>,
    ) -> Result<&'a dyn RoutingApi, TurnError> {
        if self.backends.is_empty() {
            return Err(self.deny_backend(BackendAllowlist::WILDCARD.into()));
        }
        api.ok_or_else(|| TurnError::new(TurnErrorKind::Unavailable, "There are no other backends here."))
    }
}

impl Host for HostState {
    async fn get_lineup(&mut self, request: wit::LineupRequest) -> HostResult<wit::Lineup> {
        let (turn, capabilities) = (self.get_turn()?, &self.capabilities);
        let wit::LineupRequest { targets, rotation, max_cost_usd, max_output_tokens } = request;
        let request = CandidateRequest { targets, rotation, max_cost_usd, max_output_tokens };
        let result = async {
            let api = capabilities.authorize_routing(turn.routing_api())?;
            let CandidateList { candidates, ticket, time } =
                api.list_candidates(request, BackendAllowlist(&capabilities.backends)).await?;
            Ok(wit::Lineup {
                candidates: candidates.into_iter().map(lower_candidate).collect(),
                ticket,
                time,
            })
        };
        Ok(result.await)
    }

    async fn query(&mut self, request: String) -> HostResult<String> {
        let (turn, capabilities) = (self.get_turn()?, &self.capabilities);
        let result = async {
            let api = capabilities.authorize_routing(turn.routing_api())?;
            let query = lift_document("the query", request)?;
            Ok(api.run_query(query, BackendAllowlist(&capabilities.backends)).await?)
        };
        Ok(result.await)
    }

    async fn delegate(
        &mut self,
        backend: String,
        _: Resource<Turn>,
        overrides: String,
    ) -> HostResult<String> {
        let (turn, capabilities) = (self.get_turn()?.clone(), &self.capabilities);
        let runs_programs = turn.routing_api().is_some_and(|api| api.runs_programs(&backend));
        let allowlist = BackendAllowlist(&capabilities.backends);
        let is_granted_by_name =
            allowlist.can_use(&backend, true) && !capabilities.wildcard_backends.contains(&backend);
        if !allowlist.can_view(&backend) || (runs_programs && !is_granted_by_name) {
            return Ok(Err(capabilities.deny_backend(backend).into()));
        }
        let chain_uses_wildcard = CHAIN_USES_WILDCARD.try_with(|value| *value).unwrap_or_default();
        if runs_programs && chain_uses_wildcard {
            let message = format!(
                "The backend {backend} runs programs, and this turn was delegated under a grant of backend=*."
            );
            return Ok(Err(TurnError::new(TurnErrorKind::Denied, message).into()));
        }
        // The delegate runs in its own task, which is aborted with this call, so that its work is neither on
        // this guest's stack nor counted against this guest's CPU time.
        let delegation =
            async move { turn.delegate(&backend, lift_document("the overrides", overrides)?).await };
        let delegation = CHAIN_USES_WILDCARD.scope(chain_uses_wildcard || !is_granted_by_name, delegation);
        Ok(match wasmtime_wasi::runtime::spawn(delegation).await {
            Ok(delegated) => Ok(serde_json::to_string(&delegated)?),
            Err(error) => Err(error.into()),
        })
    }
}

fn lower_candidate(candidate: Candidate) -> wit::Candidate {
    wit::Candidate {
        backend: candidate.backend.into(),
        model: candidate.model.map(String::from),
        standing: match candidate.standing {
            Availability::Ready => wit::Standing::Ready,
            Availability::Probe => wit::Standing::Probe,
            Availability::Open => wit::Standing::Open,
            Availability::Cooling => wit::Standing::Cooling,
            Availability::Exhausted => wit::Standing::Exhausted,
            Availability::Unbounded => wit::Standing::Unbounded,
            Availability::OverBudget => wit::Standing::OverBudget,
            Availability::Missing => wit::Standing::Missing,
        },
        retry_after_ms: candidate.retry_after_ms,
        quota_left: candidate.quota_left,
        estimate_usd: candidate.estimate_usd,
        latency_ms: candidate.latency_ms,
        quality: candidate.quality,
        tier: candidate.tier,
        requests: candidate.requests,
        last_good: candidate.last_good,
    }
}
