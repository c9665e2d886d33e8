//! Preemption and the CPU time limit, both built on Wasmtime's epoch interruption.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Poll;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use wasmtime::Engine;

use crate::limits::LimitError;

const TICK_INTERVAL: Duration = Duration::from_millis(1);
/// Unparking is a system call, so the ticker keeps running through the gaps between a busy host's calls.
const IDLE_TICKS_BEFORE_PARK: u32 = 16;

/// A thread that advances the engine's epoch while any guest runs, and parks otherwise.
pub struct EpochTicker {
    state: Arc<TickerState>,
    thread: Thread,
}

#[derive(Default)]
struct TickerState {
    running_guests: AtomicUsize,
    is_parked: AtomicBool,
    is_stopped: AtomicBool,
}

impl EpochTicker {
    pub fn start(engine: Engine) -> io::Result<Self> {
        let state = Arc::new(TickerState::default());
        let shared = state.clone();
        let thread = thread::Builder::new().name("epoch".into()).spawn(move || shared.run(&engine))?;
        Ok(Self { state, thread: thread.thread().clone() })
    }

    /// Drives `call` until the total duration of its polls exceeds `cpu_limit`. A guest that keeps running
    /// yields at each tick, so every poll is short.
    pub async fn run_with_cpu_limit<T>(
        &self,
        cpu_limit: Duration,
        call: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        let mut call = pin!(call);
        let mut cpu_time = Duration::ZERO;
        poll_fn(|context| {
            self.state.running_guests.fetch_add(1, SeqCst);
            if self.state.is_parked.load(SeqCst) && self.state.is_parked.swap(false, SeqCst) {
                self.thread.unpark();
            }
            let start = Instant::now();
            let poll = call.as_mut().poll(context);
            self.state.running_guests.fetch_sub(1, SeqCst);
            if poll.is_pending() {
                cpu_time += start.elapsed();
                if cpu_time > cpu_limit {
                    return Poll::Ready(Err(LimitError::Cpu(cpu_limit.as_millis()).into()));
                }
            }
            poll
        })
        .await
    }
}

impl TickerState {
    fn run(&self, engine: &Engine) {
        let mut idle_ticks = 0;
        while !self.is_stopped.load(SeqCst) {
            thread::sleep(TICK_INTERVAL);
            engine.increment_epoch();
            idle_ticks = if self.running_guests.load(SeqCst) == 0 { idle_ticks + 1 } else { 0 };
            if idle_ticks == IDLE_TICKS_BEFORE_PARK {
                idle_ticks = 0;
                // A guest increments `running_guests` before it reads `is_parked`, so no wakeup is lost.
                self.is_parked.store(true, SeqCst);
                if self.running_guests.load(SeqCst) == 0 {
                    thread::park();
                }
                self.is_parked.store(false, SeqCst);
            }
        }
    }
}

impl Drop for EpochTicker {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, SeqCst);
        self.thread.unpark();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn suspended_time_is_not_counted_as_cpu_time() {
        let ticker = EpochTicker::start(Engine::default()).unwrap();
        let limit = Duration::from_millis(500);
        let suspended = async {
            tokio::time::sleep(limit * 2).await;
            tokio::task::yield_now().await;
            Ok(())
        };
        assert!(ticker.run_with_cpu_limit(limit, suspended).await.is_ok());

        let busy = async {
            thread::sleep(limit * 2);
            tokio::task::yield_now().await;
            Ok(())
        };
        assert!(ticker.run_with_cpu_limit(limit, busy).await.unwrap_err().is::<LimitError>());
    }
}
