use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A request that only the caller can answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Interaction {
    /// Asks whether `tool` may run with `input`. Any answer other than an explicit approval is a denial.
    Permission { tool: String, input: Value },
    /// The answer is text, or a data part whose `answers` maps each prompt's text to its answer.
    Question { prompts: Vec<Prompt> },
    /// The caller must authenticate. The task pauses as auth-required.
    Auth { text: String, url: Option<String> },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Prompt {
    pub text: String,
    /// Suggested answers.
    pub options: Vec<String>,
}
