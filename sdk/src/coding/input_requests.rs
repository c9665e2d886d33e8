use serde_json::Value;

use crate::json::Lenient;
use crate::{Interaction, Prompt, Questions, Result, Signals, Trace, Turn, Waitable};

/// The content of [`Decision::Refused`] when the caller gave no reason.
pub const BARE_REFUSAL: &str = "The user refused.";

/// Parses a list of `{"question": TEXT, "options": [{"label": TEXT}]}`.
pub fn prompts(questions: &Value) -> Vec<Prompt> {
    let prompt = |question: &Value| Prompt {
        text: question["question"].text().into(),
        options: question["options"].items().iter().map(|option| option["label"].text().into()).collect(),
    };
    questions.items().iter().map(prompt).collect()
}

/// The caller's response to a permission request or a question.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// Approved for this call only.
    Allowed,
    /// One answer for each prompt, in order.
    Answered(Vec<String>),
    /// The denial message for the model, including the caller's reason.
    Refused(String),
}

/// A program's pending requests for input. Each has a plugin-defined `note`, such as the request id. Dropping
/// the collection withdraws them.
pub struct Asks<T>(Questions<(T, Interaction)>);

impl<T> Default for Asks<T> {
    fn default() -> Self {
        Self(Questions::default())
    }
}

impl<T> Asks<T> {
    /// Pauses the task until the caller answers, and returns without waiting. Omit ids from a permission's
    /// input: after a restart, an approval applies only to an identical request.
    pub fn ask(&mut self, turn: &Turn, interaction: Interaction, note: T) -> Result<()> {
        self.0.ask(turn, &interaction.clone(), (note, interaction))
    }

    pub fn withdraw(&mut self, matches: impl Fn(&T) -> bool) {
        self.0.withdraw(|(note, _)| matches(note));
    }

    /// Removes and returns an answered request, without waiting. A denied permission produces a trace.
    pub fn take(&mut self, turn: &Turn) -> Result<Option<(T, Decision)>> {
        let Some(((note, interaction), answer)) = self.0.take_answer()? else { return Ok(None) };
        let decision = match interaction {
            Interaction::Question { prompts } if answer.accepted => {
                Decision::Answered(prompts.iter().map(|prompt| answer.to(&prompt.text)).collect())
            }
            _ if answer.accepted => Decision::Allowed,
            denied => {
                let message = match answer.message.text().trim() {
                    "" => BARE_REFUSAL.into(),
                    reason => format!("The user refused: {reason}"),
                };
                if let Interaction::Permission { tool, .. } = denied {
                    turn.trace(&Trace::PermissionDenied { tool, message: message.clone() })?;
                }
                Decision::Refused(message)
            }
        };
        Ok(Some((note, decision)))
    }
}

impl<T> Waitable for Asks<T> {
    fn watch<'a>(&'a self, signals: &mut Signals<'a>) {
        self.0.watch(signals);
    }
}
