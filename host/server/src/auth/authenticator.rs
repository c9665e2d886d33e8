//! Authenticates the callers of one agent.

use std::sync::Arc;

use a2a_host_config::AuthSettings;
use a2a_host_domain::{Caller, Error, Text};
use foldhash::HashMap;
use http::HeaderMap;
use http::header::AUTHORIZATION;

use super::api_key_cache::ApiKeyCache;
use super::jwt::{JWT_CALLER_PREFIX, JwtVerifier, Token};
use super::sessions::SessionStore;
use crate::compat::omniroute;
use crate::digest::Sha256Digest;
use crate::error::ServerError;
use crate::keys::{ANONYMOUS_CALLER, KEY_PREFIX, KeyError};

/// The credentials that are not part of an agent's configuration.
pub struct HostCredentials {
    pub api_keys: ApiKeyCache,
    pub sessions: SessionStore,
    /// `--no-auth`
    pub allows_anonymous: bool,
}

/// The credential of a request, retained so that it can be checked again.
pub enum Credential {
    Anonymous,
    Key(Sha256Digest),
    Jwt(Box<[u8]>),
}

impl Credential {
    /// When a stream that opens now must end, in seconds since the Unix epoch.
    pub fn get_stream_expiry(&self) -> Option<f64> {
        let Self::Jwt(token) = self else { return None };
        Some(Token::parse(token).ok()?.claims.get_stream_expiry())
    }
}

pub struct Authenticator {
    configured_keys: HashMap<Sha256Digest, Text>,
    operators: Vec<String>,
    jwt: Option<Arc<JwtVerifier>>,
}

impl Authenticator {
    /// Reuses the JWT verifier of `previous`, with its fetched keys, if the settings are unchanged.
    pub fn new(settings: &AuthSettings, previous: Option<&Self>) -> Result<Self, ServerError> {
        let is_reserved = |name: &&String| *name == ANONYMOUS_CALLER || name.starts_with(JWT_CALLER_PREFIX);
        if let Some(name) = settings.keys.keys().find(is_reserved) {
            return Err(ServerError::invalid_setting("auth.keys", KeyError::Reserved(name.clone())));
        }
        let configured_keys =
            settings.keys.iter().map(|(name, key)| (Sha256Digest::compute(key), name.into())).collect();
        let previous_verifier = previous.and_then(|previous| previous.jwt.clone());
        let jwt = match (&settings.jwt, previous_verifier) {
            (Some(jwt_settings), Some(previous_verifier)) if previous_verifier.settings() == jwt_settings => {
                Some(previous_verifier)
            }
            (Some(jwt_settings), _) => Some(Arc::new(JwtVerifier::new(jwt_settings)?)),
            (None, _) => None,
        };
        let is_unmatchable = |name: &&String| {
            name.starts_with(JWT_CALLER_PREFIX) && !jwt.as_ref().is_some_and(|jwt| jwt.is_issuer_of(name))
        };
        if let Some(name) = settings.operators.iter().find(is_unmatchable) {
            let expected_format = format!("{JWT_CALLER_PREFIX}ISSUER#SUBJECT, with the issuer of auth.jwt");
            return Err(ServerError::invalid_setting(
                "auth.operators",
                format!("write {name:?} as {expected_format}"),
            ));
        }
        Ok(Self { configured_keys, operators: settings.operators.clone(), jwt })
    }

    pub async fn authenticate(
        &self,
        headers: &HeaderMap,
        agent: &str,
        host: &HostCredentials,
    ) -> Result<Caller, Error> {
        let result = match self.extract_token(headers) {
            Some(token) => self.authenticate_token(token, agent, host).await,
            None => {
                Err(Error::Unauthenticated("Send a key in the header `Authorization: Bearer KEY`".into()))
            }
        };
        let caller = match result {
            Err(Error::Unauthenticated(_)) if host.allows_anonymous => {
                create_non_operator(ANONYMOUS_CALLER.into())
            }
            result => result?,
        };
        Ok(self.apply_operators(caller))
    }

    fn apply_operators(&self, mut caller: Caller) -> Caller {
        caller.operator |= self.operators.iter().any(|name| *name == caller.name);
        caller
    }

    /// The credential in `headers` with which `caller` was authenticated.
    pub fn get_credential(&self, headers: &HeaderMap, caller: &Caller) -> Credential {
        match self.extract_token(headers).filter(|_| caller.name != ANONYMOUS_CALLER) {
            None => Credential::Anonymous,
            Some(token) if caller.name.starts_with(JWT_CALLER_PREFIX) => Credential::Jwt(token.into()),
            Some(key) => Credential::Key(Sha256Digest::compute(key)),
        }
    }

    pub fn get_verifier(&self) -> Option<Arc<JwtVerifier>> {
        self.jwt.clone()
    }

    /// The current permissions of the caller `name`, who was authenticated earlier, possibly under other
    /// settings.
    pub fn reauthorize(
        &self,
        name: &Text,
        credential: &Credential,
        agent: &str,
        host: &HostCredentials,
    ) -> Result<Caller, Error> {
        let caller = match (credential, &self.jwt) {
            (Credential::Anonymous, _) => Some(create_non_operator(name.clone())),
            (Credential::Key(key), _) => {
                self.find_key_holder(key, agent, host).filter(|holder| holder.name == *name)
            }
            (Credential::Jwt(token), Some(jwt)) if jwt.is_issuer_of(name) => {
                // The signature was verified when the request began.
                Token::parse(token)?.claims.validate(jwt.settings())?;
                Some(create_non_operator(name.clone()))
            }
            (Credential::Jwt(_), _) => None,
        };
        let create_revoked_error =
            || Error::Unauthenticated("The key of this call is no longer valid for this agent".into());
        caller.map(|caller| self.apply_operators(caller)).ok_or_else(create_revoked_error)
    }

    fn extract_token<'a>(&self, headers: &'a HeaderMap) -> Option<&'a [u8]> {
        let authorization = headers.get(AUTHORIZATION)?.as_bytes();
        let is_valid_without_scheme = |key: &&[u8]| {
            self.configured_keys
                .get(&Sha256Digest::compute(key))
                .is_some_and(|name| name == omniroute::CALLER_NAME)
        };
        parse_bearer_token(authorization).or_else(|| Some(authorization).filter(is_valid_without_scheme))
    }

    fn find_key_holder(&self, key: &Sha256Digest, agent: &str, host: &HostCredentials) -> Option<Caller> {
        let configured_caller = self.configured_keys.get(key).cloned().map(create_non_operator);
        configured_caller
            .or_else(|| host.api_keys.find(key, agent, !self.configured_keys.is_empty()))
            .or_else(|| host.sessions.find(key))
    }

    async fn authenticate_token(
        &self,
        token: &[u8],
        agent: &str,
        host: &HostCredentials,
    ) -> Result<Caller, Error> {
        let digest = Sha256Digest::compute(token);
        if let Some(caller) = self.find_key_holder(&digest, agent, host) {
            return Ok(caller);
        }
        if let Some(jwt) = self.jwt.as_ref().filter(|_| token.contains(&b'.')) {
            // Boxed to keep every request's future small.
            return Box::pin(jwt.verify_token(token, digest)).await.map(create_non_operator);
        }
        // A new key must be valid immediately.
        if token.starts_with(KEY_PREFIX.as_bytes()) {
            Box::pin(host.api_keys.refresh_coalesced()).await;
        }
        self.find_key_holder(&digest, agent, host)
            .ok_or_else(|| Error::Unauthenticated("The key is not valid for this agent".into()))
    }
}

fn create_non_operator(name: Text) -> Caller {
    Caller { name, operator: false }
}

pub fn parse_bearer_token(authorization: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = authorization.split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}
