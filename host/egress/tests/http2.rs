//! Tests of HTTP/2 connections that stop responding or reach their stream limit. The gRPC client uses the
//! same pool as HTTPS, and needs no certificate.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use a2a_host_egress::{Client, EgressError, Origin, Policy, full_body};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tokio::sync::{Barrier, Notify};
use tokio::time::timeout;

const TEST_TIMEOUT: Duration = Duration::from_secs(60);
const CONCURRENT_REQUESTS: usize = 5;

/// Allows one stream per connection. `/barrier` responds once `CONCURRENT_REQUESTS` requests have arrived.
struct MockServer {
    origin: Origin,
    client: Client,
    /// Makes the open connections stop reading, without closing them.
    freeze: Arc<Notify>,
    connection_count: Arc<AtomicUsize>,
}

impl MockServer {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin: Origin = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let client = Client::for_grpc(Policy::from_origins([origin.clone()]));
        let server = Self { origin, client, freeze: Arc::default(), connection_count: Arc::default() };
        let (freeze, connection_count) = (server.freeze.clone(), server.connection_count.clone());
        let barrier = Arc::new(Barrier::new(CONCURRENT_REQUESTS));
        let service = service_fn(move |request: Request<Incoming>| {
            let barrier = barrier.clone();
            async move {
                if request.uri().path() == "/barrier" {
                    barrier.wait().await;
                }
                Ok::<_, !>(Response::new(String::new()))
            }
        });
        tokio::spawn(async move {
            loop {
                let stream = TokioIo::new(listener.accept().await.unwrap().0);
                connection_count.fetch_add(1, SeqCst);
                let mut builder = http2::Builder::new(TokioExecutor::new());
                let mut connection =
                    builder.max_concurrent_streams(1).serve_connection(stream, service.clone());
                let freeze = freeze.clone();
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        () = freeze.notified() => std::future::pending().await,
                        _ = &mut connection => {}
                    }
                });
            }
        });
        server
    }

    async fn get(&self, path: &str) -> Result<(), EgressError> {
        let request =
            Request::get(format!("{}{path}", self.origin)).body(full_body(Default::default())).unwrap();
        self.client.send(request).await.map(drop)
    }
}

#[tokio::test]
async fn requests_do_not_queue_behind_the_stream_limit() {
    let server = MockServer::start().await;
    server.get("/").await.unwrap();
    let requests = futures::future::try_join_all((0..CONCURRENT_REQUESTS).map(|_| server.get("/barrier")));
    timeout(TEST_TIMEOUT, requests).await.unwrap().unwrap();
}

#[tokio::test]
async fn connection_is_replaced_after_a_request_times_out_on_it() {
    let server = MockServer::start().await;
    for _ in 0..10 {
        server.get("/").await.unwrap();
    }
    assert_eq!(server.connection_count.load(SeqCst), 1);
    server.freeze.notify_waiters();
    timeout(Duration::from_millis(100), server.get("/")).await.unwrap_err();
    timeout(TEST_TIMEOUT, server.get("/")).await.unwrap().unwrap();
}

#[tokio::test]
async fn ping_detects_unresponsive_connection() {
    let server = MockServer::start().await;
    server.get("/").await.unwrap();
    server.freeze.notify_waiters();
    tokio::time::pause();
    let error = timeout(TEST_TIMEOUT, server.get("/")).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("timed out"), "{error}");
    tokio::time::resume();
    server.get("/").await.unwrap();
}
