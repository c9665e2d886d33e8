//! Runs one prompt until its result arrives.

use a2a_host_sdk::coding::{Asks, BARE_REFUSAL, Decision, Ending, INTERRUPT_PATIENCE};
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::rpc::{Event, Incoming};
use a2a_host_sdk::{Error, ErrorKind, Interaction, Part, Result, Timer, Turn};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::output::Output;

/// A request from the agent that is waiting for the caller.
struct PendingRequest {
    id: Value,
    /// The parameters of a permission request. None for a question.
    permission: Option<Value>,
}

pub struct Exchange<'a> {
    connection: &'a mut Connection,
    turn: &'a Turn<'a>,
    session: &'a str,
    output: Output<'a>,
    asks: Asks<PendingRequest>,
    pending_permission_ids: Vec<Value>,
    /// Denial reasons to send to the model as a follow-up prompt.
    unsent_denial_reasons: Vec<String>,
    has_started: bool,
}

impl<'a> Exchange<'a> {
    pub fn new(connection: &'a mut Connection, turn: &'a Turn, session: &'a str) -> Self {
        let (output, asks) = (Output::new(turn), Asks::default());
        Self {
            connection,
            turn,
            session,
            output,
            asks,
            pending_permission_ids: Vec::new(),
            unsent_denial_reasons: Vec::new(),
            has_started: false,
        }
    }

    pub fn run(mut self, mut blocks: Vec<Value>) -> Result<Ending> {
        loop {
            let params = json!({ "sessionId": self.session, "prompt": blocks });
            let id = self.connection.rpc.request("session/prompt", params);
            let result = match self.read_until_result(id) {
                Ok(Ok(result)) => result,
                Ok(Err(error)) => {
                    self.connection.usage.record_result(self.turn, &Value::Null, self.connection.habits);
                    return Ok(Ending::Finished(Err(self.connection.classify_error(error))));
                }
                Err(error) if error.kind == ErrorKind::Stopped => {
                    self.cancel(id);
                    return Err(error);
                }
                Err(error) if self.has_started => return Err(error),
                Err(error) => return Ok(Ending::NeverBegan(error)),
            };
            self.connection.usage.record_result(self.turn, &result, self.connection.habits);
            if self.unsent_denial_reasons.is_empty() {
                return Ok(Ending::Finished(self.finish(&result)));
            }
            blocks = self
                .unsent_denial_reasons
                .drain(..)
                .map(|text| json!({ "type": "text", "text": text }))
                .collect();
        }
    }

    fn read_until_result(&mut self, prompt_id: u64) -> Result<Result<Value>> {
        loop {
            let incoming = match self.connection.rpc.next(self.turn, &mut self.asks)? {
                Event::Incoming(incoming) => incoming,
                Event::Settled(pending, decision) => {
                    self.send_decision(&pending, decision);
                    continue;
                }
            };
            if !std::mem::replace(&mut self.has_started, true) {
                self.turn.save_state(self.session)?;
            }
            match incoming {
                Incoming::Response { id, result } if id == prompt_id => {
                    self.output.end_blocks()?;
                    return Ok(result);
                }
                Incoming::Response { .. } => {}
                Incoming::Request { id, method, params } => self.handle_request(id, &method, params)?,
                Incoming::Notification { method, params } => {
                    self.connection.usage.handle_notification(self.turn, &method, &params);
                    if method == "session/update" && params["sessionId"] == self.session {
                        self.output.handle_update(&params["update"])?;
                    }
                }
            }
        }
    }

    fn handle_request(&mut self, id: Value, method: &str, mut params: Value) -> Result<()> {
        match method {
            "session/request_permission" => {
                let (tool, input) = self.output.start_requested_tool(&params["toolCall"])?;
                params["tool"] = json!(tool);
                self.pending_permission_ids.push(id.clone());
                let pending = PendingRequest { id, permission: Some(params) };
                self.asks.ask(self.turn, Interaction::Permission { tool, input }, pending)
            }
            "_a2a/ask" => {
                let prompts = serde_json::from_value(params["prompts"].take())?;
                self.asks.ask(
                    self.turn,
                    Interaction::Question { prompts },
                    PendingRequest { id, permission: None },
                )
            }
            _ => {
                self.connection.rpc.refuse(&id);
                Ok(())
            }
        }
    }

    /// An approval covers one call, so the `allow_always` option is never selected.
    fn send_decision(&mut self, pending: &PendingRequest, decision: Decision) {
        self.pending_permission_ids.retain(|id| *id != pending.id);
        let request = pending.permission.as_ref().unwrap_or(&Value::Null);
        let select_option =
            |kind: &str| match request["options"].items().iter().find(|option| option["kind"] == kind) {
                Some(option) => json!({ "outcome": "selected", "optionId": option["optionId"] }),
                None => json!({ "outcome": "cancelled" }),
            };
        let result = match decision {
            Decision::Allowed => json!({ "outcome": select_option("allow_once") }),
            Decision::Answered(answers) => json!({ "answers": answers }),
            Decision::Refused(reason) if request.is_null() => json!({ "refusal": reason }),
            Decision::Refused(reason) => {
                if !self.connection.habits.hears_reasons && reason != BARE_REFUSAL {
                    self.unsent_denial_reasons
                        .push(format!("About your call of {}: {reason}", request["tool"].text()));
                }
                json!({ "outcome": select_option("reject_once"), "_meta": { "reason": reason } })
            }
        };
        self.connection.rpc.respond(&pending.id, result);
    }

    fn finish(&self, result: &Value) -> Result<()> {
        let (name, data) = (&self.connection.name, &result["_meta"]["data"]);
        if !data.is_null() {
            self.turn.artifact("response", &[Part::data(data)?], false)?;
        }
        match result["stopReason"].text() {
            "end_turn" => Ok(()),
            "max_tokens" | "max_turn_requests" => self.turn.conclude(
                &[Part::text(format!("{name} stopped at a limit on tokens or model calls."))],
                Some(&json!({ "truncated": true })),
            ),
            "refusal" => Err(Error::rejected("the model declined to answer")),
            reason => Err(Error::unavailable(format!("{name} ended its turn early: {reason}"))),
        }
    }

    /// Cancels the prompt, and waits for the agent to end the turn in its session and report the usage.
    fn cancel(&mut self, prompt_id: u64) {
        let Connection { rpc, usage, habits, .. } = &mut *self.connection;
        rpc.notify("session/cancel", json!({ "sessionId": self.session }));
        for id in &self.pending_permission_ids {
            rpc.respond(id, json!({ "outcome": { "outcome": "cancelled" } }));
        }
        let deadline = Timer::after(INTERRUPT_PATIENCE);
        while let Some(incoming) = rpc.next_until(&deadline) {
            match incoming {
                Incoming::Response { id, result } if id == prompt_id => {
                    return usage.record_result(self.turn, &result.unwrap_or_default(), *habits);
                }
                Incoming::Notification { method, params } => {
                    usage.handle_notification(self.turn, &method, &params)
                }
                _ => {}
            }
        }
    }
}
