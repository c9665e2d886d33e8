//! OmniRoute's JSON-RPC dialect, which shares a route with standard JSON-RPC, and its shapes for the operator
//! API.

pub mod admin;
mod decode;
mod encode;
mod stream;
#[cfg(test)]
mod tests;

use a2a_host_domain::{Error, SendResult, TaskState};
use http::{Response, StatusCode};
use serde_json::{Value, json};

pub(crate) use self::decode::parse_request;
pub use self::stream::OmniRouteStreamEncoder;
use crate::body::Body;
use crate::error::{ErrorKind, ProtocolError, SKILL_FIELD};
use crate::json::{JsonFormat, Writer};
use crate::names::Dialect;
use crate::operation::OperationResult;

/// The response format of a request in OmniRoute's dialect.
pub struct OmniRouteFormat {
    pub(crate) json: JsonFormat,
    /// OmniRoute reports a failed cancellation as an internal error.
    is_cancel: bool,
}

impl OmniRouteFormat {
    /// A request that combines OmniRoute's parameters with a 1.0 method gets 1.0 responses.
    pub(crate) fn has_standard_responses(&self) -> bool {
        self.json.dialect == Dialect::Current
    }

    pub(crate) fn encode_result(&self, result: &OperationResult, capacity: usize) -> Response<Body> {
        let json = &self.json;
        match result {
            _ if self.has_standard_responses() => json.encode_result(result, capacity),
            OperationResult::Send(SendResult::Task(task)) if task.status.state == TaskState::Completed => {
                json.encode_with(capacity, |writer| encode::write_completed_task(writer, task))
            }
            OperationResult::Send(SendResult::Task(task)) => {
                let mut writer = Writer::new(json.dialect, 512);
                encode::write_failed_task(&mut writer, json.id(), task);
                let mut response = json.create_response(writer.into_bytes());
                *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
                response
            }
            OperationResult::Record(record) => json.encode_with(capacity, |writer| {
                let state = encode::to_supported_state(record.task.status.state);
                encode::write_record(writer.raw(r#"{"task":"#), record, state).raw("}");
            }),
            // The result of a cancellation.
            OperationResult::Task(task) => json.encode_with(512, |writer| {
                encode::open_result(writer, &task.header, task.status.state).raw("}");
            }),
            _ => json.encode_result(result, capacity),
        }
    }

    /// Uses OmniRoute's code, HTTP status and message prefix, for the errors that OmniRoute defines.
    pub(crate) fn encode_error(&self, mut error: ProtocolError) -> Response<Body> {
        if self.has_standard_responses() {
            return self.json.encode_error(error);
        }
        if self.is_cancel && matches!(error.kind, ErrorKind::TASK_NOT_FOUND | ErrorKind::TASK_NOT_CANCELABLE)
        {
            error = Error::Internal(error.message).into();
        }
        let (rpc_code, status, prefix) = match error.kind {
            kind if kind == ErrorKind::TASK_NOT_FOUND || error.invalid_field() == Some(SKILL_FIELD) => {
                (-32601, StatusCode::NOT_FOUND, "")
            }
            ErrorKind::UNAUTHENTICATED => (-32600, StatusCode::BAD_REQUEST, "Unauthorized: "),
            ErrorKind::PARSE => (-32700, StatusCode::OK, "Parse error: "),
            ErrorKind::INVALID_REQUEST => (-32600, StatusCode::BAD_REQUEST, "Invalid request: "),
            ErrorKind::INVALID_PARAMS => (-32602, StatusCode::OK, "Invalid params: "),
            kind => (kind.rpc_code, kind.rest_status(), ""),
        };
        error.kind.rpc_code = rpc_code;
        error.message.insert_str(0, prefix);
        let mut response = self.json.encode_error(error);
        *response.status_mut() = status;
        response
    }
}

pub(crate) fn add_omniroute_fields(card: &mut Value, url: String, requires_authentication: bool) {
    let schemes: &[_] = if requires_authentication { &["api-key"] } else { &[] };
    card["url"] = url.into();
    card["authentication"] = json!({ "schemes": schemes, "apiKeyHeader": "Authorization" });
}
