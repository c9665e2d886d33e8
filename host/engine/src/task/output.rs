//! Converts a plugin's output to events.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use a2a_host_domain::executor::{TurnError, TurnErrorKind, Usage};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_domain::{
    Artifact, ArtifactChunk, Event, Json, Part, RESPONSE_ARTIFACT, StatusChange, TaskState, Text, TextChunk,
    new_id,
};
use serde_json::{Map, Value};

use super::data::PendingWrites;
use super::masking::{PartStream, TextStream, mask_json, mask_part};
use super::usage::{TaskCost, append_call};
use super::{CURSOR_KEY_PREFIX, EventLog, StopReason, TaskData};

const HISTORY_TRUNCATED_NOTICE: &str = "The oldest turns of this conversation were dropped, because it exceeds the host's size limit for history.";

#[derive(Default)]
pub(crate) struct Output {
    byte_count: usize,
    text: TextStream,
    /// The text of a response that is not streamed.
    buffered_text: String,
    response_state: ResponseState,
    /// By name, the artifacts that may get more chunks.
    open_artifacts: BTreeMap<Text, OpenArtifact>,
    pub thinking: TextStream,
    /// By id, the start of each tool call that has not ended.
    pub tool_start_times: BTreeMap<String, Instant>,
    final_message: FinalMessage,
    pub(super) calls: Vec<Usage>,
    /// Whether `x-usage` lists each call.
    pub lists_calls: bool,
    pub cost: TaskCost,
    /// Includes the calls that are not traced.
    pub tool_call_count: usize,
    /// A plugin got the history without its oldest turns. The final status reports that.
    pub is_history_truncated: bool,
    /// For the final status.
    pub warnings: BTreeSet<String>,
}

/// Whether the response artifact has a chunk, and whether its last chunk has been appended.
#[derive(Clone, Copy, Default, PartialEq)]
enum ResponseState {
    #[default]
    Absent,
    Open,
    Closed,
}

struct OpenArtifact {
    id: Text,
    has_chunks: bool,
    parts: PartStream,
}

#[derive(Default)]
struct FinalMessage {
    parts: Vec<Part>,
    metadata: Option<Json>,
    is_bare_reply: bool,
    /// It comes from a delegated turn, so the next final message extends it.
    is_inherited: bool,
}

/// The state of the output when a turn was delegated.
pub(crate) struct OutputCheckpoint {
    pub event_count: usize,
    pub tool_call_count: usize,
    open_artifacts: Vec<Text>,
    final_message: FinalMessage,
}

impl Output {
    /// Continues after the events that an earlier host stored.
    pub(super) fn from_log(log: &EventLog) -> Self {
        let is_response = |event: &Event| match event {
            Event::Text(_) => true,
            Event::Artifact(chunk) => chunk.artifact.id == RESPONSE_ARTIFACT,
            Event::Status(_) => false,
        };
        let has_response = log.events().iter().any(is_response);
        Self {
            byte_count: log.size(),
            response_state: if has_response { ResponseState::Open } else { ResponseState::Absent },
            cost: if log.state() == TaskState::Submitted { TaskCost::default() } else { TaskCost::UNKNOWN },
            ..Self::default()
        }
    }

    /// Counts an event of `byte_count` bytes, and returns whether the output is still within `limit`.
    pub fn charge_bytes(&mut self, byte_count: usize, limit: usize) -> bool {
        self.byte_count = self.byte_count.saturating_add(byte_count + size_of::<Event>());
        self.byte_count <= limit
    }

    pub fn set_final_message(
        &mut self,
        mut parts: Vec<Part>,
        mut metadata: Option<Json>,
        is_bare_reply: bool,
    ) {
        let previous = std::mem::take(&mut self.final_message);
        if previous.is_inherited {
            parts.splice(..0, previous.parts);
            metadata = merge_metadata(previous.metadata, metadata);
        }
        self.final_message = FinalMessage { parts, metadata, is_bare_reply, is_inherited: false };
    }

    /// Appends the final message of a completed delegated turn to the final message at `checkpoint`.
    pub fn inherit_final_message(&mut self, checkpoint: OutputCheckpoint) {
        let previous = FinalMessage { is_inherited: true, ..checkpoint.final_message };
        let delegated = std::mem::replace(&mut self.final_message, previous);
        self.set_final_message(delegated.parts, delegated.metadata, delegated.is_bare_reply);
        self.final_message.is_inherited = true;
    }

    pub fn buffer_text(&mut self, delta: &str) {
        self.buffered_text.push_str(delta);
    }

    pub fn record_usage(&mut self, usage: Usage, is_within_limit: bool) {
        append_call(&mut self.calls, usage, is_within_limit);
    }

    /// Returns whether the chunk appends to an earlier one.
    fn record_response_chunk(&mut self, is_last: bool) -> bool {
        let state = if is_last { ResponseState::Closed } else { ResponseState::Open };
        std::mem::replace(&mut self.response_state, state) != ResponseState::Absent
    }
}

impl TaskData {
    pub fn create_checkpoint(&mut self, secrets: &SecretMasker) -> OutputCheckpoint {
        self.flush_text(secrets);
        OutputCheckpoint {
            event_count: self.log.len(),
            tool_call_count: self.output.tool_call_count,
            open_artifacts: self.output.open_artifacts.keys().cloned().collect(),
            final_message: std::mem::take(&mut self.output.final_message),
        }
    }

    /// Discards a failed delegated turn's final message. Unless `is_committed`, also discards its buffered output
    /// and the unstored plugin state under `state_key`.
    pub fn roll_back_output(&mut self, checkpoint: OutputCheckpoint, is_committed: bool, state_key: &str) {
        self.output.final_message = checkpoint.final_message;
        if !is_committed {
            self.output.text = TextStream::default();
            self.output.open_artifacts.retain(|name, _| checkpoint.open_artifacts.contains(name));
            let PendingWrites { plugin_states, in_flight_state_count, .. } = &mut self.pending_writes;
            let has_key = |(key, _): &mut (Text, String)| key.trim_prefix(CURSOR_KEY_PREFIX) == state_key;
            plugin_states.extract_if(*in_flight_state_count.., has_key).for_each(drop);
        }
    }

    /// With `masks_across_chunks`, a secret that is split between two calls is masked too.
    pub fn append_text(&mut self, secrets: &SecretMasker, masks_across_chunks: bool, delta: &str) {
        let text = if masks_across_chunks {
            self.output.text.push(secrets, delta)
        } else {
            secrets.mask(delta).into()
        };
        if !text.is_empty() {
            self.push_text_chunk(text, false);
        }
    }

    fn push_text_chunk(&mut self, text: Text, last: bool) {
        let append = self.output.record_response_chunk(last);
        self.log.push(Event::Text(TextChunk { text, append, last }));
    }

    /// Appends the text of [`Output::buffer_text`].
    pub fn release_buffered_text(&mut self, secrets: &SecretMasker) {
        if !self.output.buffered_text.is_empty() {
            let text = std::mem::take(&mut self.output.buffered_text);
            self.append_text(secrets, false, &text);
        }
    }

    /// Appends all buffered text, including a tail that could be the start of a secret.
    pub fn flush_text(&mut self, secrets: &SecretMasker) {
        self.release_buffered_text(secrets);
        if let Some(text) = self.output.text.flush(secrets) {
            self.push_text_chunk(text, false);
        }
    }

    pub fn append_artifact(
        &mut self,
        secrets: &SecretMasker,
        masks_across_chunks: bool,
        name: Text,
        mut parts: Vec<Part>,
        last: bool,
    ) {
        let is_response = name == RESPONSE_ARTIFACT;
        if is_response {
            self.flush_text(secrets);
        }
        let mut open = self.output.open_artifacts.remove(&name).unwrap_or_else(|| {
            let id = if is_response { name.clone() } else { new_id() };
            OpenArtifact { id, has_chunks: false, parts: PartStream::default() }
        });
        parts.iter_mut().for_each(|part| mask_part(secrets, part));
        if masks_across_chunks {
            for part in std::mem::take(&mut parts) {
                open.parts.push(secrets, part, &mut parts);
            }
        }
        if last {
            open.parts.flush(secrets, &mut parts);
            // A2A requires a part in every chunk.
            if parts.is_empty() && open.has_chunks {
                if let Some(Event::Artifact(chunk)) = self.log.last_unread_mut()
                    && chunk.artifact.id == open.id
                {
                    Arc::make_mut(chunk).last = true;
                    if is_response {
                        self.output.record_response_chunk(true);
                    }
                    return;
                }
                parts.push(Part::text(""));
            }
        }
        if !parts.is_empty() {
            let append = if is_response { self.output.record_response_chunk(last) } else { open.has_chunks };
            let artifact = Artifact { id: open.id.clone(), name: name.clone(), parts, ..Artifact::default() };
            self.log.push(Event::Artifact(Arc::new(ArtifactChunk { artifact, append, last })));
            open.has_chunks = true;
        }
        if !last {
            self.output.open_artifacts.insert(name, open);
        }
    }

    /// Flushes buffered output, and marks the last chunk of each artifact.
    fn close_artifacts(&mut self, secrets: &SecretMasker) {
        self.flush_text(secrets);
        while let Some(name) = self.output.open_artifacts.keys().next().cloned() {
            self.append_artifact(secrets, false, name, Vec::new(), true);
        }
        if self.output.response_state == ResponseState::Open {
            match self.log.last_unread_mut() {
                Some(Event::Text(chunk)) => chunk.last = true,
                _ => self.push_text_chunk(Text::default(), true),
            }
        }
    }

    pub fn is_canceled(&self) -> bool {
        matches!(self.lifecycle.stop_reason(), Some(StopReason::Cancel))
    }

    /// The error with which the task fails, unless it is canceled.
    pub fn resolve_error(&self, result: &Result<(), TurnError>) -> Option<TurnError> {
        match self.lifecycle.stop_reason() {
            Some(StopReason::Fail(error) | StopReason::InputTimeout(error)) => Some(error.clone()),
            Some(StopReason::Shutdown) => Some(TurnError::new(
                TurnErrorKind::Unavailable,
                "The host shut down before the task finished.",
            )),
            Some(StopReason::Cancel | StopReason::Suspend) | None => result.clone().err(),
        }
    }

    /// Appends the terminal status. A stop reason takes precedence over the plugin's `result`.
    pub fn finish(&mut self, secrets: &SecretMasker, result: Result<(), TurnError>) {
        self.lifecycle.seal();
        self.release_running_permit();
        self.close_artifacts(secrets);
        let FinalMessage { mut parts, metadata, is_bare_reply, .. } =
            std::mem::take(&mut self.output.final_message);
        let mut host_metadata = Map::new();
        if self.output.is_history_truncated {
            host_metadata.insert("historyTruncated".into(), true.into());
            parts.extend((!is_bare_reply).then(|| Part::text(HISTORY_TRUNCATED_NOTICE)));
        }
        if !self.output.warnings.is_empty() {
            host_metadata
                .insert("warnings".into(), std::mem::take(&mut self.output.warnings).into_iter().collect());
        }
        let mut change = match self.resolve_error(&result) {
            _ if self.is_canceled() => StatusChange::new(TaskState::Canceled),
            None => {
                if self.log.state() != TaskState::Working {
                    self.log.push(StatusChange::new(TaskState::Working));
                }
                // The log has only `submitted` and `working`.
                let bare_reply = is_bare_reply && !parts.is_empty() && self.log.len() == 2;
                StatusChange { bare_reply, ..StatusChange::new(TaskState::Completed).with_message(parts) }
            }
            Some(error) => build_error_status(secrets, &error, &mut host_metadata),
        };
        if let Some(usage) = self.summarize_usage(change.status.time) {
            host_metadata.insert("x-usage".into(), usage);
        }
        change.metadata = match host_metadata.is_empty() {
            true => metadata,
            false => merge_metadata(metadata, Json::encode(&host_metadata).ok()),
        };
        change.metadata.iter_mut().for_each(|json| mask_json(secrets, json));
        self.log.push(change);
    }
}

/// The text of `error` that the caller may see.
pub(crate) fn get_public_message(error: &TurnError) -> &str {
    match error.kind {
        TurnErrorKind::Internal => "The agent hit an internal error. The host's log has the details.",
        TurnErrorKind::InvalidConfig => "The agent is not set up correctly. The host's log has the details.",
        _ => &error.message,
    }
}

fn build_error_status(
    secrets: &SecretMasker,
    error: &TurnError,
    metadata: &mut Map<String, Value>,
) -> StatusChange {
    metadata.insert("code".into(), serde_json::json!(error.kind));
    if let Some(delay) = error.retry_after {
        metadata.insert("retryAfterMs".into(), (delay.as_millis() as u64).into());
    }
    let state = if error.kind == TurnErrorKind::Rejected { TaskState::Rejected } else { TaskState::Failed };
    StatusChange::new(state).with_message(vec![Part::text(secrets.mask(get_public_message(error)))])
}

fn merge_metadata(base: Option<Json>, overrides: Option<Json>) -> Option<Json> {
    match (base, overrides) {
        (Some(base), Some(overrides)) => base.merge(&overrides).ok(),
        (base, overrides) => base.or(overrides),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rollback_retains_plugin_states_of_write_in_flight() {
        let mut data = TaskData::default();
        let checkpoint = data.create_checkpoint(&SecretMasker::default());
        let entries = [("delegate", "1"), ("router", "2"), ("delegate", "3")];
        data.pending_writes.plugin_states.extend(entries.map(|(key, value)| (key.into(), value.into())));
        data.pending_writes.in_flight_state_count = 1;
        data.roll_back_output(checkpoint, false, "delegate");
        assert_eq!(
            Vec::from_iter(data.pending_writes.plugin_states.iter().map(|(_, value)| value)),
            ["1", "2"]
        );
    }
}
