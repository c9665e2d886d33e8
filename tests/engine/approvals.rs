//! Persistent approvals, and rules that match commands.

use a2a_host_test_support::{
    Client, Value, build_message, build_permission_step, build_reply, build_script_message, get_answer,
    get_state, get_status_text, host, json, with_context,
};

use super::INVALID_PARAMS;
use crate::start_scripted_host;

async fn request_command(client: &Client, context: &str, command: &str) -> Value {
    client.send(with_context(context, build_script_message(json!([build_permission_step(command)])))).await
}

fn choose_option(task: &Value, option_id: &str) -> Value {
    build_message(json!({"taskId": task["id"], "parts": [{"data": {"optionId": option_id}}]}))
}

fn list_option_ids(task: &Value) -> Vec<&str> {
    let options = task["status"]["message"]["parts"][1]["data"]["options"].as_array();
    options.into_iter().flatten().map(|option| option["optionId"].as_str().unwrap()).collect()
}

/// Returns `accepted`, `refused` or `asked`. In the last case it also denies the request.
async fn get_decision(client: &Client, context: &str, command: &str) -> String {
    let task = request_command(client, context, command).await;
    if get_state(&task) == "INPUT_REQUIRED" {
        client.send(build_reply(&task, "no")).await;
        return "asked".into();
    }
    get_answer(&task).split(':').next().unwrap().into()
}

#[tokio::test]
async fn always_is_scoped_to_prefix_and_conversation() {
    let mut host = start_scripted_host(json!({})).await;
    let paused = request_command(&host.client(), "one", "/bin/bash -lc 'npm test'").await;
    assert!(
        get_status_text(&paused).contains("\"always\" to allow commands that start with `npm test`"),
        "{paused}"
    );
    assert_eq!(list_option_ids(&paused), ["allow", "allow_always", "deny"]);
    host.restart().await;
    assert!(get_answer(&host.client().send(build_reply(&paused, "Always.")).await).starts_with("accepted:"));

    for _ in 0..2 {
        let client = host.client();
        for (context, command, expected) in [
            ("one", "npm test -- --grep sum", "accepted"),
            ("one", "npm test && rm -rf x", "asked"),
            ("one", "npm publish", "asked"),
            ("two", "npm test", "asked"),
        ] {
            assert_eq!(get_decision(&client, context, command).await, expected, "{command} in {context}");
        }
        host.restart().await;
    }
    assert_eq!(get_decision(&host.create_caller("ann").await, "one", "npm test").await, "asked");
}

#[tokio::test]
async fn always_allows_once_when_not_offered() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    for (command, option_id) in [("npm test && rm -rf x", "allow_always"), ("make", "allow")] {
        let paused = request_command(&client, "one", command).await;
        assert_eq!(list_option_ids(&paused).contains(&"allow_always"), command == "make");
        let error =
            client.expect_error("SendMessage", json!({"message": choose_option(&paused, "forever")})).await;
        assert_eq!(error["code"], INVALID_PARAMS);
        assert_eq!(get_answer(&client.send(choose_option(&paused, option_id)).await), "accepted:");
    }
    for command in ["npm test && rm -rf x", "npm test", "rm -rf x", "make"] {
        assert_eq!(get_decision(&client, "one", command).await, "asked", "{command}");
    }
    let paused = request_command(&client, "one", "make").await;
    assert_eq!(get_answer(&client.send(build_reply(&paused, "Yes, please!")).await), "accepted:Yes, please!");
}

#[tokio::test]
async fn first_matching_rule_wins_and_deny_overrides_always() {
    let rules = json!([
        {"match": {"command": "git push"}, "answer": "deny"},
        {"match": {"command": ["npm test", "git"]}, "answer": "allow"},
        {"match": {"command": "npm"}, "answer": "deny"},
        {"match": {"command": "make clean"}, "answer": "deny"},
    ]);
    let host = start_scripted_host(json!({"interactions": {"autoAnswer": rules}})).await;
    let client = host.client();
    client.send(choose_option(&request_command(&client, "one", "make").await, "allow_always")).await;
    for (command, expected) in [
        ("bash -lc 'npm test -- a'", "accepted"),
        ("npm test && git commit -m push && make all", "accepted"),
        ("npm test && git push", "refused"),
        ("npm test $(git push)", "refused"),
        ("npm publish", "refused"),
        ("make clean", "refused"),
        ("make -j4 clean", "asked"),
        ("git -C . push", "asked"),
        ("npm test && rm -rf x", "asked"),
    ] {
        assert_eq!(get_decision(&client, "one", command).await, expected, "{command}");
    }
}

#[tokio::test]
async fn unmatchable_rule_is_rejected_at_load() {
    let allow = |pattern: Value| json!({"match": pattern, "answer": "allow"});
    let deny_publish = json!({"match": {"command": "npm publish"}, "answer": "deny"});
    for (rules, expected) in [
        (json!([allow(json!({"tool": "exec_command(npm test *)"}))]), "command = \"npm test\""),
        (json!([allow(json!({"tool": "mcp__*"}))]), "exact name"),
        (json!([allow(json!({"tool": []}))]), "empty value"),
        (json!([allow(json!({"command": " "}))]), "empty value"),
        (json!([allow(json!({"command": "npm test *"}))]), "without wildcards"),
        (json!([allow(json!({"command": "make && make test"}))]), "one command"),
        (json!([allow(json!({"command": "CI=1 npm test"}))]), "assignments"),
        (json!([allow(json!({"tool": "Edit", "command": "make"}))]), "not a shell tool"),
        (json!([allow(json!({"kind": "question"}))]), "need the kind permission"),
        (json!([allow(json!({"tool": "a2a-host:network"}))]), "grants.http"),
        (json!([allow(json!({"command": "npm"})), deny_publish]), "autoAnswer[0] answers first"),
        (json!([allow(json!({})), deny_publish]), "autoAnswer[0] answers first"),
    ] {
        let error = host!(json!({"interactions": {"autoAnswer": rules}})).expect_start_failure().await;
        assert!(error.contains("interactions.autoAnswer[") && error.contains(expected), "{rules}: {error}");
    }
}
