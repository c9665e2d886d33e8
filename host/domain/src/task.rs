use std::collections::HashMap;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::{
    Artifact, Event, Json, Message, Part, RESPONSE_ARTIFACT, Status, TaskState, Text, TextChunk, Timestamp,
    TraceContext,
};

/// A version 7 UUID, so ids sort in creation order.
pub type TaskId = uuid::Uuid;

/// The immutable fields of a task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct TaskHeader {
    pub id: TaskId,
    pub agent: Text,
    pub caller: Text,
    /// Whether the caller is an operator, which determines whose spend the task may read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub operator: bool,
    pub context_id: Text,
    /// The backend or skill plugin that the task was dispatched to.
    pub backend: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skill: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_metadata: Option<Json>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<Text>,
    /// The conversation history, from a caller that stores the history itself and sends it with each request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Arc<Message>>,
    /// The caller can only wait for a terminal state: it can neither answer an input request nor read a bare
    /// message.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unattended: bool,
    /// The task's own span, if it is traced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Box<TraceContext>>,
}

impl TaskHeader {
    /// The approximate size in bytes of the fields whose length the caller chooses.
    pub fn content_size(&self) -> usize {
        self.earlier.iter().map(|message| message.size()).sum::<usize>()
            + Json::size_of(&self.request_metadata)
    }
}

/// Selects which parts of a task to return.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TaskProjection {
    /// The maximum number of most recent messages. `None` means unlimited.
    pub history_length: Option<usize>,
    pub include_artifacts: bool,
}

impl TaskProjection {
    pub const FULL: Self = Self::with_history(None);

    /// The header and the current status.
    pub const STATUS_ONLY: Self = Self { history_length: Some(0), include_artifacts: false };

    pub const fn with_history(history_length: Option<usize>) -> Self {
        Self { history_length, include_artifacts: true }
    }
}

/// A snapshot of a task after some event.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub header: Arc<TaskHeader>,
    pub status: Status,
    pub history: Vec<Arc<Message>>,
    pub artifacts: Vec<Artifact>,
    pub metadata: Option<Json>,
}

impl Task {
    /// The approximate size in bytes.
    pub fn size(&self) -> usize {
        let messages = self.history.iter().chain(&self.status.message).map(|message| message.size());
        let content = messages.chain(self.artifacts.iter().map(Artifact::size)).sum::<usize>();
        self.header.content_size() + content + Json::size_of(&self.metadata)
    }

    pub fn from_events(header: Arc<TaskHeader>, events: &[Event], projection: TaskProjection) -> Self {
        let mut status = Status { state: TaskState::Submitted, time: Timestamp::default(), message: None };
        let mut history = Vec::new();
        let mut metadata = None;
        for change in events.iter().filter_map(Event::as_status) {
            let previous = std::mem::replace(&mut status, change.status.clone());
            // An input request belongs in the history, but a progress message does not.
            if previous.state.is_paused() {
                history.extend(previous.message);
            }
            history.extend(change.received.clone());
            metadata = change.metadata.clone().or(metadata);
        }
        if let Some(length) = projection.history_length {
            history.drain(..history.len().saturating_sub(length));
        }
        let artifacts = if projection.include_artifacts { fold_artifacts(events) } else { Vec::new() };
        Self { header, status, history, artifacts, metadata }
    }
}

fn fold_artifacts(events: &[Event]) -> Vec<Artifact> {
    let mut artifacts: Vec<Artifact> = Vec::new();
    let mut response = None;
    let mut index_by_id = HashMap::new();
    // The response's text chunks since its last part of another kind. They are merged into one part.
    let mut pending_text: Vec<&TextChunk> = Vec::new();
    for event in events {
        match event {
            Event::Status(_) => {}
            Event::Text(chunk) => {
                response.get_or_insert_with(|| push_artifact(&mut artifacts, Artifact::response(Vec::new())));
                pending_text.push(chunk);
            }
            Event::Artifact(chunk) => {
                let artifact = &chunk.artifact;
                let create =
                    || push_artifact(&mut artifacts, Artifact { parts: Vec::new(), ..artifact.clone() });
                let index = if artifact.id == RESPONSE_ARTIFACT {
                    let index = *response.get_or_insert_with(create);
                    flush_text(&mut artifacts[index], &mut pending_text);
                    index
                } else {
                    *index_by_id.entry(&artifact.id).or_insert_with(create)
                };
                if !chunk.is_end_marker() {
                    artifacts[index].parts.extend_from_slice(&artifact.parts);
                }
            }
        }
    }
    if let Some(index) = response {
        flush_text(&mut artifacts[index], &mut pending_text);
    }
    artifacts
}

fn push_artifact(artifacts: &mut Vec<Artifact>, artifact: Artifact) -> usize {
    artifacts.push(artifact);
    artifacts.len() - 1
}

fn flush_text(response: &mut Artifact, pending_text: &mut Vec<&TextChunk>) {
    let text = match pending_text.as_slice() {
        [] => return,
        [single] => single.text.clone(),
        chunks => chunks.iter().map(|chunk| chunk.text.as_str()).collect::<String>().into(),
    };
    pending_text.clear();
    // An empty chunk only closes the stream.
    if !text.is_empty() || response.parts.is_empty() {
        response.parts.push(Part::text(text));
    }
}
