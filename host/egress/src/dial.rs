//! Connects to an origin, using only addresses that the policy allows.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::iter::successors;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use hyper_rustls::MaybeHttpsStream;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tower::{Service, ServiceExt, service_fn};

use crate::proxy::{Proxy, find_proxy};
use crate::roots::load_root_store;
use crate::socket::Socket;
use crate::{AddressClass, BoxError, EgressError, Origin, Policy, format_error_chain};

/// The timeout of each of DNS resolution, TCP connection and the TLS handshake.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);

/// Detects dead peers, and keeps a NAT mapping alive while a model produces no output.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

/// Behind a proxy, the local resolver often has no route to the public DNS.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

async fn look_up_addresses(
    origin: &Origin,
    lookup_timeout: Duration,
) -> Result<Vec<SocketAddr>, EgressError> {
    let build_resolve_error = |cause: String| EgressError::Resolve { origin: origin.clone(), cause };
    let lookup = tokio::net::lookup_host(format!("{}:{}", origin.host, origin.port()));
    let found = timeout(lookup_timeout, lookup).await.map_err(|_| build_resolve_error("timed out".into()))?;
    let addresses: Vec<_> = found.map_err(|error| build_resolve_error(error.to_string()))?.collect();
    if addresses.is_empty() { Err(build_resolve_error("no address was found".into())) } else { Ok(addresses) }
}

fn check_own_endpoint(policy: &Policy, origin: &Origin, addresses: &[SocketAddr]) -> Result<(), EgressError> {
    let is_own =
        |address: &SocketAddr| policy.own_port == Some(address.port()) && is_local_address(address.ip());
    (!addresses.iter().any(is_own)).ok_or_else(|| EgressError::OwnEndpoint(origin.clone()))
}

/// Returns the addresses of `origin` that the policy allows. The result is never empty.
async fn resolve_allowed_addresses(policy: &Policy, origin: &Origin) -> Result<Vec<SocketAddr>, EgressError> {
    policy.check_origin(origin)?;
    let mut addresses = look_up_addresses(origin, STEP_TIMEOUT).await?;
    check_own_endpoint(policy, origin, &addresses)?;
    let mut denial = Ok(());
    addresses.retain(|address| {
        policy.check_address(origin, address.ip()).map_err(|error| denial = Err(error)).is_ok()
    });
    if addresses.is_empty() {
        denial?;
    }
    Ok(addresses)
}

/// Applies the policy to an origin whose address a proxy will choose.
pub(crate) async fn check_proxied(policy: &Policy, origin: &Origin) -> Result<(), EgressError> {
    policy.check_origin(origin)?;
    if policy.allows_any_address(origin) && policy.own_port != Some(origin.port()) {
        return Ok(());
    }
    check_proxied_addresses(
        policy,
        origin,
        &look_up_addresses(origin, PROXIED_LOOKUP_TIMEOUT).await.unwrap_or_default(),
    )
}

/// Every address must be allowed. If the name does not resolve locally, it must not be a local name.
fn check_proxied_addresses(
    policy: &Policy,
    origin: &Origin,
    addresses: &[SocketAddr],
) -> Result<(), EgressError> {
    if addresses.is_empty() && origin.has_local_name() && !policy.allows_any_address(origin) {
        return Err(EgressError::LocalName(origin.clone()));
    }
    check_own_endpoint(policy, origin, addresses)?;
    addresses.iter().try_for_each(|address| policy.check_address(origin, address.ip()))
}

/// Applies the policy without connecting.
pub(crate) async fn check_policy(policy: &Policy, origin: &Origin) -> Result<(), EgressError> {
    match find_proxy(origin)? {
        Some(_) => check_proxied(policy, origin).await,
        None => resolve_allowed_addresses(policy, origin).await.map(drop),
    }
}

/// Only an address of this machine can be bound.
fn is_local_address(address: IpAddr) -> bool {
    AddressClass::from_address(address) == AddressClass::Loopback
        || UdpSocket::bind((address.to_canonical(), 0)).is_ok()
}

/// Opens a TCP connection to `origin`, through a tunnel if a proxy applies.
pub(crate) async fn connect(policy: &Policy, origin: &Origin) -> Result<TcpStream, EgressError> {
    let Some(proxy) = find_proxy(origin)? else {
        return connect_tcp(origin, resolve_allowed_addresses(policy, origin).await?).await;
    };
    check_proxied(policy, origin).await?;
    let mut stream = connect_proxy(proxy, origin).await?;
    let result = timeout(STEP_TIMEOUT, proxy.open_tunnel(&mut stream, origin)).await;
    let result = result.unwrap_or_else(|_| Err("timed out".into()));
    result.map(|()| stream).map_err(|error| build_proxy_error(proxy, origin, &error))
}

/// The operator chose the proxy, so the policy does not apply to its own address.
async fn connect_proxy(proxy: &Proxy, target: &Origin) -> Result<TcpStream, EgressError> {
    let connecting =
        async { connect_tcp(&proxy.origin, look_up_addresses(&proxy.origin, STEP_TIMEOUT).await?).await };
    connecting.await.map_err(|error| build_proxy_error(proxy, target, &error))
}

pub(crate) fn build_proxy_error(proxy: &Proxy, target: &Origin, cause: &dyn Display) -> EgressError {
    EgressError::Connect {
        is_refused: false,
        origin: target.clone(),
        cause: format!("the proxy {} failed: {cause}", proxy.origin),
    }
}

async fn connect_tcp(origin: &Origin, addresses: Vec<SocketAddr>) -> Result<TcpStream, EgressError> {
    // The connector races the checked addresses and does no second DNS lookup, which prevents DNS rebinding.
    let mut connector = HttpConnector::new_with_resolver(service_fn(move |_| {
        std::future::ready(Ok::<_, !>(addresses.clone().into_iter()))
    }));
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(TCP_KEEPALIVE));
    connector.set_connect_timeout(Some(STEP_TIMEOUT));
    match connector.oneshot(origin.join("/")?).await {
        Ok(stream) => Ok(stream.into_inner()),
        Err(error) => {
            let cause = format_error_chain(error.source().unwrap_or(&error));
            let is_refused = successors(Some(&error as &dyn Error), |error| Error::source(*error))
                .filter_map(|error| error.downcast_ref::<io::Error>())
                .any(|error| error.kind() == io::ErrorKind::ConnectionRefused);
            Err(EgressError::Connect { origin: origin.clone(), cause, is_refused })
        }
    }
}

type Stream = MaybeHttpsStream<TokioIo<Socket>>;

async fn perform_tls_handshake(origin: &Origin, stream: TokioIo<Socket>) -> Result<Stream, BoxError> {
    static CONFIG: OnceCell<Arc<ClientConfig>> = OnceCell::const_new();
    let config =
        CONFIG.get_or_try_init(async || tokio::task::spawn_blocking(build_tls_config).await?).await?;
    let name = match origin.address() {
        Some(address) => ServerName::from(address),
        None => ServerName::try_from(origin.host.to_string())?,
    };
    let handshake = TlsConnector::from(config.clone()).connect(name, TokioIo::new(stream));
    Ok(timeout(STEP_TIMEOUT, handshake).await.map_err(|_| "timed out")??.into())
}

fn build_tls_config() -> Result<Arc<ClientConfig>, BoxError> {
    let mut config =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(load_root_store()?)
            .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// Opens the pool's connections.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub policy: Arc<Policy>,
    pub is_grpc: bool,
}

impl Dialer {
    /// Returns the proxy that receives the origin's requests directly, without a tunnel. Proxies often refuse
    /// a tunnel to port 80.
    pub fn find_plaintext_proxy(&self, origin: &Origin) -> Result<Option<&'static Proxy>, EgressError> {
        Ok(find_proxy(origin)?.filter(|_| !origin.is_https() && !self.is_grpc))
    }
}

impl Service<Uri> for Dialer {
    type Response = Stream;
    type Error = EgressError;
    type Future = std::pin::Pin<Box<dyn Future<Output = Result<Stream, EgressError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), EgressError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let dialer = self.clone();
        Box::pin(async move {
            let origin = Origin::from_uri(&uri)?;
            let stream = TokioIo::new(match dialer.find_plaintext_proxy(&origin)? {
                // The client applies the policy to each request, because the proxy resolves the name again
                // for each request.
                Some(proxy) => Socket { stream: connect_proxy(proxy, &origin).await?, is_proxy: true },
                None => Socket { stream: connect(&dialer.policy, &origin).await?, is_proxy: false },
            });
            if !origin.is_https() {
                return Ok(MaybeHttpsStream::Http(stream));
            }
            perform_tls_handshake(&origin, stream)
                .await
                .map_err(|error| EgressError::Tls { origin, cause: format_error_chain(&*error) })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proxied_origin_needs_every_known_address_allowed() {
        let policy = Policy::public_with_allowlist(&["hooks.corp".into()]).unwrap();
        for (host, addresses, expected) in [
            ("example.com", &["1.1.1.1:443"][..], true),
            ("example.com", &["1.1.1.1:443", "10.0.0.1:443"], false),
            ("example.com", &[], true),
            ("wiki", &[], false),
            ("db.internal", &[], false),
            ("hooks.corp", &[], true),
            ("hooks.corp", &["10.0.0.1:443"], true),
        ] {
            let addresses: Vec<_> = addresses.iter().map(|address| address.parse().unwrap()).collect();
            let origin = format!("https://{host}").parse().unwrap();
            assert_eq!(check_proxied_addresses(&policy, &origin, &addresses).is_ok(), expected, "{host}");
        }
    }
}
