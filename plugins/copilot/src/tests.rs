use a2a_host_sdk::coding::Agent;
use a2a_host_sdk::process::Command;
use a2a_host_sdk::rpc::{Framing, Rpc};
use a2a_host_sdk::testing::{Host, Script};
use a2a_host_sdk::{Environment, ErrorKind, Manifest, Needs, NoSettings, Plugin, Result, Turn};
use serde_json::{Value, json};

use crate::agent::Copilot;
use crate::exchange::Exchange;
use crate::permissions;
use crate::settings::{DISPLAY_NAME, PROGRAM, Settings};

fn get_needs(settings: Value) -> Result<Needs> {
    Copilot::needs(&serde_json::from_value(settings).unwrap())
}

#[test]
fn unsupported_settings_are_rejected_by_name() {
    let provider = json!({ "baseUrl": "http://models.test/v1" });
    for (settings, name) in [
        (json!({ "cliUrl": "localhost:4321" }), "cliUrl"),
        (json!({ "provider": provider }), "model"),
        (json!({ "provider": provider, "model": "m", "loginFolder": "/login" }), "loginFolder"),
        (json!({ "provider": provider, "model": "m", "apiKey": "k", "bearerToken": "t" }), "bearerToken"),
        (json!({ "apiKey": "k" }), "apiKey"),
        (json!({ "systemPromptMode": "replace" }), "systemPrompt"),
    ] {
        let message = get_needs(settings).unwrap_err().message;
        assert!(message.contains(name), "{message}");
    }
}

#[test]
fn github_token_variable_applies_only_to_github_origin() {
    let variable = |settings| get_needs(settings).unwrap().secrets.remove(0).variable;
    assert_eq!(variable(json!({})).as_deref(), Some("GITHUB_TOKEN"));
    assert_eq!(variable(json!({ "baseUrl": "https://models.test" })), None);
    let custom_provider = json!({ "provider": { "baseUrl": "https://models.test" }, "model": "m" });
    assert_eq!(variable(custom_provider).as_deref(), Some("COPILOT_PROVIDER_API_KEY"));
}

#[test]
fn only_workspace_reads_are_auto_approved() {
    let environment = Environment { workspace: Some("/work".into()), ..Environment::default() };
    let is_auto_approved =
        |kind, path| permissions::is_auto_approved(&json!({ "kind": kind, "path": path }), &environment);
    assert!(is_auto_approved("read", "/work/a"));
    for (kind, path) in [("write", "/work/a"), ("read", "/work/../home"), ("read", "/work2/a"), ("read", "")]
    {
        assert!(!is_auto_approved(kind, path), "{kind} {path}");
    }
}

/// Runs only the `Exchange`, because starting the real plugin resets files in its home directory.
struct ExchangeOnly;

impl Plugin for ExchangeOnly {
    type Settings = NoSettings;

    fn manifest() -> Manifest {
        Copilot::manifest()
    }

    fn needs(_: &NoSettings) -> Result<Needs> {
        Copilot::needs(&Settings::default())
    }

    fn new(_: NoSettings, _: Environment) -> Result<Self> {
        Ok(Self)
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        let mut rpc = Rpc::new(Command::new(PROGRAM).spawn()?, DISPLAY_NAME, Framing::Lines);
        Exchange::new(turn, &mut rpc, "s", &Environment::default()).run()?
    }
}

#[test]
fn stop_reason_of_the_last_model_call_decides_the_task_state() {
    let call = |reason: &str| json!({ "type": "assistant.usage", "data": { "finishReason": reason } });
    let filtered = json!({ "type": "assistant.usage", "data": { "finishReason": "stop", "contentFilterTriggered": true } });
    let mut subagent_call = call("length");
    subagent_call["agentId"] = "a".into();
    let mut compaction_call = call("length");
    compaction_call["data"]["interactionType"] = "conversation-compaction".into();
    for (calls, expected_kind, is_truncated) in [
        (vec![call("length"), call("stop")], None, false),
        (vec![call("stop"), subagent_call, compaction_call], None, false),
        (vec![call("tool_calls")], None, false),
        (vec![call("length")], None, true),
        (vec![call("content_filter")], Some(ErrorKind::Rejected), false),
        (vec![filtered], Some(ErrorKind::Rejected), false),
        (vec![call("aborted")], Some(ErrorKind::Unavailable), false),
    ] {
        let text = json!({ "type": "assistant.message", "data": { "content": "Half" } });
        let events = [text].into_iter().chain(calls.clone()).chain([json!({ "type": "session.idle" })]);
        let lines = events.map(|event| json!({ "method": "session.event", "params": { "event": event } }));
        let mut host = Host::<ExchangeOnly>::start(json!({})).unwrap();
        let outcome = host.child(lines.fold(Script::default(), Script::write_line)).run("Go");
        let actual = (outcome.error.map(|error| error.kind), outcome.metadata.is_some());
        assert_eq!(actual, (expected_kind, is_truncated), "{calls:?}");
    }
}
