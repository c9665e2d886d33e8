//! Encodes messages as the GenAI conventions specify. For a file, only the media type is recorded.

use a2a_host_domain::{Content, Part, RESPONSE_ARTIFACT, Task, TaskState};
use serde_json::{Value, json};

pub(crate) fn encode_message<'a>(role: &str, parts: impl IntoIterator<Item = &'a Part>) -> Value {
    let encode_part = |part: &Part| match &part.content {
        Content::Text(text) => json!({ "type": "text", "content": text }),
        Content::Data(data) => json!({ "type": "data", "content": data }),
        Content::Raw(_) | Content::Url(_) => json!({ "type": "attachment", "mime_type": part.media_type }),
    };
    json!({ "role": role, "parts": parts.into_iter().map(encode_part).collect::<Vec<_>>() })
}

/// Encodes the response artifact of a terminal task, followed by its final status message.
pub(crate) fn encode_output(task: &Task) -> Value {
    let is_completed = task.status.state == TaskState::Completed;
    let response = task
        .artifacts
        .iter()
        .filter(|artifact| artifact.id == RESPONSE_ARTIFACT)
        .flat_map(|artifact| &artifact.parts);
    let final_parts = task.status.message.iter().filter(|_| is_completed).flat_map(|message| &message.parts);
    let mut output = encode_message("assistant", response.chain(final_parts));
    output["finish_reason"] = if is_completed { "stop" } else { "error" }.into();
    json!([output])
}
