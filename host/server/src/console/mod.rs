//! The operator's web console: its static files, and sign-in by link.

pub mod assets;

use std::io;
use std::path::Path;

use a2a_host_domain::Error;
use axum::Extension;
use axum::response::Response;
use http::StatusCode;
use http::header::AUTHORIZATION;
use http::request::Parts;
use serde_json::json;

use crate::auth::{create_ticket, parse_bearer_token};
use crate::digest::Sha256Digest;
use crate::http::responses::encode_result;
use crate::request_context::RequestContext;

pub const CONSOLE_PATH: &str = "/console";

/// A link that signs an operator in to the host that uses `data_dir`. The ticket is in the fragment, which a
/// browser does not send to a server.
pub fn create_sign_in_link(data_dir: &Path, base_url: &str) -> io::Result<String> {
    Ok(format!("{base_url}{CONSOLE_PATH}#ticket={}", create_ticket(data_dir)?))
}

pub async fn create_session(Extension(context): Extension<RequestContext>, head: Parts) -> Response {
    let key = context.state().credentials.sessions.redeem_ticket(get_bearer_token(&head)).ok_or_else(|| {
        context.count_authentication_failure(Error::Unauthenticated(
            "This link has been used, or has expired".into(),
        ))
    });
    encode_result(&head, key.map(|key| json!({ "key": key })))
}

pub async fn delete_session(Extension(context): Extension<RequestContext>, head: Parts) -> StatusCode {
    let credentials = &context.state().credentials;
    if credentials.sessions.remove(&Sha256Digest::compute(get_bearer_token(&head))) {
        credentials.api_keys.revision.increment();
    }
    StatusCode::NO_CONTENT
}

fn get_bearer_token(head: &Parts) -> &[u8] {
    head.headers.get(AUTHORIZATION).and_then(|value| parse_bearer_token(value.as_bytes())).unwrap_or_default()
}
