//! Requests to one endpoint, and their single or streamed responses.

use std::time::Duration;

use a2a_host_domain::TRACE_EXTENSION;
use a2a_host_egress::{
    Body, BoxError, Client, Origin, Policy, ScopedKey, box_body, format_error_chain, full_body,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::CallError;
use super::limits::ResponseLimits;
use super::sse::SseParser;
use crate::json::JSON;
use crate::paths::JSONRPC_PATH;
use crate::version::Version;

/// Eight times the host's default heartbeat interval. A stream that is idle for longer is reopened.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Connection {
    /// Follows no redirects, so that a key is not sent to another origin.
    pub(super) http: Client,
    pub(super) url: String,
    pub(super) version: Version,
    pub(super) headers: HeaderMap,
    pub(super) keys: Vec<ScopedKey>,
    /// Appended to the message of a 401 response.
    pub(super) auth_hint: &'static str,
    pub(super) limits: ResponseLimits,
}

impl Connection {
    /// A2A 1.0 over JSON-RPC, with traces, to the agent of an a2a-host at `base`.
    pub fn for_host(base: &str, key: Option<&str>, auth_hint: &'static str) -> Result<Self, BoxError> {
        let mut headers = HeaderMap::new();
        headers.insert("a2a-extensions", HeaderValue::from_static(TRACE_EXTENSION));
        if let Some(key) = key {
            let value = format!("Bearer {}", key.trim()).parse();
            headers.insert(
                header::AUTHORIZATION,
                value.or(Err("the key has characters that a header cannot carry"))?,
            );
        }
        Ok(Self {
            http: Client::new(Policy::default().with_trusted_origins([base.parse::<Origin>()?])),
            url: format!("{base}{JSONRPC_PATH}"),
            version: Version::Current,
            headers,
            keys: Vec::new(),
            auth_hint,
            limits: ResponseLimits::OWN_HOST,
        })
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value, CallError> {
        self.open_stream(method, params, None)
            .await?
            .next()
            .await?
            .ok_or_else(|| CallError::transport("no reply"))
    }

    pub async fn open_stream(
        &self,
        method: &str,
        params: Value,
        last_event_id: Option<&str>,
    ) -> Result<ResponseStream, CallError> {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        self.open_response(self.build_request(&self.url, Some(body))?, last_event_id).await
    }

    /// A GET whose events are A2A stream responses without the JSON-RPC envelope.
    pub async fn open_event_stream(
        &self,
        url: &str,
        last_event_id: Option<&str>,
    ) -> Result<ResponseStream, CallError> {
        let responses = self.open_response(self.build_request(url, None)?, last_event_id).await?;
        Ok(ResponseStream { has_envelope: false, ..responses })
    }

    async fn open_response(
        &self,
        mut request: Request<Body>,
        last_event_id: Option<&str>,
    ) -> Result<ResponseStream, CallError> {
        if let Some(id) = last_event_id {
            request.headers_mut().insert("last-event-id", id.parse().map_err(CallError::transport)?);
        }
        let (head, body) = self.send(request).await?.into_parts();

        let mut responses = ResponseStream {
            single: None,
            stream: None,
            parser: SseParser::default(),
            last_received_at: Instant::now(),
            has_envelope: true,
            limits: self.limits,
        };
        let content_type = head.headers.get(header::CONTENT_TYPE);
        if content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream")) {
            responses.stream = Some(box_body(Limited::new(body, self.limits.max_stream_bytes)));
        } else {
            responses.single =
                Some(extract_result(head.status, self.read_json(body).await?, self.auth_hint)?);
        }
        Ok(responses)
    }

    /// Plain JSON over HTTP: a GET, or a POST if there is a body.
    pub async fn fetch_json(&self, url: &str, body: Option<Value>) -> Result<Value, CallError> {
        let (head, body) = self.send(self.build_request(url, body)?).await?.into_parts();
        match self.read_json(body).await? {
            response if head.status.is_success() && response.is_object() => Ok(response),
            response => Err(parse_error_response(head.status, &response, self.auth_hint)),
        }
    }

    fn build_request(&self, url: &str, body: Option<Value>) -> Result<Request<Body>, CallError> {
        let mut request =
            Request::new(full_body(body.as_ref().map(Value::to_string).unwrap_or_default().into()));
        *request.uri_mut() =
            url.parse().map_err(|error| CallError::Transport(format!("not a valid URL: {error}")))?;
        let mut headers = self.headers.clone();
        headers.insert(HeaderName::from_static("a2a-version"), HeaderValue::from_static(self.version.name()));
        if body.is_some() {
            *request.method_mut() = Method::POST;
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
        }
        *request.headers_mut() = headers;
        Ok(request)
    }

    async fn send(&self, request: Request<Body>) -> Result<http::Response<Body>, CallError> {
        with_idle_timeout(self.http.send_with_keys(request, &self.keys)).await?.map_err(CallError::transport)
    }

    /// Returns null if the body is not JSON.
    async fn read_json(&self, body: Body) -> Result<Value, CallError> {
        let body =
            with_idle_timeout(box_body(Limited::new(body, self.limits.max_body_bytes)).collect()).await?;
        self.limits.parse_json(&body.map_err(CallError::transport)?.to_bytes()).map_err(CallError::Transport)
    }
}

/// The results of one request: a single result, or a stream.
pub struct ResponseStream {
    single: Option<Value>,
    stream: Option<Body>,
    parser: SseParser,
    last_received_at: Instant,
    has_envelope: bool,
    limits: ResponseLimits,
}

impl ResponseStream {
    /// Must not be called again after an error or the end of the stream.
    pub async fn next(&mut self) -> Result<Option<Value>, CallError> {
        loop {
            if let Some(data) = self.parser.next_event() {
                let event = self.limits.parse_json(&data).map_err(CallError::Transport)?;
                if !self.has_envelope && event.is_object() && event.get("error").is_none() {
                    return Ok(Some(event));
                }
                return extract_result(StatusCode::OK, event, "").map(Some);
            }
            let Some(mut body) = self.stream.take() else { return Ok(self.single.take()) };
            if let Some(frame) = with_idle_timeout(body.frame()).await? {
                let frame = frame.map_err(|error| CallError::Transport(format_error_chain(&*error)))?;
                self.parser.feed(&frame.into_data().unwrap_or_default()).map_err(CallError::transport)?;
                (self.stream, self.last_received_at) = (Some(body), Instant::now());
            }
        }
    }

    pub fn last_event_id(&self) -> Option<String> {
        self.parser.last_event_id.clone()
    }

    pub fn last_received_at(&self) -> Instant {
        self.last_received_at
    }
}

async fn with_idle_timeout<T>(future: impl Future<Output = T>) -> Result<T, CallError> {
    timeout(IDLE_TIMEOUT, future).await.map_err(|_| CallError::transport("the host does not answer"))
}

fn extract_result(status: StatusCode, mut response: Value, auth_hint: &str) -> Result<Value, CallError> {
    let result = response.get_mut("result").map(Value::take).filter(|result| !result.is_null());
    result.ok_or_else(|| parse_error_response(status, &response, auth_hint))
}

fn parse_error_response(status: StatusCode, response: &Value, auth_hint: &str) -> CallError {
    // 0.3's HTTP+JSON errors have no wrapper, and the operator API's errors are plain strings.
    let error = response.get("error").unwrap_or(response);
    let mut message = error["message"]
        .as_str()
        .or(error.as_str())
        .map_or_else(|| format!("the reply ({status}) is not A2A; is this an agent's address?"), Into::into);
    if status == StatusCode::UNAUTHORIZED {
        message = format!("{message} ({auth_hint})");
    }
    CallError::ErrorResponse { status, code: error["code"].as_i64(), message }
}
