use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::stop_reason::{StopKind, TRUNCATION_NOTICE, check_stop_reason};
use a2a_host_sdk::{Error, Part, Result, Trace, Turn, Usage};
use serde_json::{Map, Value, json};

/// Each trace becomes a separate artifact, so reasoning is published in paragraphs instead of tokens.
const MIN_THINKING_TRACE_BYTES: usize = 1024;

/// Accumulates a streamed answer from either API.
pub struct Answer<'a> {
    turn: &'a Turn<'a>,
    thinking: String,
    /// Buffered until other text follows, because any output prevents a fallback to another backend.
    leading_whitespace: String,
    has_text: bool,
    pub refusal: String,
    pub usage: Usage,
    pub stop_reason: Option<String>,
}

impl<'a> Answer<'a> {
    pub fn new(turn: &'a Turn, model: &str) -> Self {
        Self {
            turn,
            thinking: String::new(),
            leading_whitespace: String::new(),
            has_text: false,
            refusal: String::new(),
            usage: Usage::of(model),
            stop_reason: None,
        }
    }

    pub fn push_text(&mut self, delta: &str) -> Result<()> {
        if delta.is_empty() || !self.has_text && delta.trim().is_empty() {
            self.leading_whitespace.push_str(delta);
            return Ok(());
        }
        self.flush_thinking()?;
        if std::mem::replace(&mut self.has_text, true) {
            return self.turn.text(delta);
        }
        self.turn.text(&(std::mem::take(&mut self.leading_whitespace) + delta))
    }

    pub fn push_thinking(&mut self, delta: &str) -> Result<()> {
        self.thinking.push_str(delta);
        if self.thinking.len() >= MIN_THINKING_TRACE_BYTES && delta.contains('\n') {
            self.flush_thinking()
        } else {
            Ok(())
        }
    }

    /// Records the responding model and the stop reason, if the event has them.
    pub fn update_metadata(&mut self, model: &Value, stop_reason: &Value) {
        if !model.text().is_empty() {
            model.text().clone_into(&mut self.usage.model);
        }
        // A final usage chunk may say `stop` after an abnormal stop reason, and must not overwrite it.
        if !stop_reason.text().is_empty() && self.get_stop_kind() == StopKind::Complete {
            self.stop_reason = Some(stop_reason.text().into());
        }
    }

    fn get_stop_kind(&self) -> StopKind {
        self.stop_reason.as_deref().map_or(StopKind::Complete, StopKind::from_reason)
    }

    /// A server that does not count tokens sends zeros, which must not be recorded as a free call.
    fn has_usage(&self) -> bool {
        let Usage { input, output, cache_read, cache_write, reasoning, .. } = self.usage;
        [input, output, cache_read, cache_write, reasoning] != [0; 5]
    }

    fn flush_thinking(&mut self) -> Result<()> {
        if self.thinking.is_empty() {
            return Ok(());
        }
        self.turn.trace(&Trace::Thinking { content: std::mem::take(&mut self.thinking) })
    }

    /// Records the usage even if the stream failed, because the provider bills those tokens.
    pub fn finish(mut self, stream_result: Result<()>, dropped_message_count: usize) -> Result<()> {
        if self.has_usage() {
            self.turn.record_usage(&self.usage);
        }
        let is_uncounted = !self.has_usage() || stream_result.is_err();
        stream_result.and_then(|()| self.conclude(dropped_message_count)).map_err(|mut error| {
            let mut details = error.details.take().filter(Value::is_object).unwrap_or_default();
            details["uncounted"] = is_uncounted.into();
            error.with_details(details)
        })
    }

    fn check_completion(&self) -> Result<()> {
        if !self.refusal.is_empty() {
            return Err(Error::rejected(format!("the model declined to answer: {}", self.refusal)));
        }
        check_stop_reason(self.stop_reason.as_deref().unwrap_or_default(), self.has_text)?;
        match self.stop_reason {
            _ if self.has_text => Ok(()),
            None => Err(Error::unavailable("the provider's stream contained no answer")),
            Some(_) => Err(Error::unavailable("the model's answer is empty").mark_request_specific()),
        }
    }

    fn conclude(&mut self, dropped_message_count: usize) -> Result<()> {
        self.check_completion()?;
        self.flush_thinking()?;
        let (mut notices, mut metadata) = (Vec::new(), Map::new());
        if self.get_stop_kind() == StopKind::TokenLimit {
            notices.push(Part::text(TRUNCATION_NOTICE));
            metadata.insert("truncated".into(), true.into());
        }
        if dropped_message_count > 0 {
            notices.push(Part::text(format!(
                "The oldest {dropped_message_count} messages of this conversation were dropped, because it \
                 exceeds the model's context window."
            )));
            metadata.insert("historyTruncated".into(), true.into());
        }
        if notices.is_empty() { Ok(()) } else { self.turn.conclude(&notices, Some(&metadata.into())) }
    }
}

/// Tells the host that the provider may bill for tokens that no usage record includes.
pub fn mark_uncounted(error: Error) -> Error {
    error.with_details(json!({ "uncounted": true }))
}
