//! Records and replays the calls on a [`Turn`] and its [`RoutingApi`].

use std::sync::{Arc, OnceLock};

use a2a_host_contract::{Delegated, Interaction, Overrides, Query, Report, Trace, TurnInfo};
use a2a_host_domain::approvals::Approvals;
use a2a_host_domain::executor::{
    HistoryScope, InputResponse, Instance, PendingInput, Turn, TurnError, TurnErrorKind, Usage,
};
use a2a_host_domain::routing::{BackendAllowlist, CandidateList, CandidateRequest, RoutingApi};
use a2a_host_domain::{Json, Message, Part};
use a2a_host_runtime::permission::Permission;
use async_trait::async_trait;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::format::{Channel, Event, ResourceId};
use crate::recorder::{ByteStream, Recorder};
use crate::replayer::{ReplayState, Replayer};

pub enum InterceptedTurn {
    Recorded(Arc<Recorder>, Arc<dyn Turn>),
    Replayed(Arc<Replayer>, Arc<Message>, Box<TurnInfo>),
}

/// An instance whose turns are recorded.
pub struct RecordedInstance {
    pub inner: Box<dyn Instance>,
    pub recorder: Arc<Recorder>,
}

/// Flushes the turn on drop, so that an abandoned turn is written too.
struct FlushGuard<'a> {
    recorder: &'a Recorder,
    final_event: Event,
}

impl Drop for FlushGuard<'_> {
    fn drop(&mut self) {
        self.recorder.flush_turn(self.final_event.clone());
    }
}

/// A recording stores the request's metadata inside the turn's info.
fn get_full_info(turn: &dyn Turn) -> TurnInfo {
    let info = turn.info();
    TurnInfo {
        metadata: turn.request_metadata().and_then(|json| json.decode().ok()).or(info.metadata),
        ..info
    }
}

#[async_trait]
impl Instance for RecordedInstance {
    async fn execute(&mut self, turn: Arc<dyn Turn>) -> Result<(), TurnError> {
        let Self { inner, recorder } = self;
        recorder.record(Event::Turn { message: turn.message(), info: get_full_info(&*turn).into() });
        let mut guard = FlushGuard { recorder, final_event: Event::Abandoned };
        let result = inner.execute(Arc::new(InterceptedTurn::Recorded(recorder.clone(), turn))).await;
        guard.final_event = Event::from_turn_result(&result);
        result
    }

    fn is_reusable(&self) -> bool {
        self.inner.is_reusable()
    }

    async fn stop(self: Box<Self>) {
        self.inner.stop().await;
    }
}

fn build_canceled_error() -> TurnError {
    TurnError::new(TurnErrorKind::Stopped, "The task was canceled.")
}

fn record_output<T>(recorder: &Recorder, event: Event, result: Result<T, TurnError>) -> Result<T, TurnError> {
    use TurnErrorKind::{Limit, Stopped, Timeout};
    match (&result, event) {
        (Err(TurnError { kind: Stopped | Limit | Timeout, .. }), _) => recorder.record_once(Event::Cancel),
        (Ok(_), Event::Text(delta)) => recorder.record_bytes(ByteStream::Text, delta.as_bytes()),
        (_, event) => recorder.record_call(event, result.as_ref().err()),
    }
    result
}

fn check_output(replayer: &Replayer, event: &Event) -> Result<(), TurnError> {
    match event {
        _ if replayer.with_state(|state| state.is_canceled) => return Err(build_canceled_error()),
        _ if replayer.is_contract_check => {
            let size = if let Event::Text(delta) = event { delta.len() } else { event.to_line().len() };
            replayer.with_state(|state| state.output_bytes += size);
        }
        Event::Text(delta) => replayer.check_bytes(Channel::Text, delta.as_bytes()),
        _ => replayer.check_event(event)?,
    }
    Ok(())
}

impl InterceptedTurn {
    fn emit_output(
        &self,
        event: Event,
        call: impl FnOnce(&dyn Turn) -> Result<(), TurnError>,
    ) -> Result<(), TurnError> {
        match self {
            Self::Recorded(recorder, turn) => record_output(recorder, event, call(&**turn)),
            Self::Replayed(replayer, ..) => check_output(replayer, &event),
        }
    }

    /// Intercepts a read-only call. If the case has no result named `name`, the default value is returned.
    async fn run_lookup<T: Default + Serialize + DeserializeOwned>(
        &self,
        name: &str,
        call: Option<BoxFuture<'_, Result<T, TurnError>>>,
    ) -> Result<T, TurnError> {
        match (self, call) {
            (Self::Recorded(recorder, _), Some(call)) => {
                call.await.inspect(|value| recorder.record_lookup(name, value))
            }
            (Self::Recorded(..), None) => Ok(T::default()),
            (Self::Replayed(replayer, ..), _) => Ok(replayer.take_lookup(name).unwrap_or_default()),
        }
    }

    fn get_real_turn(&self) -> Option<&dyn Turn> {
        if let Self::Recorded(_, turn) = self { Some(&**turn) } else { None }
    }

    fn get_real_routing_api(&self) -> Option<&dyn RoutingApi> {
        self.get_real_turn()?.routing_api()
    }
}

#[async_trait]
impl Turn for InterceptedTurn {
    fn message(&self) -> Arc<Message> {
        match self {
            Self::Recorded(_, turn) => turn.message(),
            Self::Replayed(_, message, _) => message.clone(),
        }
    }

    fn info(&self) -> TurnInfo {
        match self {
            Self::Recorded(_, turn) => get_full_info(&**turn),
            Self::Replayed(.., info) => TurnInfo::clone(info),
        }
    }

    async fn get_history(&self, scope: HistoryScope, limit: usize) -> Result<Vec<Arc<Message>>, TurnError> {
        let name = if scope == HistoryScope::All { "history" } else { "unseenHistory" };
        self.run_lookup(name, self.get_real_turn().map(|turn| turn.get_history(scope, limit))).await
    }

    async fn load_state(&self) -> Result<Option<String>, TurnError> {
        self.run_lookup("savedState", self.get_real_turn().map(|turn| turn.load_state())).await
    }

    fn save_state(&self, state: String) -> Result<(), TurnError> {
        self.emit_output(Event::Save(state.clone()), |turn| turn.save_state(state))
    }

    fn append_text(&self, delta: &str) -> Result<(), TurnError> {
        self.emit_output(Event::Text(delta.into()), |turn| turn.append_text(delta))
    }

    fn append_artifact(&self, name: &str, parts: Vec<Part>, last: bool) -> Result<(), TurnError> {
        let event = Event::Artifact { name: name.into(), parts: parts.clone(), last };
        self.emit_output(event, |turn| turn.append_artifact(name, parts, last))
    }

    fn report_progress(&self, text: &str) -> Result<(), TurnError> {
        self.emit_output(Event::Progress(text.into()), |turn| turn.report_progress(text))
    }

    fn emit_trace(&self, trace: Trace) -> Result<(), TurnError> {
        self.emit_output(Event::Trace(trace.clone()), |turn| turn.emit_trace(trace))
    }

    fn set_final_message(&self, parts: Vec<Part>, metadata: Option<Json>) -> Result<(), TurnError> {
        let event = Event::Conclude { parts: parts.clone(), metadata: metadata.clone() };
        self.emit_output(event, |turn| turn.set_final_message(parts, metadata))
    }

    fn send_reply(&self, parts: Vec<Part>) -> Result<(), TurnError> {
        self.emit_output(Event::Reply(parts.clone()), |turn| turn.send_reply(parts))
    }

    fn record_usage(&self, usage: Usage) {
        match self {
            Self::Recorded(recorder, turn) => {
                recorder.record(Event::Usage(usage.clone()));
                turn.record_usage(usage);
            }
            Self::Replayed(replayer, ..) => drop(replayer.check_event(&Event::Usage(usage))),
        }
    }

    fn get_approvals(&self) -> Option<&dyn Approvals> {
        self.get_real_turn()?.get_approvals()
    }

    async fn request_input(&self, interaction: Interaction) -> Result<Box<dyn PendingInput>, TurnError> {
        Ok(match self {
            Self::Recorded(recorder, turn) => {
                let id = recorder.allocate_id();
                let event = Event::Ask(id, interaction.clone());
                let inner = record_output(recorder, event, turn.request_input(interaction).await)?;
                Box::new(RecordedInput { id, recorder: recorder.clone(), inner, answered: OnceLock::new() })
            }
            Self::Replayed(replayer, ..) => {
                let (id, response) = (replayer.allocate_id(), OnceLock::new());
                check_output(replayer, &Event::Ask(id, interaction))?;
                if replayer.is_contract_check {
                    response.get_or_init(|| InputResponse { accepted: false, message: Arc::default() });
                }
                Box::new(ReplayedInput { id, replayer: replayer.clone(), response })
            }
        })
    }

    fn enable_graceful_cancel(&self) {
        match self {
            Self::Recorded(_, turn) => turn.enable_graceful_cancel(),
            Self::Replayed(replayer, ..) => replayer.with_state(|state| state.has_graceful_cancel = true),
        }
    }

    async fn wait_for_cancel(&self) {
        match self {
            Self::Recorded(recorder, turn) => {
                turn.wait_for_cancel().await;
                recorder.record_once(Event::Cancel);
            }
            Self::Replayed(replayer, ..) => {
                replayer.wait_until(|state| state.is_canceled.then_some(())).await
            }
        }
    }

    async fn delegate(&self, backend: &str, overrides: Overrides) -> Result<Delegated, TurnError> {
        const LOOKUP_NAME: &str = "delegated";
        let event = Event::Delegate(backend.into(), overrides.clone());
        match self {
            Self::Recorded(recorder, turn) => {
                let result = turn.delegate(backend, overrides).await;
                recorder.record_call(event, result.as_ref().err());
                result.inspect(|delegated| recorder.record_lookup(LOOKUP_NAME, delegated))
            }
            Self::Replayed(replayer, ..) => {
                replayer.mark_used(Permission::Backend(backend.into()));
                replayer.check_event(&event).map(|()| replayer.take_lookup(LOOKUP_NAME).unwrap_or_default())
            }
        }
    }

    fn routing_api(&self) -> Option<&dyn RoutingApi> {
        match self {
            Self::Recorded(_, turn) if turn.routing_api().is_none() => None,
            _ => Some(self),
        }
    }
}

#[async_trait]
impl RoutingApi for InterceptedTurn {
    /// Reports are forwarded and not recorded.
    fn submit_report(&self, report: Report) -> Result<(), TurnError> {
        self.get_real_routing_api().map_or(Ok(()), |api| api.submit_report(report))
    }

    async fn list_candidates(
        &self,
        request: CandidateRequest,
        allowlist: BackendAllowlist<'_>,
    ) -> Result<CandidateList, TurnError> {
        self.run_lookup(
            "lineup",
            self.get_real_routing_api().map(|api| api.list_candidates(request, allowlist)),
        )
        .await
    }

    async fn run_query(&self, query: Query, allowlist: BackendAllowlist<'_>) -> Result<String, TurnError> {
        self.run_lookup("query", self.get_real_routing_api().map(|api| api.run_query(query, allowlist))).await
    }

    fn runs_programs(&self, backend: &str) -> bool {
        self.get_real_routing_api().is_some_and(|api| api.runs_programs(backend))
    }
}

struct RecordedInput {
    id: ResourceId,
    recorder: Arc<Recorder>,
    inner: Box<dyn PendingInput>,
    answered: OnceLock<()>,
}

#[async_trait]
impl PendingInput for RecordedInput {
    async fn wait_for_response(&self) {
        self.inner.wait_for_response().await;
    }

    fn get_response(&self) -> Option<Result<InputResponse, TurnError>> {
        let result = self.inner.get_response()?;
        match result.clone() {
            Ok(InputResponse { accepted, message }) => {
                self.answered
                    .get_or_init(|| self.recorder.record(Event::Answer { id: self.id, accepted, message }));
            }
            Err(_) => self.recorder.record_once(Event::Cancel),
        }
        Some(result)
    }
}

impl Drop for RecordedInput {
    fn drop(&mut self) {
        if self.answered.get().is_none() {
            self.recorder.record(Event::Withdraw(self.id));
        }
    }
}

struct ReplayedInput {
    id: ResourceId,
    replayer: Arc<Replayer>,
    response: OnceLock<InputResponse>,
}

impl ReplayedInput {
    fn is_answered_by(&self, event: &Event) -> bool {
        matches!(event, Event::Answer { id, .. } if *id == self.id)
    }
}

#[async_trait]
impl PendingInput for ReplayedInput {
    async fn wait_for_response(&self) {
        let is_ready = |state: &ReplayState| {
            self.response.get().is_some()
                || state.is_canceled
                || state.find_due(|event| self.is_answered_by(event)).is_some()
        };
        self.replayer.wait_until(|state| is_ready(state).then_some(())).await;
    }

    fn get_response(&self) -> Option<Result<InputResponse, TurnError>> {
        self.replayer.with_state(|state| {
            if let Some(Event::Answer { accepted, message, .. }) =
                state.take_due(|event| self.is_answered_by(event))
            {
                self.response.get_or_init(|| InputResponse { accepted, message });
            }
            self.response
                .get()
                .cloned()
                .map(Ok)
                .or_else(|| state.is_canceled.then(|| Err(build_canceled_error())))
        })
    }
}

impl Drop for ReplayedInput {
    fn drop(&mut self) {
        if self.response.get().is_none() {
            self.replayer.check_event(&Event::Withdraw(self.id)).ok();
        }
    }
}
