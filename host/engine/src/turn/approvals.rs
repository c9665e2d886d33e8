//! A turn's input requests, which are answered by a rule, by an earlier `always`, or by the caller.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use a2a_host_approval::{Requirement, Scope, Script, is_inside_workspace};
use a2a_host_domain::approvals::{Approvals, BLOCKED_ORIGINS_ARTIFACT, OriginRequest, WorkspacePaths};
use a2a_host_domain::contract::Interaction;
use a2a_host_domain::contract::tool_call::{NETWORK_TOOL, list_file_changes};
use a2a_host_domain::executor::{InputResponse, PendingInput, Turn, TurnError};
use a2a_host_domain::{Json, JsonError, Part};
use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::auto_response::{AutoResponse, RuleOutcome};
use super::{TaskTurn, create_internal_error, create_stopped_error};
use crate::error::report_turn_read_error;
use crate::task::{
    InputRequest, InputRequestPayload, LiveTask, MAX_ORIGINS, TaskData, get_approval_key, mask_json,
};

/// The `rule` of the trace for a call that an earlier `always` covers.
const ALWAYS_RULE: &str = "always";

enum Resolution {
    Automatic(AutoResponse),
    /// With the scopes that `always` would approve.
    AskCaller(Vec<Scope>),
}

impl TaskTurn {
    pub(super) async fn open_input_request(
        &self,
        interaction: Interaction,
    ) -> Result<Box<dyn PendingInput>, TurnError> {
        let scopes = match self.resolve_request(&interaction).await? {
            Resolution::Automatic(auto_response) => {
                self.emit_trace_events(|tracer, data| {
                    auto_response.record_trace(tracer, data, &interaction)
                })?;
                return Ok(Box::new(auto_response));
            }
            Resolution::AskCaller(scopes) => scopes,
        };
        let input_request = self.pause_task(&interaction, scopes, TaskData::enqueue_input_request)?;
        Ok(Box::new(OpenInputRequest { task: self.context.task.clone(), input_request }))
    }

    async fn resolve_request(&self, interaction: &Interaction) -> Result<Resolution, TurnError> {
        let (settings, header) = (&self.context.snapshot.settings, &self.context.task.header);
        let mut scopes = Vec::new();
        match (AutoResponse::apply_rules(interaction, settings), interaction) {
            (RuleOutcome::Decided(auto_response), _) => return Ok(Resolution::Automatic(auto_response)),
            (RuleOutcome::Undecided(script), Interaction::Permission { tool, input }) => {
                if let Some(auto_response) = AutoResponse::allow_in_context_build(tool, settings, header) {
                    return Ok(Resolution::Automatic(auto_response));
                }
                if let Some(requirements) = self.list_requirements(tool, input, script) {
                    let unmet = self.filter_unmet(requirements).await?;
                    if unmet.is_empty() {
                        return Ok(Resolution::Automatic(AutoResponse::allow(ALWAYS_RULE)));
                    }
                    scopes = self.list_proposed_scopes(unmet).unwrap_or_default();
                }
            }
            _ => {}
        }
        Ok(AutoResponse::decline_if_non_interactive(interaction, settings, header)
            .map_or(Resolution::AskCaller(scopes), Resolution::Automatic))
    }

    /// None if no stored approval can cover the call.
    fn list_requirements(
        &self,
        tool: &str,
        input: &Value,
        script: Option<Script>,
    ) -> Option<Vec<Requirement>> {
        if let Some(script) = script {
            return script.list_requirements();
        }
        let (WorkspacePaths { visible, on_host }, changes) =
            (&**self.workspace_paths.get()?, list_file_changes(tool, input));
        let is_inside = changes.iter().all(|change| is_inside_workspace(&change.path, visible, on_host));
        (is_inside && !changes.is_empty())
            .then(|| vec![Scope::Edits { directory: visible.to_string_lossy().into() }.into()])
    }

    async fn filter_unmet(&self, requirements: Vec<Requirement>) -> Result<Vec<Requirement>, TurnError> {
        let mut unmet = Vec::new();
        for requirement in requirements {
            if !self.is_any_approved(&requirement.covering).await? {
                unmet.push(requirement);
            }
        }
        Ok(unmet)
    }

    /// Reads only the store, because a response takes effect once it is stored.
    async fn is_any_approved(&self, scopes: &[Scope]) -> Result<bool, TurnError> {
        for key in scopes.iter().filter_map(get_approval_key) {
            if self.load_plugin_state(key).await.map_err(report_turn_read_error)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// None unless each requirement proposes a scope that can be stored and shown.
    fn list_proposed_scopes(&self, unmet: Vec<Requirement>) -> Option<Vec<Scope>> {
        let mut scopes = Vec::new();
        for requirement in unmet {
            let scope = requirement.proposed?;
            get_approval_key(&scope).filter(|key| self.secrets().mask(key) == key.as_str())?;
            if !scopes.contains(&scope) {
                scopes.push(scope);
            }
        }
        Some(scopes)
    }

    fn mask_interaction(&self, interaction: &Interaction) -> Result<Interaction, JsonError> {
        let mut json = Json::encode(interaction)?;
        mask_json(self.secrets(), &mut json);
        Ok(json.decode()?)
    }

    /// `enqueue` adds the request to the task.
    fn pause_task<T>(
        &self,
        interaction: &Interaction,
        scopes: Vec<Scope>,
        enqueue: impl FnOnce(&mut TaskData, InputRequest) -> T,
    ) -> Result<T, TurnError> {
        let input_request = self
            .mask_interaction(interaction)
            .and_then(|it| InputRequest::new(InputRequestPayload::new(it, scopes)))
            .map_err(create_internal_error)?;
        let result = self.emit_output(input_request.size(), |data| {
            // Buffered text would be lost if the host restarted during the pause.
            data.flush_text(self.secrets());
            enqueue(data, input_request)
        })?;
        self.usage.has_requested_input.store(true, Relaxed);
        // `emit_output` notifies only the streams, but a pause concerns every waiter.
        self.context.task.update(|_| ());
        Ok(result)
    }

    /// The task's request for `origin`, or None if the conversation has approved `origin`. An error is the reason
    /// for a denial.
    async fn find_or_request_origin(
        &self,
        origin: &str,
        scope: &Scope,
    ) -> Result<Option<(Arc<InputRequest>, Instant)>, String> {
        let (settings, task) = (&self.context.snapshot.settings, &self.context.task);
        let interaction =
            Interaction::Permission { tool: NETWORK_TOOL.into(), input: json!({ "origin": origin }) };
        if let RuleOutcome::Decided(auto_response) = AutoResponse::apply_rules(&interaction, settings) {
            return Err(auto_response.response.message.to_text());
        }
        let existing = task.lock().inputs.origins.find_request(scope);
        if existing.is_some() {
            return Ok(existing);
        }
        if self.is_any_approved(std::slice::from_ref(scope)).await.map_err(|error| error.message)? {
            return Ok(None);
        }
        if let Some(auto_response) =
            AutoResponse::decline_if_non_interactive(&interaction, settings, &task.header)
        {
            return Err(auto_response.response.message.to_text());
        }
        let hold_duration = Duration::from_millis(settings.interactions.origin_hold_ms);
        let enqueue =
            |data: &mut TaskData, input_request| data.enqueue_origin_request(input_request, hold_duration);
        match self.pause_task(&interaction, vec![scope.clone()], enqueue).map_err(|error| error.message)? {
            None => Err(format!("This task has already asked about {MAX_ORIGINS} origins.")),
            found => Ok(found),
        }
    }

    /// Reports each blocked origin to the caller once, and returns the same text for the child process.
    fn report_blocked_origin(&self, request: OriginRequest<'_>, reason: &str) -> String {
        let OriginRequest { origin, grant_advice, .. } = request;
        let text = format!("{origin} is not a granted origin. {reason} {grant_advice}");
        if self.context.task.lock().inputs.origins.mark_reported(origin) {
            // This fails only if the task has stopped.
            self.append_artifact(BLOCKED_ORIGINS_ARTIFACT, vec![Part::text(&text)], true).ok();
        }
        text
    }
}

#[async_trait]
impl Approvals for TaskTurn {
    fn set_workspace(&self, workspace: Arc<WorkspacePaths>) {
        self.workspace_paths.get_or_init(|| workspace);
    }

    async fn request_origin(&self, request: OriginRequest<'_>) -> Result<(), String> {
        let (origin, task) = (request.origin, &self.context.task);
        if !request.is_public {
            return Err(self.report_blocked_origin(request, "It is not public, so no caller can approve it."));
        }
        let scope = Scope::Origin { backend: self.pool.get_state_key().into(), origin: origin.into() };
        let (input_request, hold_deadline) = match self.find_or_request_origin(origin, &scope).await {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(()),
            Err(reason) => return Err(self.report_blocked_origin(request, &reason)),
        };
        let outcome =
            timeout_at(hold_deadline, task.wait_until(|data| get_outcome(&input_request, data))).await;
        task.lock().inputs.origins.set_needs_retry(&scope, outcome.is_err());
        match outcome {
            Ok(Ok(response)) if response.accepted => Ok(()),
            Ok(Ok(_)) => Err(self.report_blocked_origin(request, "The user refused it.")),
            Ok(Err(error)) => Err(error.message),
            Err(_) => Err(format!(
                "{origin} is not a granted origin. The user has been asked to approve it and has not answered yet. \
                 If you need it, end your turn: you will be resumed with the answer."
            )),
        }
    }
}

fn get_outcome(input_request: &InputRequest, data: &TaskData) -> Option<Result<InputResponse, TurnError>> {
    if !data.lifecycle.is_active() {
        return Some(Err(create_stopped_error()));
    }
    input_request.get_response(&data.log).cloned().map(Ok)
}

struct OpenInputRequest {
    task: Arc<LiveTask>,
    input_request: Arc<InputRequest>,
}

#[async_trait]
impl PendingInput for OpenInputRequest {
    async fn wait_for_response(&self) {
        self.task.wait_until(|data| get_outcome(&self.input_request, data).map(drop)).await;
    }

    fn get_response(&self) -> Option<Result<InputResponse, TurnError>> {
        get_outcome(&self.input_request, &self.task.lock())
    }
}

impl Drop for OpenInputRequest {
    fn drop(&mut self) {
        self.task.update(|data| data.withdraw_input_request(&self.input_request));
    }
}
