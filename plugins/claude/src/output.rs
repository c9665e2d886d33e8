//! Converts Claude Code's output lines into text, traces, progress messages and usage.

use std::collections::BTreeMap;

use a2a_host_sdk::coding::{self, Report};
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::{Error, Part, Result, Trace, Turn, Usage};
use serde_json::Value;

use crate::settings::DISPLAY_NAME;

pub struct Output<'a> {
    turn: &'a Turn<'a>,
    report: Report<'a>,
    /// The model of each model call, by message id.
    call_models: BTreeMap<String, String>,
}

impl<'a> Output<'a> {
    pub fn new(turn: &'a Turn) -> Self {
        Self { turn, report: Report::new(turn), call_models: BTreeMap::new() }
    }

    pub fn handle_line(&mut self, line: &Value) -> Result<()> {
        // A subagent's text is input for the main agent, and is not part of the answer.
        let is_main_agent = line["parent_tool_use_id"].is_null();
        let mut blocks = line["message"]["content"].items().iter();
        match (line["type"].text(), line["subtype"].text()) {
            ("stream_event", _) if is_main_agent => {
                if line["event"]["type"] == "content_block_start" {
                    self.report.end_block();
                }
                self.report.text(line["event"]["delta"]["text"].text())
            }
            // A message with `error` is Claude Code's description of a failure, which the result repeats.
            ("assistant", _) if line["error"].is_null() => {
                self.call_models
                    .insert(line["message"]["id"].text().into(), line["message"]["model"].text().into());
                blocks.try_for_each(|block| self.handle_complete_block(block, is_main_agent))
            }
            ("user", _) => blocks
                .filter(|block| block["type"] == "tool_result")
                .try_for_each(|block| self.handle_tool_result(block)),
            ("system", "api_retry") => {
                self.report.retry(line["error_status"].as_u64(), &describe_retry(line))
            }
            ("system", "permission_denied") => self.turn.trace(&Trace::PermissionDenied {
                tool: line["tool_name"].text().into(),
                message: line["message"].text().into(),
            }),
            _ => Ok(()),
        }
    }

    fn handle_complete_block(&mut self, block: &Value, is_main_agent: bool) -> Result<()> {
        match block["type"].text() {
            // The block repeats the deltas, unless Claude Code fell back to a non-streaming request.
            "text" if is_main_agent => self.report.whole_block(block["text"].text()),
            "thinking" => self.report.thinking(block["thinking"].text()),
            "tool_use" => {
                self.report.tool_start(block["id"].text(), block["name"].text(), block["input"].clone())
            }
            _ => Ok(()),
        }
    }

    fn handle_tool_result(&mut self, block: &Value) -> Result<()> {
        self.report.tool_end(block["tool_use_id"].text(), block["content"].clone(), block["is_error"] == true)
    }

    /// Reads only the per-turn counts, because the result's other totals are cumulative over the session.
    pub fn record_usage(&self, result: &Value) {
        for (model, counts) in result["model_usage_since_last_result"].as_object().into_iter().flatten() {
            let mut usage = Usage {
                input: counts["inputTokens"].count(),
                cache_read: counts["cacheReadInputTokens"].count(),
                cache_write: counts["cacheCreationInputTokens"].count(),
                cost_usd: counts["costUSD"].as_f64(),
                ..Usage::of(model)
            };
            usage.set_output(counts["outputTokens"].count(), counts["thinkingTokens"].count());
            self.turn.record_usage(&usage);
            // Claude Code reports only the sum of the tokens, so the model's other calls are recorded with
            // zero tokens.
            for _ in self.call_models.values().filter(|call_model| model.starts_with(*call_model)).skip(1) {
                self.turn.record_usage(&Usage { cost_usd: Some(0.0), ..Usage::of(model) });
            }
        }
    }

    pub fn finish(&mut self, result: &Value) -> Result<()> {
        let stop_reason = result["stop_reason"].text();
        // A failed model call has the subtype "success". A refusal can come with or without `is_error`.
        if result["is_error"] == true && stop_reason != "refusal" {
            return Err(classify_error(result));
        }
        match &result["structured_output"] {
            Value::Null if self.report.has_text() || result["is_error"] == true => {}
            Value::Null => self.report.text(result["result"].text())?,
            data => self.turn.artifact("response", &[Part::data(data)?], false)?,
        }
        self.report.finish(stop_reason)
    }
}

fn describe_retry(line: &Value) -> String {
    let seconds = line["retry_delay_ms"].as_f64().unwrap_or_default() / 1000.0;
    format!("Retry {} of {} in {seconds:.1} s.", line["attempt"], line["max_retries"])
}

fn classify_error(result: &Value) -> Error {
    let errors: Vec<_> = result["errors"].items().iter().map(Lenient::text).collect();
    let errors = errors.join("; ");
    let causes = [result["result"].text(), &errors, result["subtype"].text()];
    let cause = causes.into_iter().find(|cause| !cause.is_empty()).unwrap_or_default();
    let error = coding::failure(DISPLAY_NAME, result["api_error_status"].as_u64(), cause);
    // A request can exhaust the limit on model calls, dollars or structured-output retries.
    if result["subtype"].text().starts_with("error_max_") { error.mark_request_specific() } else { error }
}
