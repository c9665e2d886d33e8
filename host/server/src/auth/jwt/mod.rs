//! Verifies JWTs against the issuer's published key set (JWKS).

mod claims;
mod signature;

use std::sync::Arc;
use std::time::Duration;

use a2a_host_config::JwtSettings;
use a2a_host_domain::{Error, Text};
use a2a_host_egress::{BoxError, Client, Origin, Policy, format_error_chain, full_body};
use arc_swap::ArcSwapOption;
use bytes::Bytes;
use foldhash::HashMap;
use http::{Request, Uri};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use self::claims::check_settings;
pub use self::claims::{create_expired_error, get_time_until};
pub use self::signature::Token;
use self::signature::VerificationKey;
use crate::digest::Sha256Digest;
use crate::error::ServerError;
use crate::http::host_policy::is_loopback;

/// The prefix of every JWT caller's name. No API key's name has it.
pub const JWT_CALLER_PREFIX: &str = "jwt:";

/// A key set older than this is fetched again, in the background.
const KEY_SET_REFRESH_AGE: Duration = Duration::from_secs(300);
/// While the issuer is unavailable, a key set is used until it is this old.
const KEY_SET_MAX_AGE: Duration = Duration::from_secs(3600);
/// Any client can send a token with an unknown key id, so fetches are rate-limited.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_KEY_SET_BYTES: usize = 1 << 20;
const MAX_CACHED_TOKENS: usize = 4096;

pub struct JwtVerifier {
    settings: JwtSettings,
    /// Precedes the subject in a caller's name, because a subject is unique only within its issuer.
    caller_prefix: String,
    url: Uri,
    client: Client,
    key_set: ArcSwapOption<KeySet>,
    /// When the last fetch ended. It is locked during a fetch.
    last_fetch: tokio::sync::Mutex<Option<Instant>>,
}

struct KeySet {
    keys: Vec<VerificationKey>,
    fetched_at: Instant,
    /// The caller and expiry of each verified token. Verifying a signature takes as long as several requests.
    verified_tokens: Mutex<HashMap<Sha256Digest, (Text, f64)>>,
}

impl JwtVerifier {
    pub fn new(settings: &JwtSettings) -> Result<Self, ServerError> {
        check_settings(settings)?;
        let create_url_error = |reason: String| ServerError::invalid_setting("auth.jwt.jwksUrl", reason);
        let url: Uri =
            settings.jwks_url.parse().map_err(|cause| create_url_error(format!("not a URL: {cause}")))?;
        let origin = Origin::from_uri(&url).map_err(|cause| create_url_error(cause.to_string()))?;
        if !origin.is_https() && !url.host().is_some_and(is_loopback) {
            return Err(create_url_error("must be https, unless it is on this machine".into()));
        }
        let client = Client::new(Policy::from_origins([]).with_trusted_origins([origin]));
        let (key_set, last_fetch) = Default::default();
        let caller_prefix = format!("{JWT_CALLER_PREFIX}{}#", settings.issuer.replace('#', "%23"));
        Ok(Self { settings: settings.clone(), caller_prefix, url, client, key_set, last_fetch })
    }

    pub fn settings(&self) -> &JwtSettings {
        &self.settings
    }

    /// Whether `caller` is the name of a subject of this issuer.
    pub fn is_issuer_of(&self, caller: &str) -> bool {
        caller.starts_with(&self.caller_prefix)
    }

    pub async fn verify_token(self: &Arc<Self>, token: &[u8], digest: Sha256Digest) -> Result<Text, Error> {
        let cached_keys = self.get_usable_key_set();
        if let Some(cached_keys) = &cached_keys {
            if cached_keys.fetched_at.elapsed() > KEY_SET_REFRESH_AGE && self.is_fetch_due() {
                tokio::spawn(self.clone().refresh());
            }
            if let Some((name, expiry)) = cached_keys.verified_tokens.lock().get(&digest)
                && !get_time_until(*expiry).is_zero()
            {
                return Ok(name.clone());
            }
        }
        let token = Token::parse(token)?;
        let key_set =
            match cached_keys.filter(|cached_keys| cached_keys.list_keys_for(&token).next().is_some()) {
                Some(cached_keys) => cached_keys,
                None => {
                    // Spawned, so that a client that disconnects cannot cancel the fetch.
                    tokio::spawn(self.clone().refresh()).await.ok();
                    self.get_usable_key_set()
                        .ok_or_else(|| Error::Unavailable("The token's issuer cannot be reached".into()))?
                }
            };
        key_set.verify_signature(&token)?;
        let subject = token.claims.validate(&self.settings)?;
        let name = Text::from(format!("{}{subject}", self.caller_prefix));
        let mut verified_tokens = key_set.verified_tokens.lock();
        if verified_tokens.len() >= MAX_CACHED_TOKENS {
            verified_tokens.clear();
        }
        verified_tokens.insert(digest, (name.clone(), token.claims.get_expiry()));
        Ok(name)
    }

    /// Checks `token` once against the issuer's current keys, and completes only if they reject it.
    /// An issuer's outage does not end a stream.
    pub async fn wait_for_withdrawal(self: Arc<Self>, token: &[u8]) -> Error {
        match self.verify_token(token, Sha256Digest::compute(token)).await {
            Ok(_) | Err(Error::Unavailable(_)) => std::future::pending().await,
            Err(error) => error,
        }
    }

    fn get_usable_key_set(&self) -> Option<Arc<KeySet>> {
        self.key_set.load_full().filter(|cached_keys| cached_keys.fetched_at.elapsed() < KEY_SET_MAX_AGE)
    }

    fn is_fetch_due(&self) -> bool {
        self.last_fetch.try_lock().is_ok_and(|last| has_fetch_interval_elapsed(*last))
    }

    async fn refresh(self: Arc<Self>) {
        let mut last_fetch = self.last_fetch.lock().await;
        if !has_fetch_interval_elapsed(*last_fetch) {
            return;
        }
        let result = tokio::time::timeout(FETCH_TIMEOUT, self.fetch_keys()).await;
        match result.unwrap_or_else(|timeout| Err(timeout.into())) {
            Ok(keys) => {
                let key_set = KeySet { keys, fetched_at: Instant::now(), verified_tokens: Mutex::default() };
                self.key_set.store(Some(Arc::new(key_set)));
            }
            Err(error) => tracing::warn!("Cannot fetch auth.jwt.jwksUrl: {}", format_error_chain(&*error)),
        }
        *last_fetch = Some(Instant::now());
    }

    async fn fetch_keys(&self) -> Result<Vec<VerificationKey>, BoxError> {
        #[derive(Deserialize)]
        struct JwkSet {
            keys: Vec<Value>,
        }
        let request = Request::get(&self.url).header("accept", "application/json");
        let request = request.header("user-agent", "a2a-host").body(full_body(Bytes::new()))?;
        let response = self.client.send(request).await?;
        if !response.status().is_success() {
            return Err(format!("the issuer responded with status {}", response.status()).into());
        }
        let body =
            axum::body::to_bytes(axum::body::Body::new(response.into_body()), MAX_KEY_SET_BYTES).await?;
        let jwk_set: JwkSet = serde_json::from_slice(&body)?;
        // RFC 7517 requires ignoring keys that are not understood.
        let keys = jwk_set.keys.into_iter().filter_map(VerificationKey::from_jwk);
        Ok(keys.collect())
    }
}

impl KeySet {
    fn list_keys_for(&self, token: &Token<'_>) -> impl Iterator<Item = &VerificationKey> {
        self.keys.iter().filter(|key| token.header.kid.is_none() || key.id == token.header.kid)
    }

    fn verify_signature(&self, token: &Token<'_>) -> Result<(), Error> {
        let mut result = Err(create_invalid_token_error("it is not signed by a key of the issuer"));
        for key in self.list_keys_for(token) {
            result = result.or_else(|_| key.verify_signature(token));
        }
        result
    }
}

fn has_fetch_interval_elapsed(last_fetch: Option<Instant>) -> bool {
    last_fetch.is_none_or(|last| last.elapsed() >= MIN_FETCH_INTERVAL)
}

fn create_invalid_token_error(reason: &str) -> Error {
    Error::Unauthenticated(format!("The token is not valid: {reason}"))
}

#[cfg(test)]
mod tests {
    use a2a_host_test_support::{MockResponse, MockServer, json, wait_until};

    use super::*;

    /// The token that [`build_verifier_with_cached_token`] caches. Its header is `{"alg":"ES256"}`.
    const TOKEN: &[u8] = b"eyJhbGciOiJFUzI1NiJ9.e30.c2ln";

    fn build_verifier_with_cached_token(issuer: &MockServer) -> Arc<JwtVerifier> {
        let settings =
            json!({"jwksUrl": issuer.url(), "issuer": "issuer", "audience": "agent", "subjects": ["ada"]});
        let verifier = JwtVerifier::new(&serde_json::from_value(settings).unwrap()).unwrap();
        let verified_tokens =
            Mutex::new([(Sha256Digest::compute(TOKEN), ("jwt:ada".into(), f64::MAX))].into_iter().collect());
        verifier.key_set.store(Some(Arc::new(KeySet {
            keys: Vec::new(),
            fetched_at: Instant::now(),
            verified_tokens,
        })));
        Arc::new(verifier)
    }

    async fn verify_test_token(verifier: &Arc<JwtVerifier>) -> Result<Text, Error> {
        verifier.verify_token(TOKEN, Sha256Digest::compute(TOKEN)).await
    }

    async fn advance_clock(time: Duration) {
        tokio::time::pause();
        tokio::time::advance(time).await;
        tokio::time::resume();
    }

    #[tokio::test]
    async fn withdrawn_key_is_rejected_after_refresh() {
        let issuer = MockServer::start_with([MockResponse::from_json(&json!({"keys": []}))]).await;
        let verifier = build_verifier_with_cached_token(&issuer);
        assert_eq!(verify_test_token(&verifier).await.unwrap(), "jwt:ada");
        advance_clock(KEY_SET_REFRESH_AGE).await;
        let error =
            wait_until("a verification error", async || verify_test_token(&verifier).await.err()).await;
        std::assert_matches!(error, Error::Unauthenticated(_));
    }

    #[tokio::test]
    async fn stale_key_set_is_used_during_an_outage_until_its_max_age() {
        let issuer = MockServer::start_with([MockResponse::from_status(500)]).await;
        let verifier = build_verifier_with_cached_token(&issuer);
        advance_clock(KEY_SET_REFRESH_AGE).await;
        verifier.clone().refresh().await;
        assert_eq!(
            (issuer.list_requests().len(), verify_test_token(&verifier).await),
            (1, Ok("jwt:ada".into()))
        );
        advance_clock(KEY_SET_MAX_AGE).await;
        std::assert_matches!(verify_test_token(&verifier).await, Err(Error::Unavailable(_)));
    }
}
