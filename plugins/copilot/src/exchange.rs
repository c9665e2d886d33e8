//! Handles a session's events from a prompt until the session is idle.

use a2a_host_sdk::coding::{self, Asks, Decision, INTERRUPT_PATIENCE, Report};
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::rpc::{Event, Incoming, Rpc};
use a2a_host_sdk::{Environment, Error, ErrorKind, Result, Timer, Turn, Usage};
use serde_json::{Value, json};

use crate::permissions::{self, PendingRequest};
use crate::settings::DISPLAY_NAME;

pub struct Exchange<'a> {
    turn: &'a Turn<'a>,
    rpc: &'a mut Rpc,
    session: &'a str,
    environment: &'a Environment,
    report: Report<'a>,
    asks: Asks<PendingRequest>,
    /// The HTTP status of the latest failed model call, which the retry event omits.
    failed_call_status: Option<u64>,
    error: Option<Error>,
    /// The stop reason of the main agent's latest model call.
    stop_reason: String,
}

impl<'a> Exchange<'a> {
    pub fn new(turn: &'a Turn, rpc: &'a mut Rpc, session: &'a str, environment: &'a Environment) -> Self {
        let (report, asks) = (Report::new(turn), Asks::default());
        Self {
            turn,
            rpc,
            session,
            environment,
            report,
            asks,
            failed_call_status: None,
            error: None,
            stop_reason: String::new(),
        }
    }

    /// The inner result is the turn's result. After an outer error, the process cannot be reused.
    pub fn run(mut self) -> Result<Result<()>> {
        let result = self.read_until_idle();
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Stopped) {
            self.abort();
        }
        result.map(|()| self.error.map_or_else(|| self.report.finish(&self.stop_reason), Err))
    }

    fn read_until_idle(&mut self) -> Result<()> {
        loop {
            match self.rpc.next(self.turn, &mut self.asks)? {
                Event::Incoming(Incoming::Notification { method, params }) if method == "session.event" => {
                    let event = &params["event"];
                    self.handle_event(event)?;
                    if is_session_idle(event) {
                        return Ok(());
                    }
                }
                Event::Incoming(Incoming::Request { id, method, params })
                    if method == "userInput.request" =>
                {
                    let (interaction, request) = permissions::parse_question(id, &params);
                    self.asks.ask(self.turn, interaction, request)?;
                }
                Event::Incoming(Incoming::Request { id, .. }) => self.rpc.refuse(&id),
                // If Copilot rejects a permission decision, it keeps waiting for one, so the turn must fail.
                Event::Incoming(Incoming::Response { result, .. }) => drop(result?),
                Event::Incoming(Incoming::Notification { .. }) => {}
                Event::Settled(request, decision) => request.send_decision(self.rpc, self.session, decision),
            }
        }
    }

    fn handle_event(&mut self, event: &Value) -> Result<()> {
        let data = &event["data"];
        // A subagent's text and errors are input for the main agent, and are not part of the answer.
        let is_main_agent = event["agentId"].is_null();
        match event["type"].text() {
            "assistant.message_delta" if is_main_agent => self.report.text(data["deltaContent"].text())?,
            "assistant.message" if is_main_agent => self.report.whole_block(data["content"].text())?,
            "assistant.reasoning" => self.report.thinking(data["content"].text())?,
            "assistant.usage" => {
                self.turn.record_usage(&parse_usage(data));
                // Copilot also calls the model in the background, for example to compact the history.
                if is_main_agent
                    && matches!(
                        data["interactionType"].text(),
                        "" | "conversation-agent" | "conversation-user"
                    )
                {
                    let is_filtered = data["contentFilterTriggered"] == true;
                    self.stop_reason =
                        if is_filtered { "content_filter" } else { data["finishReason"].text() }.into();
                }
            }
            "tool.execution_start" => {
                self.report.tool_start(
                    data["toolCallId"].text(),
                    data["toolName"].text(),
                    data["arguments"].clone(),
                )?;
            }
            "tool.execution_complete" => {
                let is_error = data["success"] != true;
                let result = if is_error { &data["error"]["message"] } else { &data["result"]["content"] };
                self.report.tool_end(data["toolCallId"].text(), result.clone(), is_error)?;
            }
            "permission.requested" => self.handle_permission_request(data)?,
            "permission.completed" => {
                let completed = PendingRequest::Permission { id: data["requestId"].clone() };
                self.asks.withdraw(|request| *request == completed);
            }
            "model.call_failure" => self.failed_call_status = data["statusCode"].as_u64(),
            "assistant.turn_retry" => {
                self.report.end_block();
                self.report.retry(self.failed_call_status.take(), "Retrying.")?;
            }
            "session.error" if is_main_agent => {
                self.error =
                    Some(coding::failure(DISPLAY_NAME, data["statusCode"].as_u64(), data["message"].text()));
            }
            "session.idle" if is_main_agent && data["aborted"] == true => {
                self.error.get_or_insert(coding::failure(DISPLAY_NAME, None, "the turn was interrupted"));
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_permission_request(&mut self, data: &Value) -> Result<()> {
        let (permission, request) =
            (&data["permissionRequest"], PendingRequest::Permission { id: data["requestId"].clone() });
        if permissions::is_auto_approved(permission, self.environment) {
            request.send_decision(self.rpc, self.session, Decision::Allowed);
            return Ok(());
        }
        let tool = self.report.running_tool(permission["toolCallId"].text());
        self.asks.ask(self.turn, permissions::build_interaction(permission, tool), request)
    }

    /// Aborts the turn, and waits for Copilot to end the turn in its session and report the usage.
    fn abort(&mut self) {
        self.rpc.request("session.abort", json!({ "sessionId": self.session }));
        let deadline = Timer::after(INTERRUPT_PATIENCE);
        while let Some(incoming) = self.rpc.next_until(&deadline) {
            let Incoming::Notification { params, .. } = incoming else { continue };
            match &params["event"] {
                event if is_session_idle(event) => break,
                event if event["type"] == "assistant.usage" => {
                    self.turn.record_usage(&parse_usage(&event["data"]))
                }
                _ => {}
            }
        }
    }
}

fn is_session_idle(event: &Value) -> bool {
    event["type"] == "session.idle" && event["agentId"].is_null()
}

/// Ignores `cost`, which is a multiplier for the plan's request quota and not an amount in dollars.
fn parse_usage(data: &Value) -> Usage {
    let mut usage = Usage::of(data["model"].text());
    usage.set_input(
        data["inputTokens"].count(),
        data["cacheReadTokens"].count(),
        data["cacheWriteTokens"].count(),
    );
    usage.set_output(data["outputTokens"].count(), data["reasoningTokens"].count());
    usage
}
