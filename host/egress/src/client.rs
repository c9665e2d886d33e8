use std::sync::Arc;
use std::time::Duration;

use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version, header};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::net::TcpStream;

use crate::dial::{self, Dialer};
use crate::error::iterate_sources;
use crate::keys::{self, ScopedKey};
use crate::pool::Pool;
use crate::{Body, EgressError, InvalidInput, Origin, Policy, USER_AGENT, box_body, format_error_chain};

/// Servers close a connection after a few idle seconds (gunicorn after two), and a request that races with
/// the close is lost. A new plaintext connection is cheap, so the idle timeout is shorter than that.
const PLAINTEXT_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_IDLE_CONNECTIONS: usize = 128;

/// Clones share the connection pool. Only connection setup has a timeout; the caller must time out the rest.
#[derive(Clone)]
pub struct Client {
    dialer: Dialer,
    /// For TLS and gRPC.
    pool: Arc<Pool>,
    plaintext: legacy::Client<Dialer, Body>,
}

impl Client {
    pub fn new(policy: Policy) -> Self {
        Self::build(policy, false, MAX_IDLE_CONNECTIONS)
    }

    /// Uses only HTTP/2, even without TLS.
    pub fn for_grpc(policy: Policy) -> Self {
        Self::build(policy, true, MAX_IDLE_CONNECTIONS)
    }

    /// Opens a new connection for each request, because a busy program may close even a recently used
    /// connection without reading from it.
    pub fn unpooled(policy: Policy) -> Self {
        Self::build(policy, false, 0)
    }

    fn build(policy: Policy, is_grpc: bool, max_idle_count: usize) -> Self {
        let dialer = Dialer { policy: Arc::new(policy), is_grpc };
        let plaintext = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(PLAINTEXT_IDLE_TIMEOUT)
            .pool_max_idle_per_host(max_idle_count)
            .build(dialer.clone());
        Self { pool: Pool::new(dialer.clone(), max_idle_count), dialer, plaintext }
    }

    pub fn policy(&self) -> &Policy {
        &self.dialer.policy
    }

    /// Applies the policy to `uri` without connecting. A name that does not resolve is accepted, and is
    /// checked again when it is dialed.
    pub async fn check_uri(&self, uri: &Uri) -> Result<(), EgressError> {
        match dial::check_policy(self.policy(), &Origin::from_uri(uri)?).await {
            Ok(()) | Err(EgressError::Resolve { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, EgressError> {
        self.send_with_keys(request, &[]).await
    }

    /// Replaces the placeholders of the `keys` that belong to the request's origin, and masks those keys in
    /// the response.
    pub async fn send_with_keys(
        &self,
        mut request: Request<Body>,
        keys: &[ScopedKey],
    ) -> Result<Response<Body>, EgressError> {
        let origin = Origin::from_uri(request.uri())?;
        self.policy().check_origin(&origin)?;
        if request.method() == Method::CONNECT {
            return Err(InvalidInput("CONNECT requests are not sent".into()).into());
        }
        *request.uri_mut() = origin.join(request.uri().path_and_query().map_or("/", |path| path.as_str()))?;
        *request.version_mut() = Version::HTTP_11;
        // On a shared reverse proxy or CDN, a different `Host` would deliver the request and its key to a
        // third party.
        request.headers_mut().remove(header::HOST);
        request.headers_mut().entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        let masker = keys::substitute_keys(keys, &origin, request.headers_mut());
        let proxy = self.dialer.find_plaintext_proxy(&origin)?;
        if let Some(proxy) = proxy {
            Box::pin(dial::check_proxied(self.policy(), &origin)).await?;
            if let Some(authorization) = &proxy.authorization {
                request.headers_mut().insert(header::PROXY_AUTHORIZATION, authorization.clone());
                // A proxy would echo a TRACE request, with its credentials.
                if request.method() == Method::TRACE {
                    return Err(InvalidInput("TRACE requests are not sent through a proxy".into()).into());
                }
            }
        }

        let result = match origin.is_https() || self.dialer.is_grpc {
            true => self.pool.send(&origin, request).await,
            false => self.plaintext.request(request).await.map(|response| response.map(box_body)),
        };
        let response = match result {
            Ok(response) => response,
            Err(error) => {
                let dial_error =
                    iterate_sources(&error).find_map(|cause| cause.downcast_ref::<EgressError>()).cloned();
                return Err(dial_error
                    .unwrap_or_else(|| EgressError::Http { origin, cause: format_error_chain(&error) }));
            }
        };
        if let (Some(proxy), status @ StatusCode::PROXY_AUTHENTICATION_REQUIRED) = (proxy, response.status())
        {
            return Err(dial::build_proxy_error(proxy, &origin, &format_args!("it responded {status}")));
        }
        match masker {
            Some(masker) => keys::mask_response(response, masker, origin),
            None => Ok(response),
        }
    }

    /// Opens a TCP connection for a proxy's `CONNECT`, to the host and port of a granted origin.
    pub async fn open_tunnel(&self, target: &Authority) -> Result<TcpStream, EgressError> {
        let mut origin: Origin = format!("https://{target}").parse()?;
        // Some clients tunnel plain HTTP too.
        if self.policy().check_origin(&origin).is_err()
            && self.policy().check_origin(&origin.with_other_scheme()).is_ok()
        {
            origin = origin.with_other_scheme();
        }
        self.connect(&origin).await
    }

    /// Opens a TCP connection to the host and port of `origin`.
    pub async fn connect(&self, origin: &Origin) -> Result<TcpStream, EgressError> {
        dial::connect(self.policy(), origin).await
    }
}
