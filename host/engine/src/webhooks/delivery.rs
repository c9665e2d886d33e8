//! One job: it posts a webhook's pending events until it has caught up, fails, or has used its time slice.

use std::sync::Arc;

use std::time::Duration;

use a2a_host_domain::{Event, PushConfig, Task, TaskHeader, TaskProjection, TextChunk};
use a2a_host_egress::{Body, inject_trace_context};
use a2a_host_store::StoreError;
use a2a_host_telemetry::ClientSpan;
use http::Request;
use http::header::CONTENT_TYPE;
use tokio::time::Instant;

use super::retry::{DeliveryError, send_request};
use super::schedule::{Job, Outcome};
use super::{PushBody, WebhookDispatcher, build_webhook_request};
use crate::task::{LiveTask, TaskData};

/// Text that accumulated during a post is sent as one chunk, up to about this size.
const MAX_JOINED_BYTES: usize = 64 << 10;
const TIME_SLICE: Duration = Duration::from_secs(5);

pub(super) struct Delivery {
    dispatcher: Arc<WebhookDispatcher>,
    job: Job,
    outcome: Outcome,
}

/// Releases the job's permits however it ends.
impl Drop for Delivery {
    fn drop(&mut self) {
        let snapshot = self.dispatcher.agent.get_snapshot();
        self.dispatcher.schedule.lock().complete_job(&self.job, self.outcome, &snapshot.settings.push);
        self.dispatcher.schedule_changed.notify_one();
    }
}

impl Delivery {
    pub fn new(dispatcher: Arc<WebhookDispatcher>, job: Job) -> Self {
        Self { dispatcher, job, outcome: Outcome::Failed }
    }

    pub async fn run(mut self) {
        let removed = self.job.cancellation.clone();
        let lease_lost = self.job.lease.as_ref().map(|lease| lease.get_loss_token()).unwrap_or_default();
        let posting = Box::pin(self.post_pending_events());
        match removed.run_until_cancelled(lease_lost.run_until_cancelled(posting)).await.flatten() {
            Some(Ok(outcome)) => self.outcome = outcome,
            Some(Err(error)) => {
                tracing::debug!(task = %self.job.key.0, %error, "cannot read a webhook's task")
            }
            None => {}
        }
    }

    async fn post_pending_events(&mut self) -> Result<Outcome, StoreError> {
        let (task_id, webhook_id) = self.job.key.clone();
        let Some(task) = self.dispatcher.tasks.load(task_id).await? else {
            tracing::warn!(task = %task_id, webhook = ?webhook_id, "dropping a webhook whose task is not in the store");
            return Ok(self.finish_webhook().await);
        };
        // The configuration is read after the count, so that no event is posted to a configuration that the
        // event's message replaced.
        let count_visible = |data: &mut TaskData| match data.pending_writes.webhooks.is_empty() {
            true => Some(Some((data.log.visible_count(), data.log.has_visibly_ended()))),
            false => data.get_wait_error().map(|_| None),
        };
        let Some((event_count, has_ended)) = task.wait_until(count_visible).await else {
            return Ok(Outcome::Failed);
        };
        let webhooks = self.dispatcher.agent.store.list_webhooks(task_id).await?;
        let Some(webhook) = webhooks.into_iter().find(|webhook| webhook.config.id == webhook_id) else {
            return Ok(self.finish_webhook().await);
        };

        // A crash can lose text that the cursor counts. The final status must still be posted.
        let mut sent_count =
            (self.job.cursor.saturating_sub(1) as usize).min(event_count - usize::from(has_ended));
        let deadline = Instant::now() + TIME_SLICE;
        loop {
            let next = join_text(&task.lock().log.read_visible()[sent_count..event_count]);
            let Some((event, joined_count)) = next else { return Ok(Outcome::CaughtUp) };
            sent_count += joined_count;
            if let Err(error) = self.post_event(&task, &webhook.config, &event, sent_count).await {
                return Ok(self.record_failure(&error).await);
            }
            (self.job.cursor, self.job.failure_count) = (sent_count as u64 + 1, 0);
            let is_current = self.dispatcher.schedule.lock().advance(&self.job);
            match event.as_status() {
                Some(change) if change.status.state.is_terminal() => return Ok(self.finish_webhook().await),
                Some(_) => self.store_cursor(Some(self.job.cursor)).await,
                None => {}
            }
            if !is_current || Instant::now() >= deadline {
                return Ok(Outcome::Yielded);
            }
        }
    }

    /// Fails only if the post should be retried.
    async fn post_event(
        &self,
        task: &LiveTask,
        config: &PushConfig,
        event: &Event,
        event_count: usize,
    ) -> Result<(), String> {
        let header = &task.header;
        let build_task = || {
            Task::from_events(header.clone(), &task.lock().log.events()[..event_count], TaskProjection::FULL)
        };
        let body = self.dispatcher.encoder.encode(&config.format, header, event, &build_task);
        let Some(body) = body else { return Ok(()) };
        match self.post_body(header, config, &body).await {
            Ok(()) => {}
            Err(DeliveryError::Rejected(status)) => {
                tracing::warn!(task = %header.id, webhook = ?config.id, %status, "a webhook refused a notification")
            }
            Err(DeliveryError::Retryable(error)) => return Err(error),
        }
        Ok(())
    }

    async fn record_failure(&mut self, error: &str) -> Outcome {
        self.job.failure_count += 1;
        let ((task, webhook), attempt) = (&self.job.key, self.job.failure_count);
        if attempt < self.dispatcher.agent.get_snapshot().settings.push.attempts {
            tracing::debug!(%task, ?webhook, error, attempt, "a post failed");
            return Outcome::Failed;
        }
        tracing::warn!(%task, ?webhook, error, "giving up on a webhook after {attempt} tries");
        self.finish_webhook().await
    }

    /// Ends the webhook's deliveries, unless it has been replaced since the job started.
    async fn finish_webhook(&self) -> Outcome {
        let _guard = self.dispatcher.change_locks.lock(self.job.key.0).await;
        if self.dispatcher.schedule.lock().advance(&self.job) {
            self.store_cursor(None).await;
            self.dispatcher.schedule.lock().remove(&self.job.key);
        }
        Outcome::Yielded
    }

    async fn post_body(
        &self,
        header: &TaskHeader,
        config: &PushConfig,
        body: &PushBody,
    ) -> Result<(), DeliveryError> {
        let snapshot = self.dispatcher.agent.get_snapshot();
        let request = build_webhook_request(config).header(CONTENT_TYPE, body.content_type);
        let mut request = request.body(a2a_host_egress::full_body(body.bytes.clone()));
        let span = request.as_mut().ok().and_then(|request| self.start_span(header, request));
        let outcome =
            send_request(&snapshot.webhook_client, request, snapshot.settings.push.timeout_ms).await;
        self.dispatcher.observer.counters().record_webhook_post(outcome.is_ok());
        match (span, &outcome) {
            (Some(mut span), Err(DeliveryError::Rejected(status))) => {
                span.set_error(Some(status.as_str().into()))
            }
            (Some(mut span), Err(DeliveryError::Retryable(_))) => span.set_error(None),
            _ => {}
        }
        outcome
    }

    fn start_span(&self, header: &TaskHeader, request: &mut Request<Body>) -> Option<ClientSpan> {
        let parent = header.trace.as_ref()?;
        let span = self.dispatcher.observer.get_exporter()?.start_webhook_span(parent, request.uri());
        inject_trace_context(request.headers_mut(), &span.context());
        Some(span)
    }

    async fn store_cursor(&self, cursor: Option<u64>) {
        let (task, webhook_id) = self.job.key.clone();
        if let Err(error) = self.dispatcher.agent.store.advance_webhook(task, webhook_id, cursor).await {
            tracing::warn!(%task, %error, "cannot store a webhook's progress; a restart would repeat its notifications");
        }
    }
}

/// The first event, joined with the following text events if it is text, and the number of events consumed.
fn join_text(events: &[Event]) -> Option<(Event, usize)> {
    let Event::Text(first) = events.first()? else { return Some((events[0].clone(), 1)) };
    let (mut text, mut last, mut count) = (String::new(), false, 0);
    while let Some(Event::Text(chunk)) = events.get(count)
        && text.len() < MAX_JOINED_BYTES
    {
        text.push_str(&chunk.text);
        last = chunk.last;
        count += 1;
    }
    Some((Event::Text(TextChunk { text: text.into(), append: first.append, last }), count))
}
