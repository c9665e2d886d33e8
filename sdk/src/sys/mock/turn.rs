use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::io::{Pollable, create_timer};
use super::state::{STATE, get_time, require_grant};
use crate::bindings::a2a_host::plugin::types::Error as WireError;
use crate::{
    Answer, Error, HistoryScope, Interaction, Message, Overrides, Part, Role, Trace, TurnInfo, Usage,
};

type Result<T> = crate::Result<T, WireError>;

/// The caller's simulated delay, which lets the plugin run while a question is pending.
const ANSWER_DELAY: Duration = Duration::from_millis(1);

/// The caller's message and scripted actions. A `&str` or a `Vec<Part>` converts into a `Task`.
#[derive(Clone, Debug)]
pub struct Task {
    pub(crate) message: Message,
    info: TurnInfo,
    answers: VecDeque<Answer>,
    cancel_after: Option<Duration>,
}

impl From<Vec<Part>> for Task {
    fn from(parts: Vec<Part>) -> Self {
        let message = Message::new(Role::User, parts);
        Self { message, info: TurnInfo::default(), answers: VecDeque::new(), cancel_after: None }
    }
}

impl From<&str> for Task {
    fn from(text: &str) -> Self {
        vec![Part::text(text)].into()
    }
}

impl Task {
    pub fn info(self, info: TurnInfo) -> Self {
        Self { info, ..self }
    }

    /// Queues the answer to the plugin's next interaction. An interaction with no answer stays pending.
    pub fn answer(mut self, accepted: bool, part: Part) -> Self {
        self.answers.push_back(Answer { accepted, message: Message::new(Role::User, vec![part]) });
        self
    }

    /// Cancels the task after `delay` of simulated time.
    pub fn cancel_after(self, delay: Duration) -> Self {
        Self { cancel_after: Some(delay), ..self }
    }
}

/// Everything that one turn passed to the host.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// None if the task completed.
    pub error: Option<Error>,
    pub text: String,
    /// The chunks that make up `text`.
    pub deltas: Vec<String>,
    /// Each part passed to `artifact`, with the artifact's name.
    pub artifacts: Vec<(String, Part)>,
    pub progress: Vec<String>,
    pub traces: Vec<Trace>,
    pub usage: Vec<Usage>,
    /// Each `Report`, as JSON.
    pub reports: Vec<Value>,
    pub asked: Vec<Interaction>,
    /// The interactions in `asked` that the plugin dropped before their answer.
    pub withdrawn: Vec<Interaction>,
    pub conclusion: Vec<Part>,
    pub metadata: Option<Value>,
    pub reply: Option<Vec<Part>>,
    pub delegated: Vec<(String, Overrides)>,
    /// Simulated time.
    pub elapsed: Duration,
}

pub struct Turn {
    task: RefCell<Task>,
    started_at: Duration,
    outcome: Rc<RefCell<Outcome>>,
}

impl Turn {
    pub(crate) fn new(task: Task) -> Self {
        Self { task: task.into(), started_at: get_time(), outcome: Rc::default() }
    }

    pub(crate) fn finish(self, result: crate::Result<()>) -> Outcome {
        Outcome { error: result.err(), elapsed: get_time() - self.started_at, ..self.outcome.take() }
    }

    fn record_output(&self, record: impl FnOnce(&mut Outcome)) -> Result<()> {
        if self.canceled().ready() {
            return Err(Error::stopped().into());
        }
        record(&mut self.outcome.borrow_mut());
        Ok(())
    }

    pub fn message(&self) -> Message {
        self.task.borrow().message.clone()
    }

    pub fn info(&self) -> String {
        serde_json::to_string(&self.task.borrow().info).unwrap_or_default()
    }

    pub fn history(&self, scope: HistoryScope, limit: u32) -> Result<Vec<Message>> {
        STATE.with_borrow(|state| {
            let seen_count = if scope == HistoryScope::Unseen { state.seen_turn_count } else { 0 };
            let first_index = seen_count.max(state.turns.len().saturating_sub(limit as usize));
            Ok(state.turns.iter().skip(first_index).flatten().cloned().collect())
        })
    }

    pub fn saved_state(&self) -> Result<Option<String>> {
        Ok(STATE.with_borrow(|state| state.saved_state.clone()))
    }

    pub fn save_state(&self, value: &str) -> Result<()> {
        STATE.with_borrow_mut(|state| {
            (state.saved_state, state.seen_turn_count) = (Some(value.into()), state.turns.len() + 1)
        });
        Ok(())
    }

    pub fn text(&self, delta: &str) -> Result<()> {
        self.record_output(|outcome| {
            outcome.text.push_str(delta);
            outcome.deltas.push(delta.into());
        })
    }

    pub fn artifact(&self, name: &str, parts: &[Part], _last: bool) -> Result<()> {
        self.record_output(|outcome| {
            outcome.artifacts.extend(parts.iter().map(|part| (name.into(), part.clone())))
        })
    }

    pub fn progress(&self, text: &str) -> Result<()> {
        self.record_output(|outcome| outcome.progress.push(text.into()))
    }

    pub fn trace(&self, trace: &str) -> Result<()> {
        let trace = parse_json(trace)?;
        self.record_output(|outcome| outcome.traces.push(trace))
    }

    pub fn conclude(&self, parts: &[Part], metadata: Option<&str>) -> Result<()> {
        let metadata = metadata.map(parse_json).transpose()?;
        self.record_output(|outcome| (outcome.conclusion, outcome.metadata) = (parts.into(), metadata))
    }

    pub fn reply(&self, parts: &[Part]) -> Result<()> {
        self.record_output(|outcome| outcome.reply = Some(parts.into()))
    }

    pub fn record_usage(&self, usage: &Usage) {
        self.outcome.borrow_mut().usage.push(usage.clone());
    }

    pub fn report(&self, report: &str) -> Result<()> {
        self.outcome.borrow_mut().reports.push(parse_json(report)?);
        Ok(())
    }

    pub fn ask(&self, interaction: &str) -> Result<Question> {
        let interaction: Interaction = parse_json(interaction)?;
        self.record_output(|outcome| outcome.asked.push(interaction.clone()))?;
        let answer = self.task.borrow_mut().answers.pop_front();
        Ok(Question {
            interaction,
            answer,
            answer_timer: create_timer(ANSWER_DELAY),
            outcome: self.outcome.clone(),
        })
    }

    pub fn canceled(&self) -> Pollable {
        Pollable::from_deadline(self.task.borrow().cancel_after.map(|delay| self.started_at + delay))
    }
}

pub struct Question {
    interaction: Interaction,
    answer: Option<Answer>,
    answer_timer: Pollable,
    outcome: Rc<RefCell<Outcome>>,
}

impl Question {
    pub fn ready(&self) -> Pollable {
        Pollable::from_deadline(self.answer.as_ref().and(self.answer_timer.get_deadline()))
    }

    pub fn answer(&self) -> Option<Result<Answer>> {
        self.answer.clone().filter(|_| self.answer_timer.ready()).map(Ok)
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        if self.answer().is_none() {
            self.outcome.borrow_mut().withdrawn.push(self.interaction.clone());
        }
    }
}

pub fn delegate(backend: &str, turn: &Turn, overrides: &str) -> Result<String> {
    let is_granted = |need: &String| need == backend || need == "*";
    require_grant(STATE.with_borrow(|state| state.needs.backends.iter().any(is_granted)), backend)?;
    let overrides = parse_json(overrides)?;
    turn.record_output(|outcome| outcome.delegated.push((backend.into(), overrides)))?;
    super::backends::pop_delegation_result()
}

fn parse_json<T: DeserializeOwned>(json: &str) -> Result<T> {
    Ok(serde_json::from_str(json).map_err(Error::from)?)
}
