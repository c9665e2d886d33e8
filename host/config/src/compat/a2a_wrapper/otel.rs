//! a2a-wrapper's `otel` block, where it differs from the host's.

use serde_json::{Value, json};

use super::rewriter::ConfigRewriter;
use crate::error::{CheckResult, KeyError};

/// Each variable, its key, and whether it is a list.
const VARIABLES: [(&str, &str, bool); 7] = [
    ("A2A_OTEL_COMPAT", "otel.compat", true),
    ("A2A_OTEL_SPAN_NAMING", "otel.spanNaming", false),
    ("A2A_OTEL_INBOUND", "otel.propagation.inbound", false),
    ("A2A_OTEL_TRUSTED_PEERS", "otel.propagation.trustedPeers", true),
    ("A2A_OTEL_CARRIERS", "otel.propagation.carriers", true),
    ("A2A_OTEL_SERVER_SPAN", "otel.span.server", false),
    ("A2A_OTEL_ENRICH_SERVER_SPAN", "otel.span.enrichServerSpan", false),
];

pub(super) fn rewrite_otel_block(rewriter: &mut ConfigRewriter<'_>, is_wrapper_file: bool) -> CheckResult {
    if is_wrapper_file && rewriter.get("otel").is_some() {
        read_variables(rewriter)?;
        rewriter.set_default("otel.tracerName", "a2a-wrapper");
        rewriter.set_default("otel.spanNaming", "legacy");
        rewriter.set_default("otel.mirrorAgentEvents", false);
        rewriter.set_default("otel.annotateUsageCalls", false);
    }
    let false_values = &[json!(false), json!("false")][..];
    let child_telemetry_error =
        "a coding agent's own telemetry is not passed on; its tool calls and usage are in the host's spans";
    let server_span_error = "the task's span is the only server span";
    let trusted_peers_error =
        "callers are not told apart by address; set otel.propagation.inbound to restart";
    for (key, values, reason) in [
        ("otel.backend", &[json!({})][..], child_telemetry_error),
        ("otel.emitOverlappingBackendSpans", false_values, child_telemetry_error),
        ("otel.propagation.trustedPeers", &[json!([])], trusted_peers_error),
        // This key has no effect without trusted peers.
        ("otel.propagation.untrusted", &[json!("restart"), json!("ignore")], "expected restart or ignore"),
        ("otel.span.server", &[json!("auto"), json!("own")], server_span_error),
        ("otel.span.enrichServerSpan", false_values, server_span_error),
        ("otel.span", &[json!({})], "the keys here are server and enrichServerSpan"),
    ] {
        rewriter.remove_unsupported(key, values, reason)?;
    }
    Ok(())
}

fn read_variables(rewriter: &mut ConfigRewriter<'_>) -> CheckResult {
    for (name, key, is_list) in VARIABLES {
        let text = rewriter.variables.get(name).map_err(|reason| KeyError::new(name, reason))?;
        let Some(text) = text.filter(|text| !text.is_empty()) else { continue };
        let items = text.split(',').map(str::trim).filter(|item| !["", "none"].contains(item));
        rewriter.set(key, if is_list { items.collect() } else { Value::from(text) });
        rewriter.record_source(key, name);
    }
    Ok(())
}
