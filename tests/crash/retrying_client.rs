//! A client that retries across server failures and records every response.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a_host_test_support::{Value, json, wait_until};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::time::timeout;

use super::history::ObservedHistory;

pub const KEY: &str = "key-for-the-crash-test";

/// A frozen server never responds, so a timeout also counts as a failure.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// The JSON-RPC codes for a temporarily unavailable store or replica. Any other error is final.
const TRANSIENT_ERROR_CODES: [i64; 2] = [-32603, -32000];

#[derive(Clone)]
pub struct RetryingClient {
    http: Client<HttpConnector, Full<Bytes>>,
    url: Arc<Mutex<String>>,
    pub history: Arc<Mutex<ObservedHistory>>,
}

impl RetryingClient {
    pub fn new(url: &str) -> Self {
        let http = Client::builder(TokioExecutor::new()).build_http();
        let client = Self { http, url: Arc::default(), history: Arc::default() };
        client.set_url(url);
        client
    }

    /// With an empty URL, every call fails.
    pub fn set_url(&self, url: &str) {
        *self.url.lock().unwrap() = url.into();
    }

    async fn open(&self, method: &str, params: &Value, last_event_id: Option<u64>) -> Option<Incoming> {
        let url = Some(self.url.lock().unwrap().clone()).filter(|url| !url.is_empty())?;
        let mut request = http::Request::post(format!("{url}/a2a/jsonrpc"))
            .header("authorization", format!("Bearer {KEY}"))
            .header("a2a-version", "1.0")
            .header("content-type", "application/json");
        if let Some(event_id) = last_event_id {
            request = request.header("last-event-id", event_id);
        }
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
        let response =
            timeout(READ_TIMEOUT, self.http.request(request.body(body.into()).unwrap())).await.ok()?.ok()?;
        (!response.status().is_server_error()).then(|| response.into_body())
    }

    /// Retries the identical call until it returns a result or a non-transient error.
    pub async fn call(&self, method: &str, params: Value) -> Result<Value, Value> {
        let attempt = async || {
            let body =
                timeout(READ_TIMEOUT, self.open(method, &params, None).await?.collect()).await.ok()?.ok()?;
            parse_result(serde_json::from_slice(&body.to_bytes()).unwrap())
        };
        wait_until(&format!("an answer to {method} {params}"), attempt).await
    }

    /// Calls a method that returns a task, and records the task.
    pub async fn call_for_task(&self, method: &str, params: Value) -> Result<Value, Value> {
        let message = params["message"]["messageId"].clone();
        let result = self.call(method, params).await?;
        let task = result.get("task").unwrap_or(&result).clone();
        self.history.lock().unwrap().record_task(&task, message.as_str());
        Ok(task)
    }

    /// Reads a stream until it ends or is interrupted. Each event has an id, except for a task snapshot.
    pub async fn stream(
        &self,
        method: &str,
        params: &Value,
        last_event_id: Option<u64>,
    ) -> Vec<(Option<u64>, Value)> {
        let Some(mut body) = self.open(method, params, last_event_id).await else { return Vec::new() };
        let mut bytes = Vec::new();
        while let Ok(Some(Ok(frame))) = timeout(READ_TIMEOUT, body.frame()).await {
            bytes.extend(frame.into_data().unwrap_or_default());
        }
        if let Ok(error_response) = serde_json::from_slice(&bytes) {
            assert_eq!(parse_result(error_response), None, "{method} {params}");
        }
        let text = String::from_utf8_lossy(&bytes);
        let complete_frames = text.split_inclusive("\n\n").filter(|frame| frame.ends_with("\n\n"));
        let parse_event = |frame: &str| {
            let get_field = |name| frame.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
            let result = parse_result(serde_json::from_str(get_field("data:")?).unwrap())?.unwrap();
            Some((get_field("id:").map(|id| id.parse().unwrap()), result))
        };
        complete_frames.filter_map(parse_event).collect()
    }
}

fn parse_result(mut response: Value) -> Option<Result<Value, Value>> {
    match response["error"]["code"].as_i64() {
        None => Some(Ok(response["result"].take())),
        Some(code) => (!TRANSIENT_ERROR_CODES.contains(&code)).then(|| Err(response["error"].take())),
    }
}
