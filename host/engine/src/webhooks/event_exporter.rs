//! The HTTP transport for trace events: one queue for each agent, posted in order to `events.httpUrl`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use a2a_host_config::{PushSettings, Settings};
use a2a_host_egress::{Client, Origin, Policy, full_body};
use bytes::Bytes;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::retry::{DeliveryError, compute_backoff, send_request};

/// Later events are dropped, so that a receiver that is down neither blocks tasks nor exhausts memory.
const MAX_QUEUED_BYTES: usize = 64 << 20;

pub(crate) struct EventExporter {
    tracker: TaskTracker,
    queue: OnceLock<(UnboundedSender<QueuedEvent>, Arc<Semaphore>)>,
    is_full: AtomicBool,
}

struct QueuedEvent {
    settings: Arc<Settings>,
    body: Bytes,
    _permit: OwnedSemaphorePermit,
    _shutdown_guard: TaskTrackerToken,
}

impl EventExporter {
    pub(super) fn new(tracker: TaskTracker) -> Self {
        Self { tracker, queue: OnceLock::new(), is_full: AtomicBool::new(false) }
    }

    pub fn enqueue_event(&self, settings: &Arc<Settings>, body: String) {
        let (queue, capacity) = self.queue.get_or_init(|| {
            let (sender, receiver) = unbounded_channel();
            tokio::spawn(run_export_loop(receiver));
            (sender, Arc::new(Semaphore::new(MAX_QUEUED_BYTES)))
        });
        let permit = capacity.clone().try_acquire_many_owned(body.len().try_into().unwrap_or(u32::MAX)).ok();
        if !self.is_full.swap(permit.is_none(), Relaxed) && permit.is_none() {
            tracing::warn!(
                "dropping events, because {} MB are queued for events.httpUrl",
                MAX_QUEUED_BYTES >> 20
            );
        }
        if let Some(_permit) = permit {
            let _shutdown_guard = self.tracker.token();
            queue
                .send(QueuedEvent { settings: settings.clone(), body: body.into(), _permit, _shutdown_guard })
                .ok();
        }
    }
}

async fn run_export_loop(mut queue: UnboundedReceiver<QueuedEvent>) {
    let mut client = Client::new(Policy::default());
    while let Some(event) = queue.recv().await {
        let settings = &event.settings.events;
        let url = settings.http_url.as_deref().unwrap_or_default();
        // The operator configured this URL, so its address may be private.
        let policy = Policy::default().with_trusted_origins(url.parse::<Origin>().ok());
        if *client.policy() != policy {
            client = Client::new(policy);
        }
        let post = || {
            let headers = settings.http_headers.iter();
            let mut request = headers
                .fold(http::Request::post(url), |request, (name, value)| request.header(name, value.trim()));
            if let Some(headers) = request.headers_mut() {
                headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
            }
            send_request(&client, request.body(full_body(event.body.clone())), settings.http_timeout)
        };
        match post_with_retries(&event.settings.push, post).await {
            Ok(()) => {}
            Err(DeliveryError::Rejected(status)) => {
                tracing::warn!(%status, "events.httpUrl refused an event")
            }
            Err(DeliveryError::Retryable(error)) => {
                tracing::warn!(error, "giving up on an event for events.httpUrl")
            }
        }
    }
}

/// Retries `post` after a retryable error, for up to `push.attempts` attempts.
async fn post_with_retries<F: Future<Output = Result<(), DeliveryError>>>(
    settings: &PushSettings,
    post: impl Fn() -> F,
) -> Result<(), DeliveryError> {
    for attempt in 1..settings.attempts {
        match post().await {
            Err(DeliveryError::Retryable(error)) => tracing::debug!(error, attempt, "a post failed"),
            outcome => return outcome,
        }
        sleep(compute_backoff(settings, attempt)).await;
    }
    post().await
}
