//! Serves one client connection, over HTTP/1 or HTTP/2.

use std::pin::pin;
use std::sync::Arc;

use a2a_host_egress::BoxError;
use a2a_host_engine::in_flight;
use http::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::dispatch::dispatch_request;
use crate::http::activity::{Activity, IDLE_TIMEOUT, TrackedBody, TrackedStream};
use crate::http::connection_limiter::ConnectionPermit;
use crate::request_context::ConnectionInfo;
use crate::routes::metrics::count_response;

const MAX_HTTP2_STREAMS: u32 = 1024;
const HTTP2_STREAM_WINDOW_BYTES: u32 = 512 << 10;

/// Canceling `shutdown` closes the connection gracefully.
pub async fn serve_connection(
    socket: TcpStream,
    connection: Arc<ConnectionInfo>,
    shutdown: CancellationToken,
    _permit: ConnectionPermit,
) {
    let activity = Arc::new(Activity::new());
    let socket = TrackedStream::new(socket, activity.clone());
    let tls = connection.agents.snapshot.load().tls.clone();
    let serving = async {
        let Some(tls) = tls else { return serve_requests(socket, &connection, &activity, &shutdown).await };
        match shutdown.run_until_cancelled(Box::pin(tls.accept(socket))).await {
            Some(socket) => Box::pin(serve_requests(socket?, &connection, &activity, &shutdown)).await,
            None => Ok(()),
        }
    };
    let result = tokio::select! {
        biased;
        result = serving => result,
        reason = activity.wait_for_timeout(connection.agents.state.header_timeout, &shutdown) => Err(reason.into()),
    };
    if let Err(error) = result {
        tracing::debug!(peer = %connection.peer, "A connection ended: {error}");
    }
}

async fn serve_requests(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    connection: &Arc<ConnectionInfo>,
    activity: &Arc<Activity>,
    shutdown: &CancellationToken,
) -> Result<(), BoxError> {
    let snapshot = &connection.agents.snapshot;
    let service = service_fn(|request: Request<Incoming>| {
        let (connection, guard) = (connection.clone(), activity.begin_request(request.version()));
        let byte_limits = snapshot.load().byte_limits.clone();
        // Unless the future is boxed, HTTP/2 copies it several times, and HTTP/1 retains its memory for the
        // whole of a streamed response.
        Box::pin(in_flight::scope(byte_limits, async move {
            let response = dispatch_request(request, connection, &guard).await;
            count_response(response.status());
            let permit = in_flight::take_response_permit().map(Arc::new);
            Ok::<_, !>(response.map(|body| TrackedBody { body, permit, guard }))
        }))
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().header_read_timeout(None);
    builder.http2().max_concurrent_streams(MAX_HTTP2_STREAMS).timer(TokioTimer::new());
    // Streams that wait for `server.maxInFlightMb` must not exhaust the window of streams that may be read.
    builder.http2().initial_stream_window_size(HTTP2_STREAM_WINDOW_BYTES);
    builder.http2().initial_connection_window_size(HTTP2_STREAM_WINDOW_BYTES * MAX_HTTP2_STREAMS);
    // gRPC has no message that could serve as a heartbeat.
    builder.http2().keep_alive_interval(snapshot.load().heartbeat_interval).keep_alive_timeout(IDLE_TIMEOUT);
    let mut serving = pin!(builder.serve_connection(TokioIo::new(socket), service));
    tokio::select! {
        biased;
        result = &mut serving => return result,
        () = shutdown.cancelled() => serving.as_mut().graceful_shutdown(),
    }
    serving.await
}
