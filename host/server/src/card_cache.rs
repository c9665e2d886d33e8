//! Caches one agent's encoded public card until the agent is reloaded, and handles conditional requests.

use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use a2a_host_config::Settings;
use a2a_host_domain::Error;
use a2a_host_engine::AgentSnapshot;
use a2a_host_protocol::{AgentEndpoint, CardFormat, CardSource, Signer};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use foldhash::HashMap;
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};
use httpdate::HttpDate;
use parking_lot::Mutex;

use crate::compat::omniroute;
use crate::digest::Sha256Digest;
use crate::error::ServerError;

/// Short, because a reload changes the card. Revalidation costs only a 304 response.
pub const CACHE_CONTROL: &str = "public, max-age=60";

/// The base URL depends on request headers, so the cache needs a bound.
const MAX_CACHED_CARDS: usize = 32;

pub struct CardCache {
    pub signer: Option<Arc<Signer>>,
    generation: Mutex<CardCacheGeneration>,
}

/// The cards of one agent snapshot.
struct CardCacheGeneration {
    /// Weak, so that it does not keep replaced plugins loaded.
    snapshot: Weak<AgentSnapshot>,
    created_at: SystemTime,
    cards: HashMap<(String, CardFormat), CachedCard>,
}

#[derive(Clone)]
struct CachedCard {
    bytes: Bytes,
    etag: String,
    modified: HttpDate,
}

impl CardCacheGeneration {
    fn new(snapshot: Weak<AgentSnapshot>) -> Self {
        Self { snapshot, created_at: SystemTime::now(), cards: HashMap::default() }
    }
}

impl CardCache {
    pub fn new(settings: &Settings) -> Result<Self, ServerError> {
        Ok(Self {
            signer: load_signer(settings)?,
            generation: Mutex::new(CardCacheGeneration::new(Weak::new())),
        })
    }

    pub fn create_response(
        &self,
        snapshot: &Arc<AgentSnapshot>,
        endpoint: &AgentEndpoint,
        format: CardFormat,
        head: &Parts,
    ) -> Result<Response, Error> {
        let card = self.get_or_build_card(snapshot, endpoint, format)?;
        // HTTP dates have a resolution of one second, so the card could still change within the current
        // second.
        let modified = card.modified.min((SystemTime::now() - Duration::from_secs(1)).into());
        let validators = [(header::ETAG, card.etag.clone()), (header::LAST_MODIFIED, modified.to_string())];
        let cache_control =
            if format == CardFormat::OmniRoute { omniroute::CARD_CACHE_CONTROL } else { CACHE_CONTROL };
        let cache_headers = [(header::CACHE_CONTROL, cache_control), (header::VARY, "A2A-Version")];
        Ok(if card.matches_validators(&head.headers) {
            (StatusCode::NOT_MODIFIED, validators, cache_headers).into_response()
        } else {
            (validators, cache_headers, [(header::CONTENT_TYPE, "application/json")], card.bytes)
                .into_response()
        })
    }

    fn get_or_build_card(
        &self,
        snapshot: &Arc<AgentSnapshot>,
        endpoint: &AgentEndpoint,
        format: CardFormat,
    ) -> Result<CachedCard, Error> {
        let mut generation = self.generation.lock();
        if generation.snapshot.as_ptr() != Arc::as_ptr(snapshot) {
            *generation = CardCacheGeneration::new(Arc::downgrade(snapshot));
        }
        let key = (endpoint.base_url.clone(), format);
        if let Some(card) = generation.cards.get(&key) {
            return Ok(card.clone());
        }
        let bytes = Bytes::from(
            CardSource::new(&snapshot.settings, &snapshot.backend_set, endpoint).build(format)?.to_string(),
        );
        let etag = format!("\"{:.32}\"", String::from(Sha256Digest::compute(&bytes)));
        let card = CachedCard { bytes, etag, modified: generation.created_at.into() };
        if generation.cards.len() >= MAX_CACHED_CARDS {
            generation.cards.clear();
        }
        generation.cards.insert(key, card.clone());
        Ok(card)
    }
}

impl CachedCard {
    fn matches_validators(&self, request: &HeaderMap) -> bool {
        let get_header = |name| request.get(name).and_then(|value| value.to_str().ok());
        if let Some(tags) = get_header(header::IF_NONE_MATCH) {
            return tags == "*"
                || tags.split(',').any(|tag| tag.trim().trim_start_matches("W/") == self.etag);
        }
        let since = get_header(header::IF_MODIFIED_SINCE).and_then(|date| date.parse::<HttpDate>().ok());
        since.is_some_and(|since| since >= self.modified)
    }
}

fn load_signer(settings: &Settings) -> Result<Option<Arc<Signer>>, ServerError> {
    let Some(signing) = &settings.agent_card.signing else { return Ok(None) };
    let server = &settings.server;
    let has_other_address = !server.trust_proxy.is_empty()
        || !server.allowed_hosts.is_empty()
        || server
            .get_unbracketed_hostname()
            .parse::<std::net::IpAddr>()
            .is_ok_and(|address| address.is_unspecified());
    if has_other_address && server.public_url.is_none() && server.advertise_host.is_none() {
        return Err(ServerError::invalid_setting(
            "agentCard.signing",
            "set server.publicUrl too, because a signed card never takes its address from a request",
        ));
    }
    let create_key_error = |cause: &dyn std::fmt::Display| match &signing.key_file {
        Some(file) => {
            ServerError::invalid_setting("agentCard.signing.keyFile", format!("{}: {cause}", file.display()))
        }
        None => ServerError::invalid_setting("agentCard.signing", cause),
    };
    let file_text = signing
        .key_file
        .as_ref()
        .map(std::fs::read_to_string)
        .transpose()
        .map_err(|cause| create_key_error(&cause))?;
    let text = file_text.as_deref().or(signing.key.as_deref()).unwrap_or_default();
    let mut signer = Signer::from_jwk(text).map_err(|cause| create_key_error(&cause))?;
    if let Some(id) = &signing.key_id {
        signer.set_key_id(id);
    }
    Ok(Some(Arc::new(signer)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn signing_is_rejected_for_an_unspecified_address() {
        let key = Signer::generate_jwk().unwrap();
        for (hostname, is_rejected) in [("0.0.0.0", true), ("::", true), ("[::]", true), ("[::1]", false)] {
            let settings = json!({"server": {"hostname": hostname}, "agentCard": {"signing": {"key": key}}});
            assert_eq!(
                load_signer(&serde_json::from_value(settings).unwrap()).is_err(),
                is_rejected,
                "{hostname}"
            );
        }
    }
}
