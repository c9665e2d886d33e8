//! An HTTP client for one project on one OpenCode server.

use a2a_host_sdk::http::{Request, Response};
use a2a_host_sdk::json::parse_foreign;
use a2a_host_sdk::sse::Events;
use a2a_host_sdk::{Error, ErrorKind, Result, Turn};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

pub struct Api {
    url: String,
    query: String,
    authorization: Option<String>,
}

impl Api {
    pub fn new(url: String, directory: Option<&str>, username: Option<&str>, password: Option<&str>) -> Self {
        let query = |directory| format!("?directory={}", utf8_percent_encode(directory, NON_ALPHANUMERIC));
        let format_basic_auth = |password| {
            format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{}:{password}", username.unwrap_or("opencode")))
            )
        };
        Self {
            url,
            query: directory.map(query).unwrap_or_default(),
            authorization: password.map(format_basic_auth),
        }
    }

    pub fn build_request(&self, method: &str, path: &str, body: Option<&Value>) -> Request {
        let mut request = Request::new(method, format!("{}{path}{}", self.url, self.query));
        request.headers.extend(self.authorization.clone().map(|value| ("authorization".into(), value)));
        if let Some(body) = body {
            request.body = body.to_string().into();
            request = request.header("content-type", "application/json");
        }
        request
    }

    pub fn get(&self, turn: &Turn, path: &str) -> Result<Value> {
        self.call(turn, "GET", path, None)
    }

    pub fn post(&self, turn: &Turn, path: &str, body: &Value) -> Result<Value> {
        self.call(turn, "POST", path, Some(body))
    }

    /// Returns null for an empty response. The error of a failed response has the status as its `details`.
    pub fn call(&self, turn: &Turn, method: &str, path: &str, body: Option<&Value>) -> Result<Value> {
        let bytes = send_request(turn, self.build_request(method, path, body))?.bytes(turn)?;
        if bytes.is_empty() { Ok(Value::Null) } else { parse_foreign(&bytes) }
    }

    /// Opens the event stream, and waits for its first event, after which no event can be missed.
    pub fn subscribe(&self, turn: &Turn) -> Result<Events> {
        let mut events = Events::new(send_request(turn, self.build_request("GET", "/event", None))?);
        events.read(turn)?;
        Ok(events)
    }
}

pub fn is_not_found(error: &Error) -> bool {
    error.details == Some(404.into())
}

fn send_request(turn: &Turn, request: Request) -> Result<Response> {
    let name_server =
        |error: Error| Error { message: error.message.replace("the provider", "OpenCode"), ..error };
    let response = request.send(turn).map_err(name_server)?;
    let status = response.status;
    response.successful(turn).map_err(|error| match error.kind {
        ErrorKind::Auth => Error::new(error.kind, "OpenCode's server refused the username or password"),
        _ => name_server(error).with_details(status.into()),
    })
}
