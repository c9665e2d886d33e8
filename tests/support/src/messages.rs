//! A2A 1.0 messages and tasks, as JSON.

use serde_json::{Value, json};

/// A user message with a new `messageId`, and with `fields` such as `parts`, `contextId` or `taskId`.
pub fn build_message(mut fields: Value) -> Value {
    fields["messageId"] = uuid::Uuid::new_v4().to_string().into();
    fields["role"] = "ROLE_USER".into();
    fields
}

pub fn build_text_message(text: &str) -> Value {
    build_message(json!({"parts": [{"text": text}]}))
}

/// A message that continues the paused `task`.
pub fn build_reply(task: &Value, text: &str) -> Value {
    build_message(json!({"taskId": task["id"], "parts": [{"text": text}]}))
}

pub fn with_context(context_id: &str, mut message: Value) -> Value {
    message["contextId"] = context_id.into();
    message
}

/// A message that makes the `scripted` plugin run `steps`.
pub fn build_script_message(steps: Value) -> Value {
    build_message(json!({"parts": [{"data": {"steps": steps}}]}))
}

/// A message that makes the `probe` plugin attempt `action`.
pub fn build_action_message(action: Value) -> Value {
    build_message(json!({"parts": [{"data": {"action": action}}]}))
}

/// A `scripted` step that requests permission to run `command`.
pub fn build_permission_step(command: &str) -> Value {
    json!({"ask": {"kind": "permission", "tool": "Bash", "input": {"command": command}}})
}

/// `scripted` steps that output `begun` and then run until they are stopped.
pub fn build_endless_script() -> Value {
    json!([{"text": "begun"}, {"sleepMs": 600_000}])
}

/// The text of the task's status message, or "" if there is none.
pub fn get_status_text(task: &Value) -> &str {
    task["status"]["message"]["parts"][0]["text"].as_str().unwrap_or_default()
}

/// The state of a task or status update without the `TASK_STATE_` prefix, such as `COMPLETED`.
#[track_caller]
pub fn get_state(task: &Value) -> &str {
    let state = task["status"]["state"].as_str().unwrap_or_else(|| panic!("no state in {task}"));
    state.trim_start_matches("TASK_STATE_")
}

/// The text of a task's `response` artifact.
pub fn get_answer(task: &Value) -> String {
    task["artifacts"].as_array().into_iter().flatten().map(get_response_text).collect()
}

pub(crate) fn get_response_text(artifact: &Value) -> String {
    let is_response = artifact["name"] == "response" || artifact["artifactId"] == "response";
    let parts = artifact["parts"].as_array().filter(|_| is_response);
    parts.into_iter().flatten().filter_map(|part| part["text"].as_str()).collect()
}
