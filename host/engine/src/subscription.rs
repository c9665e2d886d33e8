//! Reads a task's log as a stream.

use std::pin::Pin;
use std::sync::Arc;

use a2a_host_domain::{Error, Event, SendResult, StreamUpdate, TaskHeader, TaskProjection, Text};
use bytes::Bytes;

use crate::in_flight::{self, ByteLimits, FairPermit};
use crate::task::{CallerPermit, LiveTask, TaskData};

/// Bounds one batch, and therefore the buffer that a slow client pins.
const MAX_BATCH_BYTES: usize = 256 << 10;

/// Completes when a stream must end early, with the reason.
pub type Interruption = Pin<Box<dyn Future<Output = Error> + Send>>;

/// A cursor over a task's log. A slow reader misses no event and does not block the task.
pub struct Subscription {
    task: Arc<LiveTask>,
    initial_update: Option<StreamUpdate>,
    /// How many events the reader has received.
    cursor: usize,
    ends_at_pause: bool,
    is_at_end: bool,
    interruption: Option<Interruption>,
    _permit: CallerPermit,
    reader: Text,
    byte_limits: Option<ByteLimits>,
    /// Reserved for the initial update. For an ended task it is held until the stream ends, because the
    /// subscription may hold the log's only copy.
    initial_permit: Option<Arc<FairPermit>>,
    had_ended: bool,
}

impl Subscription {
    /// The initial update is the task as of `initial_event`, or as of `last_event` when resuming.
    pub(crate) async fn open(
        reader: &Text,
        task: Arc<LiveTask>,
        initial_event: usize,
        last_event: Option<u64>,
        projection: TaskProjection,
        permit: CallerPermit,
    ) -> Self {
        let byte_count = task.size();
        in_flight::reserve_response(reader, byte_count).await;
        let (result, cursor, had_ended, is_at_end) = in_flight::run_cpu_bound(byte_count, || {
            let mut data = task.lock();
            let has_ended = data.log.has_visibly_ended();
            let events = data.log.read_visible();
            let requested =
                last_event.map_or(initial_event, |last| usize::try_from(last).unwrap_or(usize::MAX));
            let cursor = requested.max(1).min(events.len());
            let result = task.to_send_result(&events[..cursor], projection);
            (result, cursor, has_ended, has_ended && cursor == events.len())
        });
        let number = (last_event != Some(cursor as u64)).then_some(cursor as u64);
        let is_at_end = is_at_end || matches!(result, SendResult::Message { .. });
        let initial_update = Some(StreamUpdate::Initial { number, result: Box::new(result) });
        Self {
            task,
            initial_update,
            cursor,
            ends_at_pause: false,
            is_at_end,
            interruption: None,
            _permit: permit,
            reader: reader.clone(),
            byte_limits: in_flight::get_limits(),
            initial_permit: in_flight::take_response_permit().map(Arc::new),
            had_ended,
        }
    }

    /// Encodes what [`Self::next_batch`] appended, within the reader's share of `server.maxInFlightMb`.
    pub async fn encode_batch(
        &mut self,
        batch: &[StreamUpdate],
        encode: impl FnOnce(&[StreamUpdate]) -> Bytes,
    ) -> Bytes {
        let get_size = |update: &StreamUpdate| match update {
            StreamUpdate::Initial { result, .. } => match &**result {
                SendResult::Task(task) => task.size(),
                SendResult::Message { message, .. } => message.size(),
            },
            StreamUpdate::Event { event, .. } => event.size(),
        };
        let byte_count = batch.iter().map(get_size).sum();
        let mut permit =
            if self.had_ended { self.initial_permit.clone() } else { self.initial_permit.take() };
        if permit.is_none()
            && let Some(limits) = &self.byte_limits
        {
            permit = limits.acquire_response(&self.reader, byte_count).await.map(Arc::new);
        }
        let bytes = in_flight::run_cpu_bound(byte_count, || encode(batch));
        match permit {
            Some(permit) => in_flight::attach_guard(bytes, permit),
            None => bytes,
        }
    }

    /// For a send's own stream, whose reader must act when the task pauses.
    pub(crate) fn with_end_at_pause(mut self) -> Self {
        let data = self.task.lock();
        let rest = &data.log.events()[self.cursor..data.log.visible_count()];
        self.is_at_end |= is_paused(&data) && rest.iter().all(|event| event.as_status().is_none());
        drop(data);
        self.ends_at_pause = true;
        self
    }

    pub fn with_interruption(self, interruption: Interruption) -> Self {
        Self { interruption: Some(interruption), ..self }
    }

    pub fn header(&self) -> &Arc<TaskHeader> {
        &self.task.header
    }

    /// True once the last update has been returned.
    pub fn is_finished(&self) -> bool {
        self.is_at_end && self.initial_update.is_none()
    }

    /// Appends the available updates to `batch`, waiting if there are none. Returns false, and appends nothing,
    /// if the stream is finished. Cancellation safe.
    pub async fn next_batch(&mut self, batch: &mut Vec<StreamUpdate>) -> Result<bool, Error> {
        if self.is_finished() {
            return Ok(false);
        }
        let Self { task, initial_update, cursor, ends_at_pause, is_at_end, interruption, .. } = self;
        let ready = task.wait_for_output(|data| {
            let previous_len = batch.len();
            batch.extend(initial_update.take());
            let pause_ends = *ends_at_pause && is_paused(data);
            let ready = &data.log.read_visible()[*cursor..];
            let mut byte_count = 0;
            for (index, event) in ready.iter().enumerate() {
                if *is_at_end || byte_count > MAX_BATCH_BYTES {
                    break;
                }
                *cursor += 1;
                *is_at_end = ends_stream(event, &ready[index + 1..], pause_ends);
                byte_count += event.size();
                batch.push(StreamUpdate::Event {
                    number: *cursor as u64,
                    event: event.clone(),
                    ends_stream: *is_at_end,
                });
            }
            if batch.len() > previous_len { Some(Ok(true)) } else { data.get_wait_error().map(Err) }
        });
        let Some(interruption) = interruption else { return ready.await };
        tokio::select! {
            biased;
            error = interruption => Err(error),
            ready = ready => ready,
        }
    }
}

fn is_paused(data: &TaskData) -> bool {
    data.log.visible_state().is_some_and(|it| it.is_paused())
}

/// A pause that has already been answered or withdrawn does not end the stream.
fn ends_stream(event: &Event, later: &[Event], pause_ends: bool) -> bool {
    event.as_status().is_some_and(|change| {
        change.status.state.is_terminal()
            || pause_ends && later.iter().all(|event| event.as_status().is_none())
    })
}
