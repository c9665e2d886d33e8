//! A task's queue of open input requests. The caller sees only the first.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use a2a_host_approval::Scope;
use a2a_host_domain::contract::{Interaction, Resumed};
use a2a_host_domain::executor::InputResponse;
use a2a_host_domain::{Error, JsonError, Message, Part, StatusChange, TaskState, Text};
use tokio::time::Instant;

use super::input_payload::{Choice, InputRequestPayload};
use super::origins::{OriginApproval, OriginApprovals};
use super::{EventLog, StopReason, TaskData};
use crate::error::create_shutdown_error;

/// PostgreSQL limits the size of an index entry.
const MAX_APPROVAL_KEY_BYTES: usize = 1024;

/// The key of the conversation's plugin state whose presence approves `scope`. None if it would be too long.
///
/// It cannot collide with a plugin's key, which begins with the plugin's name, and a name has no colon.
pub(crate) fn get_approval_key(scope: &Scope) -> Option<Text> {
    let key = format!("approval:{}", serde_json::to_string(scope).ok()?);
    (key.len() <= MAX_APPROVAL_KEY_BYTES).then(|| key.into())
}

#[derive(Default)]
pub(crate) struct InputRequests {
    pub(super) open: VecDeque<Arc<InputRequest>>,
    /// The request that a new instance resumes from.
    pub(super) last_shown: Option<Arc<InputRequest>>,
    /// A request that was answered after its instance stopped. Its response is used once, for an identical request.
    replayable: Option<Arc<InputRequest>>,
    pub origins: OriginApprovals,
}

pub(crate) struct InputRequest {
    payload: InputRequestPayload,
    parts: Vec<Part>,
    /// With the number of the event that holds it.
    response: OnceLock<(InputResponse, usize)>,
}

impl InputRequest {
    pub fn new(payload: InputRequestPayload) -> Result<Self, JsonError> {
        Ok(Self { parts: payload.to_parts()?, payload, response: OnceLock::new() })
    }

    pub fn get_origin_scope(&self) -> Option<&Scope> {
        self.payload.get_origin_scope()
    }

    pub(super) fn is_accepted(&self) -> bool {
        self.response.get().is_some_and(|(response, _)| response.accepted)
    }

    pub fn size(&self) -> usize {
        self.parts.iter().map(Part::size).sum()
    }

    /// A response takes effect only once it is stored, so that a crash cannot apply it twice.
    pub fn get_response(&self, log: &EventLog) -> Option<&InputResponse> {
        let (response, event_number) = self.response.get()?;
        (log.visible_count() >= *event_number).then_some(response)
    }
}

impl InputRequests {
    /// Restores the request that a stored task is paused on, if any.
    pub(super) fn from_log(log: &EventLog) -> Self {
        let pause = log.last_status().filter(|_| log.state().is_paused());
        let payload =
            pause.and_then(|change| InputRequestPayload::from_message(change.status.message.as_ref()?));
        let last_shown = payload.and_then(|payload| InputRequest::new(payload).ok()).map(Arc::new);
        let mut origins = OriginApprovals::default();
        if let Some(request) = last_shown.clone().filter(|request| request.get_origin_scope().is_some()) {
            origins.approvals.push(OriginApproval::new(request, Instant::now()));
        }
        Self { open: last_shown.iter().cloned().collect(), last_shown, replayable: None, origins }
    }

    pub fn get_shown_interaction(&self) -> Option<Interaction> {
        self.open.front().map(|request| request.payload.interaction.clone())
    }

    /// Drops the requests that the caller has not seen, because their instance is about to stop.
    pub fn discard_unshown(&mut self) {
        for discarded in self.open.drain(self.open.len().min(1)..) {
            self.origins.approvals.retain(|approval| !Arc::ptr_eq(&approval.request, &discarded));
        }
    }

    /// The last shown request and its response, for a new instance. None if it has no response.
    pub fn take_resumed(&mut self) -> Option<Resumed> {
        self.origins.approvals.iter_mut().for_each(|approval| approval.needs_retry = false);
        let request = self.last_shown.take()?;
        let (response, _) = request.response.get()?;
        let resumed = Resumed {
            interaction: request.payload.interaction.clone(),
            accepted: response.accepted,
            text: response.message.to_text(),
        };
        self.replayable = Some(request);
        Some(resumed)
    }
}

impl TaskData {
    pub fn enqueue_input_request(&mut self, request: InputRequest) -> Arc<InputRequest> {
        let interaction = &request.payload.interaction;
        if let Some(answered) = self.inputs.replayable.take_if(|it| it.payload.interaction == *interaction) {
            return answered;
        }
        let request = Arc::new(request);
        self.inputs.open.push_back(request.clone());
        if self.inputs.open.len() == 1 {
            self.show_next_request();
        }
        request
    }

    pub fn withdraw_input_request(&mut self, request: &Arc<InputRequest>) {
        if !self.lifecycle.is_active() {
            return;
        }
        let Some(index) = self.inputs.open.iter().position(|open| Arc::ptr_eq(open, request)) else { return };
        self.inputs.open.remove(index);
        if index == 0 {
            self.log.push(StatusChange::new(TaskState::Working));
            self.show_next_request();
        }
    }

    /// Returns the request that `message` would answer, and the choice that `message` makes.
    pub fn check_input_response(&self, message: &Message) -> Result<(Arc<InputRequest>, Choice), Error> {
        let reject = |reason: &str| Err(Error::UnsupportedOperation(reason.into()));
        let stop_reason = self.lifecycle.stop_reason();
        if self.lifecycle.is_sealed()
            || self.log.state().is_terminal()
            || matches!(
                stop_reason,
                Some(StopReason::Cancel | StopReason::Fail(_) | StopReason::InputTimeout(_))
            )
        {
            return reject("The task has ended. Send a new message with its contextId and no taskId");
        }
        if matches!(stop_reason, Some(StopReason::Shutdown)) {
            return Err(create_shutdown_error());
        }
        // No caller has seen a request that is not stored yet, so `message` cannot be its response.
        let Some(request) = self.inputs.open.front().filter(|_| !self.log.has_unstored_transition()).cloned()
        else {
            return reject(
                "The task is not waiting for input. Wait for it, or send a new message with its contextId and no taskId",
            );
        };
        request.payload.parse_choice(message).map(|choice| (request, choice))
    }

    /// Appends `message` as the response to the shown request, and returns the number of its event.
    pub fn apply_input_response(&mut self, message: Arc<Message>) -> Result<usize, Error> {
        let (request, choice) = self.check_input_response(&message)?;
        self.inputs.open.pop_front();
        self.log
            .push(StatusChange { received: Some(message.clone()), ..StatusChange::new(TaskState::Working) });
        let (event_number, accepted) = (self.log.len(), choice != Choice::Deny);
        let response = request.response.get_or_init(|| (InputResponse { accepted, message }, event_number));
        if choice == Choice::Conversation {
            self.approve_scopes(&request.payload.scopes, response);
        }
        self.show_next_request();
        Ok(event_number)
    }

    /// Stores the approvals in the same write as `response`, and applies `response` to the queued requests that
    /// `scopes` cover.
    fn approve_scopes(&mut self, scopes: &[Scope], response: &(InputResponse, usize)) {
        let keys = scopes.iter().filter_map(get_approval_key);
        self.pending_writes.plugin_states.extend(keys.map(|key| (key, String::new())));
        self.inputs.open.retain(|queued| {
            let required = &queued.payload.scopes;
            let is_covered = !required.is_empty() && required.iter().all(|scope| scopes.contains(scope));
            if is_covered {
                queued.response.get_or_init(|| response.clone());
            }
            !is_covered
        });
    }

    fn show_next_request(&mut self) {
        if let Some(next) = self.inputs.open.front() {
            self.log.push(StatusChange::new(next.payload.get_pause_state()).with_message(next.parts.clone()));
            self.inputs.last_shown = Some(next.clone());
            self.running_permit = None;
        }
    }
}
