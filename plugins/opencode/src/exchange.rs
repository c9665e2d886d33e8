//! Handles one prompt's events until its session is idle.

use std::collections::BTreeSet;
use std::task::Poll;

use a2a_host_sdk::coding::{Asks, Decision, failure};
use a2a_host_sdk::json::{Lenient, parse_foreign};
use a2a_host_sdk::sse::Events;
use a2a_host_sdk::{Error, ErrorKind, Result, Timer, Turn};
use serde_json::{Value, json};

use crate::api::{Api, is_not_found};
use crate::output::Output;
use crate::permissions::build_interaction;
use crate::settings::Settings;

const MAX_RECONNECT_ATTEMPTS: usize = 3;

pub struct Exchange<'a> {
    api: &'a Api,
    settings: &'a Settings,
    turn: &'a Turn<'a>,
    session: &'a str,
    /// The ids of the session and its subagents' sessions. The server's other sessions share the event
    /// stream.
    session_ids: BTreeSet<String>,
    output: Output<'a>,
    /// The pending requests, each with its whole JSON document.
    asks: Asks<Value>,
    seen_requests: BTreeSet<String>,
    /// Requests that are waiting for the event with their tool call's input.
    queued_requests: Vec<Value>,
    /// An earlier turn's last `idle` may arrive late, so `idle` ends this turn only after `busy`.
    was_busy: bool,
    is_finished: bool,
    error: Option<Error>,
}

impl<'a> Exchange<'a> {
    pub fn new(api: &'a Api, settings: &'a Settings, turn: &'a Turn, session: &'a str) -> Self {
        Self {
            api,
            settings,
            turn,
            session,
            session_ids: [session.into()].into(),
            output: Output::new(turn, session),
            asks: Asks::default(),
            seen_requests: BTreeSet::new(),
            queued_requests: Vec::new(),
            was_busy: false,
            is_finished: false,
            error: None,
        }
    }

    /// The inner result is the turn's result, if the turn ran to completion.
    pub fn run(mut self, mut events: Events) -> Result<Result<()>> {
        let mut idle_timer = Timer::after(self.settings.get_health_check_interval());
        while !self.is_finished {
            match events.poll() {
                Ok(Poll::Ready(Some(event))) => self.handle_event(&parse_foreign(event.data.as_bytes())?)?,
                Ok(Poll::Ready(None)) | Err(_) => events = self.reconnect()?,
                Ok(Poll::Pending) if idle_timer.is_over() => self.check_health()?,
                Ok(Poll::Pending) => {
                    match self.asks.take(self.turn)? {
                        Some((request, decision)) => self.send_decision(&request, decision)?,
                        None => self.turn.wait(&[&events, &self.asks, &idle_timer])?,
                    }
                    continue;
                }
            }
            idle_timer = Timer::after(self.settings.get_health_check_interval());
            self.forward_requests()?;
        }
        Ok(self.error.map_or_else(|| self.output.report.finish(&self.output.stop_reason), Err))
    }

    fn handle_event(&mut self, event: &Value) -> Result<()> {
        let properties = &event["properties"];
        if event["type"] == "session.created"
            && self.session_ids.contains(properties["info"]["parentID"].text())
        {
            self.session_ids.insert(properties["info"]["id"].text().into());
        }
        if !self.session_ids.contains(properties["sessionID"].text()) {
            return Ok(());
        }
        let is_main_session = properties["sessionID"] == self.session;
        match (event["type"].text(), properties["status"]["type"].text()) {
            ("message.updated", _) => self.output.handle_message(&properties["info"]),
            ("message.part.updated", _) => {
                // OpenCode recovers from some errors, for example by compacting an oversized history.
                if is_main_session && properties["part"]["type"] == "step-start" {
                    self.error = None;
                }
                self.output.handle_part(&properties["part"])?;
            }
            ("message.part.delta", _) => self.output.handle_delta(properties)?,
            ("permission.asked" | "question.asked", _) => self.queue_request(properties),
            // A denial also denies the session's other pending requests.
            ("permission.replied" | "question.replied" | "question.rejected", _) => {
                self.asks.withdraw(|request| request["id"] == properties["requestID"]);
            }
            ("session.status", "retry") => {
                let retry_description = format!(
                    "Retry {}, after: {}",
                    properties["status"]["attempt"],
                    properties["status"]["message"].text()
                );
                self.output.report.retry(None, &retry_description)?;
            }
            ("session.status", "busy") if is_main_session => self.was_busy = true,
            ("session.status", "idle") if is_main_session => self.is_finished = self.was_busy,
            ("session.error", _) if is_main_session => {
                self.error.get_or_insert_with(|| classify_error(&properties["error"]));
                self.is_finished = !self.was_busy;
            }
            _ => {}
        }
        Ok(())
    }

    fn queue_request(&mut self, request: &Value) {
        if self.session_ids.contains(request["sessionID"].text())
            && self.seen_requests.insert(request["id"].text().into())
        {
            self.queued_requests.push(request.clone());
        }
    }

    fn forward_requests(&mut self) -> Result<()> {
        for request in std::mem::take(&mut self.queued_requests) {
            let call = self.output.calls.get(request["tool"]["callID"].text());
            if call.is_none() && !request["tool"].is_null() {
                self.queued_requests.push(request);
            } else {
                self.asks.ask(self.turn, build_interaction(&request, call), request)?;
            }
        }
        Ok(())
    }

    /// A rejection without a message would end the turn, so a denial always includes text for the model.
    fn send_decision(&self, request: &Value, decision: Decision) -> Result<()> {
        let answers = |answers: Vec<String>| {
            ("question", json!({ "answers": answers.into_iter().map(|answer| [answer]).collect::<Vec<_>>() }))
        };
        let (kind, body) = match (decision, request["questions"].as_array()) {
            (Decision::Allowed, _) => ("permission", json!({ "reply": "once" })),
            (Decision::Refused(reason), None) => {
                ("permission", json!({ "reply": "reject", "message": reason }))
            }
            (Decision::Refused(reason), Some(questions)) => answers(vec![reason; questions.len()]),
            (Decision::Answered(texts), _) => answers(texts),
        };
        match self.api.post(self.turn, &format!("/{kind}/{}/reply", request["id"].text()), &body) {
            // The request has already been answered.
            Err(error) if is_not_found(&error) => Ok(()),
            other => other.map(drop),
        }
    }

    fn check_health(&self) -> Result<()> {
        let deadline = Timer::after(self.settings.get_health_check_interval());
        match self.api.build_request("GET", "/global/health", None).send_until(&deadline) {
            Ok(response) if response.status == 200 => Ok(()),
            _ => Err(Error::unavailable("OpenCode's server failed its health check")),
        }
    }

    fn reconnect(&mut self) -> Result<Events> {
        let mut outcome = Err(Error::unavailable("OpenCode's event stream ended before the turn did"));
        for interval in self.settings.get_polling_interval().into_iter().cycle().take(MAX_RECONNECT_ATTEMPTS)
        {
            self.turn.sleep(interval)?;
            outcome = self.api.subscribe(self.turn);
            if outcome.is_ok() {
                self.recover_missed_events()?;
                break;
            }
        }
        outcome
    }

    /// Fetches the state that the missed events would have reported.
    fn recover_missed_events(&mut self) -> Result<()> {
        let get = |path: &str| self.api.get(self.turn, path);
        let status = get("/session/status")?;
        let messages = get(&format!("/session/{}/message", self.session))?;
        let requests = [get("/permission")?, get("/question")?];
        let replies =
            messages.items().rsplit(|message| message["info"]["role"] == "user").next().unwrap_or_default();
        // Deltas were missed, so the rest of an unfinished text part is published when that part ends.
        self.output.streaming_part_id = None;
        for message in replies {
            self.output.handle_message(&message["info"]);
            let is_complete = |part: &&Value| part["type"] != "text" || !part["time"]["end"].is_null();
            message["parts"]
                .items()
                .iter()
                .filter(is_complete)
                .try_for_each(|part| self.output.handle_part(part))?;
        }
        requests.iter().flat_map(Lenient::items).for_each(|request| self.queue_request(request));
        self.was_busy = true;
        self.is_finished = matches!(status[self.session]["type"].text(), "" | "idle");
        let last = replies.last().map_or(&Value::Null, |message| &message["info"]);
        if !last["error"].is_null() {
            self.error = Some(classify_error(&last["error"]));
        } else if self.is_finished && matches!(last["finish"].text(), "" | "tool-calls") {
            self.error = Some(Error::unavailable("OpenCode's server dropped the turn"));
        }
        Ok(())
    }
}

fn classify_error(error: &Value) -> Error {
    let cause = error["data"]["message"].as_str().unwrap_or(error["name"].text());
    // A stack trace may follow.
    let first_line = cause.lines().next().unwrap_or_default();
    let failure = failure("OpenCode", error["data"]["statusCode"].as_u64(), first_line);
    match error["name"].text() {
        "ContentFilterError" | "ContextOverflowError" => Error { kind: ErrorKind::Rejected, ..failure },
        _ => failure,
    }
}
