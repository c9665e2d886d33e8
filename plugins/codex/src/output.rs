//! Converts Codex's items and errors into text, traces and plugin errors.

use a2a_host_sdk::coding::{self, Report};
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::{Error, ErrorKind, Result, Usage};
use serde_json::{Value, json};

use crate::settings::DISPLAY_NAME;

pub const COMMAND_TOOL: &str = "exec_command";
pub const PATCH_TOOL: &str = "apply_patch";

pub fn build_command_input(command: &Value) -> Value {
    json!({ "command": command["command"], "cwd": command["cwd"] })
}

pub fn qualify_tool_name(server: &Value, tool: &Value) -> String {
    format!("mcp__{}__{}", server.text(), tool.text())
}

pub fn handle_item_started(report: &mut Report, item: &Value) -> Result<()> {
    let (name, arguments) = match item["type"].text() {
        "commandExecution" => (COMMAND_TOOL.into(), build_command_input(item)),
        "fileChange" => (PATCH_TOOL.into(), json!({ "changes": item["changes"] })),
        "mcpToolCall" => (qualify_tool_name(&item["server"], &item["tool"]), item["arguments"].clone()),
        "webSearch" => ("web_search".into(), json!({ "query": item["query"] })),
        "imageView" => ("view_image".into(), json!({ "path": item["path"] })),
        _ => return Ok(()),
    };
    report.tool_start(item["id"].text(), &name, arguments)
}

pub fn handle_item_completed(report: &mut Report, item: &Value) -> Result<()> {
    let id = item["id"].text();
    let result = match item["type"].text() {
        "agentMessage" => return report.whole_block(&get_message_text(item)),
        "reasoning" => {
            let parts = item["summary"].items().iter().chain(item["content"].items());
            return report.thinking(&parts.map(Lenient::text).collect::<Vec<_>>().join("\n\n"));
        }
        // A command that an earlier turn left running may end in this one.
        _ if report.running_tool(id).is_none() => return Ok(()),
        "commandExecution" => json!({ "output": item["aggregatedOutput"], "exitCode": item["exitCode"] }),
        "mcpToolCall" if item["error"].is_null() => item["result"]["content"].clone(),
        "mcpToolCall" => item["error"]["message"].clone(),
        "webSearch" => item["action"].clone(),
        _ => item["status"].clone(),
    };
    report.tool_end(id, result, matches!(item["status"].text(), "failed" | "declined"))
}

/// Some models ask a question without waiting for the answer. The question is appended to the text, and the
/// caller answers it in the next task.
fn get_message_text(item: &Value) -> String {
    let message = item["text"].text();
    let questions = item["questions"].items().iter().map(|question| question["title"].text());
    questions.filter(|title| !message.contains(title)).fold(message.into(), |text, title| text + "\n" + title)
}

pub fn parse_usage(model: &str, counts: &Value) -> Usage {
    let mut usage = Usage::of(model);
    usage.set_input(
        counts["inputTokens"].count(),
        counts["cachedInputTokens"].count(),
        counts["cacheWriteInputTokens"].count(),
    );
    usage.set_output(counts["outputTokens"].count(), counts["reasoningOutputTokens"].count());
    usage
}

/// Returns the HTTP status of a failed model call. Codex identifies some statuses only by name.
pub fn get_http_status(error: &Value) -> Option<u64> {
    match &error["codexErrorInfo"] {
        Value::Object(kinds) => kinds.values().find_map(|kind| kind["httpStatusCode"].as_u64()),
        name => match name.text() {
            "badRequest" | "contextWindowExceeded" => Some(400),
            "unauthorized" => Some(401),
            name if name.ends_with("LimitExceeded") => Some(429),
            "internalServerError" => Some(500),
            "serverOverloaded" => Some(503),
            _ => None,
        },
    }
}

pub fn classify_error(error: &Value) -> Error {
    let failure = coding::failure(
        DISPLAY_NAME,
        get_http_status(error),
        error["message"].as_str().unwrap_or("the turn was interrupted"),
    );
    match error["codexErrorInfo"].text() {
        "cyberPolicy" | "misalignmentPolicyViolation" => Error { kind: ErrorKind::Rejected, ..failure },
        "tooManyDenials" | "sessionBudgetExceeded" => failure.mark_request_specific(),
        _ => failure,
    }
}
