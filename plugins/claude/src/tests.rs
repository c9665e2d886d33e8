//! Replays traffic recorded from Claude Code 2.1.358 with a mock model.

use std::time::Duration;

use a2a_host_sdk::coding::Warm;
use a2a_host_sdk::testing::{Host, Outcome, Script, Spawned, Task};
use a2a_host_sdk::{ErrorKind, Interaction, Overrides, Part, Prompt, Resumed, Trace, TurnInfo};
use serde_json::{Value, json};

use crate::agent::Claude;
use crate::mcp::is_unlisted_tool;

const BASIC: &str = include_str!("../transcripts/basic.jsonl");
const ERRORS: &str = include_str!("../transcripts/errors.jsonl");
const INTERRUPT: &str = include_str!("../transcripts/interrupt.jsonl");
const PERMISSION: &str = include_str!("../transcripts/permission.jsonl");
const RESUME: &str = include_str!("../transcripts/resume.jsonl");
const CANCEL_DELAY: Duration = Duration::from_secs(60);

/// Returns one script for each process in `transcript`, without the optional handshake.
fn parse_transcript(transcript: &str) -> Vec<Script> {
    let mut scripts = Vec::new();
    for line in transcript.lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        let message = &entry["msg"];
        let script = if entry["dir"] == "spawn" { Script::default() } else { scripts.pop().unwrap() };
        scripts.push(match entry["dir"].as_str().unwrap() {
            "in" if message["request"]["subtype"] != "initialize" => script.read_line(),
            "out" => script.write_line(message),
            _ => script,
        });
    }
    scripts
}

fn start_host(settings: Value, scripts: impl IntoIterator<Item = Script>) -> Host<Warm<Claude>> {
    let mut host = Host::start(settings).unwrap();
    scripts.into_iter().for_each(|script| _ = host.child(script));
    host
}

/// The script of a process that has accepted its first prompt.
fn build_started_script() -> Script {
    Script::default()
        .read_line()
        .write_line(json!({ "type": "system", "subtype": "init", "session_id": "s" }))
}

fn build_success_result() -> Value {
    json!({ "type": "result", "is_error": false, "result": "Done" })
}

fn build_permission_request(id: &str) -> Value {
    let request = json!({ "subtype": "can_use_tool", "tool_name": "Bash", "input": { "command": id } });
    json!({ "type": "control_request", "request_id": id, "request": request })
}

fn has_arg(child: &Spawned, prefix: &str) -> bool {
    child.command.args.iter().any(|arg| arg.starts_with(prefix))
}

fn get_first_prompt(child: &Spawned) -> String {
    child.json_input()[0]["message"]["content"].to_string()
}

fn get_error_kind(outcome: &Outcome) -> Option<ErrorKind> {
    outcome.error.as_ref().map(|error| error.kind)
}

#[test]
fn one_process_streams_two_turns_with_separate_usage() {
    let mut host = start_host(json!({}), parse_transcript(BASIC));
    let first = host.run("Say hello");
    assert_eq!((first.error, first.deltas), (None, vec!["Hello ".into(), "world".into()]));
    assert_eq!(first.traces, [Trace::Thinking { content: "Pondering.".into() }]);
    assert_eq!(host.saved_state(), Some("76c110c3-41a0-4a50-920f-10831697c2d8"));

    let second = host.run("Run echo");
    assert_eq!(second.text, "Done");
    let (id, name) = (|| "toolu_2_0".to_owned(), || "Bash".to_owned());
    let traces = [
        Trace::ToolStart {
            tool_call_id: id(),
            tool_name: name(),
            arguments: json!({ "command": "echo hi" }),
        },
        Trace::ToolEnd { tool_call_id: id(), tool_name: name(), result: json!("hi"), is_error: false },
    ];
    assert_eq!(second.traces, traces);
    let usage: Vec<_> =
        second.usage.iter().map(|usage| (usage.input, usage.output, usage.cost_usd)).collect();
    assert_eq!(usage, [(200, 40, Some(0.0016)), (0, 0, Some(0.0))]);

    host.shutdown();
    let [child] = &host.spawned()[..] else { panic!("expected exactly one process") };
    let message = json!({ "role": "user", "content": [{ "type": "text", "text": "Run echo" }] });
    assert_eq!(child.json_input()[1], json!({ "type": "user", "message": message, "client_composed": true }));
    assert!(child.input_closed);
}

#[test]
fn permissions_and_questions_are_forwarded_to_the_caller() {
    let mut host = start_host(json!({}), parse_transcript(PERMISSION));
    let allowed = host.run(Task::from("Create a.txt").answer(true, Part::text("yes")));
    let input = json!({ "command": "touch a.txt && echo made", "description": "Run it" });
    assert_eq!(allowed.asked, [Interaction::Permission { tool: "Bash".into(), input }]);
    assert_eq!(allowed.text, "Hello world");

    let denied = host.run(Task::from("Write b.txt").answer(false, Part::text("not there")));
    assert!(denied.traces.iter().any(|trace| matches!(trace, Trace::PermissionDenied { .. })));

    let choice = Part::data(&json!({ "answers": { "Which colour?": ["Red", "Blue"] } })).unwrap();
    let asked = host.run(Task::from("Ask me").answer(true, choice)).asked;
    let prompt = Prompt { text: "Which colour?".into(), options: vec!["Red".into(), "Blue".into()] };
    assert_eq!(asked, [Interaction::Question { prompts: vec![prompt] }]);

    let input = host.spawned()[0].json_input();
    let decision = |line: usize| &input[line]["response"]["response"];
    assert_eq!(input[1]["response"]["request_id"], "efd2df2c-fdd1-4424-a1fd-235d7932e51c");
    assert_eq!(*decision(1), json!({ "behavior": "allow" }));
    assert_eq!(*decision(3), json!({ "behavior": "deny", "message": "The user refused: not there" }));
    assert_eq!(decision(5)["updatedInput"]["answers"], json!({ "Which colour?": "Red, Blue" }));
}

#[test]
fn pending_request_can_be_withdrawn_while_output_is_read() {
    let script = build_started_script()
        .write_line(build_permission_request("kept"))
        .write_line(build_permission_request("dropped"))
        .write_line(json!({ "type": "control_cancel_request", "request_id": "dropped" }))
        .read_line()
        .write_line(build_success_result());
    let mut host = start_host(json!({}), [script]);
    let outcome = host.run(Task::from("Go").answer(true, Part::text("y")).answer(true, Part::text("y")));
    assert_eq!((outcome.error, &outcome.withdrawn[..]), (None, &outcome.asked[1..]));
    let input = host.spawned()[0].json_input();
    assert_eq!((input.len(), &input[1]["response"]["request_id"]), (2, &json!("kept")));
}

#[test]
fn cancel_kills_the_process_and_the_session_is_resumed() {
    let mut host = start_host(
        json!({}),
        parse_transcript(INTERRUPT)
            .into_iter()
            .chain([build_started_script().write_line(build_success_result())]),
    );
    let outcome = host.run(Task::from("Count slowly").cancel_after(CANCEL_DELAY));
    assert_eq!((get_error_kind(&outcome), outcome.elapsed), (Some(ErrorKind::Stopped), CANCEL_DELAY));
    assert_eq!(host.run("Again").text, "Done");
    let children = host.spawned();
    assert_eq!(children[0].json_input()[1]["request"]["subtype"], "interrupt");
    assert!(children[0].dropped);
    assert!(has_arg(&children[1], "--resume=d01ee343"));
}

#[test]
fn process_that_ignores_interrupt_is_dropped() {
    let mut host = start_host(json!({}), [build_started_script().hang()]);
    assert_eq!(
        get_error_kind(&host.run(Task::from("Go").cancel_after(CANCEL_DELAY))),
        Some(ErrorKind::Stopped)
    );
    assert!(host.spawned()[0].dropped);
}

#[test]
fn model_errors_report_status_and_retries() {
    let mut host = start_host(json!({}), parse_transcript(ERRORS));
    for (status, expected) in
        [("401", ErrorKind::Auth), ("429", ErrorKind::RateLimit), ("500", ErrorKind::Unavailable)]
    {
        let outcome = host.run("Fail");
        assert_eq!((get_error_kind(&outcome), outcome.text.as_str()), (Some(expected), ""));
        assert!(outcome.progress[0].contains(status) && outcome.error.unwrap().message.contains(status));
    }
    assert_eq!(host.run("Recovered?").text, "Hello world");
}

#[test]
fn process_exit_fails_only_a_running_turn() {
    let mut host = start_host(
        json!({}),
        [
            build_started_script().exit(9),
            build_started_script().write_line(build_success_result()).exit(1),
            build_started_script().write_line(build_success_result()),
        ],
    );
    assert!(host.run("One").error.unwrap().message.contains("exited with code 9"));
    assert_eq!((host.run("Two").error, host.run("Three").error), (None, None));
    assert!(has_arg(&host.spawned()[2], "--resume=s"));
}

#[test]
fn restart_resumes_session_with_only_unseen_turns() {
    let mut host = start_host(json!({}), parse_transcript(RESUME));
    host.run("Remember 42");
    host.restart().unwrap();
    host.earlier_turn("Elsewhere", "Answered elsewhere");
    assert_eq!(host.run("Which number?").error, None);
    let child = &host.spawned()[1];
    assert!(has_arg(child, "--resume=11111111-2222-4333-8444-555555555555"));
    assert!(
        get_first_prompt(child).contains("Answered elsewhere")
            && !get_first_prompt(child).contains("Remember 42")
    );
}

#[test]
fn lost_session_is_replaced_once_with_full_history() {
    let build_lost_session_script = || parse_transcript(RESUME).remove(2);
    let mut host = start_host(
        json!({}),
        [
            parse_transcript(RESUME).remove(0),
            build_lost_session_script(),
            build_started_script().write_line(build_success_result()),
            build_lost_session_script(),
            build_lost_session_script(),
        ],
    );
    host.run("Remember 42");
    host.restart().unwrap();
    assert_eq!(host.run("Which number?").text, "Done");
    let fresh = &host.spawned()[2];
    assert!(!has_arg(fresh, "--resume") && get_first_prompt(fresh).contains("Remember 42"));
    host.restart().unwrap();
    assert!(host.run("Again").error.unwrap().message.contains("No conversation found"));
}

#[test]
fn resumed_task_prompts_model_to_repeat_approved_call() {
    let interaction = Interaction::Permission { tool: "Bash".into(), input: json!({ "command": "touch d" }) };
    let resumed = Some(Resumed { interaction, accepted: true, text: String::new() });
    let mut host = start_host(json!({}), [build_started_script().write_line(build_success_result())]);
    host.run(Task::from("Create d").info(TurnInfo { resumed, ..TurnInfo::default() }));
    let prompt = get_first_prompt(&host.spawned()[0]);
    assert!(["Create d", "approved", "touch d"].iter().all(|fragment| prompt.contains(fragment)), "{prompt}");
}

#[test]
fn large_prompt_is_written_while_output_is_read() {
    let script = Script::default().write_line("a banner").read_line().write_line(build_success_result());
    let mut host = start_host(json!({}), [script]);
    let outcome = host.run(vec![Part::text("See"), Part::file("a.png", "image/png", vec![0; 300_000])]);
    assert_eq!(outcome.error, None);
    let image = &host.spawned()[0].json_input()[0]["message"]["content"][1];
    assert_eq!((&image["type"], image["source"]["data"].as_str().unwrap().len()), (&json!("image"), 400_000));
}

#[test]
fn text_blocks_are_separated_and_subagent_text_is_omitted() {
    let build_message = |text, parent: Value| {
        let message = json!({ "content": [{ "type": "text", "text": text }] });
        json!({ "type": "assistant", "parent_tool_use_id": parent, "message": message })
    };
    let lines = [
        build_message("One.", Value::Null),
        build_message("Aside.", json!("t")),
        build_message("Two.", Value::Null),
        build_success_result(),
    ];
    let script = lines.into_iter().fold(build_started_script(), Script::write_line);
    assert_eq!(start_host(json!({}), [script]).run("Go").text, "One.\n\nTwo.");
}

#[test]
fn defaults_require_approval_ignore_settings_files_and_use_key_placeholder() {
    let mut host = start_host(
        json!({ "baseUrl": "http://127.0.0.1:9/team/v1", "apiKey": "x" }),
        [build_started_script().write_line(build_success_result())],
    );
    host.run("Go");
    let child = &host.spawned()[0];
    for arg in ["--permission-mode=default", "--setting-sources=", "--strict-mcp-config"] {
        assert!(child.command.args.contains(&arg.into()), "{arg}");
    }
    assert_eq!(child.env("ANTHROPIC_API_KEY"), Some("placeholder-apiKey"));
    assert_eq!(child.env("ANTHROPIC_BASE_URL"), Some("http://relay.test/team"));
    assert_eq!((&host.needs().secrets[0].variable, host.needs().http.len()), (&None, 0));
}

#[test]
fn login_directory_replaces_api_key() {
    let mut host = start_host(
        json!({ "loginFolder": "/srv/login" }),
        [build_started_script().write_line(build_success_result())],
    );
    host.run("Go");
    let child = &host.spawned()[0];
    assert_eq!((child.env("CLAUDE_CONFIG_DIR"), child.env("ANTHROPIC_API_KEY")), (Some("/srv/login"), None));
    assert_eq!((host.needs().folders[0].path.as_str(), host.needs().secrets.len()), ("/srv/login", 0));
}

#[test]
fn budget_or_changed_override_starts_new_process() {
    let routed_overrides =
        Overrides { model: Some("small".into()), max_output_tokens: None, max_cost_usd: None };
    for (settings, overrides, arg) in [
        (json!({ "maxBudgetUsd": 1.5 }), Overrides::default(), "--max-budget-usd=1.5"),
        (json!({ "model": "large" }), routed_overrides, "--model=small"),
    ] {
        let mut host = start_host(
            settings,
            [
                build_started_script().write_line(build_success_result()),
                build_started_script().write_line(build_success_result()),
            ],
        );
        host.run("One");
        host.run(Task::from("Two").info(TurnInfo { overrides, ..TurnInfo::default() }));
        assert!(has_arg(&host.spawned()[1], arg) && has_arg(&host.spawned()[1], "--resume=s"));
    }
}

#[test]
fn unsafe_or_contradictory_settings_are_rejected_by_name() {
    for (settings, name) in [
        (json!({ "permissionMode": "bypassPermissions" }), "dangerouslyAllowBypassPermissions"),
        (json!({ "settingSources": ["user"] }), "settingSources"),
        (json!({ "loginFolder": "/a", "baseUrl": "https://example.com" }), "loginFolder"),
        (json!({ "sandbox": { "enabled": true } }), "sandbox"),
        (json!({ "enabledPlugins": { "a@b": true } }), "enabledPlugins"),
        (json!({ "additionalDirectories": ["docs"] }), "absolute"),
        (json!({ "thinking": { "type": "disabled", "budgetTokens": 2048 } }), "budgetTokens"),
    ] {
        assert!(Host::<Warm<Claude>>::start(settings).err().unwrap().message.contains(name), "{name}");
    }
}

#[test]
fn tool_filter_uses_longest_matching_server_name() {
    let server = |tools: Value| json!({ "transport": { "type": "http", "url": "", "headers": {} }, "enabledTools": tools });
    let servers = json!({ "a": server(json!(["x.y"])), "a__b": server(Value::Null) });
    let environment = serde_json::from_value(json!({ "mcpServers": servers })).unwrap();
    for (tool, expected) in
        [("mcp__a__x_y", false), ("mcp__a__z", true), ("mcp__a__b__z", false), ("Bash", false)]
    {
        assert_eq!(is_unlisted_tool(&environment, tool), expected, "{tool}");
    }
}

#[test]
fn stop_reason_of_the_result_decides_the_task_state() {
    let truncated = Some(json!({ "truncated": true }));
    for (stop_reason, is_error, text, expected_kind, expected_metadata) in [
        ("end_turn", false, "Done", None, None),
        ("tool_use", false, "Done", None, None),
        ("max_tokens", false, "Half", None, truncated),
        ("max_tokens", false, "", Some(ErrorKind::Unavailable), None),
        ("refusal", false, "Half", Some(ErrorKind::Rejected), None),
        ("refusal", true, "API Error", Some(ErrorKind::Rejected), None),
    ] {
        let result =
            json!({ "type": "result", "is_error": is_error, "result": text, "stop_reason": stop_reason });
        let outcome = start_host(json!({}), [build_started_script().write_line(result)]).run("Go");
        assert_eq!(
            (get_error_kind(&outcome), outcome.metadata),
            (expected_kind, expected_metadata),
            "{stop_reason}"
        );
    }
}

#[test]
fn exhausted_task_limit_does_not_count_toward_the_circuit_breaker() {
    for (subtype, is_request_specific) in
        [("error_max_turns", true), ("error_max_budget_usd", true), ("error_during_execution", false)]
    {
        let result = json!({ "type": "result", "is_error": true, "subtype": subtype });
        let error =
            start_host(json!({}), [build_started_script().write_line(result)]).run("Go").error.unwrap();
        assert_eq!(
            error.details.unwrap_or_default()["requestSpecific"] == true,
            is_request_specific,
            "{subtype}"
        );
    }
}
