//! A pool of connections that may use HTTP/2. Each connection carries one request at a time.
//!
//! hyper's own pool multiplexes all requests to an origin on one connection. There they queue behind the
//! server's stream limit, which hyper does not expose, and they all stall if the connection stops responding.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Frame, SizeHint};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::dial::Dialer;
use crate::{Body, BoxError, Origin, box_body};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// A connection that has received nothing for this long is pinged, and is closed if the ping times out.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// If a response is dropped unfinished, its connection is reused only if it received data this recently.
const MAX_READ_IDLE_TIME: Duration = Duration::from_secs(1);

/// A hyper client that holds at most one idle connection.
type Connection = legacy::Client<Dialer, Body>;

pub(crate) struct Pool {
    dialer: Dialer,
    max_idle_count: usize,
    /// Oldest first.
    idle: Mutex<VecDeque<(Origin, Instant, Connection)>>,
}

/// Returns its connection to the pool when dropped, unless the connection may be dead.
struct Checkout {
    pool: Arc<Pool>,
    origin: Origin,
    connection: Connection,
    /// None before the response's head and after an error.
    last_read: Option<Instant>,
}

struct PooledBody {
    body: Body,
    checkout: Option<Checkout>,
}

impl Pool {
    pub fn new(dialer: Dialer, max_idle_count: usize) -> Arc<Self> {
        Arc::new(Self { dialer, max_idle_count, idle: Mutex::default() })
    }

    pub async fn send(
        self: &Arc<Self>,
        origin: &Origin,
        request: Request<Body>,
    ) -> Result<Response<Body>, legacy::Error> {
        let connection = self.take_idle(origin).unwrap_or_else(|| self.create_connection());
        let mut checkout =
            Checkout { pool: self.clone(), origin: origin.clone(), connection, last_read: None };
        let response = checkout.connection.request(request).await?;
        checkout.last_read = Some(Instant::now());
        Ok(response.map(|body| box_body(PooledBody { body: box_body(body), checkout: Some(checkout) })))
    }

    fn take_idle(&self, origin: &Origin) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|(_, since, _)| since.elapsed() < IDLE_TIMEOUT);
        let index = idle.iter().rposition(|(other, ..)| other == origin)?;
        idle.remove(index).map(|(.., connection)| connection)
    }

    fn create_connection(&self) -> Connection {
        legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .http2_only(self.dialer.is_grpc)
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            // gRPC servers close a connection that is pinged while it is idle.
            .http2_keep_alive_while_idle(!self.dialer.is_grpc)
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(1)
            .build(self.dialer.clone())
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let mut idle = self.pool.idle.lock();
        if self.last_read.is_none_or(|last_read| last_read.elapsed() > MAX_READ_IDLE_TIME) {
            // The network failure that broke this connection has probably broken the origin's other
            // connections.
            return idle.retain(|(other, ..)| *other != self.origin);
        }
        idle.push_back((self.origin.clone(), Instant::now(), self.connection.clone()));
        if idle.len() > self.pool.max_idle_count {
            idle.pop_front();
        }
    }
}

impl http_body::Body for PooledBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(checkout) = &mut self.checkout {
            checkout.last_read = (!matches!(frame, Some(Err(_)))).then(Instant::now);
        }
        if !matches!(frame, Some(Ok(_))) || self.body.is_end_stream() {
            self.checkout = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
