//! OpenTelemetry traces of tasks, following the GenAI and A2A semantic conventions.
//!
//! A [`TraceExporter`] exports one agent's spans. Each task has its [`TaskSpans`], and each outbound request
//! for a task has a [`ClientSpan`]. If tracing is disabled, none of these is created.

mod client_span;
mod content;
mod context;
mod exporter;
mod span;
mod task;
mod transport;

pub use self::client_span::ClientSpan;
pub use self::context::parse_trace_ids;
pub use self::exporter::{RedactFn, TraceExporter};
pub use self::task::TaskSpans;
