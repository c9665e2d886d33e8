//! A request on any binding gets a well-formed response, and an accepted message round-trips.

use a2a_host_domain::{Content, Json, MAX_JSON_DEPTH, Part, Task, measure_json_depth};
use a2a_host_protocol::{GRPC_PATH, MANAGEMENT_PATH, SHARED_PATH};
use bytes::{Buf, Bytes};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::agent::Agent;
use crate::input::{parse_request, split_once};

/// Replaced with the id of an existing task.
const TASK_ID_PLACEHOLDER: &str = "$TASK";

pub fn check_input(input: &[u8]) {
    if parse_request(input).is_none() {
        return;
    }
    // The runtime has no I/O driver.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let agent = Agent::start().await;
        if let Some((prefix, suffix)) = split_once(input, TASK_ID_PLACEHOLDER) {
            let first_message = r#"{"messageId":"first","role":1,"parts":[{"text":"a"}]}"#;
            let id = CURRENT.send_message(&agent, first_message).await.header.id.to_string();
            send_request(&agent, &[prefix, id.as_bytes(), suffix].concat()).await;
        } else {
            send_request(&agent, input).await;
            for task in agent.list_tasks().await {
                check_round_trips(&agent, &task).await;
            }
        }
        agent.stop().await;
    });
}

async fn send_request(agent: &Agent, input: &[u8]) -> Option<Bytes> {
    let (head, body) = parse_request(input)?;
    let path = head.uri.path().to_owned();
    // A random mutation rarely preserves a valid gRPC length prefix, so a leading `=` is replaced with one.
    let body = match body.strip_prefix(b"=") {
        Some(message) => [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat(),
        None => body.into(),
    };
    let response = agent.server.handle_request(head, body.into()).await?;
    let (head, body) = response.into_parts();
    let body = body.collect().await.unwrap();
    let grpc_status = body.trailers().unwrap_or(&head.headers).get("grpc-status").cloned();
    let body = body.to_bytes();
    // OmniRoute's dialect reports a failed cancellation as an internal error.
    assert!(head.status != StatusCode::INTERNAL_SERVER_ERROR || path == SHARED_PATH, "{body:?}");
    match head.headers[CONTENT_TYPE].to_str().unwrap() {
        "application/grpc" => {
            assert_ne!(grpc_status.unwrap(), "13", "grpc-status is 13 (INTERNAL)");
            check_grpc_frames(&body);
        }
        "text/event-stream" => check_sse_events(str::from_utf8(&body).unwrap()),
        _ => check_json(str::from_utf8(&body).unwrap()),
    }
    Some(body)
}

fn check_json(text: &str) {
    assert!(serde_json::from_str::<IgnoredAny>(text).is_ok(), "invalid JSON: {text}");
}

fn check_sse_events(stream: &str) {
    assert!(!stream.contains('\r') && (stream.is_empty() || stream.ends_with("\n\n")), "{stream}");
    for line in stream.lines().filter(|line| !line.is_empty()) {
        match line.split_once(": ") {
            Some(("data", data)) => check_json(data),
            Some(("id" | "event" | "", _)) => {}
            _ => panic!("unexpected SSE line: {line}"),
        }
    }
}

fn check_grpc_frames(mut frames: &[u8]) {
    while !frames.is_empty() {
        assert_eq!(frames.get_u8(), 0);
        let length = frames.get_u32();
        frames.advance(length as usize);
    }
}

/// Request templates for one of the three JSON dialects.
#[derive(Clone, Copy, PartialEq)]
struct Dialect {
    get_request: &'static str,
    send_prefix: &'static str,
    /// The end of a send request's body.
    send_suffix: &'static str,
}

const CURRENT: Dialect = Dialect {
    get_request: "GET /a2a/rest/tasks/$TASK\na2a-version: 1.0",
    send_prefix: "POST /a2a/rest/message:send\na2a-version: 1.0\n\n{\"message\":",
    send_suffix: "}",
};
const LEGACY_REST: Dialect = Dialect {
    get_request: "GET /a2a/rest/v1/tasks/$TASK",
    send_prefix: "POST /a2a/rest/v1/message:send\n\n{\"message\":",
    send_suffix: "}",
};
const LEGACY_RPC: Dialect = Dialect {
    get_request: "POST /a2a/jsonrpc\n\n{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tasks/get\",\"params\":{\"id\":\"$TASK\"}}",
    send_prefix: "POST /a2a/jsonrpc\n\n{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"message/send\",\"params\":{\"message\":",
    send_suffix: "}}",
};

/// The members of a response that contain a task's id and history.
#[derive(serde::Deserialize)]
struct TaskResponse {
    #[serde(alias = "task")]
    result: Option<Box<TaskResponse>>,
    id: Option<Json>,
    #[serde(default)]
    history: Vec<Box<RawValue>>,
}

impl TaskResponse {
    fn parse_task(body: &[u8]) -> Self {
        let mut response: Self = serde_json::from_slice(body).unwrap();
        let task = response.result.take().map_or(response, |task| *task);
        assert!(!task.history.is_empty(), "response contains no task history: {}", body.escape_ascii());
        task
    }
}

impl Dialect {
    async fn send_message(self, agent: &Agent, message: &str) -> Task {
        let response = send_request(agent, [self.send_prefix, message, self.send_suffix].concat().as_bytes())
            .await
            .unwrap();
        agent.get_task(&TaskResponse::parse_task(&response).id.unwrap().decode::<String>().unwrap()).await
    }
}

async fn check_round_trips(agent: &Agent, task: &Task) {
    let id = task.header.id.to_string();
    let headers = "a2a-version: 1.0\ncontent-type: application/grpc";
    send_request(agent, format!("POST {GRPC_PATH}GetTask\n{headers}\n\n=\x12\x24{id}").as_bytes())
        .await
        .unwrap();
    send_request(agent, format!("GET {MANAGEMENT_PATH}/tasks/{id}").as_bytes()).await.unwrap();
    for dialect in [CURRENT, LEGACY_REST, LEGACY_RPC] {
        let response = send_request(agent, dialect.get_request.replace(TASK_ID_PLACEHOLDER, &id).as_bytes())
            .await
            .unwrap();
        if dialect != CURRENT && task.history[0].parts.iter().any(is_unrepresentable_in_legacy) {
            continue;
        }
        // Remove `taskId`, so that the message starts a new task.
        let message = TaskResponse::parse_task(&response).history[0].get().replacen(
            &format!(r#","taskId":"{id}""#),
            "",
            1,
        );
        let resent_task = dialect.send_message(agent, &message).await;
        let [expected, actual] = [task, &resent_task].map(|task| &task.history[0]);
        assert_eq!(
            (&expected.id, &expected.metadata, &expected.extensions),
            (&actual.id, &actual.metadata, &actual.extensions)
        );
        if dialect == CURRENT {
            assert_eq!(expected.parts, actual.parts);
        } else {
            let get_content = |part: &Part| part.content.clone();
            assert!(
                expected.parts.iter().map(get_content).eq(actual.parts.iter().map(get_content)),
                "{expected:?} {actual:?}"
            );
        }
    }
}

/// A2A 0.3 wraps data in up to two objects, which count towards `MAX_JSON_DEPTH`, and marks the wrapping
/// with the metadata key `data_part_compat`.
fn is_unrepresentable_in_legacy(part: &Part) -> bool {
    matches!(&part.content, Content::Data(data) if measure_json_depth(data.as_str().as_bytes()) + 2 > MAX_JSON_DEPTH)
        || part.metadata.as_ref().is_some_and(|metadata| metadata.as_str().contains("data_part_compat"))
}
