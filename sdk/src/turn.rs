use std::cell::OnceCell;
use std::task::Poll;
use std::time::Duration;

use serde_json::Value;

use crate::wait::wait_any;
use crate::{
    Delegated, Error, HistoryScope, Message, Overrides, Part, Result, Timer, Trace, TurnInfo, Usage,
    Waitable, sys,
};

/// One execution of a task. Output and waits fail with `Stopped` once the task is canceled or exceeds a
/// limit.
pub struct Turn<'a> {
    pub(crate) handle: &'a sys::Turn,
    canceled: OnceCell<sys::Pollable>,
}

impl<'a> Turn<'a> {
    pub(crate) fn new(handle: &'a sys::Turn) -> Self {
        Self { handle, canceled: OnceCell::new() }
    }

    /// The message that started the task.
    pub fn message(&self) -> Message {
        self.handle.message()
    }

    pub fn info(&self) -> Result<TurnInfo> {
        Ok(serde_json::from_str(&self.handle.info())?)
    }

    /// Returns the messages and answers of the latest `limit` earlier turns, oldest first.
    pub fn history(&self, scope: HistoryScope, limit: u32) -> Result<Vec<Message>> {
        Ok(self.handle.history(scope, limit)?)
    }

    /// Returns the state that this plugin last saved for this backend and conversation.
    pub fn saved_state(&self) -> Result<Option<String>> {
        Ok(self.handle.saved_state()?)
    }

    /// Saves up to 1 MB of state, and marks this turn and all earlier turns as seen.
    pub fn save_state(&self, state: &str) -> Result<()> {
        Ok(self.handle.save_state(state)?)
    }

    /// Appends to the answer, which is the artifact `response`.
    pub fn text(&self, delta: &str) -> Result<()> {
        Ok(self.handle.text(delta)?)
    }

    /// Appends `parts` to the artifact `name`. After a call with `last`, the same name starts a new artifact.
    pub fn artifact(&self, name: &str, parts: &[Part], last: bool) -> Result<()> {
        Ok(self.handle.artifact(name, parts, last)?)
    }

    /// Publishes a transient status message, such as a retry notice.
    pub fn progress(&self, text: &str) -> Result<()> {
        Ok(self.handle.progress(text)?)
    }

    pub fn trace(&self, trace: &Trace) -> Result<()> {
        Ok(self.handle.trace(&serde_json::to_string(trace)?)?)
    }

    /// Sets the final status message (none if `parts` is empty) and the result's metadata, an object.
    pub fn conclude(&self, parts: &[Part], metadata: Option<&Value>) -> Result<()> {
        Ok(self.handle.conclude(parts, metadata.map(Value::to_string).as_deref())?)
    }

    /// Answers with a message instead of a task, if there has been no other output. The manifest must declare
    /// `replies`.
    pub fn reply(&self, parts: &[Part]) -> Result<()> {
        Ok(self.handle.reply(parts)?)
    }

    /// Adds one model call to the task's usage.
    pub fn record_usage(&self, usage: &Usage) {
        self.handle.record_usage(usage);
    }

    /// Runs this turn on another backend, which streams directly to the caller.
    pub fn delegate(&self, backend: &str, overrides: &Overrides) -> Result<Delegated> {
        Ok(serde_json::from_str(&sys::delegate(backend, self.handle, &serde_json::to_string(overrides)?)?)?)
    }

    /// Waits until any of `waitables` may be ready.
    pub fn wait(&self, waitables: &[&dyn Waitable]) -> Result<()> {
        let canceled = self.canceled.get_or_init(|| self.handle.canceled());
        if wait_any(Some(canceled), waitables) { Err(Error::stopped()) } else { Ok(()) }
    }

    pub fn sleep(&self, duration: Duration) -> Result<()> {
        self.wait(&[&Timer::after(duration)])
    }

    pub(crate) fn block_on<W: Waitable, T>(
        &self,
        waitable: &mut W,
        poll: impl Fn(&mut W) -> Result<Poll<T>>,
    ) -> Result<T> {
        loop {
            if let Poll::Ready(value) = poll(waitable)? {
                return Ok(value);
            }
            self.wait(&[waitable])?;
        }
    }
}
