//! TCP listeners with a connection limit.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

/// For each listener. A further connection waits, or evicts an idle tunnel, so that a child cannot exhaust
/// the host's descriptors.
const MAX_CONNECTIONS: usize = 64;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

pub(super) fn bind_loopback() -> io::Result<TcpListener> {
    register_listener(std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?)
}

pub(super) fn register_listener(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// Runs until the future is dropped, which also closes its connections. While a connection waits for a slot,
/// `evictions` has one permit.
pub(super) async fn accept_connections<F>(
    listener: TcpListener,
    evictions: Option<Arc<Semaphore>>,
    serve: impl Fn(TcpStream) -> F,
) where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let log_failure = |result: Option<Result<io::Result<()>, _>>| {
        if let Some(Ok(Err(error))) = result {
            tracing::debug!(%error, "a child's connection failed");
        }
    };
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            biased;
            result = connections.join_next(), if !connections.is_empty() => {
                log_failure(result);
                continue;
            }
            accepted = listener.accept() => accepted,
        };
        let Ok(stream) = accepted.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        if connections.len() >= MAX_CONNECTIONS {
            evictions.iter().for_each(|evictions| evictions.add_permits(1));
            log_failure(connections.join_next().await);
            evictions.iter().for_each(|evictions| _ = evictions.forget_permits(1));
        }
        connections.spawn(serve(stream));
    }
}
