//! The listening socket: binding, the accept loop and graceful shutdown.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_host_config::ServerSettings;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::CancellationToken;

use crate::connection::serve_connection;
use crate::error::ServerError;
use crate::http::activity::CLOSING_TIMEOUT;
use crate::http::connection_limiter::{ConnectionLimiter, reject_connection};
use crate::http::host_policy::ListenerInfo;
use crate::request_context::ConnectionInfo;
use crate::state::{AgentRegistry, ServerOptions};

/// Allows thousands of clients to connect at once. The kernel may lower it.
const BACKLOG: u32 = 4096;

/// Also the longest time for which a revoked key remains valid.
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(500);

/// The delay after `accept` fails for lack of file descriptors or memory.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The minimum interval between warnings about rejected connections.
const MIN_WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Server {
    listener: TcpListener,

    agents: AgentRegistry,
}

impl Server {
    /// Binds the port. Clients wait in the backlog until [`Server::run`].
    pub async fn bind(settings: &ServerSettings, options: ServerOptions) -> Result<Self, ServerError> {
        let hostname = settings.get_unbracketed_hostname();
        let (listener, address) = bind_socket(hostname, settings.port).await.map_err(|cause| {
            ServerError::Listen { address: format!("{}:{}", settings.hostname, settings.port), cause }
        })?;
        let scheme = if settings.tls.is_some() { "https" } else { "http" };
        let info = ListenerInfo {
            url: format!("{scheme}://{}", get_local_authority(hostname, address)),
            is_loopback: address.ip().is_loopback(),
            no_auth: options.no_auth,
        };
        let agents = AgentRegistry::new(settings, info, options)?;
        Ok(Self { listener, agents })
    }

    /// The URL at which a local client reaches the listener.
    pub fn url(&self) -> String {
        self.agents.state.listener.url.clone()
    }

    pub async fn use_shared_key_store(
        &self,
        store: Arc<dyn a2a_host_store::TaskStore>,
    ) -> Result<(), ServerError> {
        Ok(self.agents.state.credentials.api_keys.use_shared_store(store).await?)
    }

    pub fn agents(&self) -> AgentRegistry {
        self.agents.clone()
    }

    /// Serves until `shutdown` completes, then lets in-flight responses finish. Drain the engines within
    /// `shutdown`, so that their callers are served until the tasks end.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let closing = CancellationToken::new();
        tokio::select! {
            () = shutdown => {}
            () = self.accept_connections(&closing) => {}
            () = self.run_maintenance() => {}
        }
        drop(self.listener);
        closing.cancel();
        let connections = &self.agents.state.connections;
        connections.close();
        if tokio::time::timeout(CLOSING_TIMEOUT, connections.wait()).await.is_err() {
            tracing::warn!("Closing {} connections whose clients have not finished", connections.len());
        }
    }

    async fn accept_connections(&self, closing: &CancellationToken) {
        let (limiter, mut last_warning_at) = (ConnectionLimiter::new(), None);
        let mut is_failing = false;
        loop {
            match self.listener.accept().await {
                Ok((socket, peer)) => {
                    is_failing = false;
                    let peer = peer.ip().to_canonical();
                    let capacity = limiter.get_capacity(self.agents.snapshot.load().max_connections);
                    let Some(permit) = limiter.try_acquire(peer, capacity) else {
                        self.reject_over_capacity(socket, peer, capacity, &mut last_warning_at);
                        continue;
                    };
                    // This fails only if the client has disconnected, which the first read also detects.
                    socket.set_nodelay(true).ok();
                    let connection = Arc::new(ConnectionInfo { agents: self.agents(), peer });
                    self.agents.state.connections.spawn(serve_connection(
                        socket,
                        connection,
                        closing.child_token(),
                        permit,
                    ));
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!("Cannot accept connections for now: {error}");
                    }
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }

    fn reject_over_capacity(
        &self,
        socket: TcpStream,
        peer: IpAddr,
        capacity: usize,
        last_warning_at: &mut Option<Instant>,
    ) {
        if last_warning_at.is_none_or(|time| time.elapsed() >= MIN_WARNING_INTERVAL) {
            *last_warning_at = Some(Instant::now());
            tracing::warn!(
                %peer,
                "Refusing connections: server.maxConnections and the limit on open files allow {capacity}, and three quarters of that from one address"
            );
        }
        // Over TLS, an error response would cost a handshake.
        if self.agents.snapshot.load().tls.is_none() {
            reject_connection(socket);
        }
    }

    async fn run_maintenance(&self) {
        loop {
            tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            let api_keys = &self.agents.state.credentials.api_keys;
            api_keys.refresh();
            api_keys.refresh_shared().await;
            let snapshot = self.agents.snapshot.load();
            snapshot.keyless_rate_limiter.evict_idle();
            snapshot.agents.values().for_each(|agent| agent.rate_limiter.evict_idle());
        }
    }
}

async fn bind_socket(hostname: &str, port: u16) -> io::Result<(TcpListener, SocketAddr)> {
    // IPv4 first: `localhost` may have an IPv6 address on a machine that has no IPv6.
    let addresses = tokio::net::lookup_host((hostname, port)).await?;
    let address = addresses.min_by_key(SocketAddr::is_ipv6).ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

fn get_local_authority(hostname: &str, bound: SocketAddr) -> String {
    let ip = match hostname.parse() {
        Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => Ipv4Addr::LOCALHOST.into(),
        Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => Ipv6Addr::LOCALHOST.into(),
        Ok(ip) => ip,
        Err(_) => return format!("{hostname}:{}", bound.port()),
    };
    SocketAddr::new(ip, bound.port()).to_string()
}
