use std::sync::Arc;

use a2a_host_domain::{SendRequest, TraceContext};
use http::Uri;
use opentelemetry::trace::SpanKind;

use crate::span::Span;
use crate::{TraceExporter, context};

/// The span of an outbound request for a task. The span ends when it is dropped.
pub struct ClientSpan(Span);

impl TraceExporter {
    /// A webhook's path and query often contain its credential, so only the host is recorded.
    pub fn start_webhook_span(self: &Arc<Self>, task: &TraceContext, webhook: &Uri) -> ClientSpan {
        let attributes =
            [("http.request.method", "POST"), ("server.address", webhook.host().unwrap_or_default())];
        ClientSpan(self.start_span("POST", SpanKind::Client, context::parse_context(task), &attributes))
    }

    pub fn start_send_message_span(
        self: &Arc<Self>,
        turn: &TraceContext,
        agent: &str,
        request: &SendRequest,
    ) -> ClientSpan {
        const METHOD: &str = "SendMessage";
        let attributes = [
            ("a2a.method.name", METHOD),
            ("a2a.message.id", &request.message.id),
            ("gen_ai.agent.name", agent),
        ];
        ClientSpan(self.start_span(METHOD, SpanKind::Client, context::parse_context(turn), &attributes))
    }
}

impl ClientSpan {
    pub fn context(&self) -> TraceContext {
        self.0.context()
    }

    pub fn set_task_id(&mut self, id: &str) {
        self.0.set_label("a2a.task.id", id);
    }

    /// `code` is the remote peer's error code, if it sent one.
    pub fn set_error(&mut self, code: Option<String>) {
        self.0.set_error(code.as_deref().unwrap_or("_OTHER"), "");
    }
}
