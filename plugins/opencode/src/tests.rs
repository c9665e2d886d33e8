use a2a_host_sdk::ErrorKind;
use a2a_host_sdk::coding::Warm;
use a2a_host_sdk::testing::{Host, Outcome, Reply};
use serde_json::{Value, json};

use crate::agent::OpenCode;

fn build_event(kind: &str, mut properties: Value) -> Value {
    properties["sessionID"] = "s".into();
    json!({ "type": kind, "properties": properties })
}

/// Runs one turn on a scripted external server, which sends `events` between `busy` and `idle`.
fn run_turn(events: Vec<Value>) -> Outcome {
    let build_status = |status: &str| build_event("session.status", json!({ "status": { "type": status } }));
    let info = json!({ "id": "m", "role": "assistant", "sessionID": "s" });
    let start = [json!({}), build_status("busy"), build_event("message.updated", json!({ "info": info }))];
    let mut host = Host::<Warm<OpenCode>>::start(json!({ "baseUrl": "http://opencode.test" })).unwrap();
    // The agent list, the new session, its rules, and the update of the rules.
    for body in [json!([{ "name": "build" }]), json!({ "id": "s" }), json!({}), json!({})] {
        host.reply(Reply::status(200).chunk(body));
    }
    host.reply(Reply::events(start.into_iter().chain(events).chain([build_status("idle")])));
    host.reply(Reply::status(204)).run("Go")
}

#[test]
fn stop_reason_of_the_last_step_decides_the_task_state() {
    for (text, reason, expected_kind, is_truncated) in [
        ("Done", "stop", None, false),
        ("Done", "tool-calls", None, false),
        ("Half", "length", None, true),
        ("", "length", Some(ErrorKind::Unavailable), false),
        ("Half", "content-filter", Some(ErrorKind::Rejected), false),
        ("Half", "error", Some(ErrorKind::Unavailable), false),
        ("", "unknown", Some(ErrorKind::Unavailable), false),
    ] {
        let parts = [
            json!({ "id": "1", "messageID": "m", "type": "text", "text": text, "time": { "end": 1 } }),
            json!({ "id": "2", "messageID": "m", "type": "step-finish", "reason": reason }),
        ];
        let outcome =
            run_turn(parts.map(|part| build_event("message.part.updated", json!({ "part": part }))).into());
        let actual = (outcome.error.map(|error| error.kind), outcome.metadata.is_some(), outcome.text);
        assert_eq!(actual, (expected_kind, is_truncated, text.into()), "{reason}");
    }
}

#[test]
fn session_errors_are_classified_by_name() {
    for (name, expected_kind) in [
        ("ContentFilterError", ErrorKind::Rejected),
        ("ContextOverflowError", ErrorKind::Rejected),
        ("UnknownError", ErrorKind::Unavailable),
    ] {
        let outcome = run_turn(vec![build_event("session.error", json!({ "error": { "name": name } }))]);
        assert_eq!(outcome.error.unwrap().kind, expected_kind, "{name}");
    }
}
