//! The `otel` block, which configures OpenTelemetry traces.

mod variables;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checks::{YEAR_MS, check_headers, check_range, check_url_without_credentials};
use crate::error::CheckResult;

const HTTP_PATH: &str = "/v1/traces";
const GRPC_PATH: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct OtelSettings {
    /// If this is unset, traces are enabled when an environment variable names an OTLP endpoint.
    pub enabled: Option<bool>,
    pub service_name: Option<String>,
    pub tracer_name: String,
    /// Puts prompts, answers, tools' input and output, failures' reasons and callers' names in spans.
    pub capture_content: bool,
    /// A span for each tool call.
    pub mirror_agent_events: bool,
    /// An event for each model call.
    pub annotate_usage_calls: bool,
    /// Each turn's tokens and cost.
    pub task_usage_rollup: bool,
    pub span_naming: SpanNaming,
    /// Platforms whose own attributes are added.
    pub compat: Vec<OtelPlatform>,
    pub exporter: OtelExporter,
    pub propagation: PropagationSettings,
}

impl Default for OtelSettings {
    fn default() -> Self {
        Self {
            enabled: None,
            service_name: None,
            tracer_name: "a2a-host".into(),
            capture_content: false,
            mirror_agent_events: true,
            annotate_usage_calls: true,
            task_usage_rollup: true,
            span_naming: SpanNaming::Semconv,
            compat: Vec::new(),
            exporter: OtelExporter::default(),
            propagation: PropagationSettings::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SpanNaming {
    Semconv,
    /// A tool's span is `a2a.mcp.tool NAME`.
    Legacy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OtelPlatform {
    Langfuse,
    Openinference,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct OtelExporter {
    /// The collector's URL. Over HTTP, `/v1/traces` is appended if it is missing.
    pub endpoint: Option<String>,
    pub protocol: OtlpProtocol,
    pub headers: BTreeMap<String, String>,
    pub timeout_ms: u64,
    /// The endpoint came from `OTEL_EXPORTER_OTLP_TRACES_ENDPOINT`, so no path is appended.
    #[serde(skip)]
    is_exact: bool,
}

impl Default for OtelExporter {
    fn default() -> Self {
        let protocol = OtlpProtocol::Http;
        Self { endpoint: None, protocol, headers: BTreeMap::new(), timeout_ms: 10_000, is_exact: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OtlpProtocol {
    #[serde(rename = "http/protobuf")]
    Http,
    #[serde(rename = "grpc")]
    Grpc,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PropagationSettings {
    pub inbound: InboundTracePolicy,
    /// Where a caller's `traceparent` is read from, in order of priority.
    pub carriers: Vec<TraceCarrier>,
}

impl Default for PropagationSettings {
    fn default() -> Self {
        Self {
            inbound: InboundTracePolicy::Continue,
            carriers: vec![TraceCarrier::Header, TraceCarrier::Metadata],
        }
    }
}

/// How a caller's trace context is handled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum InboundTracePolicy {
    Continue,
    /// A new trace, with a link to the caller's.
    Restart,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum TraceCarrier {
    Header,
    Metadata,
}

impl OtelExporter {
    /// Where spans are posted.
    pub fn get_traces_url(&self) -> String {
        let (default_endpoint, path) = match self.protocol {
            OtlpProtocol::Http => ("http://localhost:4318", HTTP_PATH),
            OtlpProtocol::Grpc => ("http://localhost:4317", GRPC_PATH),
        };
        let endpoint = self.endpoint.as_deref().unwrap_or(default_endpoint);
        if self.is_exact && self.protocol == OtlpProtocol::Http {
            return endpoint.into();
        }
        let (base, query) = endpoint.split_at(endpoint.find('?').unwrap_or(endpoint.len()));
        format!("{}{path}{query}", base.trim_end_matches('/').trim_end_matches(path))
    }
}

impl OtelSettings {
    pub fn is_enabled(&self) -> bool {
        self.enabled == Some(true)
    }

    pub(crate) fn validate(&self) -> CheckResult {
        let exporter = &self.exporter;
        exporter
            .endpoint
            .iter()
            .try_for_each(|url| check_url_without_credentials("otel.exporter.endpoint", url))?;
        check_range("otel.exporter.timeoutMs", exporter.timeout_ms, 1, YEAR_MS)?;
        check_headers("otel.exporter.headers", &exporter.headers)
    }
}
