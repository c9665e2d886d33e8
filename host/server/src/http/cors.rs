//! CORS headers for the origins in `server.corsOrigins`. Cookies are never allowed.

use axum::response::{IntoResponse, Response};
use http::header::{self, HeaderMap, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};

const EXPOSED_HEADERS: &str = "A2A-Extensions, X-A2A-Extensions, ETag, Retry-After, WWW-Authenticate";

/// None unless the request is a CORS preflight.
pub fn handle_preflight(head: &Parts) -> Option<Response> {
    if head.method != Method::OPTIONS || !head.headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD) {
        return None;
    }
    let fixed_headers = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    let requested_headers = head.headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS);
    let allowed_headers =
        requested_headers.map(|names| [(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone())]);
    Some((StatusCode::NO_CONTENT, fixed_headers, allowed_headers, ()).into_response())
}

/// Every response has `Vary: Origin`, or a cache could give a page the response to a request without an
/// Origin.
pub fn add_response_headers(headers: &mut HeaderMap, origin: Option<HeaderValue>) {
    headers.append(header::VARY, HeaderValue::from_static("Origin"));
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED_HEADERS));
    }
}
