//! gRPC calls, encoded and decoded with the JSON mapping of the official message types.

use a2a_host_test_support::{Client, HttpResponse, Value};
use a2a_pb::protojson as pb;
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use http::Response;
use hyper::body::Incoming;
use prost::Message;
use serde::{Serialize, de::DeserializeOwned};
use tonic_types::pb::{ErrorInfo, Status};

use super::binding::CallError;

struct Codec {
    encode: fn(Value) -> Vec<u8>,
    decode: fn(&[u8]) -> Value,
}

impl Codec {
    fn new<Request: Message + DeserializeOwned, Output: Message + Default + Serialize>() -> Self {
        Self {
            encode: |params| serde_json::from_value::<Request>(params).unwrap().encode_to_vec(),
            decode: |bytes| serde_json::to_value(Output::decode(bytes).unwrap()).unwrap(),
        }
    }

    fn for_method(method: &str) -> Self {
        type Config = pb::TaskPushNotificationConfig;
        match method {
            "SendMessage" => Self::new::<pb::SendMessageRequest, pb::SendMessageResponse>(),
            "SendStreamingMessage" => Self::new::<pb::SendMessageRequest, pb::StreamResponse>(),
            "GetTask" => Self::new::<pb::GetTaskRequest, pb::Task>(),
            "ListTasks" => Self::new::<pb::ListTasksRequest, pb::ListTasksResponse>(),
            "CancelTask" => Self::new::<pb::CancelTaskRequest, pb::Task>(),
            "SubscribeToTask" => Self::new::<pb::SubscribeToTaskRequest, pb::StreamResponse>(),
            "CreateTaskPushNotificationConfig" => Self::new::<Config, Config>(),
            "GetTaskPushNotificationConfig" => {
                Self::new::<pb::GetTaskPushNotificationConfigRequest, Config>()
            }
            "ListTaskPushNotificationConfigs" => Self::new::<
                pb::ListTaskPushNotificationConfigsRequest,
                pb::ListTaskPushNotificationConfigsResponse,
            >(),
            "DeleteTaskPushNotificationConfig" => {
                Self::new::<pb::DeleteTaskPushNotificationConfigRequest, ()>()
            }
            "GetExtendedAgentCard" => Self::new::<pb::GetExtendedAgentCardRequest, pb::AgentCard>(),
            other => panic!("no messages for {other}"),
        }
    }
}

pub fn encode_request(method: &str, params: Value) -> Vec<u8> {
    let message = (Codec::for_method(method).encode)(params);
    [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat()
}

pub async fn open(client: &Client, method: &str, body: Vec<u8>) -> Response<Incoming> {
    let client = client.http2().header("content-type", "application/grpc").header("te", "trailers");
    client.open("POST", &format!("/lf.a2a.v1.A2AService/{method}"), body).await
}

pub fn decode_results(method: &str, response: &HttpResponse) -> Result<Vec<Value>, CallError> {
    assert_eq!((response.status, response.header("content-type")), (200, "application/grpc"));
    let code = response.header("grpc-status").parse().unwrap();
    if code != 0 {
        let details = BASE64_STANDARD_NO_PAD.decode(response.header("grpc-status-details-bin")).unwrap();
        let status = Status::decode(details.as_slice()).unwrap();
        let info = ErrorInfo::decode(status.details[0].value.as_slice()).unwrap();
        assert_eq!((status.code.into(), info.domain.as_str()), (code, "a2a-protocol.org"));
        return Err(CallError { code, reason: Some(info.reason), message: status.message });
    }
    let (mut results, mut rest) = (Vec::new(), &response.body[..]);
    while let Some((&[_, length @ ..], after)) = rest.split_first_chunk::<5>() {
        let message;
        (message, rest) = after.split_at(u32::from_be_bytes(length) as usize);
        results.push((Codec::for_method(method).decode)(message));
    }
    Ok(results)
}
