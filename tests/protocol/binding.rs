//! One client for every version and binding. Parameters and results are always in 1.0 JSON.

use a2a_host_test_support::{Client, EventStream, HttpResponse, Value, json};
use http::{HeaderMap, Response};
use hyper::body::Incoming;

use super::{grpc, legacy};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binding {
    Rpc,
    Rest,
    Grpc,
    LegacyRpc,
    LegacyRest,
}

pub const BINDINGS: [Binding; 5] =
    [Binding::Rpc, Binding::Rest, Binding::Grpc, Binding::LegacyRpc, Binding::LegacyRest];

#[derive(Debug)]
pub struct CallError {
    /// The JSON-RPC code, HTTP status or gRPC status, depending on the binding.
    pub code: i64,
    /// From `ErrorInfo`, which only 1.0 has.
    pub reason: Option<String>,
    pub message: String,
}

impl Binding {
    pub fn is_legacy(self) -> bool {
        matches!(self, Self::LegacyRpc | Self::LegacyRest)
    }

    /// Selects this binding's code from the JSON-RPC, HTTP and gRPC codes.
    pub fn select_code(self, [rpc, rest, grpc]: [i64; 3]) -> i64 {
        match self {
            Self::Rpc | Self::LegacyRpc => rpc,
            Self::Rest | Self::LegacyRest => rest,
            Self::Grpc => grpc,
        }
    }

    pub async fn open(self, client: &Client, method: &str, mut params: Value) -> Response<Incoming> {
        let client = if self.is_legacy() { client.without_header("a2a-version") } else { client.clone() };
        match self {
            Self::Grpc => grpc::open(&client, method, grpc::encode_request(method, params)).await,
            Self::Rpc | Self::LegacyRpc => {
                let name = if self.is_legacy() { legacy::get_method_name(method) } else { method };
                let params =
                    if self.is_legacy() { legacy::convert_params(self, method, params) } else { params };
                let body = json!({"jsonrpc": "2.0", "id": "call", "method": name, "params": params});
                client.open("POST", "/a2a/jsonrpc", body.to_string()).await
            }
            Self::Rest | Self::LegacyRest => {
                let tenant = params.as_object_mut().unwrap().remove("tenant");
                let tenant = tenant.map(|name| format!("/{}", name.as_str().unwrap())).unwrap_or_default();
                let (verb, path) = self.get_route(method, &params);
                let path = format!("/a2a/rest{tenant}{}{path}", if self.is_legacy() { "/v1" } else { "" });
                if verb != "POST" {
                    return client.open(verb, &format!("{path}?{}", build_query(&params)), "").await;
                }
                let body =
                    if self.is_legacy() { legacy::convert_params(self, method, params) } else { params };
                client.open(verb, &path, body.to_string()).await
            }
        }
    }

    fn get_route(self, method: &str, params: &Value) -> (&'static str, String) {
        let [id, task] = ["id", "taskId"].map(|key| params[key].as_str().unwrap_or_default());
        let configs = format!("/tasks/{task}/pushNotificationConfigs");
        match method {
            "SendMessage" => ("POST", "/message:send".into()),
            "SendStreamingMessage" => ("POST", "/message:stream".into()),
            "GetTask" => ("GET", format!("/tasks/{id}")),
            "ListTasks" => ("GET", "/tasks".into()),
            "CancelTask" => ("POST", format!("/tasks/{id}:cancel")),
            "SubscribeToTask" => {
                (if self.is_legacy() { "GET" } else { "POST" }, format!("/tasks/{id}:subscribe"))
            }
            "CreateTaskPushNotificationConfig" => ("POST", configs),
            "ListTaskPushNotificationConfigs" => ("GET", configs),
            "GetTaskPushNotificationConfig" => ("GET", format!("{configs}/{id}")),
            "DeleteTaskPushNotificationConfig" => ("DELETE", format!("{configs}/{id}")),
            "GetExtendedAgentCard" => {
                ("GET", if self.is_legacy() { "/card" } else { "/extendedAgentCard" }.into())
            }
            other => panic!("no route for {other}"),
        }
    }

    pub async fn try_call(self, client: &Client, method: &str, params: Value) -> Result<Value, CallError> {
        let response = HttpResponse::read(self.open(client, method, params).await).await;
        if self == Self::Grpc {
            return grpc::decode_results(method, &response).map(|mut results| results.remove(0));
        }
        let mut body = response.json();
        if response.status != 200 || body.get("error").is_some() {
            let error = if self == Self::LegacyRest { &body } else { &body["error"] };
            let details = &error[if self == Self::Rpc { "data" } else { "details" }];
            return Err(CallError {
                code: self.select_code([error["code"].as_i64().unwrap(), response.status.into(), 0]),
                reason: details[0]["reason"].as_str().map(Into::into),
                message: error["message"].as_str().unwrap().into(),
            });
        }
        if self == Self::LegacyRest && method == "ListTasks" {
            body = json!({"tasks": body, "nextPageToken": response.header("next-page-token")});
        }
        Ok(self.decode_result(method, body))
    }

    fn decode_result(self, method: &str, mut body: Value) -> Value {
        if matches!(self, Self::Rpc | Self::LegacyRpc) {
            assert_eq!((&body["jsonrpc"], &body["id"]), (&json!("2.0"), &json!("call")));
            body = body.get_mut("result").expect("a result").take();
        }
        if self.is_legacy() { legacy::convert_result(self, method, body) } else { body }
    }

    pub async fn call(self, client: &Client, method: &str, params: Value) -> Value {
        self.try_call(client, method, params)
            .await
            .unwrap_or_else(|error| panic!("{self:?} {method}: {error:?}"))
    }

    pub async fn expect_error(self, client: &Client, method: &str, params: Value) -> CallError {
        self.try_call(client, method, params)
            .await
            .err()
            .unwrap_or_else(|| panic!("{self:?} accepted {method}"))
    }

    pub async fn send(self, client: &Client, message: Value) -> Value {
        self.call(client, "SendMessage", json!({"message": message})).await["task"].take()
    }

    /// Reads an open stream until it ends.
    pub async fn read_events(self, response: Response<Incoming>) -> (HeaderMap, Vec<Value>) {
        const METHOD: &str = "SendStreamingMessage";
        if self == Self::Grpc {
            let response = HttpResponse::read(response).await;
            return (response.headers.clone(), grpc::decode_results(METHOD, &response).unwrap());
        }
        let mut stream = EventStream::from_response(response).await;
        let events =
            stream.read_remaining().await.into_iter().map(|event| self.decode_result(METHOD, event.data));
        (stream.headers, events.collect())
    }

    pub async fn stream(self, client: &Client, message: Value) -> (HeaderMap, Vec<Value>) {
        self.read_events(self.open(client, "SendStreamingMessage", json!({"message": message})).await).await
    }
}

fn build_query(params: &Value) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    for (key, value) in
        params.as_object().unwrap().iter().filter(|(key, _)| !["id", "taskId"].contains(&key.as_str()))
    {
        query.append_pair(key, &value.as_str().map_or_else(|| value.to_string(), Into::into));
    }
    query.finish()
}

/// The entries of a list that may be omitted when empty.
pub fn get_entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
