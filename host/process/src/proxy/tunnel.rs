//! Copies bytes between a child and an origin, until either closes or the tunnel has been idle for too long.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional, join, split};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
use tokio_util::io::InspectReader;

/// Long, because a model that is called through a tunnel may send nothing for minutes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// After this much idle time, a tunnel is closed as soon as a new connection waits for its slot.
const CONTENDED_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Each permit of `evictions` closes one tunnel. The semaphore is FIFO, so that is the one idle longest.
pub(super) async fn copy_until_idle(
    child: impl AsyncRead + AsyncWrite,
    upstream: impl AsyncRead + AsyncWrite,
    evictions: &Semaphore,
) -> io::Result<()> {
    let last_activity = Mutex::new(Instant::now());
    let (mut child, mut upstream) =
        (track_activity(child, &last_activity), track_activity(upstream, &last_activity));
    tokio::select! {
        biased;
        copied = copy_bidirectional(&mut child, &mut upstream) => copied.map(drop),
        () = wait_until_idle(&last_activity, evictions) => {
            Err(io::Error::new(io::ErrorKind::TimedOut, "the tunnel was closed because it was idle"))
        }
    }
}

fn track_activity(
    stream: impl AsyncRead + AsyncWrite,
    last_activity: &Mutex<Instant>,
) -> impl AsyncRead + AsyncWrite + Unpin {
    let (reader, writer) = split(stream);
    join(InspectReader::new(reader, |_| *last_activity.lock() = Instant::now()), writer)
}

async fn wait_until_idle(last_activity: &Mutex<Instant>, evictions: &Semaphore) {
    loop {
        let idle_since = *last_activity.lock();
        let is_still_idle = || *last_activity.lock() == idle_since;
        sleep_until(idle_since + CONTENDED_IDLE_TIMEOUT).await;
        if !is_still_idle() {
            continue;
        }
        let eviction = tokio::select! {
            permit = evictions.acquire() => permit.ok(),
            () = sleep_until(idle_since + IDLE_TIMEOUT) => None,
        };
        // Otherwise the permit is dropped, and passes to the next idle tunnel.
        if is_still_idle() {
            return eviction.into_iter().for_each(|permit| permit.forget());
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex};
    use tokio::time::sleep;

    use super::*;

    /// Returns the seconds until the tunnel closes, if the origin sends one byte after each of `gaps` seconds.
    async fn measure_lifetime(gaps: &[u64], eviction_count: usize) -> u64 {
        let ((_child, child_end), (mut origin, origin_end)) = (duplex(64), duplex(64));
        let (evictions, start) = (Semaphore::new(eviction_count), Instant::now());
        let send_bytes = async {
            for &gap in gaps {
                sleep(Duration::from_secs(gap)).await;
                origin.write_all(b"x").await.unwrap();
            }
        };
        let (copied, ()) = tokio::join!(copy_until_idle(child_end, origin_end, &evictions), send_bytes);
        assert_eq!(copied.unwrap_err().kind(), io::ErrorKind::TimedOut);
        start.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn tunnel_times_out_after_its_last_byte() {
        assert_eq!(measure_lifetime(&[], 0).await, 600);
        assert_eq!(measure_lifetime(&[599, 599], 0).await, 1798);
        assert_eq!(measure_lifetime(&[4, 4], 1).await, 13);
    }
}
