//! JSON-RPC over a child's pipes, with requests in both directions.

use std::collections::VecDeque;
use std::task::Poll;

use serde_json::{Value, json};

use crate::coding::{Asks, Decision};
use crate::json::{Lenient, parse_foreign};
use crate::process::Child;
use crate::{Error, Result, Timer, Turn, wait_ignoring_cancel};

const METHOD_NOT_FOUND: i32 = -32601;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    /// One message on each line.
    Lines,
    /// A `Content-Length` header before each message.
    ContentLength,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Incoming {
    /// The response to [`Rpc::request`]. An error's `details` hold the JSON-RPC error object.
    Response {
        id: u64,
        result: Result<Value>,
    },
    /// Must be answered, with [`Rpc::respond`] or [`Rpc::refuse`].
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
}

/// A message from the program, or the caller's decision on a pending request.
pub enum Event<T> {
    Incoming(Incoming),
    Settled(T, Decision),
}

pub struct Rpc {
    pub child: Child,
    /// The program's name, for error messages.
    name: String,
    framing: Framing,
    frame_state: FrameState,
    last_id: u64,
    /// Messages that arrived during a wait for a response.
    queue: VecDeque<Incoming>,
}

#[derive(Clone, Copy)]
enum FrameState {
    Headers(Option<usize>),
    Body(usize),
}

impl Rpc {
    pub fn new(child: Child, name: &str, framing: Framing) -> Self {
        let (name, frame_state) = (name.into(), FrameState::Headers(None));
        Self { child, name, framing, frame_state, last_id: 0, queue: VecDeque::new() }
    }

    /// Sends a request without waiting, and returns its id.
    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(json!({ "id": self.last_id, "method": method }), "params", params);
        self.last_id
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({ "method": method }), "params", params);
    }

    pub fn respond(&mut self, id: &Value, result: Value) {
        self.send(json!({ "id": id }), "result", result);
    }

    /// Responds with the error "method not found".
    pub fn refuse(&mut self, id: &Value) {
        self.send(
            json!({ "id": id }),
            "error",
            json!({ "code": METHOD_NOT_FOUND, "message": "not supported" }),
        );
    }

    fn send(&mut self, mut message: Value, key: &str, payload: Value) {
        message["jsonrpc"] = "2.0".into();
        message[key] = payload;
        let body = message.to_string();
        let framed = match self.framing {
            Framing::Lines => body + "\n",
            Framing::ContentLength => format!("Content-Length: {}\r\n\r\n{body}", body.len()),
        };
        self.child.write(framed.as_bytes());
    }

    pub fn call(&mut self, turn: &Turn, method: &str, params: Value) -> Result<Value> {
        let id = self.request(method, params);
        self.response(turn, id)
    }

    /// Waits for the response to `request_id`. Other messages are queued for [`next`](Self::next).
    pub fn response(&mut self, turn: &Turn, request_id: u64) -> Result<Value> {
        let mut index = 0;
        loop {
            match self.queue.get(index) {
                Some(Incoming::Response { id, result }) if *id == request_id => {
                    let result = result.clone();
                    self.queue.remove(index);
                    return result;
                }
                Some(_) => index += 1,
                None => match self.poll_child()? {
                    Poll::Ready(incoming) => self.queue.push_back(incoming),
                    Poll::Pending => turn.wait(&[&self.child])?,
                },
            }
        }
    }

    /// Like [`response`](Self::response), but discards notifications, such as a replayed history.
    pub fn response_only(&mut self, turn: &Turn, request_id: u64) -> Result<Value> {
        let result = self.response(turn, request_id);
        self.queue.retain(|incoming| !matches!(incoming, Incoming::Notification { .. }));
        result
    }

    /// Waits for a message from the program, or for the caller's decision on one of `asks`.
    pub fn next<T>(&mut self, turn: &Turn, asks: &mut Asks<T>) -> Result<Event<T>> {
        loop {
            if let Poll::Ready(incoming) = self.poll()? {
                return Ok(Event::Incoming(incoming));
            }
            if let Some((note, decision)) = asks.take(turn)? {
                return Ok(Event::Settled(note, decision));
            }
            turn.wait(&[&self.child, asks])?;
        }
    }

    /// Reads a message, ignoring cancellation. None at the end of stdout or when `deadline` expires.
    pub fn next_until(&mut self, deadline: &Timer) -> Option<Incoming> {
        while !deadline.is_over() {
            if let Poll::Ready(incoming) = self.poll().ok()? {
                return Some(incoming);
            }
            wait_ignoring_cancel(&[&self.child, deadline]);
        }
        None
    }

    /// Returns the next message without waiting. Fails at the end of the program's stdout.
    pub fn poll(&mut self) -> Result<Poll<Incoming>> {
        self.queue.pop_front().map_or_else(|| self.poll_child(), |incoming| Ok(Poll::Ready(incoming)))
    }

    fn poll_child(&mut self) -> Result<Poll<Incoming>> {
        let polled = match self.framing {
            Framing::Lines => self.child.poll_json()?,
            Framing::ContentLength => self.poll_frame()?,
        };
        match polled {
            Poll::Ready(Some(message)) => Ok(Poll::Ready(self.parse_message(message))),
            Poll::Ready(None) => Err(self.child.ended_early(&self.name)),
            Poll::Pending => Ok(Poll::Pending),
        }
    }

    fn poll_frame(&mut self) -> Result<Poll<Option<Value>>> {
        loop {
            self.frame_state = match self.frame_state {
                FrameState::Headers(length) => match self.child.poll_line()? {
                    Poll::Ready(Some(line)) => match length {
                        Some(length) if line.is_empty() => FrameState::Body(length),
                        _ => FrameState::Headers(parse_content_length(&line).or(length)),
                    },
                    pending_or_end => return Ok(pending_or_end.map(|_| None)),
                },
                FrameState::Body(length) => match self.child.poll_bytes(length)? {
                    Poll::Ready(Some(body)) => {
                        self.frame_state = FrameState::Headers(None);
                        return Ok(Poll::Ready(Some(parse_foreign(&body)?)));
                    }
                    pending_or_end => return Ok(pending_or_end.map(|_| None)),
                },
            };
        }
    }

    /// Each side assigns its own request ids, so only `method` distinguishes a request from a response.
    fn parse_message(&self, mut message: Value) -> Incoming {
        let mut take = |key| message.get_mut(key).map(Value::take).unwrap_or_default();
        match (take("method"), take("id"), take("error")) {
            (Value::String(method), Value::Null, _) => {
                Incoming::Notification { method, params: take("params") }
            }
            (Value::String(method), id, _) => Incoming::Request { id, method, params: take("params") },
            (_, id, Value::Null) => Incoming::Response { id: id.count(), result: Ok(take("result")) },
            (_, id, error) => {
                let failure =
                    Error::unavailable(format!("{} failed: {}", self.name, error["message"].text()));
                Incoming::Response { id: id.count(), result: Err(failure.with_details(error)) }
            }
        }
    }
}

fn parse_content_length(header: &str) -> Option<usize> {
    let (name, value) = header.split_once(':')?;
    value.trim().parse().ok().filter(|_| name.eq_ignore_ascii_case("content-length"))
}
