//! The request headers for extensions, stream resumption and W3C trace context.

use a2a_host_config::{CardSettings, Settings};
use a2a_host_domain::TRACE_EXTENSION;
use a2a_host_domain::{Error, Text, TraceContext};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::error::ProtocolError;

/// The header names of 1.0 and 0.3. Either works in either version, and the response repeats the name that
/// was sent.
static EXTENSION_HEADERS: [HeaderName; 2] =
    [HeaderName::from_static("a2a-extensions"), HeaderName::from_static("x-a2a-extensions")];

/// The extensions that the request names and the agent supports.
pub fn list_active_extensions(request: &HeaderMap, card: &CardSettings) -> Vec<Text> {
    let values = EXTENSION_HEADERS.iter().flat_map(|name| request.get_all(name));
    let mut active = Vec::new();
    for uri in values.filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(',')).map(str::trim)
    {
        let is_supported =
            uri == TRACE_EXTENSION || card.extensions.iter().any(|extension| extension.uri == uri);
        if is_supported && !active.iter().any(|known| known == uri) {
            active.push(Text::new(uri));
        }
    }
    active
}

pub fn check_required_extensions(active: &[Text], card: &CardSettings) -> Result<(), Error> {
    let mut required = card.extensions.iter().filter(|extension| extension.required);
    match required.find(|extension| !active.iter().any(|uri| *uri == extension.uri)) {
        Some(missing) => Err(Error::ExtensionRequired(missing.uri.clone())),
        None => Ok(()),
    }
}

pub fn echo_extensions(active: &[Text], request: &HeaderMap, response: &mut HeaderMap) {
    if !active.is_empty()
        && let Ok(list) = HeaderValue::try_from(active.join(", "))
    {
        for name in EXTENSION_HEADERS.iter().filter(|name| request.contains_key(*name)) {
            response.insert(name, list.clone());
        }
    }
}

pub fn parse_last_event_id(headers: &HeaderMap) -> Result<Option<u64>, ProtocolError> {
    let Some(value) = headers.get("last-event-id").filter(|value| !value.is_empty()) else { return Ok(None) };
    let id = value.to_str().ok().and_then(|text| text.parse().ok());
    id.map(Some).ok_or_else(|| {
        ProtocolError::invalid_param("Last-Event-ID", "must be the id of an event of this task")
    })
}

/// None if tracing is disabled, or unless there is exactly one `traceparent`.
pub fn parse_trace_context(headers: &HeaderMap, settings: &Settings) -> Option<Box<TraceContext>> {
    if !settings.otel.is_enabled() {
        return None;
    }
    let list_values = |name| {
        headers.get_all(name).iter().map(|value| value.to_str().unwrap_or_default()).collect::<Vec<_>>()
    };
    let [parent] = list_values("traceparent")[..] else { return None };
    Some(Box::new(TraceContext {
        traceparent: parent.into(),
        tracestate: list_values("tracestate").join(",").into(),
    }))
}
