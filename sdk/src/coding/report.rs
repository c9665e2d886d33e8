use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::tool_effects::get_effect_trace;
use crate::stop_reason::{StopKind, TRUNCATION_NOTICE, check_stop_reason};
use crate::{Part, Result, Trace, Turn};

/// Publishes an agent's text, reasoning and tool calls during one turn.
pub struct Report<'a> {
    pub turn: &'a Turn<'a>,
    /// The text of the current block that has been published.
    sent_block_text: String,
    has_text: bool,
    /// By call id, each running tool's name and the trace to publish if it succeeds.
    running_tools: BTreeMap<String, (String, Option<Trace>)>,
}

impl<'a> Report<'a> {
    pub fn new(turn: &'a Turn) -> Self {
        Self { turn, sent_block_text: String::new(), has_text: false, running_tools: BTreeMap::new() }
    }

    pub fn has_text(&self) -> bool {
        self.has_text
    }

    /// Appends to the current text block of the answer. A blank line separates blocks.
    pub fn text(&mut self, delta: &str) -> Result<()> {
        if delta.is_empty() {
            return Ok(());
        }
        if self.has_text && self.sent_block_text.is_empty() {
            self.turn.text("\n\n")?;
        }
        self.has_text = true;
        self.sent_block_text.push_str(delta);
        self.turn.text(delta)
    }

    pub fn end_block(&mut self) {
        self.sent_block_text.clear();
    }

    /// Ends the current block, and publishes the part of `full_text` that the deltas did not include.
    pub fn whole_block(&mut self, full_text: &str) -> Result<()> {
        if !full_text.starts_with(&self.sent_block_text) {
            self.end_block();
        }
        self.text(&full_text[self.sent_block_text.len()..])?;
        self.end_block();
        Ok(())
    }

    pub fn thinking(&self, content: &str) -> Result<()> {
        if content.is_empty() {
            Ok(())
        } else {
            self.turn.trace(&Trace::Thinking { content: content.into() })
        }
    }

    pub fn tool_start(&mut self, id: &str, name: &str, arguments: Value) -> Result<()> {
        self.running_tools.insert(id.into(), (name.into(), get_effect_trace(name, &arguments)));
        self.turn.trace(&Trace::ToolStart { tool_call_id: id.into(), tool_name: name.into(), arguments })
    }

    /// Returns the tool name of the call `id`, if that call has started and not ended.
    pub fn running_tool(&self, id: &str) -> Option<&str> {
        self.running_tools.get(id).map(|(name, _)| name.as_str())
    }

    pub fn tool_end(&mut self, id: &str, result: Value, is_error: bool) -> Result<()> {
        let (tool_name, effect) = self.running_tools.remove(id).unwrap_or_default();
        self.turn.trace(&Trace::ToolEnd { tool_call_id: id.into(), tool_name, result, is_error })?;
        effect.filter(|_| !is_error).map_or(Ok(()), |effect| self.turn.trace(&effect))
    }

    /// Publishes that a model call is being retried. `retry_description` is a sentence such as "Retry 1 of
    /// 5."
    pub fn retry(&self, status: Option<u64>, retry_description: &str) -> Result<()> {
        let cause = status.map(|status| format!(" (HTTP {status})")).unwrap_or_default();
        self.turn.progress(&format!("The model call failed{cause}. {retry_description}"))
    }

    /// Converts the `stop_reason` of the turn's last model call into the turn's result. A program can go
    /// idle without an error after a truncated or filtered reply.
    pub fn finish(&self, stop_reason: &str) -> Result<()> {
        match StopKind::from_reason(stop_reason) {
            // An agent can end its turn with a tool call, as it does for structured output.
            StopKind::ToolCall => Ok(()),
            StopKind::TokenLimit if self.has_text => {
                self.turn.conclude(&[Part::text(TRUNCATION_NOTICE)], Some(&json!({ "truncated": true })))
            }
            _ => check_stop_reason(stop_reason, self.has_text),
        }
    }
}
