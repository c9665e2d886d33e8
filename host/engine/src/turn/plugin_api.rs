//! The calls that a plugin can make during a turn.

use std::borrow::Cow;
use std::sync::Arc;

use a2a_host_domain::approvals::Approvals;
use a2a_host_domain::contract::{Delegated, Interaction, Overrides, Trace, TurnInfo};
use a2a_host_domain::executor::{HistoryScope, PendingInput, Turn, TurnError, Usage};
use a2a_host_domain::routing::RoutingApi;
use a2a_host_domain::{Event, Json, Message, Part, StatusChange, TaskState, Text, TraceContext};
use async_trait::async_trait;

use super::{TaskTurn, create_internal_error};
use crate::error::report_turn_read_error;
use crate::task::{append_call, mask_part};

const MAX_STATE_BYTES: usize = 1 << 20;

fn sum_part_sizes(parts: &[Part]) -> usize {
    parts.iter().map(Part::size).sum()
}

impl TaskTurn {
    fn emit_final_message(
        &self,
        mut parts: Vec<Part>,
        metadata: Option<Json>,
        is_bare_reply: bool,
    ) -> Result<(), TurnError> {
        if metadata.as_ref().is_some_and(|metadata| !metadata.is_object()) {
            return Err(create_internal_error("metadata must be a JSON object"));
        }
        parts.iter_mut().for_each(|part| mask_part(self.secrets(), part));
        let byte_count =
            sum_part_sizes(&parts) + metadata.as_ref().map_or(0, |metadata| metadata.as_str().len());
        self.emit_output(byte_count, |data| data.output.set_final_message(parts, metadata, is_bare_reply))
    }
}

#[async_trait]
impl Turn for TaskTurn {
    fn message(&self) -> Arc<Message> {
        let message = self.context.task.lock().log.first_message().cloned().unwrap_or_default();
        self.context.conversation.append_workspace_notice(message)
    }

    fn info(&self) -> TurnInfo {
        let header = &self.context.task.header;
        let max_output_tokens =
            self.usage.max_output_tokens.get().copied().or(self.overrides.max_output_tokens);
        TurnInfo {
            task_id: header.id.to_string(),
            context_id: header.context_id.to_string(),
            skill: header.skill.as_ref().map(Text::to_string),
            metadata: None,
            extensions: header.extensions.iter().map(Text::to_string).collect(),
            overrides: Overrides { max_output_tokens, ..self.overrides.clone() },
            resumed: self.context.resumed.clone(),
        }
    }

    fn request_metadata(&self) -> Option<Json> {
        self.context.task.header.request_metadata.clone()
    }

    async fn get_history(&self, scope: HistoryScope, limit: usize) -> Result<Vec<Arc<Message>>, TurnError> {
        let (messages, is_truncated) = self.load_history(scope, limit).await?;
        self.context.task.lock().output.is_history_truncated |= is_truncated;
        Ok(messages)
    }

    async fn load_state(&self) -> Result<Option<String>, TurnError> {
        let saved =
            self.find_plugin_state(self.pool.get_state_key()).await.map_err(report_turn_read_error)?;
        Ok(saved.map(|saved| saved.state))
    }

    fn save_state(&self, state: String) -> Result<(), TurnError> {
        if state.len() > MAX_STATE_BYTES {
            return Err(create_internal_error("saved state is limited to 1 MB"));
        }
        let state = match self.secrets().mask(&state) {
            Cow::Owned(masked) => masked,
            Cow::Borrowed(_) => state,
        };
        let cursor = self.build_history_cursor();
        self.emit_output(state.len(), |data| {
            data.pending_writes.plugin_states.extend([(self.pool.get_state_key(), state), cursor]);
        })
    }

    fn append_text(&self, delta: &str) -> Result<(), TurnError> {
        // A delegated turn's text is never buffered, because its delegator must detect that there was output.
        if !self.context.snapshot.settings.tasks.stream_answer && !self.is_delegated() {
            return self.emit_output(delta.len(), |data| data.output.buffer_text(delta));
        }
        self.emit_output(delta.len(), |data| {
            data.release_buffered_text(self.secrets());
            data.append_text(self.secrets(), self.pool.info().may_access_secrets, delta)
        })
    }

    fn append_artifact(&self, name: &str, parts: Vec<Part>, last: bool) -> Result<(), TurnError> {
        let name = Text::from(self.secrets().mask(name));
        self.emit_output(name.len() + sum_part_sizes(&parts), |data| {
            data.append_artifact(self.secrets(), self.pool.info().may_access_secrets, name, parts, last)
        })
    }

    fn report_progress(&self, text: &str) -> Result<(), TurnError> {
        let parts = vec![Part::text(self.secrets().mask(text))];
        let event = Event::from(StatusChange::new(TaskState::Working).with_message(parts));
        self.emit_output(event.size(), |data| {
            // Progress must not replace the status of an open input request.
            if !data.log.state().is_paused() {
                data.log.push(event);
            }
        })
    }

    fn emit_trace(&self, trace: Trace) -> Result<(), TurnError> {
        self.emit_trace_events(|tracer, data| tracer.record_plugin_trace(data, trace))?
            .map_err(create_internal_error)
    }

    fn report_warning(&self, message: &str) -> Result<(), TurnError> {
        self.report_progress(message)?;
        self.context.task.lock().output.warnings.insert(self.secrets().mask(message).into_owned());
        Ok(())
    }

    fn report_exceeded_limit(&self, limit: &str, message: &str) -> Result<(), TurnError> {
        self.emit_trace_events(|tracer, data| tracer.record_exceeded_limit(data, limit, message))?;
        self.report_progress(message)
    }

    fn set_final_message(&self, parts: Vec<Part>, metadata: Option<Json>) -> Result<(), TurnError> {
        self.emit_final_message(parts, metadata, false)
    }

    fn send_reply(&self, parts: Vec<Part>) -> Result<(), TurnError> {
        let is_bare_reply = self.pool.info().manifest.replies && !self.context.task.header.unattended;
        self.emit_final_message(parts, None, is_bare_reply)
    }

    /// The tokens are already spent, so usage is recorded after a stop and past the output limit too.
    fn record_usage(&self, mut usage: Usage) {
        usage.cost_usd = usage.cost_usd.or_else(|| self.usage.provider.compute_cost(&usage));
        usage.model = self.secrets().mask(&usage.model).into();
        let mut calls = self.usage.calls.lock();
        let limit = self.pool.info().max_output_bytes;
        self.context.task.update_output(|data| {
            let is_within_limit = data.output.charge_bytes(size_of::<Usage>() + usage.model.len(), limit);
            if is_within_limit {
                self.create_tracer().record_model_call(data, &usage);
            }
            data.output.record_usage(usage.clone(), is_within_limit);
            append_call(&mut calls, usage, is_within_limit);
        });
    }

    async fn request_input(&self, interaction: Interaction) -> Result<Box<dyn PendingInput>, TurnError> {
        self.open_input_request(interaction).await
    }

    fn get_approvals(&self) -> Option<&dyn Approvals> {
        Some(self)
    }

    fn enable_graceful_cancel(&self) {
        self.context.task.lock().enable_graceful_cancel();
    }

    async fn wait_for_cancel(&self) {
        self.context.task.wait_for_stop().await;
    }

    async fn delegate(&self, backend: &str, overrides: Overrides) -> Result<Delegated, TurnError> {
        self.run_delegated_turn(backend, overrides).await
    }

    fn trace_context(&self) -> Option<TraceContext> {
        self.context.task.with_spans(|spans| spans.context())
    }

    fn routing_api(&self) -> Option<&dyn RoutingApi> {
        Some(self)
    }
}
