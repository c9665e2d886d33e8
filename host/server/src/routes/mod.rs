//! Every route except the A2A bindings. The routes are the same at the root and below `/agents/NAME`.

pub mod admin;
mod card;
mod context_file;
mod health;
pub mod metrics;

use std::sync::LazyLock;

use a2a_host_domain::Error;
use a2a_host_protocol::{JWKS_PATH, MANAGEMENT_PATH};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{any, get, post};
use http::Request;
use hyper::body::Incoming;
use tower::ServiceExt;

use self::card::CARD_PATH;
use crate::compat::omniroute;
use crate::console::{self, CONSOLE_PATH};
use crate::http::responses::create_not_found;
use crate::request_context::RequestContext;

const MAX_SMALL_BODY_BYTES: usize = 1 << 20;

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    Router::new()
        .route(CARD_PATH, get(card::get_card))
        .route(omniroute::CARD_PATH, get(card::get_card))
        .route("/.well-known/agent-json", get(card::get_card))
        .route(JWKS_PATH, get(card::get_jwks))
        .route("/context", get(context_file::get_context))
        .route("/context/build", post(context_file::build_context))
        .route("/health", get(health::get_health))
        .route("/ready", get(health::get_readiness))
        .route("/metrics", get(metrics::get_metrics))
        .route("/status", get(admin::status::get_status))
        .route("/api/backends", get(admin::status::get_backends))
        .route("/api/plugins", get(admin::plugins::list_plugins))
        .route("/api/plugins/grant", post(admin::plugins::grant_permissions))
        .route(&format!("{MANAGEMENT_PATH}/{{*subpath}}"), any(admin::tasks::route_request))
        .route(CONSOLE_PATH, get(console::assets::get_page))
        .route("/console/session", post(console::create_session).delete(console::delete_session))
        .route("/console/{file}", get(console::assets::get_file))
        .fallback(async || create_no_route_response())
});

/// Routes `request` by `path`, which has no `/agents/NAME` prefix and no trailing slash.
pub async fn route_request(context: RequestContext, path: &str, mut request: Request<Incoming>) -> Response {
    // The page refers to its files by relative URLs, so that it works below a proxy's path prefix.
    if path == CONSOLE_PATH && request.uri().path().ends_with('/') {
        return Redirect::temporary("../console").into_response();
    }
    let mut uri = request.uri().clone().into_parts();
    uri.path_and_query = format!("{path}?{}", request.uri().query().unwrap_or_default()).parse().ok();
    let Ok(uri) = uri.try_into() else { return create_no_route_response() };
    *request.uri_mut() = uri;
    request.extensions_mut().insert(context);
    let Ok(response) = ROUTER.clone().oneshot(request).await;
    response
}

async fn read_small_body(context: &RequestContext, body: Body) -> Result<Bytes, Error> {
    let reading = axum::body::to_bytes(body, MAX_SMALL_BODY_BYTES);
    match tokio::time::timeout(context.state().header_timeout, reading).await {
        Ok(Ok(bytes)) => Ok(bytes),
        _ => Err(Error::InvalidParams(
            "The request's body must be 1 MB at most, and arrive within server.headerTimeoutMs".into(),
        )),
    }
}

fn create_no_route_response() -> Response {
    create_not_found(&format!("There is no such route. An agent's card, at {CARD_PATH}, lists its endpoints"))
}
