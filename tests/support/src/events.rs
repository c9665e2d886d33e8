//! An incremental reader of server-sent events.

use bytes::{Buf, BytesMut};
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use crate::{HttpResponse, with_timeout};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: Option<String>,
    pub name: Option<String>,
    pub data: Value,
}

impl Event {
    /// The JSON-RPC `result`, or the entire `data` on other bindings.
    pub fn result(&self) -> &Value {
        self.data.get("result").unwrap_or(&self.data)
    }

    /// The state, such as `WORKING`, of a task or status update event.
    pub fn state(&self) -> Option<&str> {
        self.result().get("task").or(self.result().get("statusUpdate")).map(crate::get_state)
    }

    /// The text that this event appends to the `response` artifact.
    pub fn answer(&self) -> String {
        crate::messages::get_response_text(&self.result()["artifactUpdate"]["artifact"])
    }
}

/// An open stream. Dropping it disconnects.
pub struct EventStream {
    pub headers: HeaderMap,
    /// The number of comment lines (heartbeats) read so far.
    pub comment_count: usize,
    body: Incoming,
    buffer: BytesMut,
}

impl EventStream {
    /// Panics unless `response` is an event stream.
    pub async fn from_response(response: Response<Incoming>) -> Self {
        let content_type = response.headers().get("content-type");
        if !content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream")) {
            panic!("not a stream: {:?}", HttpResponse::read(response).await);
        }
        let (head, body) = response.into_parts();
        Self { headers: head.headers, comment_count: 0, body, buffer: BytesMut::new() }
    }

    /// `None` once the stream has ended.
    pub async fn next(&mut self) -> Option<Event> {
        with_timeout("an event", self.read_event()).await
    }

    /// Reads through the first event that has `state`, and returns all events read.
    pub async fn read_until(&mut self, state: &str) -> Vec<Event> {
        let mut events: Vec<Event> = Vec::new();
        while events.last().is_none_or(|last| last.state() != Some(state)) {
            events.push(self.next().await.unwrap_or_else(|| panic!("no {state} in {events:#?}")));
        }
        events
    }

    /// Reads until the stream ends.
    pub async fn read_remaining(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        while let Some(event) = self.next().await {
            events.push(event);
        }
        events
    }

    async fn read_event(&mut self) -> Option<Event> {
        let (mut id, mut name, mut data) = (None, None, String::new());
        loop {
            let line = self.read_line().await?;
            match line.split_once(':').map(|(field, value)| (field, value.trim_start())) {
                Some(("", _)) => self.comment_count += 1,
                Some(("id", value)) => id = Some(value.into()),
                Some(("event", value)) => name = Some(value.into()),
                Some(("data", value)) => data.extend([value, "\n"]),
                None if !data.is_empty() => {
                    let data =
                        serde_json::from_str(&data).unwrap_or_else(|error| panic!("{error} in {data}"));
                    return Some(Event { id, name, data });
                }
                _ => {}
            }
        }
    }

    async fn read_line(&mut self) -> Option<String> {
        let mut scanned_bytes = 0;
        loop {
            if let Some(index) = self.buffer[scanned_bytes..].iter().position(|&byte| byte == b'\n') {
                let line = self.buffer.split_to(scanned_bytes + index);
                self.buffer.advance(1);
                return Some(str::from_utf8(&line).unwrap().trim_end_matches('\r').into());
            }
            scanned_bytes = self.buffer.len();
            let frame = self.body.frame().await?.expect("the stream was interrupted");
            self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}
