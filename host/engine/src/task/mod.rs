//! A task in memory: one mutex over its data, and two notifications for those who wait for a change.

mod caller_limits;
mod data;
mod event_log;
mod input_payload;
mod input_requests;
mod lease;
mod lifecycle;
mod masking;
mod origins;
mod output;
mod usage;

use std::sync::Arc;

use a2a_host_domain::{Error, Event, SendResult, Task, TaskHeader, TaskProjection};
use a2a_host_store::StoredTask;
use a2a_host_telemetry::TaskSpans;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

pub(crate) use self::caller_limits::{CallerLimiter, CallerPermit, LimitedResource};
pub(crate) use self::data::{CURSOR_KEY_PREFIX, TaskData};
pub(crate) use self::event_log::{EventLog, find_last_status, get_last_update};
pub(crate) use self::input_payload::{Choice, InputRequestPayload};
pub(crate) use self::input_requests::{InputRequest, get_approval_key};
pub(crate) use self::lease::Lease;
pub(crate) use self::lifecycle::StopReason;
pub(crate) use self::masking::{mask_json, mask_message, mask_part};
pub(crate) use self::origins::MAX_ORIGINS;
pub(crate) use self::output::{Output, get_public_message};
pub(crate) use self::usage::{append_call, sum_usage};
use crate::sync::wait_until;

pub(crate) struct LiveTask {
    pub header: Arc<TaskHeader>,
    data: Mutex<TaskData>,
    /// Notified on every change. Streams wait on it.
    output_notify: Notify,
    /// Notified on every change except plain output, so that a long response does not wake those who wait for
    /// its end.
    state_notify: Notify,
}

impl LiveTask {
    pub fn new(header: Arc<TaskHeader>, data: TaskData) -> Arc<Self> {
        let data = Mutex::new(data);
        Arc::new(Self { header, data, output_notify: Notify::new(), state_notify: Notify::new() })
    }

    pub fn from_stored(stored: StoredTask) -> Arc<Self> {
        Self::new(stored.header, TaskData::from_events(Arc::unwrap_or_clone(stored.events)))
    }

    /// Drops what the store has of a paused task, and returns the rest for [`Self::restore`].
    pub fn unload(&mut self) -> TaskData {
        std::mem::take(self.data.get_mut()).into_unloaded()
    }

    pub fn restore(stored: StoredTask, mut data: TaskData) -> Arc<Self> {
        data.restore_events(Arc::unwrap_or_clone(stored.events));
        Self::new(stored.header, data)
    }

    /// The approximate size in bytes.
    pub fn size(&self) -> usize {
        self.header.content_size() + self.lock().log.size()
    }

    /// For reads, and for changes that nobody waits for.
    pub fn lock(&self) -> MutexGuard<'_, TaskData> {
        self.data.lock()
    }

    /// Applies `change` and notifies every waiter.
    pub fn update<T>(&self, change: impl FnOnce(&mut TaskData) -> T) -> T {
        let result = self.update_output(change);
        self.state_notify.notify_waiters();
        result
    }

    /// Applies `change` and notifies only the waiters of [`Self::wait_for_output`].
    pub fn update_output<T>(&self, change: impl FnOnce(&mut TaskData) -> T) -> T {
        let result = change(&mut self.data.lock());
        self.output_notify.notify_waiters();
        result
    }

    /// Takes no lock unless the task is traced.
    pub fn with_spans<T>(&self, change: impl FnOnce(&mut TaskSpans) -> T) -> Option<T> {
        self.header.trace.as_ref()?;
        self.lock().spans.as_deref_mut().map(change)
    }

    /// Waits until `predicate` returns a value. Plain output does not cause another call.
    pub fn wait_until<T>(
        &self,
        mut predicate: impl FnMut(&mut TaskData) -> Option<T>,
    ) -> impl Future<Output = T> {
        wait_until(&self.state_notify, move || predicate(&mut self.data.lock()))
    }

    /// Waits until `predicate` returns a value, calling it after every change.
    pub fn wait_for_output<T>(
        &self,
        mut predicate: impl FnMut(&mut TaskData) -> Option<T>,
    ) -> impl Future<Output = T> {
        wait_until(&self.output_notify, move || predicate(&mut self.data.lock()))
    }

    /// Waits until the log satisfies `predicate`. Fails if the log cannot advance.
    pub fn wait_for_log(
        &self,
        predicate: impl Fn(&EventLog) -> bool,
    ) -> impl Future<Output = Result<(), Error>> {
        self.wait_until(
            move |data| if predicate(&data.log) { Some(Ok(())) } else { data.get_wait_error().map(Err) },
        )
    }

    pub fn request_stop(&self, reason: StopReason) {
        self.update(|data| data.lifecycle.request_stop(reason));
    }

    pub fn wait_for_stop(&self) -> impl Future<Output = ()> {
        self.wait_until(|data| data.lifecycle.has_stop_reason().then_some(()))
    }

    /// The task as readers may see it now.
    pub fn to_task(&self, projection: TaskProjection) -> Task {
        Task::from_events(self.header.clone(), self.lock().log.read_visible(), projection)
    }

    /// The result of a send, as of `events`.
    pub fn to_send_result(&self, events: &[Event], projection: TaskProjection) -> SendResult {
        let reply = events.last().and_then(Event::as_status).filter(|change| change.bare_reply);
        match reply.and_then(|change| change.status.message.clone()) {
            Some(message) => SendResult::Message { context_id: self.header.context_id.clone(), message },
            None => SendResult::Task(Task::from_events(self.header.clone(), events, projection)),
        }
    }
}
