//! Sends OTLP exports through the egress client, over HTTP or gRPC.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use a2a_host_config::{OtelExporter, OtlpProtocol};
use a2a_host_egress::{BoxError, Client, Origin, Policy, box_body, full_body};
use async_trait::async_trait;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use opentelemetry_http::HttpClient;
use tokio::runtime::Handle;

const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// The gRPC status codes after which OTLP permits a retry.
const RETRYABLE_GRPC_CODES: [&str; 6] = ["1", "4", "10", "11", "14", "15"];

pub(crate) struct Transport {
    client: Client,
    collector: Origin,
    is_grpc: bool,
    timeout: Duration,
    /// The batch exporter calls from its own thread, outside the runtime.
    runtime: Handle,
    is_failing: AtomicBool,
}

impl Transport {
    pub fn new(settings: &OtelExporter, runtime: Handle) -> Result<Self, BoxError> {
        let collector = Origin::from_uri(&settings.get_traces_url().parse()?)?;
        // The operator chose this address, so it may be a private one.
        let policy = Policy::default().with_trusted_origins([collector.clone()]);
        let is_grpc = settings.protocol == OtlpProtocol::Grpc;
        Ok(Self {
            client: if is_grpc { Client::for_grpc(policy) } else { Client::new(policy) },
            timeout: Duration::from_millis(settings.timeout_ms),
            is_failing: AtomicBool::new(false),
            collector,
            is_grpc,
            runtime,
        })
    }

    /// Logs only a transition, because during an outage every batch fails in the same way.
    fn log_status_change(&self, error: Option<String>) {
        let collector = &self.collector;
        match (self.is_failing.swap(error.is_some(), Relaxed), error) {
            (false, Some(error)) => tracing::warn!("Cannot export traces to {collector}: {error}"),
            (true, None) => tracing::info!("Trace export to {collector} has recovered"),
            _ => {}
        }
    }
}

#[async_trait]
impl HttpClient for Transport {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        let (client, is_grpc, timeout) = (self.client.clone(), self.is_grpc, self.timeout);
        let export = self.runtime.spawn(async move {
            let format_timeout = |_| format!("no response within {} ms", timeout.as_millis());
            tokio::time::timeout(timeout, send_export(client, request, is_grpc))
                .await
                .map_err(format_timeout)?
        });
        let result = export.await?;
        self.log_status_change(
            result.as_ref().map_or_else(|error| Some(error.to_string()), |(_, rejection)| rejection.clone()),
        );
        Ok(result?.0)
    }
}

/// Returns the response in the form that the HTTP exporter expects, and a description of any rejection.
async fn send_export(
    client: Client,
    mut request: Request<Bytes>,
    is_grpc: bool,
) -> Result<(Response<Bytes>, Option<String>), BoxError> {
    if is_grpc {
        let length = u32::try_from(request.body().len())?.to_be_bytes();
        *request.body_mut() = [&[0][..], &length, request.body()].concat().into();
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        request.headers_mut().insert(TE, HeaderValue::from_static("trailers"));
    }
    let (mut head, body) = client.send(request.map(full_body)).await?.into_parts();
    let body = box_body(Limited::new(body, MAX_RESPONSE_BYTES)).collect().await?;
    let mut rejection =
        (!head.status.is_success()).then(|| format!("the collector responded {}", head.status));
    if is_grpc && rejection.is_none() {
        let code = body.trailers().unwrap_or(&head.headers).get("grpc-status");
        let code = code.and_then(|code| code.to_str().ok()).unwrap_or("none").to_owned();
        if code != "0" {
            let is_retryable = RETRYABLE_GRPC_CODES.contains(&code.as_str());
            head.status =
                if is_retryable { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::BAD_REQUEST };
            rejection = Some(format!("the collector responded with gRPC status {code}"));
        }
    }
    Ok((Response::from_parts(head, Bytes::new()), rejection))
}

impl fmt::Debug for Transport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "OTLP transport to {}", self.collector)
    }
}
