//! Converts OpenCode's messages and parts into text, traces and usage. Handling is idempotent.

use std::collections::{BTreeMap, BTreeSet};

use a2a_host_sdk::coding::Report;
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::{Result, Turn, Usage};
use serde_json::Value;

use crate::permissions::COMMAND_PREFIX;

struct AssistantMessage {
    model: String,
    /// False for a subagent's message, and for a summary of the history.
    is_for_caller: bool,
}

pub struct Output<'a> {
    pub report: Report<'a>,
    session: &'a str,
    /// The model's messages, by id.
    messages: BTreeMap<String, AssistantMessage>,
    /// The text part whose deltas are being forwarded.
    pub streaming_part_id: Option<String>,
    finished_parts: BTreeSet<String>,
    /// The tool and input of each running call, by id.
    pub calls: BTreeMap<String, (String, Value)>,
    /// The stop reason of the main agent's latest model call.
    pub stop_reason: String,
}

impl<'a> Output<'a> {
    pub fn new(turn: &'a Turn, session: &'a str) -> Self {
        Self {
            report: Report::new(turn),
            session,
            messages: BTreeMap::new(),
            streaming_part_id: None,
            finished_parts: BTreeSet::new(),
            calls: BTreeMap::new(),
            stop_reason: String::new(),
        }
    }

    pub fn handle_message(&mut self, info: &Value) {
        if info["role"] == "assistant" {
            let is_for_caller = info["sessionID"] == self.session && info["summary"] != true;
            self.messages.insert(
                info["id"].text().into(),
                AssistantMessage { model: info["modelID"].text().into(), is_for_caller },
            );
        }
    }

    pub fn handle_delta(&mut self, event: &Value) -> Result<()> {
        if self.streaming_part_id.as_deref() == Some(event["partID"].text()) {
            self.report.text(event["delta"].text())?;
        }
        Ok(())
    }

    pub fn handle_part(&mut self, part: &Value) -> Result<()> {
        let (id, has_ended) = (part["id"].text(), !part["time"]["end"].is_null());
        let Some(message) = self.messages.get(part["messageID"].text()) else { return Ok(()) };
        if self.finished_parts.contains(id) {
            return Ok(());
        }
        match part["type"].text() {
            "text" if message.is_for_caller && has_ended => self.report.whole_block(part["text"].text())?,
            "text" if message.is_for_caller => {
                self.report.end_block();
                self.streaming_part_id = Some(id.into());
                return Ok(());
            }
            "reasoning" if has_ended => self.report.thinking(part["text"].text())?,
            "step-finish" => {
                self.report.turn.record_usage(&parse_usage(&message.model, part));
                if message.is_for_caller {
                    self.stop_reason = part["reason"].text().into();
                }
            }
            "tool" if part["state"]["status"] != "pending" => {
                if !self.handle_tool_part(part)? {
                    return Ok(());
                }
            }
            _ => return Ok(()),
        }
        self.finished_parts.insert(id.into());
        Ok(())
    }

    /// Returns whether the call has ended.
    fn handle_tool_part(&mut self, part: &Value) -> Result<bool> {
        let (id, name, state) = (part["callID"].text(), part["tool"].text(), &part["state"]);
        if !self.calls.contains_key(id) {
            let mut input = state["input"].clone();
            if let Some(command) = state["input"]["command"].text().strip_prefix(COMMAND_PREFIX) {
                input["command"] = command.into();
            }
            self.report.tool_start(id, name, input.clone())?;
            self.calls.insert(id.into(), (name.into(), input));
        }
        match state["status"].text() {
            "completed" => self.report.tool_end(id, state["output"].clone(), false)?,
            "error" => self.report.tool_end(id, state["error"].clone(), true)?,
            _ => return Ok(false),
        }
        self.calls.remove(id);
        Ok(true)
    }
}

fn parse_usage(model: &str, step: &Value) -> Usage {
    let tokens = &step["tokens"];
    Usage {
        input: tokens["input"].count(),
        output: tokens["output"].count(),
        reasoning: tokens["reasoning"].count(),
        cache_read: tokens["cache"]["read"].count(),
        cache_write: tokens["cache"]["write"].count(),
        // OpenCode reports zero for an unknown price.
        cost_usd: step["cost"].as_f64().filter(|cost| *cost > 0.0),
        ..Usage::of(model)
    }
}
