use std::sync::Arc;
use std::time::Duration;

use a2a_host_config::OtelSettings;
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_egress::BoxError;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{InstrumentationScope, Key};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use serde_json::Value;
use tokio::runtime::Handle;

use crate::transport::Transport;

/// Redacts secrets in the fields of a JSON object, and truncates oversized fields.
pub type RedactFn = fn(&SecretMasker, &mut Value);

/// Each span holds a reference, so the exporter of a replaced configuration lives until its tasks have ended.
pub struct TraceExporter {
    pub settings: OtelSettings,
    pub(crate) masker: SecretMasker,
    pub(crate) redact: RedactFn,
    pub(crate) tracer: SdkTracer,
    provider: SdkTracerProvider,
    runtime: Handle,
}

impl TraceExporter {
    pub fn start(
        settings: &OtelSettings,
        masker: &SecretMasker,
        redact: RedactFn,
    ) -> Result<Arc<Self>, BoxError> {
        let (runtime, collector) = (Handle::current(), &settings.exporter);
        let headers = collector.headers.iter().map(|(name, value)| (name.clone(), value.trim().into()));
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(collector.get_traces_url())
            .with_timeout(Duration::from_millis(collector.timeout_ms))
            .with_headers(headers.collect())
            .with_http_client(Transport::new(collector, runtime.clone())?)
            .build()?;
        let provider = SdkTracerProvider::builder()
            .with_resource(build_resource(settings))
            .with_batch_exporter(exporter)
            .build();
        let scope = InstrumentationScope::builder(settings.tracer_name.clone());
        let tracer = provider.tracer_with_scope(scope.with_version(env!("CARGO_PKG_VERSION")).build());
        let (settings, masker) = (settings.clone(), masker.clone());
        Ok(Arc::new(Self { settings, masker, redact, tracer, provider, runtime }))
    }

    /// Exports the spans that have ended, with a timeout of five seconds.
    pub async fn flush(&self) {
        let provider = self.provider.clone();
        // The transport has already logged any error.
        let _ = self.runtime.spawn_blocking(move || provider.force_flush()).await;
    }
}

/// The SDK's shutdown blocks while it waits for an export that needs the runtime, so it runs on a blocking
/// thread.
impl Drop for TraceExporter {
    fn drop(&mut self) {
        let provider = self.provider.clone();
        self.runtime.spawn_blocking(move || provider.shutdown());
    }
}

fn build_resource(settings: &OtelSettings) -> Resource {
    let from_environment = Resource::builder().build().get(&Key::from_static_str("service.name"));
    let from_environment =
        from_environment.map(|name| name.to_string()).filter(|name| !name.starts_with("unknown_service"));
    let name = settings.service_name.clone().or(from_environment).unwrap_or_else(|| "a2a-host".into());
    Resource::builder().with_service_name(name).build()
}
