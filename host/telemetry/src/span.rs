//! A span that ends when it is dropped, and masks known secrets in everything that it records.

use std::sync::Arc;

use a2a_host_domain::TraceContext;
use opentelemetry::trace::{Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use serde_json::{Value, json};

use crate::{TraceExporter, context};

/// The limit on a name or an id, which a caller or a model may control.
const MAX_LABEL_BYTES: usize = 256;

pub(crate) struct Span {
    pub inner: opentelemetry_sdk::trace::Span,
    /// Declared last, so that the span ends before the exporter is dropped.
    pub exporter: Arc<TraceExporter>,
}

impl TraceExporter {
    pub(crate) fn start_span(
        self: &Arc<Self>,
        name: &str,
        kind: SpanKind,
        parent: Option<SpanContext>,
        attributes: &[(&'static str, &str)],
    ) -> Span {
        let attributes = attributes.iter().map(|(key, text)| KeyValue::new(*key, self.sanitize_label(text)));
        let builder =
            SpanBuilder::from_name(self.sanitize_label(name)).with_kind(kind).with_attributes(attributes);
        let parent =
            parent.map_or_else(Context::new, |parent| Context::new().with_remote_span_context(parent));
        Span { inner: self.tracer.build_with_context(builder, &parent), exporter: self.clone() }
    }

    pub(crate) fn sanitize_label(&self, text: &str) -> String {
        let masked = self.masker.mask(text);
        masked[..masked.floor_char_boundary(MAX_LABEL_BYTES)].into()
    }
}

impl Span {
    pub fn start_child(&self, name: &str, attributes: &[(&'static str, &str)]) -> Self {
        let parent = self.inner.span_context().clone();
        self.exporter.start_span(name, SpanKind::Internal, Some(parent), attributes)
    }

    pub fn context(&self) -> TraceContext {
        context::format_context(self.inner.span_context())
    }

    pub fn set_label(&mut self, key: &'static str, text: &str) {
        self.inner.set_attribute(KeyValue::new(key, self.exporter.sanitize_label(text)));
    }

    /// The only way to record text that users and models wrote. Does nothing unless content capture is
    /// enabled.
    pub fn set_content(&mut self, key: &'static str, get_content: impl FnOnce() -> Value) {
        if let Some(text) = self.capture_content(get_content) {
            self.inner.set_attribute(KeyValue::new(key, text));
        }
    }

    fn capture_content(&self, get_content: impl FnOnce() -> Value) -> Option<String> {
        let TraceExporter { settings, masker, redact, .. } = &*self.exporter;
        if !settings.capture_content || !self.inner.is_recording() {
            return None;
        }
        let mut fields = json!({ "content": get_content() });
        redact(masker, &mut fields);
        let text = match fields["content"].take() {
            Value::String(text) => text,
            other => other.to_string(),
        };
        Some(masker.mask(&text).into())
    }

    /// `reason` can quote a prompt, so it is treated as content.
    pub fn set_error(&mut self, kind: &str, reason: &str) {
        self.set_label("error.type", kind);
        self.inner.set_status(Status::error(self.capture_content(|| reason.into()).unwrap_or_default()));
    }
}
