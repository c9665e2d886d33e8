//! The first steps of every request. A2A requests bypass the router, whose matching and boxing would be a
//! significant part of a short request's cost.

use std::pin::pin;
use std::sync::Arc;

use a2a_host_domain::Error;
use a2a_host_engine::in_flight::{self, MAX_UNRESERVED_REQUEST_BYTES};
use a2a_host_protocol::{self as protocol, Binding};
use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode, Version, header};
use http_body_util::Either;
use hyper::body::Incoming;

use crate::a2a_handler::{self, A2aRequest};
use crate::http::activity::InFlightGuard;
use crate::http::body_reader::{BodyError, BodyReader};
use crate::http::{cors, responses};
use crate::request_context::{ConnectionInfo, RequestContext};
use crate::routes;

/// How much of a body is read before the client's credential is checked.
const MAX_UNAUTHENTICATED_BYTES: usize = 16 * 1024;

pub type Body = Either<protocol::Body, axum::body::Body>;

pub async fn dispatch_request(
    request: Request<Incoming>,
    connection: Arc<ConnectionInfo>,
    guard: &InFlightGuard,
) -> Response<Body> {
    let (head, body) = request.into_parts();
    let (agent_name, path) = split_agent_path(head.uri.path());
    let context = RequestContext::new(connection, agent_name);
    let is_unknown_agent = agent_name.is_some() && context.path_agent.is_none();
    let endpoint = Binding::from_path(path);
    let (host_policy, timeout) = (&context.snapshot.host_policy, context.state().header_timeout);
    let has_cors = host_policy.has_cors();

    let cors_origin = match host_policy.check_request(&head, context.connection.peer) {
        Ok(origin) => origin,
        Err(error) => {
            discard_body(BodyReader::new(body, timeout), &head, guard);
            let binding = endpoint.map_or(Binding::Rest, |(binding, _)| binding);
            return binding.encode_error(&head, error).map(Either::Left);
        }
    };
    let mut response = if let Some(preflight) =
        cors_origin.as_ref().and_then(|_| cors::handle_preflight(&head))
    {
        preflight.map(Either::Right)
    } else if is_unknown_agent {
        discard_body(BodyReader::new(body, timeout), &head, guard);
        responses::create_not_found("No agent has this name").map(Either::Right)
    } else if let Some((binding, subpath)) = endpoint {
        let request = A2aRequest { binding, subpath: subpath.into(), head, body: Bytes::new() };
        dispatch_a2a_request(request, BodyReader::new(body, timeout), &context, guard).await.map(Either::Left)
    } else {
        let path = path.to_owned();
        Box::pin(routes::route_request(context, &path, Request::from_parts(head, body)))
            .await
            .map(Either::Right)
    };
    if has_cors {
        cors::add_response_headers(response.headers_mut(), cors_origin);
    }
    response
}

/// Reads the body within its limits, then runs the handler.
async fn dispatch_a2a_request(
    mut request: A2aRequest,
    mut reader: BodyReader,
    context: &RequestContext,
    guard: &InFlightGuard,
) -> Response<protocol::Body> {
    let (binding, max_body_mb) = (request.binding, context.snapshot.max_body_mb);
    let max_bytes = max_body_mb.saturating_mul(1 << 20);
    let mut body = reader.read(MAX_UNAUTHENTICATED_BYTES.min(max_bytes)).await;
    if matches!(body, Err(BodyError::TooLarge)) && reader.min_size() <= max_bytes {
        body = match Box::pin(read_authenticated(&mut reader, max_bytes, context, &request.head)).await {
            Ok(body) => body,
            Err(error) => {
                discard_body(reader, &request.head, guard);
                return binding.encode_error(&request.head, error);
            }
        };
    }
    match body {
        Ok(body) => {
            let (byte_count, version) = (body.len(), request.head.version);
            request.body = body;
            yield_to_batch(version).await;
            let response =
                in_flight::poll_cpu_bound(byte_count, pin!(a2a_handler::handle_request(request, context)))
                    .await;
            yield_to_batch(version).await;
            response
        }
        Err(BodyError::TooLarge) => {
            discard_body(reader, &request.head, guard);
            let message = format!("The request is larger than {max_body_mb} MB (server.maxBodyMb)");
            binding.encode_error(&request.head, Error::TooLarge(message))
        }
        Err(BodyError::Incomplete) => binding
            .encode_error(&request.head, Error::InvalidParams("The request's body is incomplete".into())),
        Err(BodyError::Timeout) => {
            let error = Error::InvalidParams("The request's body came too slowly".into());
            let mut response = binding.encode_error(&request.head, error);
            if binding != Binding::Grpc {
                *response.status_mut() = StatusCode::REQUEST_TIMEOUT;
            }
            response
        }
    }
}

/// Reads the rest of a body of up to `max_bytes`, within the caller's share of `server.maxInFlightMb`.
async fn read_authenticated(
    reader: &mut BodyReader,
    max_bytes: usize,
    context: &RequestContext,
    head: &Parts,
) -> Result<Result<Bytes, BodyError>, Error> {
    let caller = context.authenticate_with_any_agent(head).await?;
    let body = reader.read(MAX_UNRESERVED_REQUEST_BYTES.min(max_bytes)).await;
    if !matches!(body, Err(BodyError::TooLarge)) || reader.min_size() > max_bytes {
        return Ok(body);
    }
    let reserved_bytes = reader.exact_size().unwrap_or(max_bytes);
    in_flight::reserve_request(&caller, reserved_bytes).await?;
    reader.allocate_buffer(reserved_bytes);
    Ok(reader.read(max_bytes).await.inspect(|body| in_flight::resize_request(body.len())))
}

/// Under load, makes requests read, execute and write in batches. A request that executes between two system
/// calls finds the CPU's caches and branch predictors cold. HTTP/2 batches requests by itself.
async fn yield_to_batch(version: Version) {
    if version != Version::HTTP_2 {
        tokio::task::yield_now().await;
    }
}

fn discard_body(reader: BodyReader, head: &Parts, guard: &InFlightGuard) {
    reader.discard(head.headers.contains_key(header::EXPECT), guard.clone());
}

/// Returns the name in `/agents/NAME`, and the rest of the path without a trailing slash.
fn split_agent_path(path: &str) -> (Option<&str>, &str) {
    let path = path.trim_suffix('/');
    let Some(rest) = path.strip_prefix("/agents/") else { return (None, path) };
    let (name, subpath) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (Some(name), subpath)
}
