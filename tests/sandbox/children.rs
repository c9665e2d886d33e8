//! Programs that a plugin starts. Only Linux can confine them.
#![cfg(target_os = "linux")]

use std::fs;

use a2a_host_test_support::{
    Client, Host, HostBuilder, MockResponse, MockServer, Value, build_action_message, get_state, json,
    wait_until,
};

use super::probe::{
    build_entry, build_probe_host, expect_action_failure, run_action, send_and_expect_answer, with_field,
};

fn build_shell_host() -> HostBuilder {
    build_probe_host(build_entry(
        json!({"programs": [{"name": "sh"}, {"name": "cat"}]}),
        json!({"programs": ["sh"]}),
    ))
}

fn build_shell_action(script: &str) -> Value {
    json!({"run": {"program": "sh", "args": ["-c", script]}})
}

#[tokio::test]
async fn only_granted_program_runs() {
    let host = build_shell_host().env("CANARY", "in the host's environment").start().await;
    let piped =
        json!({"run": {"program": "sh", "input": "echo $GIVEN; exit 3\n", "env": [["GIVEN", "yes"]]}});
    assert_eq!(run_action(&host, piped).await, "yes\nexit 3");
    let variables = run_action(&host, build_shell_action("env")).await;
    assert!(variables.contains("HOME=") && !variables.contains("CANARY"), "{variables}");

    for program in ["cat", "/bin/sh", "../sh"] {
        expect_action_failure(&host, json!({"run": {"program": program}}), "denied").await;
    }
    host.wait_for_log("run: a2a-host plugin grant probe program=cat").await;
    expect_action_failure(&host, json!({"run": {"program": "sh", "env": [["LD_PRELOAD", "x"]]}}), "denied")
        .await;

    let key = host.data_dir().join("default.key");
    assert_eq!(run_action(&host, build_shell_action(&format!("cat {}", key.display()))).await, "exit 1");
}

#[tokio::test]
async fn home_is_per_conversation_and_persistent() {
    let mut entry = build_entry(json!({"programs": [{"name": "sh"}]}), json!({"programs": ["sh"]}));
    entry["lifetime"] = json!("task");
    let mut host = build_probe_host(entry).start().await;
    let run_script = async |client: Client, context: &str, script: &str| {
        send_and_expect_answer(
            &client,
            with_field(build_action_message(build_shell_action(script)), "contextId", json!(context)),
        )
        .await
    };
    let output = run_script(host.client(), "one", "echo kept > $HOME/note; echo $HOME").await;
    let note = format!("{}/note", output.lines().next().unwrap());
    let read_note = format!("cat $HOME/note || cat {note}");

    assert_eq!(run_script(host.client(), "two", &read_note).await, "exit 1");
    assert_eq!(run_script(host.create_caller("second").await, "one", &read_note).await, "exit 1");
    assert_eq!(run_action(&host, json!({"read": note})).await, "refused: PermissionDenied");
    host.restart().await;
    assert_eq!(run_script(host.client(), "one", &read_note).await, "kept\nexit 0");
}

#[tokio::test]
async fn child_gets_placeholder_and_relay() {
    const KEY: &str = "sk-child-0123456789";
    let provider = MockServer::start_with([MockResponse::from_status(200)]).await;
    let mut entry = build_entry(
        json!({"programs": [{"name": "sh"}], "secrets": [{"name": "apiKey", "origin": provider.url()}]}),
        json!({"programs": ["sh"], "secrets": {"apiKey": provider.url()}}),
    );
    entry["config"]["apiKey"] = json!("${PROVIDER_KEY}");
    let host = build_probe_host(entry).env("PROVIDER_KEY", KEY).start().await;

    let probe_state: Value = serde_json::from_str(&run_action(&host, json!("know")).await).unwrap();
    let relay = probe_state["own"]["environment"]["relays"]["apiKey"].as_str().unwrap();
    assert!(relay.starts_with("http://127.0.0.1:") && relay != provider.url(), "{relay}");
    // One character per line, so that the host's masking cannot hide a leak.
    let variables = run_action(&host, build_shell_action("env | fold -w1")).await.replace('\n', "");
    assert!(variables.contains("HOME=") && !variables.contains(KEY), "{variables}");
}

/// Starts a task whose child leaves a background grandchild. Returns the task and the `sleep` argument that
/// identifies both processes.
async fn start_process_tree(host: &Host) -> (Value, String) {
    let marker = format!("9999.{}", host.pid());
    let task = host
        .client()
        .submit(build_action_message(build_shell_action(&format!("(sleep {marker} &); sleep {marker}"))))
        .await;
    wait_for_sleep_count(&marker, 2).await;
    (task, marker)
}

async fn wait_for_sleep_count(marker: &str, count: usize) {
    let command_line = format!("sleep\0{marker}\0");
    let count_processes = || {
        let commands =
            fs::read_dir("/proc").unwrap().flatten().map(|entry| fs::read(entry.path().join("cmdline")));
        commands.flatten().filter(|command| *command == command_line.as_bytes()).count()
    };
    wait_until(&format!("{count} children"), async || (count_processes() == count).then_some(())).await;
}

#[tokio::test]
async fn process_tree_ends_on_cancel_and_host_kill() {
    let mut host = build_shell_host().start().await;
    let (task, marker) = start_process_tree(&host).await;
    assert_eq!(get_state(&host.client().cancel(&task).await), "CANCELED");
    wait_for_sleep_count(&marker, 0).await;

    let (_, marker) = start_process_tree(&host).await;
    host.kill();
    wait_for_sleep_count(&marker, 0).await;
}

#[tokio::test]
async fn exited_child_port_is_unreachable() {
    let host = build_shell_host().start().await;
    let build_context_message = |action| with_field(build_action_message(action), "contextId", json!("one"));
    let port = send_and_expect_answer(&host.client(), build_context_message(json!({"outlive": "sh"}))).await;
    let next = std::net::TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
    next.set_nonblocking(true).unwrap();

    let task =
        host.client().send(build_context_message(json!({"get": format!("http://127.0.0.1:{port}")}))).await;
    assert!(task["status"].to_string().contains("connection refused"), "{task}");
    assert!(next.accept().is_err());
}

#[tokio::test]
async fn wildcard_backend_grant_excludes_program_runners() {
    let build_entry = |default_action: Value, needs: Value, grants: Value| json!({"plugin": "probe", "config": {"usual": default_action, "needs": needs}, "grants": grants});
    let build_delegating_entry = |to: &str, granted: &str| {
        build_entry(json!({"delegate": to}), json!({"backends": [to]}), json!({"backends": [granted]}))
    };
    let runner = build_entry(
        build_shell_action("echo ran"),
        json!({"programs": [{"name": "sh"}]}),
        json!({"programs": ["sh"]}),
    );
    for (to, granted, expected_state) in [
        ("runner", "runner", "COMPLETED"),
        ("router", "router", "COMPLETED"),
        ("runner", "*", "FAILED"),
        ("router", "*", "FAILED"),
    ] {
        let builder = build_probe_host(json!({}));
        let backends = json!({"main": build_delegating_entry(to, granted), "router": build_delegating_entry("runner", "runner"), "runner": runner});
        builder.write_config(json!({"backend": "main", "backends": backends}));
        let task =
            builder.start().await.client().send(a2a_host_test_support::build_text_message("Go.")).await;
        assert_eq!(get_state(&task), expected_state, "{to} under {granted}: {task}");
        assert_eq!(task["metadata"]["code"] == "denied", expected_state == "FAILED", "{task}");
    }
}

#[tokio::test]
async fn child_keeps_transparent_huge_pages() {
    let own_status = fs::read_to_string("/proc/self/status").unwrap();
    let expected = own_status.lines().find(|line| line.starts_with("THP_enabled")).unwrap();
    let host = build_shell_host().start().await;
    assert_eq!(
        run_action(&host, build_shell_action("grep THP_enabled /proc/self/status")).await,
        format!("{expected}\nexit 0")
    );
}

#[tokio::test]
async fn read_only_conversation_gets_separate_instance() {
    let workspace = tempfile::tempdir().unwrap();
    let directory = json!({"path": workspace.path(), "access": "write"});
    let needs = json!({"programs": [{"name": "sh"}], "workspace": directory});
    let entry = build_entry(needs, json!({"programs": ["sh"], "folders": {"write": [workspace.path()]}}));
    let mut settings = super::probe::build_probe_config(entry.clone());
    settings["workspace"] = json!({"mode": "in-place"});
    let builder = build_probe_host(entry);
    builder.write_config(settings);
    let host = builder.start().await;
    let client = host.client();
    for (index, context_id) in ["read-only:a", "b", "read-only:c", "d"].into_iter().enumerate() {
        send_and_expect_answer(
            &client,
            with_field(
                build_action_message(build_shell_action(&format!("echo > {index}"))),
                "contextId",
                json!(context_id),
            ),
        )
        .await;
        let is_written = workspace.path().join(index.to_string()).exists();
        assert_eq!(is_written, !context_id.starts_with("read-only:"), "{context_id}");
    }
}
