//! `wasi:http`, limited to the granted origins. The guest follows redirects itself, so each hop is checked.
//! The `http` permission is enforced by `Policy::check_origin`, in the egress client.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use a2a_host_domain::TraceContext;
use a2a_host_egress::{
    Body, Client, EgressError, Origin, ScopedKey, box_body, format_error_chain, inject_trace_context,
};
use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::{Sleep, sleep, timeout};
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

use super::{HostState, InstanceCapabilities};
use crate::interceptor::ResponseFuture;
use crate::logger::PluginLogger;
use crate::permission::Permission;

/// The host buffers request body chunks outside the guest's memory limit, so they are small.
const BODY_CHUNK_BYTES: usize = 64 << 10;

/// A backend's HTTP client, with one connection pool for all its instances.
#[derive(Clone)]
pub struct OutboundHttp {
    pub client: Client,
    pub keys: Arc<[ScopedKey]>,
    /// By secret name, whether or not the secret is granted.
    pub placeholders: Arc<BTreeMap<String, String>>,
}

impl OutboundHttp {
    /// Logs each placeholder that is sent unreplaced, because its secret is not granted for `origin`.
    fn log_ungranted_secrets(&self, request: &Request<WasiBody>, origin: &Origin, logger: &PluginLogger) {
        let header_values = || request.headers().values().filter_map(|value| value.to_str().ok());
        for (name, placeholder) in self.placeholders.iter() {
            let is_granted =
                |key: &ScopedKey| key.origin() == origin && key.is_referenced_in(request.headers());
            if header_values().any(|value| value.contains(placeholder)) && !self.keys.iter().any(is_granted) {
                logger.log_denial(&Permission::Secret { name: name.clone(), origin: origin.clone() });
            }
        }
    }
}

pub struct HttpState {
    context: WasiHttpCtx,
    pub router: RequestRouter,
}

pub struct RequestRouter {
    capabilities: Arc<InstanceCapabilities>,
    /// The client for each listening child. None after the child exits, because any process may then bind its port.
    pub child_clients: BTreeMap<Origin, Option<Client>>,
    /// The trace context of the running turn.
    trace: Option<Box<TraceContext>>,
}

impl HttpState {
    pub fn new(capabilities: Arc<InstanceCapabilities>) -> Self {
        let router = RequestRouter { capabilities, child_clients: BTreeMap::new(), trace: None };
        Self { context: WasiHttpCtx::new(), router }
    }
}

impl WasiHttpView for HostState {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        for (origin, client) in &mut self.http.router.child_clients {
            client.take_if(|_| {
                !self.children.as_ref().is_some_and(|table| table.is_listening_on(origin.port()))
            });
        }
        // Set here instead of at the start of a turn, so that a plugin that makes no request has no overhead.
        self.http.router.trace = self.turn.as_ref().and_then(|turn| turn.trace_context()).map(Box::new);
        WasiHttpCtxView { hooks: &mut self.http.router, table: &mut self.table, ctx: &mut self.http.context }
    }
}

type HookFuture<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

impl WasiHttpHooks for RequestRouter {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: HookFuture<()>,
    ) -> HookFuture<(Response<WasiBody>, HookFuture<()>)> {
        let is_to_child = !self.child_clients.is_empty()
            && Origin::from_uri(request.uri()).is_ok_and(|origin| self.child_clients.contains_key(&origin));
        let (interceptor, options) = (self.capabilities.interceptor.clone(), options.unwrap_or_default());
        let response =
            interceptor.send_request(request, is_to_child, &|request| self.send(request, &options));
        Box::new(async { Ok((Box::into_pin(response).await?, Box::new(async { Ok(()) }) as HookFuture<()>)) })
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        BODY_CHUNK_BYTES
    }
}

impl RequestRouter {
    fn send(&self, mut request: Request<WasiBody>, options: &RequestOptions) -> ResponseFuture {
        self.trace.iter().for_each(|trace| inject_trace_context(request.headers_mut(), trace));
        let route = self.select_client(&request);
        let logger = self.capabilities.logger.clone();
        // The client applies its own connect timeout.
        let response_timeout = options.first_byte_timeout.map_or(Duration::MAX, |first_byte| {
            first_byte.saturating_add(options.connect_timeout.unwrap_or_default())
        });
        let idle_timeout = options.between_bytes_timeout;
        Box::new(async move {
            let (client, keys) = route?;
            let response = timeout(response_timeout, client.send_with_keys(request.map(box_body), &keys))
                .await
                .map_err(|_| Error::HttpResponseTimeout)?
                .map_err(|error| to_wasi_error(error, &logger))?;
            Ok(response.map(|body| IdleTimeoutBody { body, idle_timeout, deadline: None }.boxed_unsync()))
        })
    }

    fn select_client(&self, request: &Request<WasiBody>) -> Result<(Client, Arc<[ScopedKey]>), Error> {
        let origin = Origin::from_uri(request.uri()).map_err(|_| Error::HttpRequestUriInvalid)?;
        if let Some(client) = self.child_clients.get(&origin) {
            return Ok((client.clone().ok_or(Error::ConnectionRefused)?, Arc::default()));
        }
        let logger = &self.capabilities.logger;
        let Some(outbound) = &self.capabilities.outbound else {
            return Err(to_wasi_error(EgressError::NotGranted(origin), logger));
        };
        outbound.log_ungranted_secrets(request, &origin, logger);
        Ok((outbound.client.clone(), outbound.keys.clone()))
    }
}

/// Logs a request of a plugin or its children that the egress policy denied.
pub fn log_egress_denial(error: &EgressError, logger: &PluginLogger) {
    match error {
        EgressError::NotGranted(origin) => logger.log_denial(&Permission::Http(origin.clone())),
        other => logger.log_forbidden_action(&format!("a request, since {other}")),
    }
}

fn to_wasi_error(error: EgressError, logger: &PluginLogger) -> Error {
    match error {
        _ if error.is_denial() => {
            log_egress_denial(&error, logger);
            Error::HttpRequestDenied
        }
        EgressError::Invalid(_) => Error::HttpRequestUriInvalid,
        EgressError::Resolve { cause, .. } => Error::DnsError { rcode: Some(cause), info_code: None },
        EgressError::Connect { is_refused: true, .. } => Error::ConnectionRefused,
        // The only error code that carries a message, such as what is wrong with a certificate.
        _ => Error::InternalError(Some(error.to_string())),
    }
}

/// A response body that fails if no frame arrives within the guest's between-bytes timeout.
struct IdleTimeoutBody {
    body: Body,
    idle_timeout: Option<Duration>,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl http_body::Body for IdleTimeoutBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            self.deadline = None;
            return Poll::Ready(frame.map(|frame| {
                frame.map_err(|error| Error::InternalError(Some(format_error_chain(&*error))))
            }));
        }
        let Some(idle_timeout) = self.idle_timeout else { return Poll::Pending };
        ready!(self.deadline.get_or_insert_with(|| Box::pin(sleep(idle_timeout))).as_mut().poll(context));
        Poll::Ready(Some(Err(Error::ConnectionReadTimeout)))
    }
}
