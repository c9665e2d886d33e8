//! The resources that a plugin can access, with and without a grant.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use a2a_host_test_support::{MockResponse, MockServer, TEST_TIMEOUT, Value, build_action_message, json};

use super::probe::{
    build_entry, build_probe_config, build_probe_host, expect_action_failure, run_action,
    send_and_expect_answer, with_field,
};

#[tokio::test]
async fn origin_must_be_requested_and_granted() {
    let (ungranted, unrequested) = (MockServer::start_ok().await, MockServer::start_ok().await);
    let redirect = MockResponse::from_status(302).header("location", &ungranted.url());
    let granted = MockServer::start_with([MockResponse::from_status(200).body("hello"), redirect]).await;
    let entry = build_entry(
        json!({"http": [granted.url(), ungranted.url()]}),
        json!({"http": [granted.url(), unrequested.url()]}),
    );
    let host = build_probe_host(entry).start().await;

    assert_eq!(run_action(&host, json!({"get": granted.url()})).await, "hello");
    for url in [ungranted.url(), unrequested.url(), granted.url()] {
        expect_action_failure(&host, json!({"get": url}), "denied").await;
    }
    assert_eq!(run_action(&host, json!({"connect": granted.address()})).await, "refused: PermissionDenied");

    assert_eq!([&granted, &ungranted, &unrequested].map(|server| server.list_requests().len()), [2, 0, 0]);
    let denial = host.wait_for_log_count(&format!("denied http={}", ungranted.url()), 2).await;
    assert!(denial.contains(&format!("run: a2a-host plugin grant probe http={} --digest", ungranted.url())));
    assert!(
        host.wait_for_log(&format!("denied http={}", unrequested.url()))
            .await
            .contains("make the plugin ask for it")
    );
}

#[tokio::test]
async fn http_response_is_streamed() {
    let slow = MockResponse::from_status(200)
        .body("first")
        .body_after(TEST_TIMEOUT + Duration::from_secs(60), "last");
    let server = MockServer::start_with([slow]).await;
    let origins = json!({"http": [server.url()]});
    let host = build_probe_host(build_entry(origins.clone(), origins)).start().await;

    let mut events = host.client().stream(build_action_message(json!({"get": server.url()}))).await;
    while events.next().await.unwrap().answer() != "first" {}
}

#[tokio::test]
async fn paths_cannot_escape_granted_directory() {
    let builder = build_probe_host(build_entry(
        json!({"folders": [{"path": "docs", "access": "write"}, {"path": "out", "access": "write"}]}),
        json!({"folders": {"read": ["docs"], "write": ["out"]}}),
    ));
    let (page, private) = (builder.write("docs/page", "a page"), builder.write("private/file", "not yours"));
    builder.write("out/old", "");
    symlink(&private, builder.path("docs/absolute")).unwrap();
    symlink("../private/file", builder.path("out/relative")).unwrap();
    symlink("../private", builder.path("out/folder")).unwrap();
    let host = builder.start().await;

    assert_eq!(run_action(&host, json!({"read": page})).await, "a page");
    assert_eq!(run_action(&host, json!({"write": host.path("out/new")})).await, "written");
    assert_eq!(run_action(&host, json!({"remove": host.path("out/old")})).await, "removed");
    let escape_paths =
        ["private/file", "docs/../private/file", "docs/absolute", "out/relative", "out/folder/file"];
    for path in escape_paths.into_iter().chain(["agent.json", "data/default.key"]) {
        for action in ["read", "write"] {
            let attempt = run_action(&host, json!({action: host.path(path)})).await;
            assert_eq!(attempt, "refused: PermissionDenied", "{action} {path}");
        }
    }
    for action in ["write", "remove"] {
        assert_eq!(run_action(&host, json!({action: page})).await, "refused: PermissionDenied");
    }

    assert_eq!([page, private].map(|file| fs::read_to_string(file).unwrap()), ["a page", "not yours"]);
    host.wait_for_log(&format!("plugin grant probe read={} ", host.path("private").display())).await;
    host.wait_for_log(&format!("denied write={}", host.path("docs").display())).await;
    host.wait_for_log(&format!("following {} out of its directory", host.path("out/relative").display()))
        .await;
}

#[tokio::test]
async fn host_files_cannot_be_granted() {
    let builder = build_probe_host(json!({}));
    builder.write("out/file", "");
    builder.write("private/file", "");
    symlink("data", builder.path("alias")).unwrap();
    symlink("../private", builder.path("out/link")).unwrap();
    for (directories, expected) in [
        (vec!["."], "contains"),
        (vec!["data/plugins"], "lies within"),
        (vec!["alias"], "host's own"),
        (vec!["missing"], "No such file"),
        (vec!["out", "out/link"], "a link inside a directory that the plugin can write"),
    ] {
        let requested: Vec<_> =
            directories.iter().map(|path| json!({"path": path, "access": "write"})).collect();
        builder.write_config(build_probe_config(build_entry(
            json!({"folders": requested}),
            json!({"folders": {"write": directories}}),
        )));
        let output = builder.expect_start_failure().await;
        assert!(output.contains("backends.probe") && output.contains(expected), "{output}");
    }

    let file = builder.write(
        "out/agent.json",
        build_probe_config(build_entry(
            json!({"workspace": {"path": "."}}),
            json!({"folders": {"read": ["."]}}),
        ))
        .to_string(),
    );
    let checked = builder.run(&["check", "--config", file.to_str().unwrap()]).await;
    let output = checked.stdout + &checked.stderr;
    assert!(
        !checked.status.success() && output.contains(&format!("contains {}", file.display())),
        "{output}"
    );
}

#[tokio::test]
async fn host_environment_is_hidden() {
    let host = build_probe_host(json!({})).env("CANARY", "in the host's environment").start().await;
    let probe_state: Value = serde_json::from_str(&run_action(&host, json!("know")).await).unwrap();
    assert_eq!(
        [&probe_state["variables"], &probe_state["arguments"], &probe_state["input"]],
        [&json!([]), &json!([]), &json!("")]
    );
}

#[tokio::test]
async fn state_is_isolated_between_callers() {
    let host = build_probe_host(json!({})).start().await;
    let (first, second) = (host.client(), host.create_caller("second").await);
    let build_context_message = |action| with_field(build_action_message(action), "contextId", json!("same"));
    send_and_expect_answer(&first, build_context_message(json!({"remember": "mine"}))).await;

    let recalled = send_and_expect_answer(&second, build_context_message(json!("recall"))).await;
    assert_eq!(recalled, r#"{"history":0,"memory":"","saved":null}"#);
    let recalled = send_and_expect_answer(&first, build_context_message(json!("recall"))).await;
    assert!(recalled.contains(r#""memory":"mine","saved":"mine""#), "{recalled}");
}

#[tokio::test]
async fn task_lifetime_gives_fresh_instance() {
    let host = build_probe_host(json!({"lifetime": "task"})).start().await;
    run_action(&host, json!({"remember": "first"})).await;
    assert_eq!(run_action(&host, json!({"remember": "second"})).await, "");
}

#[tokio::test]
async fn delegation_requires_grant() {
    let host = build_probe_host(build_entry(json!({"backends": ["*"]}), json!({"backends": ["other"]})))
        .start()
        .await;
    let mut message = build_action_message(json!({"delegate": "other"}));
    message["parts"].as_array_mut().unwrap().push(json!({"text": "echoed"}));
    assert_eq!(send_and_expect_answer(&host.client(), message).await, "echoed");

    expect_action_failure(&host, json!({"delegate": "probe"}), "denied").await;
    host.wait_for_log("run: a2a-host plugin grant probe backend=probe").await;
}
