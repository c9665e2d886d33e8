//! Records and replays timers, and provides the clock of a replay.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wasmtime_wasi::clocks::{HostMonotonicClock, HostWallClock};
use wasmtime_wasi::p2::DynFuture;

use crate::format::{Event, to_millis};
use crate::recorder::Recorder;
use crate::replayer::Replayer;

/// In a contract check, a longer timer does not expire after a cancellation. This is enough for cleanup.
const CANCEL_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// A timer that is set for an instant has a slightly different duration in each run.
const TIMER_TOLERANCE_MS: u64 = 20;

/// A timer of less than a millisecond is neither recorded nor replayed.
pub fn record_timer(recorder: Arc<Recorder>, duration: Duration) -> Option<DynFuture<'static>> {
    let millis = Some(to_millis(duration)).filter(|millis| *millis > 0)?;
    let sleep = tokio::time::sleep(duration);
    Some(Box::pin(async move {
        sleep.await;
        recorder.record(Event::Timer(millis));
    }))
}

pub fn replay_timer(replayer: Arc<Replayer>, duration: Duration) -> Option<DynFuture<'static>> {
    let millis = Some(to_millis(duration)).filter(|millis| *millis > 0)?;
    let is_match = move |event: &Event| matches!(event, Event::Timer(recorded) if recorded.abs_diff(millis) <= TIMER_TOLERANCE_MS + recorded / 10);
    Some(Box::pin(async move {
        if replayer.is_contract_check {
            // Lets the watchdog run while a plugin sleeps in a loop.
            tokio::task::yield_now().await;
        }
        let expiry = replayer.wait_until(|state| {
            let expires_now =
                replayer.is_contract_check && (duration <= CANCEL_GRACE_PERIOD || !state.is_canceled);
            (expires_now || state.take_due(is_match).is_some())
                .then(|| state.skipped_time = state.skipped_time.saturating_add(duration))
        });
        expiry.await;
    }))
}

/// Starts at the recording's start time, and jumps forward by the duration of each expired timer.
#[derive(Clone)]
pub struct ReplayClock {
    replayer: Arc<Replayer>,
    start: Instant,
}

impl ReplayClock {
    pub fn new(replayer: Arc<Replayer>) -> Self {
        Self { replayer, start: Instant::now() }
    }

    fn elapsed(&self) -> Duration {
        self.start.elapsed().saturating_add(self.replayer.with_state(|state| state.skipped_time))
    }
}

impl HostWallClock for ReplayClock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        Duration::from_secs(self.replayer.header.time).saturating_add(self.elapsed())
    }
}

impl HostMonotonicClock for ReplayClock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.elapsed().as_nanos().try_into().unwrap_or(u64::MAX)
    }
}
