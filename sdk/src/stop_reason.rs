//! Classifies the stop reasons that model providers and coding agents report.

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopKind {
    Complete,
    TokenLimit,
    /// A refusal or a content filter.
    Declined,
    ToolCall,
    /// A failure that the prompt can cause.
    RequestFailure,
    ProviderFailure,
}

impl StopKind {
    /// An unknown `reason` is a failure, so that a partial answer never completes a task. An empty `reason`
    /// means that none was reported.
    pub fn from_reason(reason: &str) -> Self {
        // Gemini appends its own reason: `content_filter: RECITATION`.
        let name = reason.split(':').next().unwrap_or_default().to_ascii_lowercase().replace('-', "_");
        match name.as_str() {
            "" | "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" | "complete" => Self::Complete,
            "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => Self::TokenLimit,
            "content_filter"
            | "refusal"
            | "safety"
            | "recitation"
            | "prohibited_content"
            | "blocklist"
            | "spii"
            | "sensitive"
            | "guardrail_intervened" => Self::Declined,
            "tool_calls" | "tool_use" | "function_call" => Self::ToolCall,
            "function_call_filter"
            | "malformed_function_call"
            | "pause_turn"
            | "repetition"
            | "schema_enforcement_failed" => Self::RequestFailure,
            _ => Self::ProviderFailure,
        }
    }
}

/// The status message of a task whose answer ended at the token limit.
pub const TRUNCATION_NOTICE: &str = "The answer was cut off at the model's token limit.";

/// Returns an error if `reason` means that the model gave no usable answer. `has_text` is whether the model
/// produced any text.
pub fn check_stop_reason(reason: &str, has_text: bool) -> Result<()> {
    let incomplete = || Error::unavailable(format!("the model stopped without a complete answer ({reason})"));
    match StopKind::from_reason(reason) {
        StopKind::Complete => Ok(()),
        StopKind::TokenLimit if has_text => Ok(()),
        StopKind::TokenLimit => Err(Error::unavailable(
            "the model reached its token limit (maxTokens or the context window) before it began to answer",
        )
        .mark_request_specific()),
        StopKind::Declined => Err(Error::rejected(format!("the model declined to answer ({reason})"))),
        StopKind::ToolCall | StopKind::RequestFailure => Err(incomplete().mark_request_specific()),
        StopKind::ProviderFailure => Err(incomplete()),
    }
}
