//! Sends a message, and returns its task or a stream of the task's events.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::{Caller, Error, Event, SendRequest, SendResult, TaskProjection, TaskState};
use tokio::time::timeout;

use super::{Engine, read_task};
use crate::commands::{AcceptedMessage, MessagePosition};
use crate::subscription::Subscription;
use crate::task::{LimitedResource, TaskData, mask_json, mask_message};
use crate::{in_flight, validate};

/// How long a send waits to learn whether the backend responds with a bare message.
const BARE_REPLY_TIMEOUT: Duration = Duration::from_millis(500);

/// How long a blocking send waits for a store that fails after it has stored the message.
const STORE_OUTAGE_TIMEOUT: Duration = Duration::from_secs(10);

impl Engine {
    /// Waits until the task ends or pauses, unless `request.return_immediately` is set.
    pub async fn send_message(&self, caller: &Caller, request: SendRequest) -> Result<SendResult, Error> {
        let projection = TaskProjection::with_history(request.history_length);
        let returns_immediately = request.return_immediately;
        let _shutdown_guard = self.coordinator.delay_shutdown();
        let accepted = self.submit_message(caller, request).await?;
        if returns_immediately {
            wait_for_initial_event(&accepted).await?;
        } else {
            wait_until_terminal_or_paused(&accepted).await?;
        }
        Ok(read_task(caller, &accepted.task, |task| {
            task.to_send_result(task.lock().log.read_visible(), projection)
        })
        .await)
    }

    /// If the message is a duplicate, the stream resumes after `last_event`.
    pub async fn stream_message(
        &self,
        caller: &Caller,
        request: SendRequest,
        last_event: Option<u64>,
    ) -> Result<Subscription, Error> {
        let permit = {
            let settings = &self.agent.borrow_snapshot().settings;
            validate::check_streaming_enabled(settings)?;
            self.caller_limiter.try_acquire(&caller.name, LimitedResource::Stream, &settings.limits)?
        };
        let projection = TaskProjection::with_history(request.history_length);
        let accepted = self.submit_message(caller, request).await?;
        let last_event = last_event.filter(|_| accepted.position.is_duplicate);
        let initial_event = wait_for_initial_event(&accepted).await?;
        let subscription =
            Subscription::open(&caller.name, accepted.task, initial_event, last_event, projection, permit);
        Ok(subscription.await.with_end_at_pause())
    }

    /// Validates and masks the request, and passes it to the coordinator.
    async fn submit_message(
        &self,
        caller: &Caller,
        mut request: SendRequest,
    ) -> Result<AcceptedMessage, Error> {
        validate::check_send_request(&request)?;
        if let Some(config) = &request.push {
            Box::pin(validate::check_push_config(&self.get_snapshot(), config)).await?;
        }
        let secrets = &self.agent.secrets;
        mask_message(secrets, &mut request.message);
        request.earlier.iter_mut().for_each(|message| mask_message(secrets, Arc::make_mut(message)));
        request.metadata.iter_mut().for_each(|json| mask_json(secrets, json));
        let accepted = self.coordinator.accept_message(caller, request).await?;
        // A task that was loaded for this message is now shared, and the wait for it can take hours.
        if !accepted.task.lock().log.has_visibly_ended() {
            drop(in_flight::take_response_permit());
        }
        Ok(accepted)
    }
}

/// A store outage past [`STORE_OUTAGE_TIMEOUT`] also ends the wait, without an error, because an error would
/// mean that the message was rejected.
async fn wait_until_terminal_or_paused(accepted: &AcceptedMessage) -> Result<(), Error> {
    let (task, event_number) = (&accepted.task, accepted.position.event_number);
    let is_outage =
        |data: &TaskData| data.is_store_unavailable() && !data.is_lease_lost() && !task.header.unattended;
    loop {
        let is_terminal_or_paused = task.wait_until(|data| match data.log.visible_count() >= event_number {
            true if data.log.visible_state().is_some_and(TaskState::is_terminal_or_paused) => Some(Ok(true)),
            true if is_outage(data) => Some(Ok(false)),
            _ => data.get_wait_error().map(Err),
        });
        if is_terminal_or_paused.await? {
            return Ok(());
        }
        let recovery = task.wait_until(|data| (!is_outage(data)).then_some(()));
        if Box::pin(timeout(STORE_OUTAGE_TIMEOUT, recovery)).await.is_err() {
            return Ok(());
        }
    }
}

/// Waits until the message is stored, and returns the number of the event at which its stream opens.
async fn wait_for_initial_event(accepted: &AcceptedMessage) -> Result<usize, Error> {
    /// The backend's first event follows `submitted` and `working`.
    const REPLY_EVENT_NUMBER: usize = 3;
    let MessagePosition { event_number, may_reply, .. } = accepted.position;
    accepted.wait_until_stored().await?;
    if !may_reply {
        return Ok(event_number);
    }
    let is_reply = |event: &Event| event.as_status().is_some_and(|change| change.bare_reply);
    let has_reply = accepted
        .task
        .wait_for_output(|data| data.log.read_visible().get(REPLY_EVENT_NUMBER - 1).map(is_reply));
    Ok(if timeout(BARE_REPLY_TIMEOUT, has_reply).await == Ok(true) {
        REPLY_EVENT_NUMBER
    } else {
        event_number
    })
}
