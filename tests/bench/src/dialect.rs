//! One request in each dialect, and the check of its response.

use a2a_pb::{self as pb, part, send_message_response, stream_response};
use anyhow::{Context, Result, bail, ensure};
use memchr::memmem::{self, Finder};
use prost::Message;
use serde_json::{Value, json};

use crate::client::{JSON_RPC, build_rpc_request, format_tail, next_serial};
use crate::connection::Route;
use crate::load::Workload;

/// Replaced with a unique `messageId` in each request.
const ID_PLACEHOLDER: &str = "00000000-0000-4000-8000-############";
const ID_DIGITS: usize = 12;
/// A skill of the default backend, since OmniRoute's dialect would otherwise route.
pub const ECHO_SKILL: &str = "say";
pub const SHORT_BYTES: usize = 96;
pub const CHUNK_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    JsonRpc,
    Rest,
    Grpc,
    JsonRpc03,
    Rest03,
    OmniRoute,
}

pub struct Exchange {
    dialect: Dialect,
    path: &'static str,
    body: Vec<u8>,
    id_offset: usize,
    stream: bool,
    /// The expected answer, split into chunks.
    expected_chunks: Vec<String>,
    chunk_finders: Vec<Finder<'static>>,
}

impl Exchange {
    pub fn send(dialect: Dialect, bytes: usize) -> Result<Self> {
        Self::new(dialect, &generate_text(bytes), None)
    }

    /// For a server that splits its answer every [`CHUNK_BYTES`].
    pub fn stream(dialect: Dialect, chunks: usize) -> Result<Self> {
        Self::new(dialect, &generate_text(chunks * CHUNK_BYTES), Some(CHUNK_BYTES))
    }

    fn new(dialect: Dialect, text: &str, chunk_bytes: Option<usize>) -> Result<Self> {
        let stream = chunk_bytes.is_some();
        let pick = |send, streaming| if stream { streaming } else { send };
        let params =
            json!({"message": {"messageId": ID_PLACEHOLDER, "role": "ROLE_USER", "parts": [{"text": text}]}});
        let bytes = |body: Value| body.to_string().into_bytes();
        let (path, body) = match dialect {
            Dialect::JsonRpc => {
                (JSON_RPC, bytes(build_rpc_request(pick("SendMessage", "SendStreamingMessage"), params)))
            }
            Dialect::Rest => (pick("/a2a/rest/message:send", "/a2a/rest/message:stream"), bytes(params)),
            Dialect::JsonRpc03 => {
                let parts = json!([{"kind": "text", "text": text}]);
                let message =
                    json!({"kind": "message", "messageId": ID_PLACEHOLDER, "role": "user", "parts": parts});
                (
                    JSON_RPC,
                    bytes(build_rpc_request(
                        pick("message/send", "message/stream"),
                        json!({"message": message}),
                    )),
                )
            }
            Dialect::Rest03 => {
                let message =
                    json!({"messageId": ID_PLACEHOLDER, "role": "ROLE_USER", "content": [{"text": text}]});
                (
                    pick("/a2a/rest/v1/message:send", "/a2a/rest/v1/message:stream"),
                    bytes(json!({"message": message})),
                )
            }
            Dialect::OmniRoute => {
                let params = json!({"skill": ECHO_SKILL, "messages": [{"role": "user", "content": text}]});
                let mut call = build_rpc_request(pick("message/send", "message/stream"), params);
                call["id"] = ID_PLACEHOLDER.into();
                ("/a2a", bytes(call))
            }
            Dialect::Grpc => (
                pick("/lf.a2a.v1.A2AService/SendMessage", "/lf.a2a.v1.A2AService/SendStreamingMessage"),
                encode_grpc_request(text),
            ),
        };
        let id_offset = memmem::find(&body, ID_PLACEHOLDER.as_bytes()).context("no id")?
            + ID_PLACEHOLDER.len()
            - ID_DIGITS;
        let expected_chunks = text.as_bytes().chunks(chunk_bytes.unwrap_or(text.len()));
        let expected_chunks =
            expected_chunks.map(|chunk| String::from_utf8(chunk.into())).collect::<Result<Vec<_>, _>>()?;
        let chunk_finders =
            expected_chunks.iter().map(|chunk| Finder::new(&json!(chunk).to_string()).into_owned()).collect();
        Ok(Self { dialect, path, body, id_offset, stream, expected_chunks, chunk_finders })
    }

    fn check_grpc(&self, mut response: &[u8]) -> Result<()> {
        let (mut status, mut parts) = (None, Vec::new());
        while let [_, a, b, c, d, rest @ ..] = response {
            let frame;
            (frame, response) = rest
                .split_at_checked(u32::from_be_bytes([*a, *b, *c, *d]) as usize)
                .context("a truncated frame")?;
            if self.stream {
                match pb::StreamResponse::decode(frame)?.payload {
                    Some(stream_response::Payload::StatusUpdate(update)) => status = update.status,
                    Some(stream_response::Payload::ArtifactUpdate(update)) => {
                        parts.extend(update.artifact.into_iter().flat_map(|artifact| artifact.parts));
                    }
                    _ => {}
                }
            } else {
                let Some(send_message_response::Payload::Task(task)) =
                    pb::SendMessageResponse::decode(frame)?.payload
                else {
                    bail!("the response is not a task")
                };
                status = task.status;
                parts.extend(task.artifacts.into_iter().flat_map(|artifact| artifact.parts));
            }
        }
        ensure!(
            status.is_some_and(|status| status.state() == pb::TaskState::Completed),
            "the task did not complete"
        );
        let texts = parts.iter().filter_map(|part| match &part.content {
            Some(part::Content::Text(text)) if !text.is_empty() => Some(text),
            _ => None,
        });
        ensure!(texts.eq(&self.expected_chunks), "the answer is not the text that was sent");
        Ok(())
    }
}

impl Workload for Exchange {
    fn route(&self) -> Route {
        let route = Route::post(self.path);
        match self.dialect {
            Dialect::JsonRpc03 | Dialect::Rest03 => route.with_header("a2a-version", "0.3"),
            Dialect::Grpc => route.grpc(),
            _ => route,
        }
    }

    fn request(&self) -> Vec<u8> {
        let (mut body, serial) = (self.body.clone(), next_serial());
        body[self.id_offset..][..ID_DIGITS].copy_from_slice(format!("{serial:0ID_DIGITS$x}").as_bytes());
        body
    }

    /// Checks that the task belongs to `request`, is completed, and has every chunk in order.
    fn check(&self, request: &[u8], response: &[u8]) -> Result<()> {
        if self.dialect == Dialect::Grpc {
            return self.check_grpc(response);
        }
        let format_response = || format_tail(response);
        let completed: &[u8] = match self.dialect {
            Dialect::JsonRpc03 | Dialect::OmniRoute => b"\"completed\"",
            _ => b"_COMPLETED\"",
        };
        let completed_offset =
            if self.stream { memmem::rfind(response, completed) } else { memmem::find(response, completed) };
        ensure!(completed_offset.is_some(), "the task did not complete: {}", format_response());
        let id = &request[self.id_offset..][..ID_DIGITS];
        ensure!(
            self.stream || memmem::find(response, id).is_some(),
            "the reply is for another message: {}",
            format_response()
        );
        // A complete task contains the text twice: in the artifact and in the history.
        let includes_history = !self.stream && self.dialect != Dialect::OmniRoute;
        let expected =
            self.chunk_finders.iter().chain(self.chunk_finders.first().filter(|_| includes_history));
        let mut rest = response;
        for chunk in expected {
            let offset = chunk
                .find(rest)
                .with_context(|| format!("a chunk of the answer is missing: {}", format_response()))?;
            rest = &rest[offset + chunk.needle().len()..];
        }
        Ok(())
    }
}

fn encode_grpc_request(text: &str) -> Vec<u8> {
    let parts = vec![pb::Part { content: Some(part::Content::Text(text.into())), ..Default::default() }];
    let message = pb::Message {
        message_id: ID_PLACEHOLDER.into(),
        role: pb::Role::User.into(),
        parts,
        ..Default::default()
    };
    let encoded = pb::SendMessageRequest { message: Some(message), ..Default::default() }.encode_to_vec();
    [&[0], &(encoded.len() as u32).to_be_bytes()[..], &encoded].concat()
}

/// Numbered words, so that all chunks differ, with line breaks, so that some chunks need JSON escapes.
pub fn generate_text(bytes: usize) -> String {
    let mut text = String::new();
    for word in 0.. {
        if text.len() >= bytes {
            break;
        }
        let end = if word % 8 == 7 { ".\n" } else { " " };
        text += &format!("{} {word}{end}", ["fetch", "the", "branch", "and", "review"][word % 5]);
    }
    text.truncate(bytes);
    text
}
