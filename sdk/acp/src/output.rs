//! Converts session updates into text, traces and progress messages.

use std::collections::BTreeMap;

use a2a_host_sdk::coding::Report;
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::{Part, Result, Turn};
use serde_json::{Value, json};

pub struct Output<'a> {
    report: Report<'a>,
    pending_thought: String,
    /// The merged state of each running tool call, because an update has only the changed fields.
    calls: BTreeMap<String, Value>,
}

impl<'a> Output<'a> {
    pub fn new(turn: &'a Turn) -> Self {
        Self { report: Report::new(turn), pending_thought: String::new(), calls: BTreeMap::new() }
    }

    pub fn handle_update(&mut self, update: &Value) -> Result<()> {
        let content = &update["content"];
        let text = content["text"].text();
        match update["sessionUpdate"].text() {
            "agent_message_chunk" => {
                self.flush_thought()?;
                match content["type"].text() {
                    "text" => self.report.text(text),
                    _ => self.report.turn.artifact("response", &[Part::data(content)?], false),
                }
            }
            // The protocol has no update for a retry, so Gemini CLI sends it as a thought.
            "agent_thought_chunk" if update["_meta"]["retry"] == true || text.starts_with("[Retry ") => {
                self.end_blocks()?;
                self.report.retry(update["_meta"]["status"].as_u64(), text)
            }
            "agent_thought_chunk" => {
                self.pending_thought.push_str(text);
                Ok(())
            }
            "plan" => self.report.turn.trace(&a2a_host_sdk::coding::todo_list(&update["entries"])),
            "tool_call" | "tool_call_update" => self.handle_tool_update(update),
            _ => Ok(()),
        }
    }

    fn flush_thought(&mut self) -> Result<()> {
        self.report.thinking(&std::mem::take(&mut self.pending_thought))
    }

    pub fn end_blocks(&mut self) -> Result<()> {
        self.report.end_block();
        self.flush_thought()
    }

    /// Publishes the start of the call in a permission request, once, and returns its tool name and input.
    pub fn start_requested_tool(&mut self, update: &Value) -> Result<(String, Value)> {
        let name_and_input = describe_call(self.merge_tool_update(update));
        self.start_tool(update["toolCallId"].text())?;
        Ok(name_and_input)
    }

    fn handle_tool_update(&mut self, update: &Value) -> Result<()> {
        let id = update["toolCallId"].text();
        match self.merge_tool_update(update)["status"].text() {
            // The input of a pending call may be incomplete.
            "" | "pending" => Ok(()),
            "completed" => self.end_tool(id, false),
            "failed" => self.end_tool(id, true),
            _ => self.start_tool(id),
        }
    }

    fn merge_tool_update(&mut self, update: &Value) -> &Value {
        let call = self.calls.entry(update["toolCallId"].text().into()).or_default();
        for (key, value) in update.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            call[key] = value.clone();
        }
        call
    }

    fn start_tool(&mut self, id: &str) -> Result<()> {
        self.end_blocks()?;
        if self.report.running_tool(id).is_some() {
            return Ok(());
        }
        let (name, input) = describe_call(self.calls.get(id).unwrap_or(&Value::Null));
        self.report.tool_start(id, &name, input)
    }

    fn end_tool(&mut self, id: &str, is_error: bool) -> Result<()> {
        self.start_tool(id)?;
        let call = self.calls.remove(id).unwrap_or_default();
        self.report.tool_end(id, call.get("rawOutput").unwrap_or(&call["content"]).clone(), is_error)
    }
}

/// Returns a call's tool name and input. If the agent sends no raw input, the title and content, such as a
/// diff, describe the call.
fn describe_call(call: &Value) -> (String, Value) {
    let name = call["name"].as_str().or(call["kind"].as_str()).unwrap_or("other");
    let input = match &call["rawInput"] {
        raw if call["name"].is_string() => raw.clone(),
        Value::Null => json!({ "title": call["title"], "content": call["content"] }),
        raw => json!({ "title": call["title"], "input": raw }),
    };
    (name.into(), input)
}
