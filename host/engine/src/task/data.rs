//! The data behind a task's mutex.

use std::sync::Arc;

use a2a_host_domain::{Error, Event, Message, StatusChange, TaskHeader, TaskState, Text, Timestamp};
use a2a_host_store::{IdempotencyKey, TaskWrite, Webhook};
use a2a_host_telemetry::TaskSpans;

use super::input_requests::InputRequests;
use super::lifecycle::Lifecycle;
use super::{CallerLimiter, CallerPermit, EventLog, Lease, Output};
use crate::error::{create_shutdown_error, create_store_unavailable_error};
use crate::sync::{FairPermit, FairSemaphore};

/// Prefixed to the key of a plugin state, it gives the key of that state's history cursor. No plugin name
/// contains `#`.
pub(crate) const CURSOR_KEY_PREFIX: &str = "#cursor/";

#[derive(Default)]
pub(crate) struct TaskData {
    pub log: EventLog,
    pub output: Output,
    pub inputs: InputRequests,
    pub pending_writes: PendingWrites,
    pub lifecycle: Lifecycle,
    /// How many nested delegated turns are in progress.
    delegation_depth: usize,
    /// The plugin handles cancellation, so it gets a grace period.
    has_graceful_cancel: bool,
    /// The last store operation failed, and is being retried.
    is_store_unavailable: bool,
    /// This copy of the task gets no more events: the host is stopping, or the copy is only for reading.
    /// Independent of `lifecycle`, which can have any value at that point.
    is_abandoned: bool,
    /// Held while the task is queued or working.
    pub(super) running_permit: Option<CallerPermit>,
    /// Held while the task is paused.
    paused_permit: Option<CallerPermit>,
    /// The share of `server.maxInFlightMb` that the large messages in `log` use.
    request_permits: Vec<Arc<FairPermit>>,
    /// The first write failed, so the send gets this error and the task is discarded.
    rejection: Option<Error>,
    lease: Option<Arc<Lease>>,
    pub spans: Option<Box<TaskSpans>>,
}

/// What is stored in the same write as the next events.
#[derive(Default)]
pub(crate) struct PendingWrites {
    /// Each with the number of the event that holds its message.
    pub idempotency_keys: Vec<(IdempotencyKey, u64)>,
    pub plugin_states: Vec<(Text, String)>,
    /// How many leading `plugin_states` the current write contains. They must stay until the write returns.
    pub(super) in_flight_state_count: usize,
    pub webhooks: Vec<Webhook>,
}

impl PendingWrites {
    /// Removes the plugin states of the write that has succeeded.
    pub fn remove_written_states(&mut self) {
        self.plugin_states.drain(..std::mem::take(&mut self.in_flight_state_count));
    }
}

impl TaskData {
    /// A task in the `submitted` state.
    pub fn from_message(message: Message, lease: Option<Arc<Lease>>) -> Self {
        let mut data = Self::default();
        data.set_lease(lease);
        data.log.push(StatusChange {
            received: Some(Arc::new(message)),
            ..StatusChange::new(TaskState::Submitted)
        });
        data
    }

    pub(super) fn from_events(events: Vec<Event>) -> Self {
        let log = EventLog::from_stored(events);
        Self { inputs: InputRequests::from_log(&log), output: Output::from_log(&log), log, ..Self::default() }
    }

    pub(super) fn into_unloaded(mut self) -> Self {
        // The log can restore the open request, but not the origins that were allowed for this task.
        if self.inputs.origins.is_empty() {
            self.inputs = InputRequests::default();
        }
        Self { log: EventLog::default(), request_permits: Vec::new(), ..self }
    }

    pub(super) fn restore_events(&mut self, events: Vec<Event>) {
        self.log = EventLog::from_stored(events);
        if self.inputs.origins.is_empty() {
            self.inputs = InputRequests::from_log(&self.log);
        }
        self.set_lease(self.lease.clone());
    }

    /// Why a reader must not wait for more events.
    pub fn get_wait_error(&self) -> Option<Error> {
        if self.rejection.is_some() {
            self.rejection.clone()
        } else if self.is_lease_lost() {
            Some(Error::Unavailable("The task has moved to another replica. Send the request again".into()))
        } else if self.is_store_unavailable {
            Some(create_store_unavailable_error())
        } else {
            (self.is_abandoned && self.log.is_stored()).then(create_shutdown_error)
        }
    }

    pub fn lease(&self) -> Option<&Arc<Lease>> {
        self.lease.as_ref()
    }

    /// Under a lease only stored events are visible, because a reader that reconnects to another replica finds
    /// no others.
    pub fn set_lease(&mut self, lease: Option<Arc<Lease>>) {
        self.log.shows_only_stored = lease.is_some();
        self.lease = lease;
    }

    pub fn is_lease_lost(&self) -> bool {
        self.lease.as_deref().is_some_and(Lease::is_lost)
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }

    pub fn set_abandoned(&mut self, is_abandoned: bool) {
        self.is_abandoned = is_abandoned;
    }

    pub fn is_store_unavailable(&self) -> bool {
        self.is_store_unavailable
    }

    pub fn set_store_unavailable(&mut self, is_unavailable: bool) {
        self.is_store_unavailable = is_unavailable;
    }

    pub fn is_rejected(&self) -> bool {
        self.rejection.is_some()
    }

    /// Abandons a task whose first write failed. Its sender gets `error`.
    pub fn reject(&mut self, error: Error) {
        self.rejection = Some(error);
        self.is_abandoned = true;
    }

    pub fn delegation_depth(&self) -> usize {
        self.delegation_depth
    }

    /// Returns the new depth.
    pub fn enter_delegation(&mut self) -> usize {
        self.delegation_depth += 1;
        self.delegation_depth
    }

    pub fn exit_delegation(&mut self) {
        self.delegation_depth -= 1;
    }

    pub fn has_graceful_cancel(&self) -> bool {
        self.has_graceful_cancel
    }

    pub fn enable_graceful_cancel(&mut self) {
        self.has_graceful_cancel = true;
    }

    /// Holds the permits of a message that was just appended. A task that is still paused is not running.
    pub fn hold_permits(&mut self, running_permit: CallerPermit, request_permit: Option<Arc<FairPermit>>) {
        self.running_permit = (!self.log.state().is_paused()).then_some(running_permit);
        self.request_permits.extend(request_permit);
    }

    pub fn release_running_permit(&mut self) {
        self.running_permit = None;
    }

    pub fn acquire_paused_permit(&mut self, limiter: &CallerLimiter, caller: &Text) {
        self.paused_permit.get_or_insert_with(|| limiter.acquire_paused(caller));
    }

    pub fn release_paused_permit(&mut self) {
        self.paused_permit = None;
    }

    /// The semaphore of `server.maxInFlightMb`, if the task holds a share of it.
    pub fn get_request_semaphore(&self) -> Option<FairSemaphore> {
        self.request_permits.first().map(|permit| permit.semaphore().clone())
    }

    /// Collects everything that is not stored yet.
    pub fn begin_write(&mut self, header: &Arc<TaskHeader>) -> TaskWrite {
        let (stored_count, events) = self.log.read_unstored();
        let events = events.to_vec();
        let pending = &mut self.pending_writes;
        pending.in_flight_state_count = pending.plugin_states.len();
        TaskWrite {
            header: header.clone(),
            stored_event_count: stored_count as u64,
            events,
            state: self.log.state(),
            updated_at: self.log.last_status().map_or(Timestamp::default(), |change| change.status.time),
            idempotency_keys: pending.idempotency_keys.clone(),
            plugin_states: pending.plugin_states.clone(),
            webhooks: pending.webhooks.clone(),
            fencing_token: self.lease.as_deref().map(Lease::fencing_token),
        }
    }
}
