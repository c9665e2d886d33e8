//! Executes one tool call, from its arguments to the result for the model. Every error is a message for the model.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_contract::Interaction;
use a2a_host_domain::{Caller, Content, Json, Message, Part, SendRequest, TaskState, Text, new_id};
use a2a_host_engine::build_call_chain_metadata;
use a2a_host_protocol::client::{CallError, TaskReport};
use a2a_host_runtime::MAX_DOCUMENT_TOKENS;
use a2a_host_telemetry::ClientSpan;
use rmcp::model::{CallToolResult, JsonObject};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::catalog::TaskTool;
use super::peer::{LOCAL_PEER_NAME, Peer, PeerRequest};
use super::remote_task::RemoteTask;
use super::server::{ActiveTurn, SubAgentServer};
use super::tool_result::SignedReport;

pub const ABORTED_MESSAGE: &str = "The call was ended.";
/// The poll interval is a tenth of the time spent waiting so far, within these bounds.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long a peer may be unreachable, as during a restart, or keep reporting a pause that was already answered.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Arguments {
    #[serde(default)]
    message: String,
    data: Option<JsonObject>,
    session_id: Option<String>,
    task_id: Option<String>,
}

pub struct ToolCall {
    pub server: Arc<SubAgentServer>,
    pub parent: ActiveTurn,
    /// Canceled when nothing waits for the result any more.
    pub aborted: CancellationToken,
}

impl ToolCall {
    pub async fn run(
        &self,
        tool_name: &str,
        arguments: Option<JsonObject>,
    ) -> Result<CallToolResult, String> {
        let mut arguments = Arguments::deserialize(Value::from(arguments.unwrap_or_default()))
            .map_err(|error| format!("The arguments are wrong: {error}"))?;
        // Some models pass an empty value for every optional argument.
        arguments.session_id.take_if(|id| id.is_empty());
        arguments.task_id.take_if(|id| id.is_empty());
        arguments.data.take_if(|data| data.is_empty());

        let task_tool = TaskTool::from_name(tool_name);
        let (peer, report) = match task_tool {
            Some(tool) => self.run_task_tool(tool, &arguments.task_id.unwrap_or_default()).await?,
            None => self.run_message_tool(tool_name, arguments).await?,
        };
        let sign = |id: &Option<Text>| id.as_ref().map(|id| self.sign_id(&peer, id));
        let report =
            SignedReport { task_id: sign(&report.task_id), session_id: sign(&report.context_id), report };
        Ok(match task_tool {
            Some(TaskTool::Status | TaskTool::Cancel) => report.to_status_result(),
            Some(TaskTool::Result) | None => {
                report.to_full_result(self.server.sub_agents.settings.options.response_mode)
            }
        })
    }

    async fn run_task_tool(&self, tool: TaskTool, signed_id: &str) -> Result<(Peer, TaskReport), String> {
        let (peer, task_id) = self.verify_id("taskId", signed_id)?;
        let request = if tool == TaskTool::Cancel {
            PeerRequest::CancelTask(&task_id)
        } else {
            PeerRequest::GetTask(&task_id)
        };
        let mut report = self.send_request(&peer, request).await?;
        if tool == TaskTool::Result {
            report = self.wait_for_task(&peer, report, None).await?;
        }
        Ok((peer, report))
    }

    async fn run_message_tool(
        &self,
        tool_name: &str,
        arguments: Arguments,
    ) -> Result<(Peer, TaskReport), String> {
        let (server, parent) = (&self.server, &self.parent.header);
        if server.catalog.lock().get_target(tool_name).is_none() {
            server.refresh_catalog().await;
        }
        let target = server
            .catalog
            .lock()
            .get_target(tool_name)
            .ok_or_else(|| format!("There is no tool {tool_name}."))?;
        let peer = self.find_peer(&target.peer).ok_or("This agent is no longer configured.")?;
        let verify_peer_id = |argument: &str, signed: &Option<String>| match signed
            .as_ref()
            .map(|id| self.verify_id(argument, id))
            .transpose()?
        {
            Some((owner, _)) if owner.name() != peer.name() => {
                Err(format!("This {argument} is another agent's."))
            }
            verified => Ok(verified.map(|(_, id)| id)),
        };
        let mut parts =
            Vec::from_iter(Some(&arguments.message).filter(|text| !text.is_empty()).map(Part::text));
        parts.extend(arguments.data.as_ref().map(build_data_part).transpose()?);
        if parts.is_empty() {
            return Err("The argument `message` is required.".into());
        }

        let mut reservation = None;
        let (first_report, answered_pause) =
            if let Some(task_id) = verify_peer_id("taskId", &arguments.task_id)? {
                self.resume_task(&peer, &task_id, parts).await?
            } else {
                let context_id = verify_peer_id("sessionId", &arguments.session_id)?;
                self.check_conversation_idle(&peer, &context_id).await?;
                reservation = Some(server.remote_tasks.reserve(parent.id).await?);
                let mut metadata = build_call_chain_metadata(parent)?;
                metadata.extend(target.skill.map(|skill| ("skill".into(), skill.into())));
                let request = SendRequest {
                    context_id,
                    metadata: Json::encode(&metadata).ok(),
                    ..build_send_request(parts)
                };
                (self.send_request(&peer, PeerRequest::SendMessage(request.into())).await?, None)
            };
        let remote_task = server.remote_tasks.insert(&peer, &first_report, parent.id);
        drop(reservation);
        let report = self.wait_for_task(&peer, first_report, answered_pause).await;
        // The model never receives this task's id, so nothing else would cancel the task.
        if report.is_err() || self.aborted.is_cancelled() {
            remote_task.iter().for_each(RemoteTask::cancel_in_background);
        }
        Ok((peer, report?))
    }

    /// Sends `parts` to a paused task, unless the task requests permission, which a model cannot give.
    /// Returns the task's latest report, and the pause if it was answered.
    async fn resume_task(
        &self,
        peer: &Peer,
        task_id: &str,
        mut parts: Vec<Part>,
    ) -> Result<(TaskReport, Option<TaskReport>), String> {
        let pause = self.send_request(peer, PeerRequest::GetTask(task_id)).await?;
        if !pause.state.is_paused() {
            return Err(format!(
                "This task is {}, and waits for no answer. Leave taskId out.",
                pause.state_name()
            ));
        }
        match find_input_request(&pause)? {
            Some(request) if is_permission_request(&request) => return Ok((pause, None)),
            // Without the id, a late "yes" could approve a permission request that was made in the meantime.
            Some(request) => {
                parts.push(build_data_part(&json!({ "interactionId": request["interactionId"] }))?)
            }
            None => {}
        }
        Ok((self.send_answer(peer, &pause, parts).await?, Some(pause)))
    }

    /// Polls until the task ends, has a question for the model, or exceeds `syncBudgetMs`.
    async fn wait_for_task(
        &self,
        peer: &Peer,
        mut report: TaskReport,
        mut answered_pause: Option<TaskReport>,
    ) -> Result<TaskReport, String> {
        let Some(task_id) = report.task_id.clone() else { return Ok(report) };
        let timeout = Duration::from_millis(self.server.sub_agents.settings.options.sync_budget_ms);
        let timeout = if timeout.is_zero() { Duration::MAX } else { timeout };
        let (mut start, mut last_success) = (Instant::now(), Instant::now());
        loop {
            let is_same_pause =
                |pause: &TaskReport| report.state.is_paused() && pause.message == report.message;
            if answered_pause.as_ref().is_some_and(is_same_pause) && start.elapsed() < RETRY_TIMEOUT {
                report.state = TaskState::Working;
            } else if let Some(request) = find_input_request(&report)?.filter(is_permission_request) {
                let decision = self.forward_permission_request(peer, request).await?;
                let next = self.send_answer(peer, &report, decision).await?;
                (answered_pause, start) = (Some(std::mem::replace(&mut report, next)), Instant::now());
                continue;
            }
            if report.state.is_terminal_or_paused() || start.elapsed() >= timeout {
                return Ok(report);
            }
            let interval = (start.elapsed() / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
            let poll = async {
                sleep(interval.min(timeout.saturating_sub(start.elapsed()))).await;
                peer.send_request(PeerRequest::GetTask(&task_id)).await
            };
            match self.aborted.run_until_cancelled(poll).await.ok_or(ABORTED_MESSAGE)? {
                Ok(next) => {
                    self.server.remote_tasks.remove_if_finished(peer, &next);
                    (report, last_success) = (next, Instant::now());
                }
                Err(error) if error.is_retryable() && last_success.elapsed() < RETRY_TIMEOUT => {}
                Err(error) => return Err(format_call_error(peer, &error)),
            }
        }
    }

    /// A model may not approve a tool, so a sub-agent's request goes to whoever approves this agent's tools.
    async fn forward_permission_request(&self, peer: &Peer, mut request: Value) -> Result<Vec<Part>, String> {
        let (id, interaction) = (request["interactionId"].take(), &request["interaction"]);
        let permission = Interaction::Permission {
            tool: format!("{}/{}", peer.name(), interaction["tool"].as_str().unwrap_or("tool")),
            input: interaction.get("input").unwrap_or(interaction).clone(),
        };
        let pending = self.parent.turn.request_input(permission).await.map_err(|error| error.message)?;
        self.aborted.run_until_cancelled(pending.wait_for_response()).await;
        let response = pending.get_response().ok_or(ABORTED_MESSAGE)?.map_err(|error| error.message)?;
        if response.accepted {
            return Ok(vec![build_data_part(&json!({ "interactionId": id, "optionId": "allow" }))?]);
        }
        let reason = Some(response.message.to_text()).filter(|reason| !reason.is_empty()).map(Part::text);
        Ok(reason
            .into_iter()
            .chain([build_data_part(&json!({ "interactionId": id, "declined": true }))?])
            .collect())
    }

    async fn send_answer(
        &self,
        peer: &Peer,
        pause: &TaskReport,
        parts: Vec<Part>,
    ) -> Result<TaskReport, String> {
        let (task_id, context_id) = (pause.task_id.clone(), pause.context_id.clone());
        let request = SendRequest { task_id, context_id, ..build_send_request(parts) };
        self.send_request(peer, PeerRequest::SendMessage(request.into())).await
    }

    async fn check_conversation_idle(&self, peer: &Peer, context_id: &Option<Text>) -> Result<(), String> {
        let latest = context_id.as_ref().and_then(|id| self.server.remote_tasks.find_latest_task(peer, id));
        let Some(task_id) = latest else { return Ok(()) };
        match self.send_request(peer, PeerRequest::GetTask(&task_id)).await {
            Ok(report) if !report.state.is_terminal() => Err(format!(
                "SESSION_TASK_RUNNING: this conversation's last task is still {}. Wait for it, answer it or \
                 cancel it. taskId: {}",
                report.state_name(),
                self.sign_id(peer, &task_id)
            )),
            _ => Ok(()),
        }
    }

    async fn send_request(&self, peer: &Peer, mut request: PeerRequest<'_>) -> Result<TaskReport, String> {
        let span = self.start_span(peer, &mut request);
        let result = peer.send_request(request).await;
        match (span, &result) {
            (Some(mut span), Ok(report)) => report.task_id.iter().for_each(|id| span.set_task_id(id)),
            (Some(mut span), Err(CallError::ErrorResponse { code, .. })) => {
                span.set_error(code.map(|code| code.to_string()))
            }
            (Some(mut span), Err(_)) => span.set_error(None),
            (None, _) => {}
        }
        let report = result.map_err(|error| format_call_error(peer, &error))?;
        self.server.remote_tasks.remove_if_finished(peer, &report);
        Ok(report)
    }

    /// Only a message gets a span, because the polls that follow would flood the trace.
    fn start_span(&self, peer: &Peer, request: &mut PeerRequest<'_>) -> Option<ClientSpan> {
        let PeerRequest::SendMessage(request) = request else { return None };
        let parent_context = self.parent.turn.trace_context()?;
        let engine = self.server.engine.upgrade()?;
        let span =
            engine.get_traces()?.start_send_message_span(&parent_context, peer.display_name(), request);
        request.trace = Some(Box::new(span.context()));
        Some(span)
    }

    fn sign_id(&self, peer: &Peer, id: &str) -> String {
        self.server.signer.sign(&self.parent.header, peer.name(), id)
    }

    fn verify_id(&self, argument: &str, signed: &str) -> Result<(Peer, Text), String> {
        let verified = self.server.signer.verify(&self.parent.header, signed.trim());
        verified.and_then(|(peer, id)| Some((self.find_peer(peer)?, id.into()))).ok_or_else(|| {
            format!("This {argument} was not given to this conversation. Copy it whole from a result.")
        })
    }

    fn find_peer(&self, name: &str) -> Option<Peer> {
        if name == LOCAL_PEER_NAME {
            let caller = Caller { name: self.parent.header.caller.clone(), operator: false };
            return Some(Peer::Local(self.server.engine.clone(), caller));
        }
        self.server
            .sub_agents
            .remotes
            .iter()
            .find(|remote| remote.settings.name == name)
            .cloned()
            .map(Peer::Remote)
    }
}

fn build_send_request(parts: Vec<Part>) -> SendRequest {
    let message = Message { id: new_id(), parts, ..Message::default() };
    SendRequest { message, return_immediately: true, ..SendRequest::default() }
}

fn build_data_part(data: &impl serde::Serialize) -> Result<Part, String> {
    Json::encode(data).map(|data| Part::new(Content::Data(data))).map_err(|error| error.to_string())
}

/// Finds the data part that describes what a paused task is waiting for.
fn find_input_request(report: &TaskReport) -> Result<Option<Value>, String> {
    let parts = report.message.iter().filter(|_| report.state.is_paused()).flat_map(|message| &message.parts);
    parts.filter_map(|part| parse_input_request(part).transpose()).next().transpose()
}

/// An oversized request is an error instead of None, so that the model cannot answer a permission request.
fn parse_input_request(part: &Part) -> Result<Option<Value>, String> {
    match &part.content {
        Content::Data(data)
            if data.get_member("interaction").is_some_and(|member| member.starts_with('{')) =>
        {
            if data.tokens().nth(MAX_DOCUMENT_TOKENS).is_some() {
                return Err(format!(
                    "The agent's input request has more than {MAX_DOCUMENT_TOKENS} JSON tokens."
                ));
            }
            Ok(data.decode().ok())
        }
        _ => Ok(None),
    }
}

fn is_permission_request(request: &Value) -> bool {
    request["interaction"]["kind"] == "permission"
}

fn format_call_error(peer: &Peer, error: &CallError) -> String {
    format!("The call to {} failed: {error}", peer.display_name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_request_with_too_many_tokens_is_rejected() {
        let parse = |length| {
            parse_input_request(
                &build_data_part(&json!({ "interaction": { "input": vec![0; length] } })).unwrap(),
            )
        };
        assert!(parse(1000).unwrap().is_some());
        assert!(parse(MAX_DOCUMENT_TOKENS).is_err());
    }
}
