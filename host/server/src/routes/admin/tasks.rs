//! The task API below `/api/a2a`. An operator sees every caller's tasks, and any other caller only its own.
//!
//! OmniRoute's clients use the same paths, so queries and responses pass through its adapter.

use a2a_host_engine::{TaskCounts, TaskFilter};
use a2a_host_protocol::compat::omniroute::admin::{self as adapter, AgentStatus, ListDetail, ListQuery};
use a2a_host_protocol::{
    Body, CardFormat, CardSource, MANAGEMENT_PATH, ProtocolError, ResponseFormat, is_a2a_enabled,
    parse_last_event_id,
};
use axum::Extension;
use http::request::Parts;
use http::{Method, Response};
use serde_json::json;

use crate::a2a_handler::into_task_record;
use crate::event_stream::{get_heartbeat_interval, stream_events};
use crate::request_context::{AuthorizedCall, RequestContext};

type ApiResult = Result<Response<Body>, ProtocolError>;

pub async fn route_request(Extension(context): Extension<RequestContext>, head: Parts) -> Response<Body> {
    handle_request(&head, &context).await
}

pub async fn handle_request(head: &Parts, context: &RequestContext) -> Response<Body> {
    execute_request(head, context).await.unwrap_or_else(adapter::encode_error)
}

async fn execute_request(head: &Parts, context: &RequestContext) -> ApiResult {
    let call = context.authorize(head, None).await?;
    let (engine, caller) = (&call.agent.engine, &call.caller);
    let subpath = head.uri.path().strip_prefix(MANAGEMENT_PATH).unwrap_or_default();
    let segments: Vec<_> = subpath.split('/').skip(1).collect();
    match (&head.method, segments.as_slice()) {
        (&Method::GET, ["status"]) => get_agent_status(head, &call, context).await,
        (&Method::GET, ["tasks"]) => list_tasks(head, &call, ListDetail::Full).await,
        (&Method::GET, ["tasks", "history"]) => list_tasks(head, &call, ListDetail::Summary).await,
        (&Method::GET, ["tasks", id]) => {
            let owner = engine.resolve_effective_caller(caller, id).await?;
            Ok(adapter::encode_record(&into_task_record(engine.get_task_details(&owner, id).await?)))
        }
        (&Method::GET, ["tasks", id, "events"]) => stream_task_events(head, id, &call, context).await,
        (&Method::GET, ["tasks", id, "usage"]) => {
            Ok(adapter::encode_json(&json!({ "usage": engine.get_current_usage(caller, id).await? })))
        }
        (&Method::GET, ["tasks", id, "patches"]) => {
            Ok(adapter::encode_json(&json!(engine.get_patch_history(caller, id).await?)))
        }
        (&Method::POST, ["tasks", id, "cancel"]) => {
            let owner = engine.resolve_effective_caller(caller, id).await?;
            Ok(adapter::encode_canceled_task(&engine.cancel_task(&owner, id).await?))
        }
        (_, ["status" | "tasks"] | ["tasks", _] | ["tasks", _, "events" | "usage" | "patches"]) => {
            Err(ProtocolError::method_not_allowed("GET"))
        }
        (_, ["tasks", _, "cancel"]) => Err(ProtocolError::method_not_allowed("POST")),
        _ => Err(ProtocolError::route_not_found("There is no such route")),
    }
}

async fn get_agent_status(head: &Parts, call: &AuthorizedCall<'_>, context: &RequestContext) -> ApiResult {
    let engine = &call.agent.engine;
    let TaskCounts { by_state, last_change, open_stream_count } = engine.count_tasks(&call.caller).await?;
    let (snapshot, endpoint) = (engine.get_snapshot(), context.get_endpoint(head, call.agent));
    let source = CardSource::new(&snapshot.settings, &snapshot.backend_set, &endpoint);
    let card = is_a2a_enabled(&snapshot.settings).then(|| source.build(CardFormat::OmniRoute)).transpose()?;
    Ok(adapter::encode_status(AgentStatus {
        counts_by_state: by_state,
        last_change,
        open_stream_count,
        card,
    }))
}

async fn list_tasks(head: &Parts, call: &AuthorizedCall<'_>, detail: ListDetail) -> ApiResult {
    let query = ListQuery::parse(head.uri.query().unwrap_or_default(), detail)?;
    let filter = TaskFilter {
        state: query.state,
        skill: query.skill.clone(),
        from: query.from,
        to: query.to,
        offset: query.offset,
        limit: query.limit,
        include_artifacts: detail == ListDetail::Full,
    };
    let (tasks, total) = call.agent.engine.list_task_details(&call.caller, filter).await?;
    Ok(query.encode_page(&tasks.into_iter().map(into_task_record).collect::<Vec<_>>(), total))
}

/// Streams a task's event log in the format of HTTP+JSON.
async fn stream_task_events(
    head: &Parts,
    task_id: &str,
    call: &AuthorizedCall<'_>,
    context: &RequestContext,
) -> ApiResult {
    let engine = &call.agent.engine;
    let subscription = engine.watch_task(&call.caller, task_id, parse_last_event_id(&head.headers)?).await?;
    let mut revocation_check = context.create_revocation_check(head, call);
    revocation_check.requires_operator = subscription.header().caller != call.caller.name;
    let subscription = subscription.with_interruption(revocation_check.into_interruption());
    Ok(stream_events(
        &ResponseFormat::REST,
        subscription,
        get_heartbeat_interval(&engine.get_snapshot().settings),
    ))
}
