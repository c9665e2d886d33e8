//! Trace events: artifacts of the trace extension, posts to `events.httpUrl`, or both.

mod redact;

use std::sync::Arc;
use std::time::Instant;

use a2a_host_config::{EventTransport, Settings};
use a2a_host_domain::contract::{Interaction, Trace};
use a2a_host_domain::executor::{TurnError, TurnErrorKind, Usage};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_domain::{
    Artifact, ArtifactChunk, Content, Event, Json, JsonError, Part, TRACE_EXTENSION, TaskHeader, TaskState,
    Text, Timestamp, new_id,
};
use serde_json::{Value, json};

pub(crate) use self::redact::redact;
use crate::agent::AgentContext;
use crate::task::{Output, TaskData, get_public_message, mask_json, sum_usage};
use crate::webhooks::EventExporter;

/// Larger request metadata is not parsed for each event.
const MAX_PARSED_METADATA_BYTES: usize = 8 << 10;

/// An event's type over HTTP, and the name of its artifact if it has one.
type EventKind = (&'static str, Option<&'static str>);

const THINKING: EventKind = ("thinking", Some("trace.thinking"));
const TOOL_START: EventKind = ("tool_call_start", Some("trace.mcp.start"));
const TOOL_END: EventKind = ("tool_call_end", Some("trace.mcp"));
const DECISION: EventKind = ("decision", Some("trace.decision"));
const USAGE: EventKind = ("usage", Some("trace.usage"));
const RATE_LIMIT: EventKind = ("rate_limit", None);
const AGENT_STARTED: EventKind = ("agent_started", Some("trace.lifecycle"));
const AGENT_FINISHED: EventKind = ("agent_finished", Some("trace.lifecycle"));
const AGENT_ERROR: EventKind = ("agent_error", Some("trace.lifecycle"));

pub(crate) struct TraceEmitter {
    agent: Arc<AgentContext>,
    exporter: EventExporter,
}

/// Emits the trace events of one task.
pub(crate) struct Tracer<'a> {
    emitter: &'a TraceEmitter,
    settings: &'a Arc<Settings>,
    header: &'a TaskHeader,
    backend: &'a str,
}

impl TraceEmitter {
    pub fn new(agent: Arc<AgentContext>, exporter: EventExporter) -> Self {
        Self { agent, exporter }
    }

    pub fn create_tracer<'a>(&'a self, settings: &'a Arc<Settings>, header: &'a TaskHeader) -> Tracer<'a> {
        Tracer { emitter: self, settings, header, backend: &header.backend }
    }
}

impl<'a> Tracer<'a> {
    /// Attributes the events to `backend` instead of the task's backend.
    pub fn with_backend(self, backend: &'a str) -> Self {
        Self { backend, ..self }
    }

    fn secrets(&self) -> &SecretMasker {
        &self.emitter.agent.secrets
    }

    pub fn record_plugin_trace(&self, task: &mut TaskData, trace: Trace) -> Result<(), JsonError> {
        let events = &self.settings.events;
        if let Some(spans) = &mut task.spans {
            spans.record_trace_event(&trace);
        }
        task.output.tool_call_count += usize::from(matches!(trace, Trace::ToolStart { .. }));
        let (kind, is_enabled) = match &trace {
            Trace::Thinking { .. } => (THINKING, events.thinking),
            Trace::ToolStart { .. } => (TOOL_START, events.tools),
            Trace::ToolEnd { .. } => (TOOL_END, events.tools),
            Trace::PermissionDenied { .. } => (DECISION, true),
            Trace::FileChange { .. } => (DECISION, events.file_changes),
            Trace::TodoList { .. } => (DECISION, events.todos),
        };
        match trace {
            _ if !is_enabled => Ok(()),
            Trace::Thinking { content } => {
                let content = task.output.thinking.push(self.secrets(), &content);
                self.emit_thinking(task, &content)
            }
            other => {
                let mut data = encode_with_duration(&other, &mut task.output)?;
                if let Trace::ToolStart { arguments, .. } = &other
                    && let Some(workspace) = self.find_workspace_in(arguments)
                {
                    data["workspace"] = workspace.into();
                }
                self.flush_thinking(task).and_then(|()| self.emit_event(task, kind, data))
            }
        }
    }

    /// Returns the workspace's path if `arguments` contains it, so that a client can show relative paths.
    fn find_workspace_in(&self, arguments: &Value) -> Option<String> {
        let workspace =
            self.emitter.agent.get_snapshot().find_task_pool(self.header)?.backend.workspace_dir()?;
        workspace.into_os_string().into_string().ok().filter(|path| arguments.to_string().contains(path))
    }

    /// Emits the reasoning text that was buffered because it could be the start of a secret.
    pub fn flush_thinking(&self, task: &mut TaskData) -> Result<(), JsonError> {
        task.output
            .thinking
            .flush(self.secrets())
            .map_or(Ok(()), |content| self.emit_thinking(task, &content))
    }

    fn emit_thinking(&self, task: &mut TaskData, content: &str) -> Result<(), JsonError> {
        match content {
            "" => Ok(()),
            content => self.emit_event(task, THINKING, json!(Trace::Thinking { content: content.into() })),
        }
    }

    pub fn record_task_start(&self, task: &mut TaskData) {
        if self.settings.events.lifecycle {
            self.emit_host_event(task, AGENT_STARTED, json!({ "state": "started" }));
        }
    }

    /// Call it just before appending the task's terminal status.
    pub fn record_task_end(&self, task: &mut TaskData, result: &Result<(), TurnError>) {
        let events = &self.settings.events;
        let error = task.resolve_error(result);
        if let Some(error) =
            error.as_ref().filter(|it| events.rate_limits && it.kind == TurnErrorKind::RateLimit)
        {
            let delay_ms = error.retry_after.map(|delay| delay.as_millis() as u64);
            self.emit_host_event(
                task,
                RATE_LIMIT,
                json!({ "message": error.message, "retryAfterMs": delay_ms }),
            );
        }
        if !events.lifecycle || task.log.state() == TaskState::Submitted {
            return;
        }
        let (kind, mut data) = match error {
            _ if task.is_canceled() => (AGENT_FINISHED, json!({ "state": "canceled" })),
            None => (AGENT_FINISHED, json!({ "state": "finished" })),
            Some(error) => (
                AGENT_ERROR,
                json!({ "state": "error", "code": error.kind, "message": get_public_message(&error) }),
            ),
        };
        data["usage"] = task.summarize_usage(Timestamp::now()).into();
        self.emit_host_event(task, kind, data);
    }

    pub fn record_model_call(&self, task: &mut TaskData, call: &Usage) {
        if let Some(spans) = &mut task.spans {
            spans.record_model_call(call);
        }
        if self.settings.events.usage && !task.log.state().is_terminal() {
            task.output.lists_calls = true;
            self.emit_host_event(task, USAGE, sum_usage(std::slice::from_ref(call)));
        }
    }

    /// Records that the setting named by `rule` answered `interaction` instead of the caller.
    pub fn record_auto_response(
        &self,
        task: &mut TaskData,
        interaction: &Interaction,
        accepted: bool,
        rule: &str,
    ) {
        let data =
            json!({ "kind": "auto_answer", "interaction": interaction, "accepted": accepted, "rule": rule });
        self.emit_host_event(task, DECISION, data);
    }

    pub fn record_exceeded_limit(&self, task: &mut TaskData, limit: &str, message: &str) {
        self.emit_host_event(
            task,
            DECISION,
            json!({ "kind": "limit_exceeded", "limit": limit, "message": message }),
        );
    }

    /// An error is only logged, because there is no plugin call to fail.
    fn emit_host_event(&self, task: &mut TaskData, kind: EventKind, data: Value) {
        if let Err(error) = self.flush_thinking(task).and_then(|()| self.emit_event(task, kind, data)) {
            tracing::warn!(%error, "a trace was dropped");
        }
    }

    fn emit_event(
        &self,
        task: &mut TaskData,
        (event_type, name): EventKind,
        mut data: Value,
    ) -> Result<(), JsonError> {
        let (events, agent_name) = (&self.settings.events, &self.settings.agent_card.name);
        if !events.enabled {
            return Ok(());
        }
        let (agent_id, timestamp) =
            (agent_name.to_lowercase().replace(' ', "-"), Timestamp::now().to_string());
        data["backend"] = self.backend.into();
        redact(self.secrets(), &mut data);
        if events.transport != EventTransport::A2a {
            let mut event = json!({
                "eventId": new_id(),
                "eventType": event_type,
                "agentId": agent_id,
                "agentName": agent_name,
                "traceId": self.get_trace_id(),
                "taskId": self.header.id,
                "parentAgentId": self.find_metadata_id(["parent_agent_id", "parentAgentId"]),
                "timestamp": timestamp,
                "data": data,
            });
            if let Some((trace_id, span_id)) =
                self.header.trace.as_deref().and_then(a2a_host_telemetry::parse_trace_ids)
            {
                (event["otelTraceId"], event["otelSpanId"]) = (trace_id.into(), span_id.into());
            }
            self.emitter
                .exporter
                .enqueue_event(self.settings, self.secrets().mask(&event.to_string()).into());
        }
        let Some(name) = name.filter(|_| events.transport != EventTransport::Http) else { return Ok(()) };
        data["agent_id"] = agent_id.into();
        data["agent_name"] = agent_name.as_str().into();
        data["trace_id"] = self.get_trace_id().into();
        let mut data = Json::encode(&data)?;
        mask_json(self.secrets(), &mut data);
        let artifact = Artifact {
            id: format!("{name}-{}", new_id()).into(),
            parts: vec![Part {
                media_type: Some("application/json".into()),
                ..Part::new(Content::Data(data))
            }],
            metadata: Some(Json::encode(&json!({ "traceType": name, "timestamp": timestamp }))?),
            extensions: vec![Text::new_static(TRACE_EXTENSION)],
            name: Text::new_static(name),
        };
        task.log.push(Event::Artifact(Arc::new(ArtifactChunk { artifact, append: false, last: true })));
        Ok(())
    }

    fn get_trace_id(&self) -> String {
        self.find_metadata_id(["trace_id", "traceId"]).unwrap_or_else(|| self.header.context_id.to_string())
    }

    /// The string under either of `keys` in the request's metadata.
    fn find_metadata_id(&self, keys: [&str; 2]) -> Option<String> {
        let metadata = self.header.request_metadata.as_ref();
        let metadata: Value =
            metadata.filter(|json| json.as_str().len() <= MAX_PARSED_METADATA_BYTES)?.decode().ok()?;
        keys.iter().find_map(|key| metadata[key].as_str()).map(String::from)
    }
}

/// The end of a tool call gets `durationMs`, if its start was traced.
fn encode_with_duration(trace: &Trace, output: &mut Output) -> Result<Value, JsonError> {
    let mut data = serde_json::to_value(trace)?;
    match trace {
        Trace::ToolStart { tool_call_id, .. } => {
            output.tool_start_times.insert(tool_call_id.clone(), Instant::now());
        }
        Trace::ToolEnd { tool_call_id, .. } => {
            let started_at = output.tool_start_times.remove(tool_call_id);
            data["durationMs"] = started_at.map(|time| time.elapsed().as_millis() as u64).into();
        }
        _ => {}
    }
    Ok(data)
}
