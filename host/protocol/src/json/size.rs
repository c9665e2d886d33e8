//! Estimates of encoded sizes, so that an output buffer seldom has to grow.

use a2a_host_domain::{Content, Event, Json, Message, Part, SendResult, StreamUpdate, Task};

use crate::operation::OperationResult;

/// For the keys, ids and timestamps of one task, message or event.
const OVERHEAD_BYTES: usize = 256;

impl OperationResult {
    pub fn estimate_size(&self) -> usize {
        OVERHEAD_BYTES
            + match self {
                Self::Send(result) => estimate_send_result_size(result),
                Self::Task(task) => estimate_task_size(task),
                Self::Record(record) => estimate_task_size(&record.task),
                Self::Page(page) => page.tasks.iter().map(estimate_task_size).sum(),
                _ => OVERHEAD_BYTES,
            }
    }
}

/// Excludes the ids that every event of the stream repeats.
pub fn estimate_update_size(update: &StreamUpdate) -> usize {
    match update {
        StreamUpdate::Initial { result, .. } => estimate_send_result_size(result),
        StreamUpdate::Event { event: Event::Text(chunk), .. } => 64 + estimate_escaped_size(&chunk.text),
        StreamUpdate::Event { event: Event::Status(change), .. } => {
            OVERHEAD_BYTES + change.status.message.as_deref().map_or(0, estimate_message_size)
        }
        StreamUpdate::Event { event: Event::Artifact(chunk), .. } => {
            OVERHEAD_BYTES + estimate_parts_size(&chunk.artifact.parts)
        }
    }
}

fn estimate_send_result_size(result: &SendResult) -> usize {
    match result {
        SendResult::Task(task) => estimate_task_size(task),
        SendResult::Message { message, .. } => estimate_message_size(message),
    }
}

fn estimate_task_size(task: &Task) -> usize {
    let messages: usize =
        task.history.iter().chain(&task.status.message).map(|message| estimate_message_size(message)).sum();
    let artifacts: usize =
        task.artifacts.iter().map(|artifact| 64 + estimate_parts_size(&artifact.parts)).sum();
    OVERHEAD_BYTES + messages + artifacts + task.metadata.as_ref().map(Json::as_str).map_or(0, str::len)
}

fn estimate_message_size(message: &Message) -> usize {
    OVERHEAD_BYTES
        + estimate_parts_size(&message.parts)
        + message.metadata.as_ref().map_or(0, |json| json.as_str().len())
}

fn estimate_parts_size(parts: &[Part]) -> usize {
    let size = |part: &Part| match &part.content {
        Content::Text(text) => part.size() + text.len() / 16,
        Content::Raw(bytes) => part.size() + bytes.len() / 3,
        _ => part.size(),
    };
    parts.iter().map(size).sum()
}

fn estimate_escaped_size(text: &str) -> usize {
    text.len() + text.len() / 16
}
