//! Runs one prompt until its result arrives.

use std::task::Poll;

use a2a_host_sdk::coding::{Asks, Decision, Ending, INTERRUPT_PATIENCE};
use a2a_host_sdk::json::{Lenient, parse_foreign};
use a2a_host_sdk::process::Child;
use a2a_host_sdk::prompt::Input;
use a2a_host_sdk::{Environment, ErrorKind, Result, Timer, Turn};
use serde_json::{Value, json};

use crate::content::build_content_block;
use crate::output::Output;
use crate::settings::DISPLAY_NAME;
use crate::{control, mcp, permissions};

pub struct Exchange<'a> {
    turn: &'a Turn<'a>,
    child: &'a mut Child,
    environment: &'a Environment,
    output: Output<'a>,
    /// The pending requests, each with its whole control line.
    asks: Asks<Value>,
    has_started: bool,
}

impl<'a> Exchange<'a> {
    pub fn new(turn: &'a Turn, child: &'a mut Child, environment: &'a Environment) -> Self {
        Self {
            turn,
            child,
            environment,
            output: Output::new(turn),
            asks: Asks::default(),
            has_started: false,
        }
    }

    pub fn run(mut self, inputs: Vec<Input>) -> Result<Ending> {
        let content: Value = inputs.into_iter().map(build_content_block).collect();
        // Without `client_composed`, "@/path" in a caller's text reads a file without approval, and "/clear"
        // runs as a command.
        let message = json!({ "role": "user", "content": content });
        self.child.write_json(&json!({ "type": "user", "message": message, "client_composed": true }))?;
        match self.read_until_result() {
            Ok(Some(result)) => {
                self.output.record_usage(&result);
                Ok(match self.output.finish(&result) {
                    Err(error) if !self.has_started => Ending::NeverBegan(error),
                    outcome => Ending::Finished(outcome),
                })
            }
            Ok(None) if self.has_started => Err(self.child.ended_early(DISPLAY_NAME)),
            Ok(None) => Ok(Ending::NeverBegan(self.child.ended_early(DISPLAY_NAME))),
            Err(error) => {
                if error.kind == ErrorKind::Stopped {
                    self.interrupt()?;
                }
                Err(error)
            }
        }
    }

    /// Returns None if stdout ends before the result.
    fn read_until_result(&mut self) -> Result<Option<Value>> {
        loop {
            match self.child.poll_json()? {
                Poll::Ready(Some(line)) if line["type"] != "result" => self.handle_line(line)?,
                Poll::Ready(end) => return Ok(end),
                Poll::Pending => match self.asks.take(self.turn)? {
                    Some((line, decision)) => {
                        self.child.write_json(&permissions::build_response(&line, decision))?
                    }
                    None => self.turn.wait(&[self.child, &self.asks])?,
                },
            }
        }
    }

    fn handle_line(&mut self, line: Value) -> Result<()> {
        match (line["type"].text(), line["subtype"].text()) {
            ("system", "init") => {
                self.has_started = true;
                self.turn.save_state(line["session_id"].text())
            }
            // A server may add a tool after the deny rules were applied.
            ("control_request", _) if mcp::is_unlisted_tool(self.environment, line["request"]["tool_name"].text()) => {
                let denial = Decision::Refused("This tool is not enabled.".into());
                self.child.write_json(&permissions::build_response(&line, denial))
            }
            ("control_response", _) => control::check_response(&line),
            ("control_request", _) if line["request"]["subtype"] == "can_use_tool" => {
                self.asks.ask(self.turn, permissions::build_interaction(&line["request"]), line)
            }
            ("control_request", _) => self.child.write_json(&json!({
                "type": "control_response",
                "response": { "subtype": "error", "request_id": line["request_id"], "error": "not supported" },
            })),
            ("control_cancel_request", _) => {
                self.asks.withdraw(|pending| pending["request_id"] == line["request_id"]);
                Ok(())
            }
            _ => self.output.handle_line(&line),
        }
    }

    /// Interrupts the prompt, and waits for Claude Code to end the turn in its session and report the usage.
    fn interrupt(&mut self) -> Result<()> {
        control::send_request(self.child, json!({ "subtype": "interrupt", "cancel_queued": true }))?;
        let deadline = Timer::after(INTERRUPT_PATIENCE);
        let lines = std::iter::from_fn(|| self.child.read_line_until(&deadline));
        let mut lines = lines.filter_map(|line| parse_foreign::<Value>(line.as_bytes()).ok());
        if let Some(result) = lines.find(|line| line["type"] == "result") {
            self.output.record_usage(&result);
        }
        Ok(())
    }
}
