//! Parses and formats W3C trace context. The OpenTelemetry propagator is not used, because it accepts ids
//! that are too short.

use a2a_host_config::{InboundTracePolicy, TraceCarrier};
use a2a_host_domain::{Json, Message, TraceContext};
use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId};

use crate::TraceExporter;

/// The `tracestate` length that the standard asks every system to propagate.
const MAX_STATE_BYTES: usize = 512;

/// Returns `None` if `traceparent` is invalid. An invalid `tracestate` is dropped.
pub(crate) fn parse_context(context: &TraceContext) -> Option<SpanContext> {
    let mut fields = context.traceparent.trim().split('-');
    let mut next_hex_field = |digits: usize| {
        let is_hex = |field: &&str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        fields.next().filter(|field| field.len() == digits).filter(is_hex)
    };
    let (version, trace, span, flags) =
        (next_hex_field(2)?, next_hex_field(32)?, next_hex_field(16)?, next_hex_field(2)?);
    if version == "ff" || version == "00" && fields.next().is_some() {
        return None;
    }
    let flags = TraceFlags::new(u8::from_str_radix(flags, 16).ok()?) & TraceFlags::SAMPLED;
    let is_valid_state = |state: &&str| {
        state.len() <= MAX_STATE_BYTES && state.bytes().all(|byte| (b' '..=b'~').contains(&byte))
    };
    let state = Some(&*context.tracestate)
        .filter(is_valid_state)
        .and_then(|state| state.parse().ok())
        .unwrap_or_default();
    let (trace, span) = (TraceId::from_hex(trace).ok()?, SpanId::from_hex(span).ok()?);
    Some(SpanContext::new(trace, span, flags, true, state)).filter(SpanContext::is_valid)
}

pub(crate) fn format_context(span: &SpanContext) -> TraceContext {
    let sampled = u8::from(span.is_sampled());
    TraceContext {
        traceparent: format!("00-{}-{}-0{sampled}", span.trace_id(), span.span_id()).into(),
        tracestate: span.trace_state().header().into(),
    }
}

/// Returns the trace id and the span id, in hexadecimal.
pub fn parse_trace_ids(context: &TraceContext) -> Option<(String, String)> {
    parse_context(context).map(|span| (span.trace_id().to_string(), span.span_id().to_string()))
}

impl TraceExporter {
    /// Returns the context of the span that sent `message`, unless inbound traces are ignored.
    pub(crate) fn extract_sender_context(
        &self,
        headers: Option<&TraceContext>,
        message: &Message,
        metadata: Option<&Json>,
    ) -> Option<SpanContext> {
        let propagation = Some(&self.settings.propagation)
            .filter(|propagation| propagation.inbound != InboundTracePolicy::Ignore)?;
        let parse_metadata = |metadata: &Json| parse_context(&metadata.decode().ok()?);
        propagation.carriers.iter().find_map(|carrier| match carrier {
            TraceCarrier::Header => parse_context(headers?),
            TraceCarrier::Metadata => message.metadata.iter().chain(metadata).find_map(parse_metadata),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const VALID: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    fn propagate(traceparent: &str, tracestate: &str) -> Option<TraceContext> {
        parse_context(&TraceContext { traceparent: traceparent.into(), tracestate: tracestate.into() })
            .map(|span| format_context(&span))
    }

    #[test]
    fn invalid_traceparent_is_rejected() {
        for invalid in [
            VALID.to_uppercase(),
            VALID.replacen("00", "ff", 1),
            VALID.replace("0af7", "af7"),
            VALID.replace("b7ad", "+7ad"),
            VALID.replace("b7ad6b7169203331", "0000000000000000"),
            format!("{VALID}-more"),
            String::new(),
        ] {
            assert_eq!(propagate(&invalid, "a=b"), None, "{invalid}");
        }
        let later_version = format!("01{}-more", &VALID[2..]);
        assert_eq!(propagate(&later_version, "").unwrap().traceparent, VALID);
    }

    #[test]
    fn invalid_tracestate_is_dropped_and_traceparent_retained() {
        assert_eq!(propagate(VALID, "a=b,c=d").unwrap().tracestate, "a=b,c=d");
        for invalid in ["a".into(), "a=b\r\nc: d".into(), vec![format!("a={}", "b".repeat(200)); 3].join(",")]
        {
            assert_eq!(propagate(VALID, &invalid).unwrap().tracestate, "", "{invalid}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn valid_traceparent_is_propagated_unchanged(parent in "00-[0-9a-fé]{31,33}-[0-9a-f]{15,17}-0[01]") {
            let lengths: Vec<_> = parent.split('-').map(str::len).collect();
            let expected = (parent.is_ascii() && lengths == [2, 32, 16, 2]).then_some(parent.as_str());
            let actual = propagate(&parent, "");
            prop_assert_eq!(actual.as_ref().map(|context| context.traceparent.as_str()), expected);
        }
    }
}
