//! The spans of one task: a span for the task, one for each turn on a backend, and one for each tool call.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use a2a_host_config::{InboundTracePolicy, OtelPlatform, SpanNaming};
use a2a_host_domain::contract::Trace;
use a2a_host_domain::executor::{BackendInfo, TurnError, TurnErrorKind, Usage};
use a2a_host_domain::{
    Event, Json, Message, Task, TaskHeader, TaskProjection, TaskState, Text, TraceContext,
};
use opentelemetry::KeyValue;
use opentelemetry::trace::{Span as _, SpanContext, SpanKind};
use serde_json::json;

use crate::span::Span;
use crate::{TraceExporter, content, context};

/// A plugin may start tool calls and never end them.
const MAX_OPEN_TOOLS: usize = 256;

/// The fields are dropped in declaration order, which is the order in which their spans must end.
pub struct TaskSpans {
    /// The turns in flight, each delegated by the previous one.
    turns: Vec<TurnSpans>,
    /// The span and end time of the outermost turn. The span stays open because part of its output is known
    /// only when the task ends.
    finished_turn: Option<(Span, SystemTime)>,
    task: Span,
    agent: String,
    context_id: Text,
}

struct TurnSpans {
    tools: HashMap<String, Span>,
    span: Span,
    agent: String,
}

impl TraceExporter {
    /// Starts the spans of a new task. `agent` is the name on the agent card.
    pub fn start_task_spans(
        self: &Arc<Self>,
        agent: &str,
        header: &TaskHeader,
        header_context: Option<&TraceContext>,
        message: &Message,
    ) -> TaskSpans {
        let sender = self.extract_sender_context(header_context, message, header.request_metadata.as_ref());
        let continues_trace = self.settings.propagation.inbound == InboundTracePolicy::Continue;
        let mut spans = self.create_task_spans(agent, header, sender.clone().filter(|_| continues_trace));
        spans.task.set_label("a2a.message.id", &message.id);
        if let Some(sender) = sender.filter(|_| !continues_trace) {
            spans.task.inner.add_link(sender, Vec::new());
        }
        spans
    }

    /// Starts the spans of a task that another host process created.
    pub fn resume_task_spans(self: &Arc<Self>, agent: &str, header: &TaskHeader) -> TaskSpans {
        self.create_task_spans(agent, header, header.trace.as_deref().and_then(context::parse_context))
    }

    fn create_task_spans(
        self: &Arc<Self>,
        agent: &str,
        header: &TaskHeader,
        parent: Option<SpanContext>,
    ) -> TaskSpans {
        let id = header.id.to_string();
        let mut attributes = vec![
            ("a2a.task.id", &*id),
            ("gen_ai.agent.name", agent),
            ("gen_ai.conversation.id", &header.context_id),
        ];
        attributes.extend(header.skill.as_deref().map(|skill| ("a2a_host.skill", skill)));
        let mut task = self.start_span("a2a.task.execute", SpanKind::Server, parent, &attributes);
        task.set_content("enduser.id", || header.caller.as_str().into());
        let context_id = header.context_id.clone();
        TaskSpans { turns: Vec::new(), finished_turn: None, task, agent: agent.into(), context_id }
    }
}

impl TaskSpans {
    /// The context of the innermost turn in flight, or else of the task.
    pub fn context(&self) -> TraceContext {
        self.get_innermost_span().context()
    }

    fn get_innermost_span(&self) -> &Span {
        self.turns.last().map_or(&self.task, |turn| &turn.span)
    }

    /// Links the sender's span, because the response to an input request usually belongs to another trace.
    pub fn link_input_response(
        &mut self,
        header_context: Option<&TraceContext>,
        message: &Message,
        metadata: Option<&Json>,
    ) {
        if let Some(sender) = self.task.exporter.extract_sender_context(header_context, message, metadata) {
            self.task.inner.add_link(sender, Vec::new());
        }
    }

    /// `depth` is the number of enclosing turns that delegated to this turn.
    pub fn begin_turn(
        &mut self,
        depth: usize,
        backend: &BackendInfo,
        model: Option<&str>,
        message: &Message,
    ) {
        self.turns.truncate(depth);
        let agent = if depth == 0 { self.agent.clone() } else { backend.name.to_string() };
        let mut attributes = vec![
            ("gen_ai.operation.name", "invoke_agent"),
            ("gen_ai.agent.name", &agent),
            ("gen_ai.conversation.id", &self.context_id),
            ("a2a_host.backend", &backend.name),
            ("a2a_host.plugin", &backend.manifest.name),
        ];
        attributes.extend(model.map(|model| ("gen_ai.request.model", model)));
        let mut span = self.get_innermost_span().start_child(&format!("invoke_agent {agent}"), &attributes);
        set_platform_attributes(&mut span, "agent", ("agent.name", &agent));
        if depth == 0 {
            self.end_finished_turn();
            span.set_content("gen_ai.input.messages", || {
                json!([content::encode_message("user", &message.parts)])
            });
        }
        self.turns.push(TurnSpans { tools: HashMap::new(), span, agent });
    }

    /// `calls` excludes the model calls of delegated turns.
    pub fn end_turn(
        &mut self,
        depth: usize,
        error: Option<&TurnError>,
        calls: &[Usage],
        cost_usd: Option<f64>,
    ) {
        let Some(TurnSpans { mut span, .. }) = self.turns.drain(depth.min(self.turns.len())..).next() else {
            return;
        };
        if let Some(last) = calls.last().filter(|_| span.exporter.settings.task_usage_rollup) {
            let attributes = build_usage_attributes(&span.exporter, &last.model, calls, cost_usd);
            span.inner.set_attributes(attributes);
        }
        if let Some(error) = error.filter(|error| error.kind != TurnErrorKind::Stopped) {
            span.set_error(json!(error.kind).as_str().unwrap_or_default(), &error.message);
        }
        if depth == 0 {
            self.finished_turn = Some((span, SystemTime::now()));
        }
    }

    /// A plugin reports a model call after it has finished, so the call is an event and not a span.
    pub fn record_model_call(&mut self, call: &Usage) {
        if let Some(TurnSpans { span, .. }) = self.turns.last_mut()
            && span.exporter.settings.annotate_usage_calls
        {
            let attributes = build_usage_attributes(
                &span.exporter,
                &call.model,
                std::slice::from_ref(call),
                call.cost_usd,
            );
            span.inner.add_event("a2a.llm.call", attributes);
        }
    }

    pub fn record_trace_event(&mut self, trace: &Trace) {
        let settings = &self.task.exporter.settings;
        let Some(turn) = self.turns.last_mut().filter(|_| settings.mirror_agent_events) else { return };
        match trace {
            Trace::ToolStart { tool_call_id, tool_name, arguments } if turn.tools.len() < MAX_OPEN_TOOLS => {
                let prefix =
                    if settings.span_naming == SpanNaming::Legacy { "a2a.mcp.tool" } else { "execute_tool" };
                let attributes = [
                    ("gen_ai.operation.name", "execute_tool"),
                    ("gen_ai.tool.name", tool_name),
                    ("gen_ai.tool.call.id", tool_call_id),
                    ("gen_ai.agent.name", &turn.agent),
                    ("gen_ai.conversation.id", &self.context_id),
                ];
                let mut span = turn.span.start_child(&format!("{prefix} {tool_name}"), &attributes);
                set_platform_attributes(&mut span, "tool", ("tool.name", tool_name));
                span.set_content("gen_ai.tool.call.arguments", || arguments.clone());
                turn.tools.insert(span.exporter.sanitize_label(tool_call_id), span);
            }
            Trace::ToolEnd { tool_call_id, result, is_error, .. } => {
                match turn.tools.remove(&self.task.exporter.sanitize_label(tool_call_id)) {
                    Some(mut span) if *is_error => {
                        span.set_error("tool_error", result.as_str().unwrap_or_default())
                    }
                    Some(mut span) => span.set_content("gen_ai.tool.call.result", || result.clone()),
                    None => {}
                }
            }
            _ => {}
        }
    }

    /// `events` is the task's complete event log.
    pub fn end(mut self, header: &Arc<TaskHeader>, events: &[Event]) {
        let mut state = TaskState::Submitted;
        for status in events.iter().filter_map(Event::as_status).map(|change| &change.status) {
            if std::mem::replace(&mut state, status.state) != status.state {
                let time = UNIX_EPOCH + Duration::from_millis(status.time.0.unsigned_abs());
                let attributes = vec![KeyValue::new("a2a.task.state", format_state(state))];
                self.task.inner.add_event_with_timestamp("a2a.task.status", time, attributes);
            }
        }
        self.task.set_label("a2a.task.state", &format_state(state));
        if let Some((span, _)) = &mut self.finished_turn {
            span.set_content("gen_ai.output.messages", || {
                content::encode_output(&Task::from_events(header.clone(), events, TaskProjection::FULL))
            });
        }
        self.end_finished_turn();
        let has_failed = matches!(state, TaskState::Failed | TaskState::Rejected);
        if let Some(last) = events.last().and_then(Event::as_status).filter(|_| has_failed) {
            let code = last.metadata.as_ref().and_then(|metadata| metadata.get_member("code"));
            let code = code.and_then(a2a_host_domain::decode_json_string);
            let reason = last.status.message.as_ref().map(|message| message.to_text()).unwrap_or_default();
            self.task.set_error(code.as_deref().unwrap_or("_OTHER"), &reason);
        }
    }

    fn end_finished_turn(&mut self) {
        if let Some((mut span, time)) = self.finished_turn.take() {
            span.inner.end_with_timestamp(time);
        }
    }
}

fn format_state(state: TaskState) -> String {
    format!("TASK_STATE_{}", json!(state).as_str().unwrap_or_default().to_uppercase())
}

/// In the GenAI conventions, input includes cached tokens and output includes reasoning tokens.
fn build_usage_attributes(
    exporter: &TraceExporter,
    model: &str,
    calls: &[Usage],
    cost_usd: Option<f64>,
) -> Vec<KeyValue> {
    let sum_tokens = |key: &'static str, counts: fn(&Usage) -> [u64; 3]| {
        let sum = calls.iter().flat_map(counts).fold(0, u64::saturating_add);
        KeyValue::new(key, i64::try_from(sum).unwrap_or(i64::MAX))
    };
    let mut attributes = vec![
        KeyValue::new("gen_ai.response.model", exporter.sanitize_label(model)),
        sum_tokens("gen_ai.usage.input_tokens", |call| [call.input, call.cache_read, call.cache_write]),
        sum_tokens("gen_ai.usage.output_tokens", |call| [call.output, call.reasoning, 0]),
        sum_tokens("gen_ai.usage.cache_read.input_tokens", |call| [call.cache_read, 0, 0]),
        sum_tokens("gen_ai.usage.cache_write.input_tokens", |call| [call.cache_write, 0, 0]),
        sum_tokens("gen_ai.usage.reasoning.output_tokens", |call| [call.reasoning, 0, 0]),
    ];
    attributes.extend(cost_usd.map(|usd| KeyValue::new("a2a_host.cost_usd", usd)));
    attributes
}

fn set_platform_attributes(span: &mut Span, kind: &str, (name_key, name): (&'static str, &str)) {
    for platform in &span.exporter.clone().settings.compat {
        match platform {
            OtelPlatform::Langfuse => span.set_label("langfuse.observation.type", kind),
            OtelPlatform::Openinference => {
                span.set_label("openinference.span.kind", &kind.to_uppercase());
                span.set_label(name_key, name);
            }
        }
    }
}
