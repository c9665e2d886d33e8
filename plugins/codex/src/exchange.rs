//! Runs one Codex turn until it completes.

use std::collections::BTreeMap;

use a2a_host_sdk::coding::{Asks, Decision, INTERRUPT_PATIENCE, Report};
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::prompt::Input;
use a2a_host_sdk::rpc::{Event, Incoming, Rpc};
use a2a_host_sdk::{ErrorKind, Result, Timer, Turn};
use serde_json::{Value, json};

use crate::approvals::PendingRequest;
use crate::output;
use crate::thread::{Thread, build_user_input};

pub struct Exchange<'a> {
    turn: &'a Turn<'a>,
    rpc: &'a mut Rpc,
    thread: &'a mut Thread,
    turn_id: String,
    report: Report<'a>,
    asks: Asks<PendingRequest>,
    /// The file changes of each edit, by item id. The edit's approval request does not repeat them.
    edits: BTreeMap<String, Value>,
}

impl<'a> Exchange<'a> {
    pub fn new(turn: &'a Turn, rpc: &'a mut Rpc, thread: &'a mut Thread, turn_id: String) -> Self {
        Self {
            turn,
            rpc,
            thread,
            turn_id,
            report: Report::new(turn),
            asks: Asks::default(),
            edits: BTreeMap::new(),
        }
    }

    /// The inner result is the turn's result. After an outer error, the process cannot be reused.
    pub fn run(mut self) -> Result<Result<()>> {
        let completed_turn = self.read_until_completed();
        if completed_turn.as_ref().is_err_and(|error| error.kind == ErrorKind::Stopped) {
            self.interrupt();
        }
        let completed_turn = completed_turn?;
        Ok(if completed_turn["status"] == "completed" {
            Ok(())
        } else {
            Err(output::classify_error(&completed_turn["error"]))
        })
    }

    fn read_until_completed(&mut self) -> Result<Value> {
        loop {
            match self.rpc.next(self.turn, &mut self.asks)? {
                Event::Incoming(Incoming::Notification { method, mut params }) => {
                    if self.is_turn_completed(&method, &params) {
                        return Ok(params["turn"].take());
                    }
                    self.handle_notification(&method, &params)?;
                }
                Event::Incoming(Incoming::Request { id, method, params }) => {
                    let changes = self.edits.get(params["itemId"].text());
                    match PendingRequest::parse(&id, &method, params, changes) {
                        Some((request, interaction)) => self.asks.ask(self.turn, interaction, request)?,
                        None => self.rpc.refuse(&id),
                    }
                }
                Event::Incoming(Incoming::Response { .. }) => {}
                Event::Settled(request, decision) => self.send_decision(&request, decision)?,
            }
        }
    }

    fn is_turn_completed(&self, method: &str, params: &Value) -> bool {
        method == "turn/completed" && params["turn"]["id"] == *self.turn_id
    }

    fn handle_notification(&mut self, method: &str, params: &Value) -> Result<()> {
        let item = &params["item"];
        match method {
            "item/agentMessage/delta" => self.report.text(params["delta"].text())?,
            "item/started" => {
                if item["type"] == "fileChange" {
                    self.edits.insert(item["id"].text().into(), item["changes"].clone());
                }
                output::handle_item_started(&mut self.report, item)?;
            }
            "item/completed" => output::handle_item_completed(&mut self.report, item)?,
            "error" if params["willRetry"] == true => {
                self.report.end_block();
                self.report
                    .retry(output::get_http_status(&params["error"]), params["error"]["message"].text())?;
            }
            "turn/plan/updated" if params["turnId"] == *self.turn_id => {
                self.turn.trace(&a2a_host_sdk::coding::todo_list(&params["plan"]))?
            }
            "serverRequest/resolved" => self.asks.withdraw(|request| request.id == params["requestId"]),
            _ => self.record_usage(method, params),
        }
        Ok(())
    }

    /// Skips duplicates: Codex repeats the latest count on resume, and at other times without a model call.
    fn record_usage(&mut self, method: &str, params: &Value) {
        if method != "thread/tokenUsage/updated" {
            return;
        }
        let usage = &params["tokenUsage"];
        let total = usage["total"]["totalTokens"].count();
        if std::mem::replace(&mut self.thread.total_tokens, total) != total
            && params["turnId"] == *self.turn_id
        {
            self.turn.record_usage(&output::parse_usage(&self.thread.model, &usage["last"]));
        }
    }

    fn send_decision(&mut self, request: &PendingRequest, decision: Decision) -> Result<()> {
        // A denial cannot include a reason, so the reason is first added to the turn as a user message.
        if let Decision::Refused(reason) = &decision {
            let steer = json!({
                "threadId": self.thread.id,
                "expectedTurnId": self.turn_id,
                "input": [build_user_input(Input::Text(reason.clone()))],
            });
            // The denial must be sent even if the turn accepts no more input.
            if let Err(error) = self.rpc.call(self.turn, "turn/steer", steer)
                && error.kind == ErrorKind::Stopped
            {
                return Err(error);
            }
        }
        self.rpc.respond(&request.id, request.build_result(decision));
        Ok(())
    }

    /// Interrupts the turn, and waits for Codex to end the turn in its thread and report the usage.
    fn interrupt(&mut self) {
        self.rpc.request("turn/interrupt", json!({ "threadId": self.thread.id, "turnId": self.turn_id }));
        let deadline = Timer::after(INTERRUPT_PATIENCE);
        while let Some(incoming) = self.rpc.next_until(&deadline) {
            match incoming {
                Incoming::Notification { method, params } if self.is_turn_completed(&method, &params) => {
                    break;
                }
                Incoming::Notification { method, params } => self.record_usage(&method, &params),
                _ => {}
            }
        }
    }
}
