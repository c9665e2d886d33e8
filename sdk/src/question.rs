use std::task::Poll;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Answer, Interaction, Result, Signals, Turn, Waitable, sys};

/// A turn's pending permission requests and questions. Each has a plugin-defined `note`, such as the vendor's
/// request id. Dropping the collection withdraws them.
pub struct Questions<T>(Vec<PendingQuestion<T>>);

struct PendingQuestion<T> {
    // Fields drop in declaration order, and the pollable must be dropped before `question`.
    ready: sys::Pollable,
    question: sys::Question,
    note: T,
}

impl<T> Default for Questions<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Questions<T> {
    /// Pauses the task until the caller answers, and returns without waiting.
    pub fn ask(&mut self, turn: &Turn, interaction: &Interaction, note: T) -> Result<()> {
        let question = turn.handle.ask(&serde_json::to_string(interaction)?)?;
        self.0.push(PendingQuestion { ready: question.ready(), question, note });
        Ok(())
    }

    /// Removes and returns an answered request, without waiting.
    pub fn take_answer(&mut self) -> Result<Option<(T, Answer)>> {
        let found =
            self.0.iter().enumerate().find_map(|(index, pending)| Some((index, pending.question.answer()?)));
        let Some((index, answer)) = found else { return Ok(None) };
        Ok(Some((self.0.remove(index).note, answer?)))
    }

    pub fn withdraw(&mut self, matches: impl Fn(&T) -> bool) {
        self.0.retain(|pending| !matches(&pending.note));
    }
}

impl<T> Waitable for Questions<T> {
    fn watch<'a>(&'a self, signals: &mut Signals<'a>) {
        self.0.iter().for_each(|pending| signals.add(&pending.ready));
    }
}

impl Turn<'_> {
    /// Pauses the task and waits for the caller's answer. To continue working during the pause, use
    /// [`Questions`].
    pub fn ask(&self, interaction: &Interaction) -> Result<Answer> {
        let mut questions = Questions::default();
        questions.ask(self, interaction, ())?;
        let ((), answer) = self.block_on(&mut questions, |questions| {
            Ok(questions.take_answer()?.map_or(Poll::Pending, Poll::Ready))
        })?;
        Ok(answer)
    }
}

impl Answer {
    /// Returns the answer to `prompt`: its entry in the `answers` map, or else the message's text. Multiple
    /// choices are joined by commas.
    pub fn to(&self, prompt: &str) -> String {
        #[derive(Deserialize)]
        struct StructuredAnswer {
            answers: Map<String, Value>,
        }
        fn format_answer(value: &Value) -> String {
            match value {
                Value::String(text) => text.clone(),
                Value::Array(choices) => choices.iter().map(format_answer).collect::<Vec<_>>().join(", "),
                other => other.to_string(),
            }
        }
        let entry = self
            .message
            .data::<StructuredAnswer>()
            .and_then(|data| data.answers.get(prompt).map(format_answer));
        entry.unwrap_or_else(|| self.message.text())
    }
}
