//! An HTTP client with helpers for A2A 1.0 over JSON-RPC.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::{Client as PooledClient, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use crate::{EventStream, get_state, wait_until, with_timeout};

const JSON_RPC_PATH: &str = "/a2a/jsonrpc";

/// Clones share one connection pool. Requests have `A2A-Version: 1.0` and `Content-Type: application/json` by
/// default.
#[derive(Clone)]
pub struct Client {
    pool: PooledClient<HttpConnector, Full<Bytes>>,
    base: String,
    headers: HeaderMap,
}

/// A response whose body has been read completely.
#[derive(Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub trailers: HeaderMap,
    pub body: Bytes,
}

impl HttpResponse {
    pub async fn read(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let body = with_timeout("a response's body", body.collect()).await.unwrap();
        let trailers = body.trailers().cloned().unwrap_or_default();
        Self { status: head.status.as_u16(), headers: head.headers, trailers, body: body.to_bytes() }
    }

    /// The value of a header or trailer, or "" if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).or(self.trailers.get(name)).map_or("", |value| value.to_str().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

impl Client {
    pub fn new(base: &str) -> Self {
        let client = Self { pool: create_pool(false), base: base.into(), headers: HeaderMap::new() };
        client.header("a2a-version", "1.0").header("content-type", "application/json")
    }

    /// A copy that sends this header.
    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name.parse::<HeaderName>().unwrap(), value.parse::<HeaderValue>().unwrap());
        client
    }

    /// A copy that does not send this header.
    pub fn without_header(&self, name: &str) -> Self {
        let mut client = self.clone();
        client.headers.remove(name);
        client
    }

    /// A copy that uses HTTP/2 with prior knowledge.
    pub fn http2(&self) -> Self {
        Self { pool: create_pool(true), ..self.clone() }
    }

    /// A copy that prefixes each path with `/agents/{name}`.
    pub fn agent(&self, name: &str) -> Self {
        Self { base: format!("{}/agents/{name}", self.base), ..self.clone() }
    }

    /// Returns as soon as the response headers have arrived.
    pub async fn open(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Response<Incoming> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        let mut request = request.body(Full::new(body.into())).unwrap();
        request.headers_mut().clone_from(&self.headers);
        with_timeout("a response", self.pool.request(request)).await.unwrap()
    }

    pub async fn request(&self, method: &str, path: &str, body: impl Into<Bytes>) -> HttpResponse {
        HttpResponse::read(self.open(method, path, body).await).await
    }

    pub async fn get(&self, path: &str) -> HttpResponse {
        self.request("GET", path, "").await
    }

    pub async fn post(&self, path: &str, body: &Value) -> HttpResponse {
        self.request("POST", path, body.to_string()).await
    }

    pub async fn get_card(&self) -> Value {
        self.get("/.well-known/agent-card.json").await.json()
    }

    /// Calls a JSON-RPC method and returns the raw HTTP response.
    pub async fn send_rpc(&self, method: &str, params: Value) -> HttpResponse {
        self.post(JSON_RPC_PATH, &build_rpc_request(method, params)).await
    }

    /// The `result` of a call that must succeed.
    pub async fn call(&self, method: &str, params: Value) -> Value {
        self.call_and_get_member("result", method, params).await
    }

    /// The `error` of a call that must fail.
    pub async fn expect_error(&self, method: &str, params: Value) -> Value {
        self.call_and_get_member("error", method, params).await
    }

    async fn call_and_get_member(&self, name: &str, method: &str, params: Value) -> Value {
        let response = self.send_rpc(method, params).await.json();
        response.get(name).unwrap_or_else(|| panic!("{method} returned no {name}: {response}")).clone()
    }

    /// Sends a blocking message and returns its task, which is terminal or paused.
    pub async fn send(&self, message: Value) -> Value {
        self.send_and_get_task(json!({"message": message})).await
    }

    /// Sends a message with `returnImmediately` and returns its task.
    pub async fn submit(&self, message: Value) -> Value {
        self.send_and_get_task(json!({"message": message, "configuration": {"returnImmediately": true}}))
            .await
    }

    async fn send_and_get_task(&self, params: Value) -> Value {
        let result = self.call("SendMessage", params).await;
        result.get("task").unwrap_or_else(|| panic!("not a task: {result}")).clone()
    }

    /// Fetches the current version of `task`.
    pub async fn get_task(&self, task: &Value) -> Value {
        self.call("GetTask", json!({"id": task["id"]})).await
    }

    /// Polls until `task` has the `expected` state, such as `COMPLETED`, and returns the task.
    pub async fn wait_for_state(&self, task: &Value, expected: &str) -> Value {
        let probe = async || Some(self.get_task(task).await).filter(|task| get_state(task) == expected);
        wait_until(&format!("a task to be {expected}"), probe).await
    }

    /// Polls `/ready` until it responds with the `expected` HTTP status.
    pub async fn wait_for_readiness(&self, expected: u16) {
        let probe = async || (self.get("/ready").await.status == expected).then_some(());
        wait_until(&format!("/ready to respond {expected}"), probe).await;
    }

    pub async fn cancel(&self, task: &Value) -> Value {
        self.call("CancelTask", json!({"id": task["id"]})).await
    }

    pub async fn stream(&self, message: Value) -> EventStream {
        self.open_stream("SendStreamingMessage", json!({"message": message})).await
    }

    pub async fn subscribe(&self, task: &Value) -> EventStream {
        self.open_stream("SubscribeToTask", json!({"id": task["id"]})).await
    }

    /// Calls a JSON-RPC method whose response must be an event stream.
    pub async fn open_stream(&self, method: &str, params: Value) -> EventStream {
        EventStream::from_response(
            self.open("POST", JSON_RPC_PATH, build_rpc_request(method, params).to_string()).await,
        )
        .await
    }
}

fn build_rpc_request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

fn create_pool(http2: bool) -> PooledClient<HttpConnector, Full<Bytes>> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    PooledClient::builder(TokioExecutor::new()).http2_only(http2).build(connector)
}
