//! Responses that the routes have in common.

use a2a_host_domain::Error;
use a2a_host_protocol::Binding;
use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{StatusCode, header};
use serde::Serialize;
use serde_json::json;

pub fn create_not_found(message: &str) -> Response {
    let error = json!({"error": {"code": 404, "status": "NOT_FOUND", "message": message}});
    (StatusCode::NOT_FOUND, Json(error)).into_response()
}

/// In the error format of HTTP+JSON.
pub fn encode_error(head: &Parts, error: Error) -> Response {
    Binding::Rest.encode_error(head, error).map(Body::new)
}

/// A JSON response that must not be cached, or the error.
pub fn encode_result(head: &Parts, result: Result<impl Serialize, Error>) -> Response {
    match result {
        Ok(value) => ([(header::CACHE_CONTROL, "no-store")], Json(value)).into_response(),
        Err(error) => encode_error(head, error),
    }
}
