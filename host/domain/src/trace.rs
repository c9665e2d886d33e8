use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::Text;

/// The extension under which reasoning and tool calls are sent as artifacts.
pub const TRACE_EXTENSION: &str = "urn:x-a2a:trace:v1";

/// The W3C trace context headers, which identify a span of a distributed trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct TraceContext {
    pub traceparent: Text,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub tracestate: Text,
}
