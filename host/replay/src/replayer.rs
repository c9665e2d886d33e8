//! Supplies each recorded input once all earlier events have occurred, and checks the plugin's outputs.

use std::collections::HashMap;
use std::time::Duration;

use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_runtime::permission::{Permission, PermissionSet};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use crate::diff::find_differences;
use crate::format::{Channel, Event, Header, ResourceId};
use crate::frame::{Frame, FrameMatch};

pub struct Replayer {
    pub header: Header,
    /// There is no recording: every output is accepted, and every request and spawn fails.
    pub is_contract_check: bool,
    state: Mutex<ReplayState>,
    changed: Notify,
}

#[derive(Default)]
pub struct ReplayState {
    steps: Vec<Step>,
    /// The index of the first step that has neither occurred nor been deferred.
    cursor: usize,
    /// The indices of inputs that the plugin did not consume when they were due. They stay available.
    deferred: Vec<usize>,
    turn_index: usize,
    last_id: ResourceId,
    /// The bytes of each channel's incomplete frame.
    unmatched: HashMap<Channel, Vec<u8>>,
    pub error: Option<String>,
    pub is_canceled: bool,
    pub has_graceful_cancel: bool,
    /// The total duration of all expired timers.
    pub skipped_time: Duration,
    pub used_permissions: PermissionSet,
    /// Counted only in a contract check, where no recording bounds the output.
    pub output_bytes: usize,
}

struct Step {
    line: usize,
    event: Event,
    is_done: bool,
}

impl Replayer {
    pub fn new(header: Header, events: &[(usize, Event)]) -> Self {
        let steps =
            events.iter().cloned().map(|(line, event)| Step { line, event, is_done: false }).collect();
        let state = Mutex::new(ReplayState { steps, ..ReplayState::default() });
        Self { header, is_contract_check: events.is_empty(), state, changed: Notify::new() }
    }

    /// Runs `operation`, advances the cursor, and notifies waiters of any progress.
    pub fn with_state<T>(&self, operation: impl FnOnce(&mut ReplayState) -> T) -> T {
        let state = &mut *self.state.lock();
        let before = (state.cursor, state.error.is_some());
        let result = operation(state);
        state.advance();
        if before != (state.cursor, state.error.is_some()) {
            self.changed.notify_waiters();
        }
        result
    }

    pub async fn wait_until<T>(&self, mut poll: impl FnMut(&mut ReplayState) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(value) = self.with_state(&mut poll) {
                return value;
            }
            changed.await;
        }
    }

    pub fn allocate_id(&self) -> ResourceId {
        self.with_state(|state| {
            state.last_id += 1;
            state.last_id
        })
    }

    pub fn mark_used(&self, permission: Permission) {
        self.with_state(|state| state.used_permissions.insert(permission));
    }

    /// Checks one output of the plugin. If the call failed in the recording, returns the recorded error.
    pub fn check_event(&self, event: &Event) -> Result<(), TurnError> {
        let Some(channel) = event.get_channel().filter(|_| !self.is_contract_check) else { return Ok(()) };
        self.with_state(|state| {
            let is_match = |index: &usize| find_differences(&state.steps[*index].event, event).is_empty();
            let is_flushed = state.unmatched.get(&channel).is_none_or(Vec::is_empty);
            let Some(index) = state.find_next_step(channel).filter(|index| is_flushed && is_match(index))
            else {
                let unmatched = state.get_unmatched_event(channel);
                state.report_mismatch(channel, unmatched.as_ref().unwrap_or(event));
                return Err(TurnError::new(TurnErrorKind::Stopped, "The replay has failed."));
            };
            state.steps[index].is_done = true;
            match state.steps.get(index + 1).map(|step| &step.event) {
                Some(Event::CallFailed(error)) => Err(error.clone().into()),
                _ => Ok(()),
            }
        })
    }

    /// Checks a `close` or `kill` only if the case contains it, because languages drop resources at different times.
    pub fn check_drop_event(&self, event: &Event) {
        let line = event.to_line();
        let is_same =
            |other: &Event| matches!(other, Event::Close(_) | Event::Kill(_)) && other.to_line() == line;
        if self.with_state(|state| state.contains(is_same)) {
            // A mismatch is stored in `ReplayState::error`.
            self.check_event(event).ok();
        }
    }

    /// Checks text, or bytes written to a child or a request, regardless of chunking.
    pub fn check_bytes(&self, channel: Channel, bytes: &[u8]) {
        if !self.is_contract_check {
            self.with_state(|state| state.match_bytes(channel, bytes));
        }
    }

    /// Returns the current turn's next unused lookup result with this name, or else the last one.
    pub fn take_lookup<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        self.with_state(|state| {
            let steps = state.steps.iter_mut().skip(state.turn_index + 1);
            let mut latest = None;
            for step in steps.take_while(|step| !matches!(step.event, Event::Turn { .. })) {
                if let Event::Lookup(recorded_name, value) = &step.event
                    && recorded_name == name
                {
                    latest = value.decode().ok();
                    if !std::mem::replace(&mut step.is_done, true) {
                        break;
                    }
                }
            }
            latest
        })
    }
}

impl ReplayState {
    fn advance(&mut self) {
        while let Some(step) = self.steps.get_mut(self.cursor) {
            match step.event {
                Event::Cancel => (self.is_canceled, step.is_done) = (true, true),
                Event::Lookup(..) | Event::CallFailed(_) => {}
                _ if step.is_done => {}
                _ => break,
            }
            self.cursor += 1;
        }
    }

    pub fn cursor(&self) -> usize {
        self.cursor
    }

    /// Whether every recorded event has occurred.
    pub fn is_finished(&self) -> bool {
        !self.steps.is_empty()
            && self.steps.get(self.cursor).is_none_or(|step| matches!(step.event, Event::Abandoned))
    }

    /// Searches the whole recording, regardless of the cursor.
    pub fn contains(&self, predicate: impl Fn(&Event) -> bool) -> bool {
        self.steps.iter().any(|step| predicate(&step.event))
    }

    /// Finds an input that is at the cursor or deferred.
    pub fn find_due(&self, predicate: impl Fn(&Event) -> bool) -> Option<usize> {
        let mut due = self.deferred.iter().copied().chain([self.cursor]);
        due.find(|index| self.steps.get(*index).is_some_and(|step| !step.is_done && predicate(&step.event)))
    }

    pub fn take_due(&mut self, predicate: impl Fn(&Event) -> bool) -> Option<Event> {
        let index = self.find_due(predicate)?;
        self.steps[index].is_done = true;
        if let Event::Turn { .. } = self.steps[index].event {
            (self.turn_index, self.is_canceled) = (index, false);
        }
        self.advance();
        Some(self.steps[index].event.clone())
    }

    /// Moves the cursor past the due inputs, for a plugin that is waiting for a later one.
    pub fn defer_inputs(&mut self) {
        while let Some(step) = self.steps.get(self.cursor)
            && step.event.get_channel().is_none()
            && !matches!(step.event, Event::Turn { .. } | Event::Abandoned)
        {
            self.deferred.push(self.cursor);
            self.cursor += 1;
            self.advance();
        }
    }

    /// Finds the channel's next step, or the input that must precede it. A plugin may produce output early, but
    /// may not act on an answer or a cancellation that it has not received.
    fn find_next_step(&self, channel: Channel) -> Option<usize> {
        let mut remaining = self.steps.iter().enumerate().skip(self.cursor).filter(|(_, step)| !step.is_done);
        let next = remaining.find(|(_, step)| match step.event {
            Event::Turn { .. } | Event::Abandoned => true,
            Event::Answer { .. } | Event::Cancel => {
                matches!(channel, Channel::NewResources | Channel::Resource(_))
            }
            _ => step.event.get_channel() == Some(channel),
        });
        next.map(|(index, _)| index)
    }

    fn match_bytes(&mut self, channel: Channel, bytes: &[u8]) {
        let unmatched = self.unmatched.entry(channel).or_default();
        let offset = unmatched.len();
        unmatched.extend_from_slice(bytes);
        // Until a long text is complete, only the new chunk is compared, which keeps the check linear.
        if let Some(Event::Text(text) | Event::Write(_, Frame::Text(text))) =
            self.find_next_step(channel).map(|index| &self.steps[index].event)
            && text
                .as_bytes()
                .get(offset..)
                .is_some_and(|rest| rest.len() > bytes.len() && rest.starts_with(bytes))
        {
            return;
        }
        while let Some(unmatched) = self.unmatched.get(&channel).filter(|bytes| !bytes.is_empty()) {
            let next = self.find_next_step(channel);
            let result = match next.map(|index| &self.steps[index].event) {
                Some(Event::Write(_, frame)) => frame.match_prefix(unmatched),
                Some(Event::Text(text)) => Frame::Text(text.clone()).match_prefix(unmatched),
                _ => FrameMatch::Mismatch,
            };
            match (result, next) {
                (FrameMatch::Complete(length), Some(index)) => {
                    self.unmatched.entry(channel).or_default().drain(..length);
                    self.steps[index].is_done = true;
                    self.advance();
                }
                (FrameMatch::NeedsMoreBytes, _) => return,
                _ => {
                    let actual = self.get_unmatched_event(channel);
                    return actual.iter().for_each(|actual| self.report_mismatch(channel, actual));
                }
            }
        }
    }

    fn get_unmatched_event(&self, channel: Channel) -> Option<Event> {
        let bytes = self.unmatched.get(&channel).filter(|bytes| !bytes.is_empty())?;
        let Channel::Resource(id) = channel else {
            return Some(Event::Text(String::from_utf8_lossy(bytes).into()));
        };
        let frame =
            Frame::parse_message(bytes).map_or_else(|| Frame::from_raw_bytes(bytes), |(frame, _)| frame);
        Some(Event::Write(id, frame))
    }

    fn report_mismatch(&mut self, channel: Channel, actual: &Event) {
        let next = self.find_next_step(channel).map(|index| &self.steps[index]);
        let excerpt = actual.to_excerpt();
        let message = match next.filter(|step| step.event.get_channel().is_some()) {
            Some(Step { line, event, .. }) => {
                let (expected, differences) =
                    (event.to_excerpt(), find_differences(event, actual).join("\n  "));
                format!(
                    "line {line}: the plugin did something else\n- {expected}\n+ {excerpt}\n  {differences}"
                )
            }
            None => {
                let line = self.steps.get(self.cursor).map_or(0, |step| step.line);
                format!("line {line}: the plugin did what is not expected at this point\n+ {excerpt}")
            }
        };
        self.set_error(message.trim_end().into());
    }

    /// Fails the replay because the plugin makes no progress.
    pub fn report_stall(&mut self) {
        let Some(Step { line, event, .. }) = self.steps.get(self.cursor) else {
            return self.set_error("the plugin does not return".into());
        };
        match event.get_channel().and_then(|channel| Some((channel, self.get_unmatched_event(channel)?))) {
            Some((channel, actual)) => self.report_mismatch(channel, &actual),
            None => {
                self.set_error(format!("line {line}: the plugin never did this\n- {}", event.to_excerpt()))
            }
        }
    }

    /// Only the first error counts, and none after the replay has finished.
    pub fn set_error(&mut self, message: String) {
        if !self.is_finished() {
            self.error.get_or_insert(message);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn long_text_is_checked_in_linear_time() {
        let (chunk, count) = ("sixteen letters ", 200_000);
        let create_replayer = || Replayer::new(Header::default(), &[(2, Event::Text(chunk.repeat(count)))]);
        let (replayer, start) = (create_replayer(), Instant::now());
        for _ in 0..count {
            assert!(
                !replayer.with_state(|state| state.is_finished())
                    && start.elapsed() < Duration::from_secs(20)
            );
            replayer.check_bytes(Channel::Text, chunk.as_bytes());
        }
        assert!(replayer.with_state(|state| state.is_finished()));

        let replayer = create_replayer();
        for chunk in [chunk, "others"] {
            replayer.check_bytes(Channel::Text, chunk.as_bytes());
        }
        assert!(replayer.with_state(|state| state.error.clone()).unwrap().contains("did something else"));
    }
}
