//! The path of one A2A request, for every binding and version: parse, authenticate, execute, encode.

use a2a_host_domain::Error;
use a2a_host_engine::in_flight::run_cpu_bound;
use a2a_host_engine::{Subscription, TaskDetails};
use a2a_host_protocol::{
    Binding, Body, CardSource, Operation, OperationResult, ParsedRequest, ResponseFormat, TaskRecord,
    list_active_extensions,
};
use bytes::Bytes;
use http::Response;
use http::request::Parts;

use crate::compat::omniroute;
use crate::event_stream::{get_heartbeat_interval, stream_events};
use crate::request_context::{AuthorizedCall, RequestContext};

pub struct A2aRequest {
    pub binding: Binding,
    pub head: Parts,
    /// From [`Binding::from_path`].
    pub subpath: String,
    pub body: Bytes,
}

enum Output {
    Unary(OperationResult),
    Stream(Subscription),
}

pub async fn handle_request(
    A2aRequest { binding, mut head, subpath, body }: A2aRequest,
    context: &RequestContext,
) -> Response<Body> {
    let ParsedRequest { format, tenant, payload } = binding.parse_request(&mut head, &subpath, body);

    // Authentication errors come first, so that an unauthenticated client is rate-limited even if its request
    // is invalid.
    let call = match context.authorize(&head, tenant.as_deref()).await {
        Ok(call) => call,
        Err(error) => return format.encode_authorization_error(error, &subpath),
    };

    let snapshot = call.agent.engine.get_snapshot();
    let heartbeat_interval = get_heartbeat_interval(&snapshot.settings);
    let extensions = list_active_extensions(&head.headers, &snapshot.settings.agent_card);
    let mut operation = payload.validate(&format, &head, &extensions, &snapshot.settings);
    if format.is_omniroute() {
        operation = operation.and_then(|operation| Ok(omniroute::apply_default_skill(operation, &snapshot)?));
    }
    // A blocking send can wait for hours, and must not keep replaced backends loaded.
    drop(snapshot);

    let output = match operation {
        Ok(operation) => {
            execute_operation(operation, &call, &format, &head, context).await.map_err(Into::into)
        }
        Err(error) => Err(error),
    };

    // The credential may have been revoked, or have expired, while the operation ran.
    if let Err(error) = context.reauthorize(&head, &call) {
        return format.encode_error(error.into());
    }

    let mut response = match output {
        Ok(Output::Unary(result)) => {
            let byte_count = result.estimate_size();
            run_cpu_bound(byte_count, || format.encode_result(&result, byte_count))
        }
        Ok(Output::Stream(subscription)) => {
            let revocation = context.create_revocation_check(&head, &call).into_interruption();
            stream_events(&format, subscription.with_interruption(revocation), heartbeat_interval)
        }
        Err(error) => return format.encode_error(error),
    };
    format.echo_extensions(&extensions, &head.headers, response.headers_mut());
    response
}

async fn execute_operation(
    operation: Operation,
    AuthorizedCall { agent, caller }: &AuthorizedCall<'_>,
    format: &ResponseFormat,
    head: &Parts,
    context: &RequestContext,
) -> Result<Output, Error> {
    let engine = &agent.engine;
    Ok(Output::Unary(match operation {
        Operation::Send(request) => OperationResult::Send(engine.send_message(caller, request).await?),
        Operation::Stream { request, last_event_id } => {
            return engine.stream_message(caller, request, last_event_id).await.map(Output::Stream);
        }
        Operation::Subscribe { task_id, last_event_id } => {
            return engine.subscribe_to_task(caller, &task_id, last_event_id).await.map(Output::Stream);
        }
        Operation::Get { task_id, history_length } => {
            OperationResult::Task(engine.get_task(caller, &task_id, history_length).await?)
        }
        Operation::GetRecord { task_id } => {
            // Boxed, so that this rare operation does not enlarge every request's future.
            let details = Box::pin(engine.get_task_details(caller, &task_id)).await?;
            OperationResult::Record(Box::new(into_task_record(details)))
        }
        Operation::List(request) => OperationResult::Page(engine.list_tasks(caller, request).await?),
        Operation::Cancel { task_id } => OperationResult::Task(engine.cancel_task(caller, &task_id).await?),
        Operation::CreatePush { task_id, config } => {
            let config = engine.create_push_config(caller, &task_id, config).await?;
            OperationResult::PushConfig { task_id, config }
        }
        Operation::GetPush { task_id, id: Some(id) } => {
            let config = engine.get_push_config(caller, &task_id, &id).await?;
            OperationResult::PushConfig { task_id, config }
        }
        Operation::GetPush { task_id, id: None } => {
            let configs = engine.list_push_configs(caller, &task_id).await?;
            OperationResult::select_default_push_config(task_id, configs)?
        }
        Operation::ListPush { task_id, page_size, page_token } => {
            let configs = engine.list_push_configs(caller, &task_id).await?;
            OperationResult::paginate_push_configs(task_id, configs, page_size, page_token)
        }
        Operation::DeletePush { task_id, id } => {
            engine.delete_push_config(caller, &task_id, &id).await?;
            OperationResult::Deleted
        }
        Operation::ExtendedCard => {
            let (snapshot, endpoint) = (engine.get_snapshot(), context.get_endpoint(head, agent));
            let source = CardSource::new(&snapshot.settings, &snapshot.backend_set, &endpoint);
            OperationResult::Card(format.build_extended_card(source)?)
        }
    }))
}

pub fn into_task_record(TaskDetails { task, statuses, timeout }: TaskDetails) -> TaskRecord {
    TaskRecord { task, statuses, timeout }
}
