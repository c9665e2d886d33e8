//! The public agent card, and the key that verifies its signatures.

use a2a_host_protocol::CardFormat;
use axum::Extension;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{HeaderValue, header};

use crate::card_cache::CACHE_CONTROL;
use crate::compat::omniroute;
use crate::http::forwarded::FORWARDED_HEADERS;
use crate::http::responses::{create_not_found, encode_error};
use crate::request_context::RequestContext;

pub const CARD_PATH: &str = "/.well-known/agent-card.json";

pub async fn get_card(Extension(context): Extension<RequestContext>, head: Parts) -> Response {
    if let Err(error) = context.rate_limit_keyless() {
        return encode_error(&head, error);
    }
    let Ok(agent) = context.select_agent(None) else {
        return create_not_found(&format!(
            "This host serves several agents, each with a card at /agents/NAME{CARD_PATH}"
        ));
    };
    let snapshot = agent.engine.get_snapshot();
    let format = match head.uri.path() {
        omniroute::CARD_PATH => CardFormat::OmniRoute,
        _ => CardFormat::from_request(&head, &snapshot.settings),
    };
    let result = agent.cards.create_response(&snapshot, &context.get_endpoint(&head, agent), format, &head);
    let mut response = result.unwrap_or_else(|error| encode_error(&head, error));
    if context.snapshot.host_policy.trusts_proxies() {
        response.headers_mut().append(header::VARY, HeaderValue::from_static(FORWARDED_HEADERS));
    }
    response
}

pub async fn get_jwks(Extension(context): Extension<RequestContext>) -> Response {
    let Some(signer) = context.select_agent(None).ok().and_then(|agent| agent.cards.signer.as_ref()) else {
        return create_not_found("No card is signed at this address");
    };
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, CACHE_CONTROL)];
    (headers, signer.encode_jwks()).into_response()
}
