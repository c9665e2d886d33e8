//! A task's updates as OmniRoute's events: JSON-RPC notifications, with no `id:` or `event:` line.

use std::sync::Arc;

use a2a_host_domain::{
    Event, Json, Part, RESPONSE_ARTIFACT, StatusChange, StreamUpdate, TaskHeader, TaskState, Timestamp,
};
use bytes::Bytes;

use super::encode::{self, CONCLUSION};
use crate::error::ProtocolError;
use crate::json::{Writer, estimate_update_size};
use crate::names::Dialect;

const EVENT_PREFIX: &str = r#"data: {"jsonrpc":"2.0","method":"message/stream","params":"#;
const EVENT_SUFFIX: &str = "}}\n\n";

pub struct OmniRouteStreamEncoder {
    header: Arc<TaskHeader>,
    /// The start of every event except the last.
    working_prefix: String,
    has_text: bool,
}

impl OmniRouteStreamEncoder {
    pub const CACHE_CONTROL: &str = "no-cache, no-transform";

    pub fn new(header: Arc<TaskHeader>) -> Self {
        let mut writer = Writer::new(Dialect::LegacyRpc, 160);
        encode::open_result(writer.raw(EVENT_PREFIX), &header, TaskState::Working);
        Self { header, working_prefix: writer.into_string(), has_text: false }
    }

    fn write_chunk(&mut self, writer: &mut Writer, text: &str) {
        if !text.is_empty() {
            self.has_text = true;
            encode::write_text(writer.raw(&self.working_prefix).raw(r#","chunk":"#), text).raw(EVENT_SUFFIX);
        }
    }

    /// Clients concatenate every `chunk` into the answer, so other content uses the key `artifact`.
    fn write_parts(&mut self, writer: &mut Writer, name: &str, parts: &[Part], is_answer: bool) {
        for part in parts {
            match part.as_text().filter(|_| is_answer) {
                Some(text) => self.write_chunk(writer, text),
                None => {
                    _ = encode::write_part(
                        writer.raw(&self.working_prefix).raw(r#","artifact":"#),
                        name,
                        part,
                    )
                    .raw(EVENT_SUFFIX)
                }
            }
        }
    }

    fn write_status(&mut self, writer: &mut Writer, StatusChange { status, metadata, .. }: &StatusChange) {
        match (status.state, &status.message) {
            (TaskState::Completed, conclusion) => {
                if let Some(message) = conclusion {
                    self.write_parts(writer, CONCLUSION, &message.parts, !self.has_text);
                }
                encode::open_result(writer.raw(EVENT_PREFIX), &self.header, status.state);
                encode::write_metadata(writer, metadata).raw(EVENT_SUFFIX);
            }
            (state, _) if state.is_terminal() => {
                self.write_failure(writer, state, metadata, encode::get_failure_reason(status));
            }
            (_, Some(message)) => {
                writer
                    .raw(&self.working_prefix)
                    .raw(r#","progress":"#)
                    .string(&message.to_text())
                    .raw(EVENT_SUFFIX);
            }
            (_, None) => {}
        }
    }

    fn write_failure(&self, writer: &mut Writer, state: TaskState, metadata: &Option<Json>, reason: String) {
        let error = Json::encode(&serde_json::json!({ "error": reason }));
        let metadata = error.and_then(|error| metadata.as_ref().unwrap_or(&error).merge(&error)).ok();
        encode::open_result(writer.raw(EVENT_PREFIX), &self.header, state);
        encode::write_metadata(writer, &metadata).raw(EVENT_SUFFIX);
    }

    pub fn encode_updates(&mut self, updates: &[StreamUpdate]) -> Bytes {
        let size =
            updates.iter().map(|update| self.working_prefix.len() + estimate_update_size(update)).sum();
        let mut writer = Writer::new(Dialect::LegacyRpc, size);
        for update in updates {
            let StreamUpdate::Event { event, .. } = update else {
                // Sends the task's id immediately, so that the client can cancel the task.
                writer.raw(&self.working_prefix).raw(EVENT_SUFFIX);
                continue;
            };
            match event {
                Event::Text(chunk) => self.write_chunk(&mut writer, &chunk.text),
                Event::Status(change) => self.write_status(&mut writer, change),
                Event::Artifact(chunk) if chunk.is_end_marker() || encode::is_trace(&chunk.artifact) => {}
                Event::Artifact(chunk) => {
                    let artifact = &chunk.artifact;
                    self.write_parts(
                        &mut writer,
                        &artifact.name,
                        &artifact.parts,
                        artifact.id == RESPONSE_ARTIFACT,
                    );
                }
            }
        }
        writer.into_bytes()
    }

    pub fn encode_error(&self, error: &ProtocolError) -> Bytes {
        let mut writer = Writer::new(Dialect::LegacyRpc, 512);
        self.write_failure(&mut writer, TaskState::Failed, &None, error.message.clone());
        writer.into_bytes()
    }

    pub fn encode_heartbeat() -> Bytes {
        format!(": heartbeat {}\n\n", Timestamp::now()).into()
    }
}
