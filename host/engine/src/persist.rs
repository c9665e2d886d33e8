//! Writes a task's log to the store: a state transition at once, other events in batches.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_domain::{Error, Json, Part, StatusChange, TaskState, Timestamp};
use a2a_host_store::{StoreError, TaskStore};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::error::{create_turn_store_error, report_store_error};
use crate::idempotency::IdempotencyCache;
use crate::in_flight::{LARGE_BYTES, poll_cpu_bound};
use crate::task::{Lease, LiveTask, StopReason, TaskData};
use crate::webhooks::WebhookDispatcher;

/// Bounds the output that a crash can lose. Readers do not wait for a batch.
const BATCH_WINDOW: Duration = Duration::from_millis(100);

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

const DISK_FULL_MESSAGE: &str = "The task store's disk has no room for this task's content.";

pub(crate) struct TaskWriter {
    store: Arc<dyn TaskStore>,
    idempotency: Arc<IdempotencyCache>,
    webhooks: Arc<WebhookDispatcher>,
    /// One large write at a time: each needs several copies of its content, and delays the writes behind it.
    large_writes: Semaphore,
}

impl TaskWriter {
    pub fn new(
        store: Arc<dyn TaskStore>,
        idempotency: Arc<IdempotencyCache>,
        webhooks: Arc<WebhookDispatcher>,
    ) -> Self {
        Self { store, idempotency, webhooks, large_writes: Semaphore::new(1) }
    }

    /// Returns when the log is closed and completely stored, or when its first write has failed. Calls
    /// `revoke_lease` if this replica must stop running the task's conversation.
    pub async fn persist_task(&self, task: &LiveTask, revoke_lease: impl Fn(Arc<Lease>)) {
        let mut has_discarded_content = false;
        loop {
            let has_unstored = task.wait_for_output(|data| match data.log.is_stored() {
                _ if data.is_lease_lost() => Some(false),
                true => is_log_closed(data).then_some(false),
                false => Some(true),
            });
            if !has_unstored.await {
                return;
            }
            let is_urgent = |data: &mut TaskData| {
                (data.log.visible_count() < data.log.len() || is_log_closed(data)).then_some(())
            };
            if is_urgent(&mut task.lock()).is_none() {
                let _ = timeout(BATCH_WINDOW, task.wait_until(is_urgent)).await;
            }
            if !self.write_batch(task, &mut has_discarded_content, &revoke_lease).await {
                if task.lock().is_abandoned() {
                    return;
                }
                sleep(RETRY_INTERVAL).await;
            }
        }
    }

    /// Removes the idempotency records of a task that this replica will not store.
    pub fn discard_idempotency_records(&self, data: &TaskData) {
        self.idempotency.remove_records(data.pending_writes.idempotency_keys.iter().copied());
    }

    /// Returns whether the write succeeded.
    async fn write_batch(
        &self,
        task: &LiveTask,
        has_discarded_content: &mut bool,
        revoke_lease: impl Fn(Arc<Lease>),
    ) -> bool {
        let write = task.lock().begin_write(&task.header);
        let event_count = write.stored_event_count as usize + write.events.len();
        let (key_count, webhook_count) = (write.idempotency_keys.len(), write.webhooks.len());
        let (is_first, byte_count) = (write.stored_event_count == 0, write.size());
        let is_large = byte_count >= LARGE_BYTES;
        let result = {
            let _permit = if is_large { Some(self.large_writes.acquire().await) } else { None };
            poll_cpu_bound(byte_count, self.store.append(write)).await
        };
        task.update(|data| match &result {
            Ok(()) => {
                data.log.mark_stored(event_count);
                data.set_store_unavailable(false);
                self.idempotency.remove_records(data.pending_writes.idempotency_keys.drain(..key_count));
                data.pending_writes.remove_written_states();
                data.pending_writes.webhooks.drain(..webhook_count);
            }
            Err(error) if is_first => self.reject_task(data, error, is_large),
            // Smaller writes may still fit, so the task is stopped, and then stored without its content.
            Err(error) if is_large && error.is_disk_full() && !*has_discarded_content => {
                let turn_error = TurnError::new(TurnErrorKind::Unavailable, DISK_FULL_MESSAGE);
                data.lifecycle.request_stop(StopReason::Fail(turn_error));
                if data.log.state().is_terminal() {
                    tracing::error!(task = %task.header.id, %error, "failing a task whose content cannot be stored");
                    discard_content(data);
                    *has_discarded_content = true;
                }
            }
            Err(error) => {
                if !data.is_store_unavailable() {
                    tracing::error!(task = %task.header.id, %error, "cannot store the task; stopping it and trying again");
                }
                data.set_store_unavailable(true);
                data.lifecycle.request_stop(StopReason::Fail(create_turn_store_error()));
            }
        });
        self.webhooks.notify_stored(task);
        // A rejected task whose write may have committed has no runner, so its conversation must be recovered.
        if result.as_ref().is_err_and(|error| error.is_lease_lost() || is_first && !error.is_rolled_back()) {
            let lease = task.lock().lease().cloned();
            lease.into_iter().for_each(revoke_lease);
        }
        result.is_ok()
    }

    /// Discards a task that the store does not have, so that a retry of its message creates a new task.
    fn reject_task(&self, data: &mut TaskData, error: &StoreError, is_large: bool) {
        let store_error = report_store_error(error.clone());
        let is_too_large = is_large && error.is_disk_full();
        data.reject(if is_too_large { Error::Unavailable(DISK_FULL_MESSAGE.into()) } else { store_error });
        data.lifecycle.request_stop(StopReason::Fail(create_turn_store_error()));
        self.idempotency.remove_records(data.pending_writes.idempotency_keys.drain(..));
    }
}

fn is_log_closed(data: &TaskData) -> bool {
    data.log.state().is_terminal() || data.is_abandoned()
}

/// The failed status retains the task's `x-usage`.
fn discard_content(data: &mut TaskData) {
    let mut metadata = serde_json::json!({ "code": TurnErrorKind::Unavailable });
    if let Some(usage) = data.summarize_usage(Timestamp::now()) {
        metadata["x-usage"] = usage;
    }
    let status = StatusChange::new(TaskState::Failed).with_message(vec![Part::text(DISK_FULL_MESSAGE)]);
    data.log.discard_unstored_content(StatusChange { metadata: Json::encode(&metadata).ok(), ..status });
}
