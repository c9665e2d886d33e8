//! A reverse proxy for a remote MCP server, so that child processes get neither its address nor its headers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use a2a_host_contract::{McpServer, McpTransport};
use a2a_host_domain::credentials::find_credential;
use a2a_host_egress::{
    Body, BoxError, Client, Origin, Policy, ScopedKey, box_body, full_body, generate_placeholder,
};
use a2a_host_process::build_text_response;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::health::ServerHealth;
use crate::probe::{ProbeError, ProbeResult, build_initialize_request, with_startup_timeout};

/// The path at which children reach a streamable HTTP server.
pub const MCP_PATH: &str = "/mcp";
const SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
const MAX_REQUEST_BYTES: usize = 32 << 20;
const MAX_SESSIONS: usize = 16;
const SESSION_DELETE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
pub struct RemoteServer {
    pub server: McpServer,
    policy: Policy,
    uri: Uri,
    origin: Origin,
    headers: BTreeMap<String, String>,
    terminates_on_close: bool,
}

impl RemoteServer {
    pub fn new(server: McpServer, terminates_on_close: bool, host_port: u16) -> Result<Self, BoxError> {
        let (McpTransport::Http { url, headers } | McpTransport::Sse { url, headers }) = &server.transport
        else {
            return Err("a local server has no URL".into());
        };
        let (uri, origin): (Uri, Origin) = (url.parse()?, url.parse()?);
        let policy = Policy::default().with_trusted_origins([origin.clone()]).with_own_port_denied(host_port);
        Ok(Self { headers: headers.clone(), server, policy, uri, origin, terminates_on_close })
    }

    fn is_sse(&self) -> bool {
        matches!(self.server.transport, McpTransport::Sse { .. })
    }

    /// The configuration with which children reach this server through the proxy at `proxy_origin`.
    pub fn to_proxied_server(&self, proxy_origin: &str, headers: BTreeMap<String, String>) -> McpServer {
        let transport = match self.is_sse() {
            // An SSE server announces its POST endpoint, which may be relative to this path.
            true => McpTransport::Sse { url: format!("{proxy_origin}{}", self.uri.path()), headers },
            false => McpTransport::Http { url: format!("{proxy_origin}{MCP_PATH}"), headers },
        };
        McpServer { transport, ..self.server.clone() }
    }

    /// Only the protocol's own endpoints are forwarded, because other paths of the origin may accept the credentials too.
    fn get_upstream_uri(&self, method: &Method, requested: &Uri) -> Option<Uri> {
        match (self.is_sse(), method) {
            (true, &Method::POST) => self.origin.join(requested.path_and_query()?.as_str()).ok(),
            (true, &Method::GET) => (requested.path() == self.uri.path()).then(|| self.uri.clone()),
            (true, _) => None,
            (false, _) => (requested.path() == MCP_PATH).then(|| self.uri.clone()),
        }
    }

    async fn send_request(
        &self,
        client: &Client,
        method: Method,
        uri: Uri,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Body>, BoxError> {
        let mut keys = Vec::new();
        for (name, value) in &self.headers {
            let mut value = value.trim().to_owned();
            if let Some(secret) = find_credential(name, &value) {
                let placeholder = generate_placeholder();
                keys.push(ScopedKey::new(&placeholder, secret, self.origin.clone())?);
                value = format!("{}{placeholder}", value.strip_suffix(secret).unwrap_or_default());
            }
            headers.insert(HeaderName::try_from(name)?, value.try_into()?);
        }
        let send_to = |uri| {
            let mut request = Request::new(full_body(body.clone()));
            (*request.method_mut(), *request.uri_mut()) = (method.clone(), uri);
            *request.headers_mut() = headers.clone();
            client.send_with_keys(request, &keys)
        };
        let response = send_to(uri).await?;
        // Frameworks redirect to add or remove a trailing slash. The policy confines the redirect to the origin.
        match response.headers().get(header::LOCATION).map(HeaderValue::to_str) {
            Some(Ok(location)) if matches!(response.status().as_u16(), 307 | 308) => {
                let uri =
                    if location.starts_with('/') { self.origin.join(location)? } else { location.parse()? };
                Ok(send_to(uri).await?)
            }
            _ => Ok(response),
        }
    }
}

/// The members of a JSON-RPC message that the proxy checks. Arguments are skipped, not parsed into a tree.
#[derive(Deserialize)]
struct Envelope<'a> {
    jsonrpc: String,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ToolCallParams {
    name: String,
}

/// None unless `body` is one JSON-RPC message that calls no tool that `server` filters out.
fn parse_allowed_message<'a>(server: &McpServer, body: &'a [u8]) -> Option<Envelope<'a>> {
    let message = parse_object::<Envelope<'_>>(body).filter(|message| message.jsonrpc == "2.0")?;
    if message.method.as_deref() != Some("tools/call") {
        return Some(message);
    }
    let ToolCallParams { name } = parse_object(message.params?.get().as_bytes())?;
    let is_enabled = server.enabled_tools.as_ref().is_none_or(|tools| tools.contains(&name));
    (is_enabled && !server.disabled_tools.contains(&name)).then_some(message)
}

/// A derived `Deserialize` would also accept an array.
fn parse_object<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<T> {
    json.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(json).ok())?
}

pub struct McpProxy {
    name: String,
    health: Arc<ServerHealth>,
    remote: Arc<RemoteServer>,
    client: Client,
    /// The sessions that the server has opened and no child has deleted.
    open_sessions: Mutex<BTreeSet<HeaderValue>>,
}

impl McpProxy {
    pub fn new(name: &str, remote: Arc<RemoteServer>, health: Arc<ServerHealth>) -> Arc<Self> {
        let client = Client::new(remote.policy.clone());
        Arc::new(Self { name: name.into(), health, remote, client, open_sessions: Mutex::default() })
    }

    /// Sends the first request of a session, as an agent would.
    pub async fn probe(self: Arc<Self>) -> ProbeResult {
        let request = match self.remote.is_sse() {
            true => Request::get(self.remote.uri.path())
                .header(header::ACCEPT, "text/event-stream")
                .body(Bytes::new()),
            false => Request::post(MCP_PATH)
                .header(header::ACCEPT, "application/json, text/event-stream")
                .header(header::CONTENT_TYPE, "application/json")
                .body(build_initialize_request().into()),
        };
        let request = request.map_err(ProbeError::other)?.map(full_body);
        let probe = async {
            self.clone().handle_request(request).await;
            self.health.get_result(&self.name).map_err(ProbeError::other)
        };
        with_startup_timeout(&self.remote.server, probe).await
    }

    pub async fn handle_request(self: Arc<Self>, request: Request<Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let Some(uri) = self.remote.get_upstream_uri(&head.method, &head.uri) else {
            return build_text_response(StatusCode::NOT_FOUND, "only the MCP endpoint is proxied");
        };
        let Ok(body) = box_body(Limited::new(body, MAX_REQUEST_BYTES)).collect().await else {
            let message = "a message to an MCP server is limited to 32 MB";
            return build_text_response(StatusCode::PAYLOAD_TOO_LARGE, message);
        };
        let body = body.to_bytes();
        // If a handshake request fails, the agent has none of the server's tools.
        let is_handshake = match head.method {
            Method::GET => self.remote.is_sse(),
            Method::POST if let Some(message) = parse_allowed_message(&self.remote.server, &body) => {
                matches!(message.method.as_deref(), Some("initialize" | "tools/list"))
            }
            Method::POST => {
                let message = "the body is not a JSON-RPC message, or calls a tool that is not enabled";
                return build_text_response(StatusCode::FORBIDDEN, message);
            }
            Method::DELETE if self.remote.terminates_on_close => {
                self.open_sessions.lock().retain(|session| head.headers.get(SESSION_HEADER) != Some(session));
                false
            }
            _ => return build_text_response(StatusCode::METHOD_NOT_ALLOWED, "this method is not forwarded"),
        };
        let result = self.remote.send_request(&self.client, head.method, uri, head.headers, body).await;
        if is_handshake {
            let health = match &result {
                Ok(response) if response.status().is_success() => Ok(()),
                Ok(response) => Err(format!("it responded {}", response.status())),
                Err(error) => Err(error.to_string()),
            };
            self.health.record(&self.name, health);
        }
        match result {
            Ok(response) => {
                let session =
                    response.headers().get(SESSION_HEADER).filter(|_| response.status().is_success());
                let mut open_sessions = self.open_sessions.lock();
                if open_sessions.len() < MAX_SESSIONS {
                    open_sessions.extend(session.cloned());
                }
                response
            }
            Err(error) => build_text_response(StatusCode::BAD_GATEWAY, &error.to_string()),
        }
    }
}

/// Deletes the open sessions, because a program that is killed cannot.
impl Drop for McpProxy {
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let sessions = std::mem::take(self.open_sessions.get_mut());
        for session in sessions.into_iter().filter(|_| self.remote.terminates_on_close) {
            let (remote, client) = (self.remote.clone(), self.client.clone());
            runtime.spawn(tokio::time::timeout(SESSION_DELETE_TIMEOUT, async move {
                let headers = HeaderMap::from_iter([(SESSION_HEADER, session)]);
                remote
                    .send_request(&client, Method::DELETE, remote.uri.clone(), headers, Bytes::new())
                    .await
                    .ok();
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_single_messages_that_call_no_disabled_tool_are_allowed() {
        let server = McpServer {
            transport: McpTransport::Http { url: String::new(), headers: BTreeMap::new() },
            enabled_tools: None,
            disabled_tools: vec!["delete".into()],
            startup_timeout_ms: None,
            tool_timeout_ms: None,
        };
        for (body, expected) in [
            (r#"{"jsonrpc":"2.0","id":1,"result":{}}"#, true),
            // 1e999 does not fit in a `Value`, so this passes only if the arguments are skipped.
            (r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"add","arguments":[1e999]}}"#, true),
            (r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"delete"}}"#, false),
            (r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"delete","name":"add"}}"#, false),
            (r#"["2.0","ping",null]"#, false),
            (r#"{"method":"ping"}"#, false),
        ] {
            assert_eq!(parse_allowed_message(&server, body.as_bytes()).is_some(), expected, "{body}");
        }
    }
}
