//! Detects that a request's credential is no longer valid. A stream or a blocking send can outlast its key by
//! hours.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::{Error, Text};
use a2a_host_engine::Interruption;
use tokio::time::timeout;

use crate::auth::{Credential, create_expired_error, get_time_until};
use crate::state::{Agent, AgentRegistry};

/// Sessions expire and issuers withdraw keys without a revision, so a stream is also checked periodically.
const RECHECK_INTERVAL: Duration = Duration::from_mins(1);

/// The credential of one authorized request.
pub struct RevocationCheck {
    pub agents: AgentRegistry,
    pub agent: Arc<Agent>,
    pub caller: Text,
    pub credential: Credential,
    /// Set if the request reads another caller's task.
    pub requires_operator: bool,
}

impl RevocationCheck {
    /// An agent that was removed from the configuration finishes its tasks with its last authorization
    /// settings.
    fn get_current_agent(&self) -> Arc<Agent> {
        let snapshot = self.agents.snapshot.load();
        let current = snapshot.agents.values().find(|agent| Arc::ptr_eq(&agent.engine, &self.agent.engine));
        current.unwrap_or(&self.agent).clone()
    }

    pub fn check(&self) -> Result<(), Error> {
        let agent = self.get_current_agent();
        let caller = agent.authenticator.reauthorize(
            &self.caller,
            &self.credential,
            &agent.name,
            &self.agents.state.credentials,
        )?;
        if self.requires_operator && !caller.operator {
            return Err(Error::Forbidden("The caller is no longer an operator of this agent".into()));
        }
        Ok(())
    }

    /// Completes as soon as [`Self::check`] would fail.
    pub fn into_interruption(self) -> Interruption {
        Box::pin(self.wait_for_revocation())
    }

    async fn wait_for_revocation(self) -> Error {
        let expiry = self.credential.get_stream_expiry();
        loop {
            let revision = self.agents.state.credentials.api_keys.revision.wait_for_change();
            let remaining = expiry.map_or(RECHECK_INTERVAL, get_time_until);
            if remaining.is_zero() {
                return create_expired_error();
            }
            if let Err(error) = self.check() {
                return error;
            }
            let signature_error = async {
                let verifier = self.get_current_agent().authenticator.get_verifier();
                match (verifier, &self.credential) {
                    (Some(verifier), Credential::Jwt(token)) => {
                        Box::pin(verifier.wait_for_withdrawal(token)).await
                    }
                    _ => std::future::pending().await,
                }
            };
            // Concurrently, so that a slow issuer cannot delay the expiry or a revision.
            tokio::select! {
                _ = timeout(remaining.min(RECHECK_INTERVAL), revision) => {}
                error = signature_error => return error,
            }
        }
    }
}
