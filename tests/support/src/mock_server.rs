//! A loopback HTTP server that records requests. It mocks a webhook receiver, a model provider or a JWKS
//! endpoint.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use crate::{get_state, wait_until};

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub method: String,
    /// Includes the query string.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl RecordedRequest {
    /// The header's value, or "" if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// A response for a [`MockServer`] to send.
#[derive(Clone, Debug, Default)]
pub struct MockResponse {
    status: u16,
    headers: Vec<(String, String)>,
    /// Each body chunk, with the delay that precedes it.
    chunks: Vec<(Duration, Bytes)>,
}

impl MockResponse {
    pub fn from_status(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn from_json(body: &Value) -> Self {
        Self::from_status(200).header("content-type", "application/json").body(body.to_string())
    }

    /// An event stream with these `data` lines.
    pub fn from_events(data: impl IntoIterator<Item = impl std::fmt::Display>) -> Self {
        let empty = Self::from_status(200).header("content-type", "text/event-stream");
        data.into_iter().fold(empty, |response, data| response.body(format!("data: {data}\n\n")))
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Appends a chunk to the body.
    pub fn body(self, chunk: impl Into<Bytes>) -> Self {
        self.body_after(Duration::ZERO, chunk)
    }

    pub fn body_after(mut self, delay: Duration, chunk: impl Into<Bytes>) -> Self {
        self.chunks.push((delay, chunk.into()));
        self
    }

    fn into_response(self) -> Response<StreamBody<impl Stream<Item = Result<Frame<Bytes>, !>>>> {
        let mut response = Response::builder().status(self.status);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        let frames = futures::stream::iter(self.chunks).then(|(delay, chunk)| async move {
            tokio::time::sleep(delay).await;
            Ok(Frame::data(chunk))
        });
        response.body(StreamBody::new(frames)).unwrap()
    }
}

/// The `data` of a streamed chat completions chunk that appends `content`.
pub fn build_chat_delta(content: &str) -> String {
    json!({"choices": [{"delta": {"content": content}}]}).to_string()
}

/// Dropping the server stops it and closes its connections.
pub struct MockServer {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
    task: JoinHandle<()>,
}

impl MockServer {
    /// Responds to every request with an empty 200.
    pub async fn start_ok() -> Self {
        Self::start_with([MockResponse::from_status(200)]).await
    }

    /// Sends `responses` in order, then repeats the last one.
    pub async fn start_with(responses: impl Into<Vec<MockResponse>>) -> Self {
        let mut responses = responses.into();
        Self::start(move |_| if responses.len() > 1 { responses.remove(0) } else { responses[0].clone() })
            .await
    }

    pub async fn start(handler: impl FnMut(&RecordedRequest) -> MockResponse + Send + 'static) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let shared = (Arc::new(Mutex::new(handler)), requests.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let (handler, requests) = shared.clone();
            async move {
                let (head, body) = request.into_parts();
                let (method, path) = (head.method.to_string(), head.uri.to_string());
                let request = RecordedRequest {
                    method,
                    path,
                    headers: head.headers,
                    body: body.collect().await?.to_bytes(),
                };
                let response = handler.lock()(&request);
                requests.lock().push(request);
                Ok::<_, hyper::Error>(response.into_response())
            }
        });
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = socket.accept().await {
                connections
                    .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
            }
        });
        Self { address, requests, task }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// For example `http://127.0.0.1:40123`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn list_requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().clone()
    }

    /// Waits for at least `count` requests, and returns all recorded requests.
    pub async fn wait_for_requests(&self, count: usize) -> Vec<RecordedRequest> {
        let probe = async || Some(self.list_requests()).filter(|requests| requests.len() >= count);
        wait_until(&format!("{count} requests"), probe).await
    }

    /// Waits until the latest request's JSON body has `value` at `pointer`, and returns all recorded
    /// requests.
    pub async fn wait_for_last_request(&self, pointer: &str, value: &str) -> Vec<RecordedRequest> {
        let is_match =
            |last: &RecordedRequest| last.json().pointer(pointer).is_some_and(|found| found == value);
        wait_until(value, async || {
            Some(self.list_requests()).filter(|requests| requests.last().is_some_and(is_match))
        })
        .await
    }

    /// Waits for an A2A 1.0 push notification with `final_state`, and returns each notification's state or
    /// text.
    pub async fn wait_for_notifications(&self, final_state: &str) -> Vec<String> {
        let summarize = |body: Value| match body.get("statusUpdate").or(body.get("task")) {
            Some(update) => get_state(update).to_owned(),
            None => body["artifactUpdate"]["artifact"]["parts"][0]["text"].as_str().unwrap().to_owned(),
        };
        // If the last text was sent before the plugin returned, an empty chunk closes the artifact.
        let is_closing_chunk = |body: &Value| {
            let update = &body["artifactUpdate"];
            update["lastChunk"] == true && update["artifact"]["parts"] == json!([{"text": ""}])
        };
        let posts = self
            .wait_for_last_request("/statusUpdate/status/state", &format!("TASK_STATE_{final_state}"))
            .await;
        posts
            .iter()
            .map(RecordedRequest::json)
            .filter(|body| !is_closing_chunk(body))
            .map(summarize)
            .collect()
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}
