//! A task's numbered events, and how many of them are stored and visible to readers.
//!
//! A state transition is durable before any reader sees it: neither the transition nor any later event is
//! visible until the transition is stored. Other events are visible at once.

use std::sync::Arc;

use a2a_host_domain::workspace::PATCH_ARTIFACT;
use a2a_host_domain::{
    Artifact, ArtifactChunk, Event, Message, Part, StatusChange, TaskState, Text, Timestamp,
};

#[derive(Default)]
pub(crate) struct EventLog {
    events: Vec<Event>,
    last_status: Option<Arc<StatusChange>>,
    /// This many events have been passed to a reader or to the store, and must not change.
    read_count: usize,
    stored_count: usize,
    stored_state: Option<TaskState>,
    /// The index of the first state transition that is not stored.
    unstored_transition_index: Option<usize>,
    pub(super) shows_only_stored: bool,
}

fn is_state_transition(event: &Event) -> bool {
    event.as_status().is_some_and(|change| {
        let is_progress = change.status.state == TaskState::Working && change.status.message.is_some();
        !is_progress
    })
}

pub(crate) fn find_last_status(events: &[Event]) -> Option<&Arc<StatusChange>> {
    events.iter().rev().find_map(Event::as_status)
}

/// The time of the last status.
pub(crate) fn get_last_update(events: &[Event]) -> Timestamp {
    find_last_status(events).map(|change| change.status.time).unwrap_or_default()
}

impl EventLog {
    pub(super) fn from_stored(events: Vec<Event>) -> Self {
        let last_status = find_last_status(&events).cloned();
        let stored_state = last_status.as_ref().map(|change| change.status.state);
        Self {
            last_status,
            read_count: events.len(),
            stored_count: events.len(),
            stored_state,
            events,
            ..Self::default()
        }
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    /// Every event, visible or not.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The approximate size in bytes.
    pub fn size(&self) -> usize {
        self.events.iter().map(Event::size).sum()
    }

    /// The message that created the task.
    pub fn first_message(&self) -> Option<&Arc<Message>> {
        self.events.first()?.as_status()?.received.as_ref()
    }

    pub fn last_status(&self) -> Option<&Arc<StatusChange>> {
        self.last_status.as_ref()
    }

    pub fn state(&self) -> TaskState {
        self.last_status.as_ref().map_or(TaskState::Submitted, |change| change.status.state)
    }

    /// Appends the event, unless the state machine forbids it.
    pub fn push(&mut self, event: impl Into<Event>) {
        let event = event.into();
        let is_allowed = match event.as_status() {
            Some(change) => self.events.is_empty() || self.state().can_transition_to(change.status.state),
            None => !self.state().is_terminal(),
        };
        debug_assert!(is_allowed, "{event:?} in state {:?}", self.state());
        if !is_allowed {
            return;
        }
        if let Some(change) = event.as_status() {
            self.last_status = Some(change.clone());
        }
        if self.unstored_transition_index.is_none() && is_state_transition(&event) {
            self.unstored_transition_index = Some(self.events.len());
        }
        self.events.push(event);
    }

    /// The last event, if neither a reader nor the store has it yet.
    pub(super) fn last_unread_mut(&mut self) -> Option<&mut Event> {
        self.events[self.read_count..].last_mut()
    }

    /// Whether neither a reader nor the store has any event.
    pub fn is_unread(&self) -> bool {
        self.read_count == 0
    }

    /// How many events readers may see.
    pub fn visible_count(&self) -> usize {
        if self.shows_only_stored {
            self.stored_count
        } else {
            self.unstored_transition_index.unwrap_or(self.events.len())
        }
    }

    /// The state that readers see. None until the task is stored.
    pub fn visible_state(&self) -> Option<TaskState> {
        self.stored_state
    }

    pub fn has_visibly_ended(&self) -> bool {
        self.stored_state.is_some_and(TaskState::is_terminal)
    }

    /// The visible events, which can no longer change afterwards.
    pub fn read_visible(&mut self) -> &[Event] {
        self.read_count = self.read_count.max(self.visible_count());
        &self.events[..self.visible_count()]
    }

    pub fn is_stored(&self) -> bool {
        self.stored_count == self.events.len()
    }

    /// Whether a state transition is waiting for the store.
    pub fn has_unstored_transition(&self) -> bool {
        self.unstored_transition_index.is_some()
    }

    /// The number of stored events, and the events that are not stored.
    pub(super) fn read_unstored(&mut self) -> (usize, &[Event]) {
        self.read_count = self.events.len();
        (self.stored_count, &self.events[self.stored_count..])
    }

    /// Empties the unstored events of an ended task, and replaces its last status with `failed_status` unless
    /// the task was canceled. The events retain their numbers, because readers may have some. A patch is
    /// retained, because its workspace is deleted once the log is stored.
    pub fn discard_unstored_content(&mut self, failed_status: StatusChange) {
        let failed_status = Arc::new(failed_status);
        for event in &mut self.events[self.stored_count..] {
            match event {
                Event::Text(chunk) => chunk.text = Text::default(),
                Event::Artifact(chunk) if chunk.artifact.name == PATCH_ARTIFACT => {}
                Event::Artifact(chunk) => {
                    let (id, name) = (chunk.artifact.id.clone(), chunk.artifact.name.clone());
                    let artifact = Artifact { id, name, parts: vec![Part::text("")], ..Artifact::default() };
                    *chunk = Arc::new(ArtifactChunk { artifact, append: chunk.append, last: chunk.last });
                }
                Event::Status(change) => match change.status.state {
                    TaskState::Canceled => {}
                    state if state.is_terminal() => *change = failed_status.clone(),
                    _ => {
                        let change = Arc::make_mut(change);
                        let parts = change.received.iter_mut().chain(&mut change.status.message);
                        parts.for_each(|message| Arc::make_mut(message).parts = vec![Part::text("")]);
                    }
                },
            }
        }
        self.last_status = find_last_status(&self.events).cloned();
    }

    /// Appends the new ones among `events`, which are stored and follow the first `offset` events.
    pub fn append_stored(&mut self, offset: usize, events: &[Event]) {
        events.iter().skip(self.events.len() - offset).for_each(|event| self.push(event.clone()));
        self.mark_stored(self.events.len());
    }

    pub fn mark_stored(&mut self, count: usize) {
        if let Some(change) = find_last_status(&self.events[self.stored_count..count]) {
            self.stored_state = Some(change.status.state);
        }
        self.stored_count = count;
        self.unstored_transition_index =
            self.events[count..].iter().position(is_state_transition).map(|index| count + index);
    }
}
