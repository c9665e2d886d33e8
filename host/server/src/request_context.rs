//! Selects the agent of a request, and authenticates and rate-limits its caller.

use std::net::IpAddr;
use std::sync::Arc;

use a2a_host_domain::{Caller, Error, Text};
use a2a_host_protocol::AgentEndpoint;
use http::request::Parts;

use crate::auth::JWT_CALLER_PREFIX;
use crate::http::connection_limiter::get_source_address;
use crate::revocation::RevocationCheck;
use crate::state::{Agent, AgentRegistry, ServerSnapshot, ServerState};

/// Shared by the requests of one connection.
pub struct ConnectionInfo {
    pub agents: AgentRegistry,
    pub peer: IpAddr,
}

/// What is known about a request from its connection and path.
#[derive(Clone)]
pub struct RequestContext {
    pub snapshot: Arc<ServerSnapshot>,
    pub connection: Arc<ConnectionInfo>,
    /// The agent that the path names with `/agents/NAME`.
    pub path_agent: Option<Arc<Agent>>,
    /// The authorization revision. It is read before `snapshot`, so that no change is missed.
    auth_revision: u64,
}

pub struct AuthorizedCall<'a> {
    pub agent: &'a Arc<Agent>,
    pub caller: Caller,
}

impl RequestContext {
    pub fn new(connection: Arc<ConnectionInfo>, agent_name: Option<&str>) -> Self {
        let auth_revision = connection.agents.state.credentials.api_keys.revision.get();
        let snapshot = connection.agents.snapshot.load_full();
        let path_agent = agent_name.and_then(|name| snapshot.agents.get(name)).cloned();
        Self { snapshot, connection, path_agent, auth_revision }
    }

    pub fn state(&self) -> &ServerState {
        &self.connection.agents.state
    }

    /// The agent that the path names, or else all agents.
    pub fn list_candidate_agents(&self) -> impl Iterator<Item = &Arc<Agent>> {
        let all_agents = self.path_agent.is_none().then(|| self.snapshot.agents.values());
        self.path_agent.iter().chain(all_agents.into_iter().flatten())
    }

    /// The errors do not list the agents, because only the operator may disclose their names.
    pub fn select_agent(&self, tenant: Option<&str>) -> Result<&Arc<Agent>, Error> {
        let mut matching =
            self.list_candidate_agents().filter(|agent| tenant.is_none_or(|tenant| agent.name == tenant));
        match (matching.next(), matching.next()) {
            (Some(agent), None) => Ok(agent),
            (None, _) => Err(Error::InvalidParams("The tenant names no agent at this address".into())),
            (Some(_), Some(_)) => Err(Error::InvalidParams(
                "This host serves several agents: put /agents/NAME before the path, or send NAME as the tenant"
                    .into(),
            )),
        }
    }

    pub async fn authenticate(&self, agent: &Agent, head: &Parts) -> Result<Caller, Error> {
        agent.authenticator.authenticate(&head.headers, &agent.name, &self.state().credentials).await
    }

    /// Returns the caller's name if any candidate agent accepts the credential. The tenant is in the body, so
    /// no stricter check is possible before the body is read.
    pub async fn authenticate_with_any_agent(&self, head: &Parts) -> Result<Text, Error> {
        let mut result = Ok(Text::default());
        for agent in self.list_candidate_agents() {
            result = self.authenticate(agent, head).await.map(|caller| caller.name);
            if result.is_ok() {
                break;
            }
        }
        result.map_err(|error| self.count_authentication_failure(error))
    }

    /// Selects the agent, authenticates the caller, and applies the caller's rate limit.
    pub async fn authorize(&self, head: &Parts, tenant: Option<&str>) -> Result<AuthorizedCall<'_>, Error> {
        let agent = self.select_agent(tenant).map_err(|error| self.count_authentication_failure(error))?;
        let caller =
            self.authenticate(agent, head).await.map_err(|error| self.count_authentication_failure(error))?;
        agent.rate_limiter.try_acquire(&caller.name)?;
        Ok(AuthorizedCall { agent, caller })
    }

    /// Fails if the credential of `call` has since been revoked or has expired.
    pub fn reauthorize(&self, head: &Parts, call: &AuthorizedCall<'_>) -> Result<(), Error> {
        let can_expire = call.caller.name.starts_with(JWT_CALLER_PREFIX);
        if !can_expire && self.state().credentials.api_keys.revision.get() == self.auth_revision {
            return Ok(());
        }
        self.create_revocation_check(head, call).check()
    }

    pub fn create_revocation_check(&self, head: &Parts, call: &AuthorizedCall<'_>) -> RevocationCheck {
        RevocationCheck {
            agents: self.connection.agents.clone(),
            agent: call.agent.clone(),
            caller: call.caller.name.clone(),
            credential: call.agent.authenticator.get_credential(&head.headers, &call.caller),
            requires_operator: false,
        }
    }

    /// Applies the per-address rate limit for requests without a valid key.
    pub fn rate_limit_keyless(&self) -> Result<(), Error> {
        self.snapshot
            .keyless_rate_limiter
            .try_acquire(&get_source_address(self.connection.peer).to_string().into())
    }

    /// Counts a failed authentication, and returns the rate limit's error in place of `error` once it is
    /// exceeded. Successes are not counted, so an unauthenticated client cannot block a caller that shares
    /// its address.
    pub fn count_authentication_failure(&self, error: Error) -> Error {
        self.rate_limit_keyless().err().unwrap_or(error)
    }

    /// The address that `agent`'s card advertises to this request's client.
    pub fn get_endpoint(&self, head: &Parts, agent: &Agent) -> AgentEndpoint {
        let (signer, resolver) = (agent.cards.signer.clone(), &self.snapshot.base_url_resolver);
        // A signed card ignores the request's headers, or any client could get a signed card for its own
        // server.
        let mut base_url = if signer.is_some() {
            resolver.get_fixed_url().into()
        } else {
            resolver.resolve(head, self.snapshot.host_policy.parse_forwarded(head, self.connection.peer))
        };
        let has_several_agents = self.snapshot.agents.len() > 1;
        if has_several_agents || self.path_agent.is_some() {
            base_url.extend(["/agents/", &agent.name]);
        }
        AgentEndpoint {
            base_url,
            tenant: has_several_agents.then(|| agent.name.clone()),
            authenticated: !self.state().listener.no_auth,
            signer,
        }
    }
}
