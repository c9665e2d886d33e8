//! Serves the connections to one proxy endpoint.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use a2a_host_egress::{Body, Client, EgressError, Origin, ScopedKey, box_body, full_body};
use async_trait::async_trait;
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::listener::accept_connections;
use super::service::Service;
use super::tunnel::copy_until_idle;

/// How long a connection to the proxy may go without a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Headers that apply to one connection, which a proxy does not forward.
const HOP_BY_HOP_HEADERS: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Called for each request that the egress policy denies.
pub type DenialCallback = Arc<dyn Fn(&EgressError) + Send + Sync>;

/// Approves or denies the ungranted origins that children request from the proxy.
#[async_trait]
pub trait OriginApprover: Send + Sync {
    /// An approved origin is reachable only at its public addresses. The error is sent to the child.
    async fn approve_origin(&self, origin: &Origin) -> Result<(), String>;
}

pub(super) enum EndpointKind {
    /// An HTTP proxy to the granted origins, and through `public_client` to approved ones. It never adds a key.
    HttpProxy { approver: OnceLock<Arc<dyn OriginApprover>>, public_client: Box<Client> },
    /// A reverse proxy to a key's origin, which replaces the placeholder with the key.
    Relay { name: String, key: ScopedKey },
    /// A service of the host, with its name.
    Service(String, Service),
    /// A TCP port forward to a granted origin on the host's loopback interface.
    Forward(Origin),
}

pub(super) struct ProxyEndpoint {
    pub kind: EndpointKind,
    pub client: Client,
    pub on_denial: DenialCallback,
    /// Each permit closes one idle tunnel.
    pub evictions: Arc<Semaphore>,
}

/// Both ends of a `CONNECT` that was accepted.
type PendingTunnel = Mutex<Option<(OnUpgrade, TcpStream)>>;

impl ProxyEndpoint {
    pub async fn serve_listener(self: Arc<Self>, listener: TcpListener) {
        let evictions = Some(self.evictions.clone());
        accept_connections(listener, evictions, move |stream| self.clone().serve_connection(stream)).await;
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        if let EndpointKind::Forward(origin) = &self.kind {
            let upstream = self.client.connect(origin).await.map_err(io::Error::other)?;
            return copy_until_idle(stream, upstream, &self.evictions).await;
        }
        let tunnel = PendingTunnel::default();
        let service = service_fn(|request| async {
            let is_connect = Request::method(&request) == Method::CONNECT;
            let mut response = self
                .handle_request(request, &tunnel)
                .await
                .unwrap_or_else(|error| self.build_error_response(&error));
            // Bytes that the client sent for the tunnel must not be parsed as further requests.
            if is_connect && !response.status().is_success() {
                response.headers_mut().insert(header::CONNECTION, header::HeaderValue::from_static("close"));
            }
            Ok::<_, !>(response)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(
                matches!(self.kind, EndpointKind::HttpProxy { .. }).then_some(REQUEST_TIMEOUT),
            )
            .serve_connection(TokioIo::new(stream), service);
        connection.with_upgrades().await.map_err(io::Error::other)?;

        if let Some((upgrade, upstream)) = tunnel.into_inner() {
            let stream = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
            copy_until_idle(stream, upstream, &self.evictions).await?;
        }
        Ok(())
    }

    async fn handle_request(
        &self,
        mut request: Request<Incoming>,
        tunnel: &PendingTunnel,
    ) -> Result<Response<Body>, EgressError> {
        if let EndpointKind::Service(_, service) = &self.kind {
            if request
                .headers_mut()
                .remove(header::AUTHORIZATION)
                .is_none_or(|it| it != service.authorization)
            {
                return Ok(build_text_response(
                    StatusCode::UNAUTHORIZED,
                    "the Authorization header is not valid for this service",
                ));
            }
            remove_hop_by_hop_headers(request.headers_mut());
            return Ok(normalize_response((service.handler)(request.map(box_body)).await));
        }
        let mut client = &self.client;
        if let EndpointKind::HttpProxy { approver, public_client } = &self.kind
            && let Some(approver) = approver.get()
            && let Some(origin) = self.find_ungranted_origin(&request)
        {
            if let Err(reason) = approver.approve_origin(&origin).await {
                (self.on_denial)(&EgressError::NotGranted(origin));
                return Ok(build_denial_response(&reason));
            }
            client = public_client;
        }
        let mut keys: &[ScopedKey] = &[];
        if let EndpointKind::Relay { key, .. } = &self.kind {
            if !key.is_referenced_in(request.headers()) {
                return Ok(build_text_response(
                    StatusCode::UNAUTHORIZED,
                    "no header contains this relay's placeholder",
                ));
            }
            *request.uri_mut() =
                key.origin().join(request.uri().path_and_query().map_or("/", |path| path.as_str()))?;
            keys = std::slice::from_ref(key);
        } else if let (&Method::CONNECT, Some(target)) = (request.method(), request.uri().authority()) {
            let upstream = client.open_tunnel(target).await?;
            *tunnel.lock() = Some((hyper::upgrade::on(request), upstream));
            return Ok(Response::default());
        }
        remove_hop_by_hop_headers(request.headers_mut());
        client.send_with_keys(request.map(box_body), keys).await.map(normalize_response)
    }

    /// A tunnel does not name its scheme, so a grant of either one allows it.
    fn find_ungranted_origin(&self, request: &Request<Incoming>) -> Option<Origin> {
        let is_ungranted = |origin: &Origin| {
            matches!(self.client.policy().check_origin(origin), Err(EgressError::NotGranted(_)))
        };
        if request.method() != Method::CONNECT {
            return Origin::from_uri(request.uri()).ok().filter(is_ungranted);
        }
        let target = request.uri().authority()?;
        let parse_origin = |scheme: &str| format!("{scheme}://{target}").parse().ok().filter(is_ungranted);
        let (http, https) = (parse_origin("http")?, parse_origin("https")?);
        Some(if target.port_u16() == Some(80) { http } else { https })
    }

    fn build_error_response(&self, error: &EgressError) -> Response<Body> {
        let status = match error {
            error if error.is_denial() => {
                (self.on_denial)(error);
                return build_denial_response(&error.to_string());
            }
            EgressError::Invalid(_) => StatusCode::BAD_REQUEST,
            _ => StatusCode::BAD_GATEWAY,
        };
        build_text_response(status, &error.to_string())
    }
}

/// Clients discard the body of a denied `CONNECT`, so `reason` is also the reason phrase, which many print.
fn build_denial_response(reason: &str) -> Response<Body> {
    let mut response = build_text_response(StatusCode::FORBIDDEN, reason);
    if let Ok(phrase) = ReasonPhrase::try_from(format!("Forbidden by a2a-host: {reason}")) {
        response.extensions_mut().insert(phrase);
    }
    response
}

fn normalize_response(mut response: Response<Body>) -> Response<Body> {
    remove_hop_by_hop_headers(response.headers_mut());
    *response.version_mut() = http::Version::HTTP_11;
    response
}

/// A plain-text response from the host to a child.
pub fn build_text_response(status: StatusCode, text: &str) -> Response<Body> {
    let mut response = Response::new(full_body(format!("a2a-host: {text}\n").into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain"));
    response
}

fn remove_hop_by_hop_headers(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<_> =
        listed.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP_HEADERS) {
        headers.remove(name);
    }
}
