//! Tracks a connection's activity, and enforces its header, idle and write timeouts.
//!
//! hyper's header timeout covers neither a silent new connection, a TLS handshake nor HTTP/2, and it would
//! close a kept-alive connection as early as a slow one. So requests only set flags, and one coarse timer for
//! each connection reads the flags.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll};
use std::time::Duration;

use a2a_host_engine::in_flight::{self, FairPermit};
use bytes::Bytes;
use http::Version;
use http_body::{Body, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

/// Longer than the idle timeouts of common clients and proxies, so that they close first and do not race the
/// host.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// How long a connection may take to finish its responses after graceful shutdown begins.
pub const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);

/// A client that reads nothing of a large response for this long loses its connection, and with it its
/// share of `server.maxInFlightMb`.
const WRITE_STALL_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_TRACKED_FRAME_BYTES: usize = 256 << 10;

const CHECKS_PER_TIMEOUT: u32 = 4;

/// A write of up to this size is an HTTP/2 ping, including TLS overhead, and does not count as activity.
const MAX_PING_BYTES: usize = 64;

#[derive(Default)]
pub struct Activity {
    /// Requests whose response has not finished.
    in_flight_requests: AtomicUsize,
    /// Large frames that are not yet completely written.
    pending_writes: AtomicUsize,
    /// The client has connected or begun a request, but has not finished the request's head.
    is_awaiting_head: AtomicBool,
    /// HTTP/2 also sends bytes that begin no request.
    is_http2: AtomicBool,
    /// This flag and the next are cleared by each check.
    has_new_request: AtomicBool,
    has_written: AtomicBool,
}

impl Activity {
    pub fn new() -> Self {
        Self { is_awaiting_head: true.into(), ..Self::default() }
    }

    pub fn begin_request(self: &Arc<Self>, version: Version) -> InFlightGuard {
        self.is_http2.store(version == Version::HTTP_2, Relaxed);
        self.is_awaiting_head.store(false, Relaxed);
        self.has_new_request.store(true, Relaxed);
        InFlightGuard::new(self)
    }

    /// Completes with the reason when the connection must be dropped.
    pub async fn wait_for_timeout(
        &self,
        header_timeout: Duration,
        shutdown: &CancellationToken,
    ) -> &'static str {
        let check_interval = header_timeout / CHECKS_PER_TIMEOUT;
        let (mut head_check_count, mut idle_time, mut stall_time) = (0, Duration::ZERO, Duration::ZERO);
        while idle_time < IDLE_TIMEOUT.max(header_timeout) {
            tokio::time::sleep(check_interval).await;
            let is_busy =
                self.has_new_request.swap(false, Relaxed) || self.in_flight_requests.load(Relaxed) > 0;
            head_check_count =
                if !is_busy && self.is_awaiting_head.load(Relaxed) { head_check_count + 1 } else { 0 };
            let has_written = self.has_written.swap(false, Relaxed);
            idle_time = if has_written || is_busy { Duration::ZERO } else { idle_time + check_interval };
            let is_stalled = !has_written && self.pending_writes.load(Relaxed) > 0;
            stall_time = if is_stalled { stall_time + check_interval } else { Duration::ZERO };
            if stall_time > WRITE_STALL_TIMEOUT {
                return "the client stopped reading a large response";
            }
            if head_check_count > CHECKS_PER_TIMEOUT {
                return "the request head timed out (server.headerTimeoutMs)";
            }
        }
        shutdown.cancel();
        // A request may have arrived just as the shutdown began.
        loop {
            tokio::time::sleep(CLOSING_TIMEOUT).await;
            if self.in_flight_requests.load(Relaxed) == 0 {
                return "idle timeout";
            }
        }
    }
}

/// Counts a request as in flight until it is dropped.
pub struct InFlightGuard(Arc<Activity>);

impl InFlightGuard {
    fn new(activity: &Arc<Activity>) -> Self {
        activity.in_flight_requests.fetch_add(1, Relaxed);
        Self(activity.clone())
    }
}

impl Clone for InFlightGuard {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.0.in_flight_requests.fetch_sub(1, Relaxed);
    }
}

struct PendingWrite(Arc<Activity>);

impl PendingWrite {
    fn new(activity: &Arc<Activity>) -> Self {
        activity.pending_writes.fetch_add(1, Relaxed);
        Self(activity.clone())
    }
}

impl Drop for PendingWrite {
    fn drop(&mut self) {
        self.0.pending_writes.fetch_sub(1, Relaxed);
    }
}

/// A response body that holds its share of `server.maxInFlightMb` until the transport has written it.
pub struct TrackedBody<B> {
    pub body: B,
    pub permit: Option<Arc<FairPermit>>,
    pub guard: InFlightGuard,
}

impl<B: Body<Data = Bytes> + Unpin> Body for TrackedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        let track_write = |bytes: Bytes| match self.permit.is_some() || bytes.len() >= MIN_TRACKED_FRAME_BYTES
        {
            true => in_flight::attach_guard(bytes, (self.permit.clone(), PendingWrite::new(&self.guard.0))),
            false => bytes,
        };
        frame.map_ok(|frame| frame.map_data(track_write))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A socket that reports its reads and writes to an [`Activity`].
pub struct TrackedStream {
    socket: TcpStream,
    activity: Arc<Activity>,
}

impl TrackedStream {
    pub fn new(socket: TcpStream, activity: Arc<Activity>) -> Self {
        Self { socket, activity }
    }

    fn record_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if matches!(written, Poll::Ready(Ok(bytes)) if bytes > MAX_PING_BYTES) {
            self.activity.has_written.store(true, Relaxed);
        }
        written
    }
}

impl AsyncRead for TrackedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(cx, buf);
        let activity = &self.activity;
        if read.is_ready()
            && activity.in_flight_requests.load(Relaxed) == 0
            && !activity.is_http2.load(Relaxed)
        {
            activity.is_awaiting_head.store(true, Relaxed);
        }
        read
    }
}

impl AsyncWrite for TrackedStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(cx, buf);
        self.record_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(cx, bufs);
        self.record_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn idle_timeout_starts_after_the_last_response() {
        let (activity, shutdown) = (Arc::new(Activity::default()), CancellationToken::new());
        let mut timeout_future = pin!(activity.wait_for_timeout(Duration::from_secs(10), &shutdown));
        let guard = activity.begin_request(Version::HTTP_11);
        assert!(tokio::time::timeout(IDLE_TIMEOUT * 10, &mut timeout_future).await.is_err());
        drop(guard);
        assert!(tokio::time::timeout(IDLE_TIMEOUT / 2, &mut timeout_future).await.is_err());
        assert!(!shutdown.is_cancelled());
        assert_eq!(timeout_future.await, "idle timeout");
        assert!(shutdown.is_cancelled());
    }

    #[tokio::test(start_paused = true)]
    async fn connection_is_closed_when_a_large_response_makes_no_progress() {
        use http_body_util::{BodyExt, Full};

        let (activity, shutdown) = (Arc::new(Activity::default()), CancellationToken::new());
        let mut timeout_future = pin!(activity.wait_for_timeout(Duration::from_secs(10), &shutdown));
        let body = Full::new(Bytes::from(vec![0; MIN_TRACKED_FRAME_BYTES]));
        let mut tracked_body =
            TrackedBody { body, permit: None, guard: activity.begin_request(Version::HTTP_11) };
        let _unwritten_frame = tracked_body.frame().await;
        for _ in 0..4 {
            activity.has_written.store(true, Relaxed);
            assert!(tokio::time::timeout(WRITE_STALL_TIMEOUT / 2, &mut timeout_future).await.is_err());
        }
        let reason = tokio::time::timeout(WRITE_STALL_TIMEOUT, timeout_future).await;
        assert_eq!(reason, Ok("the client stopped reading a large response"));
    }

    #[tokio::test(start_paused = true)]
    async fn incomplete_later_http2_head_hits_the_idle_timeout() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let activity = Arc::new(Activity::default());
        let mut socket =
            TrackedStream { socket: listener.accept().await.unwrap().0, activity: activity.clone() };
        drop(activity.begin_request(Version::HTTP_2));
        let trickle = async {
            loop {
                client.write_u8(0).await.unwrap();
                socket.read_u8().await.unwrap();
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let shutdown = CancellationToken::new();
        let timeout_future = tokio::time::timeout(
            IDLE_TIMEOUT + 2 * CLOSING_TIMEOUT,
            activity.wait_for_timeout(Duration::from_secs(10), &shutdown),
        );
        tokio::select! {
            reason = timeout_future => assert_eq!(reason, Ok("idle timeout")),
            () = trickle => {}
        }
    }
}
