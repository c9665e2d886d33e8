use a2a_host_domain::TraceContext;
use http::HeaderMap;

pub const USER_AGENT: &str = concat!("a2a-host/", env!("CARGO_PKG_VERSION"));

/// Adds the W3C trace context headers, unless `headers` already has a `traceparent`.
pub fn inject_trace_context(headers: &mut HeaderMap, trace: &TraceContext) {
    if headers.contains_key("traceparent") {
        return;
    }
    for (name, value) in [("traceparent", &trace.traceparent), ("tracestate", &trace.tracestate)] {
        if let Some(value) = value.parse().ok().filter(|_| !value.is_empty()) {
            headers.insert(name, value);
        }
    }
}
