use std::os::unix::fs::PermissionsExt;

use a2a_host_test_support::{Signal, build_script_message, build_text_message, get_answer, get_state};

use super::*;

#[tokio::test]
async fn default_config_echoes_and_does_not_log_key() {
    let mut host = host!().env("HOSTNAME", "not.this.machine").start().await;
    assert_eq!(get_answer(&host.client().send(build_text_message("hi")).await), "hi");
    assert_eq!(host.data_dir().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(host.stop().await.success());

    assert_eq!(host.stdout(), format!("Listening on {}\n", host.url()));
    assert_contains(&host.log(), "a2a-host send --data-dir");
    assert_contains(&host.log(), "default.key");
    let key = std::fs::read_to_string(host.data_dir().join("default.key")).unwrap();
    assert!(!host.log().contains(key.trim()) && !host.log().contains('\x1b'));
}

#[tokio::test]
async fn flags_override_variables_and_file() {
    let build_entry = |prefix| json!({"plugin": "scripted", "config": {"prefix": prefix}});
    let backends =
        json!({"file": build_entry("${WORD}"), "variable": build_entry("v"), "flag": build_entry("f")});
    let build_base_host =
        || host!(json!({"backend": "file", "backends": backends})).plugin("scripted").env("WORD", "${w}");
    let by_variable = || build_base_host().env("A2A_HOST_BACKEND", "variable");
    for (builder, expected) in
        [(build_base_host(), "${w}!"), (by_variable(), "v!"), (by_variable().arg("--backend=flag"), "f!")]
    {
        assert_eq!(get_answer(&builder.start().await.client().send(build_text_message("!")).await), expected);
    }
}

#[tokio::test]
async fn variable_expands_to_numeric_setting() {
    let config = json!({"backends": {"echo": {"config": {"chunkBytes": "${SIZE}"}}}, "backend": "echo"});
    let host = host!(config).env("SIZE", "2").start().await;
    let events = host.client().stream(build_text_message("abcd")).await.read_remaining().await;
    assert!(events.iter().any(|event| event.answer() == "cd"), "{events:#?}");
}

#[tokio::test]
async fn invalid_config_error_names_file_and_key() {
    for (config, expected) in [
        (json!({"server": {"hostnme": "x"}}), "server.hostnme: unknown key; did you mean `hostname`?"),
        (json!({"auth": {"keys": {"ci": "${CI_KEY}"}}}), "auth.keys.ci: the variable CI_KEY is not set"),
        (json!({"backends": {"e": {"plugin": "echo", "config": {"delayMS": 1}}}}), "delayMs"),
        (json!({"backend": "ecko"}), "echo"),
    ] {
        let stderr = host!(config).expect_start_failure().await;
        assert_contains(&stderr, expected);
        assert_eq!(stderr.matches("agent.json").count(), 1, "{stderr}");
    }
    assert_contains(
        &host!().arg("--log-level=loud").expect_start_failure().await,
        "--log-level: logging.level: expected",
    );
    assert_contains(
        &host!().arg("--config=absent.toml").expect_start_failure().await,
        "absent.toml: cannot be read",
    );
}

#[tokio::test]
async fn json_logs_mask_secrets() {
    let config = json!({"auth": {"keys": {"ci": "very-secret-key"}}});
    let mut host = host!(config).env("A2A_HOST_LOG_FORMAT", "json").arg("--log-level=trace").start().await;
    host.write_config(json!({"very-secret-key": 1}));
    assert_contains(&host.wait_for_log("Not reloaded").await, "<redacted>: unknown key");
    host.stop().await;
    assert!(host.log().lines().all(|line| parse_json(line)["message"].is_string()));
    assert!(!host.log().contains("very-secret-key"));
}

#[tokio::test]
async fn first_signal_drains_and_second_aborts() {
    let config = json!({"backend": "scripted", "timeouts": {"shutdown": 600_000}});
    let mut host = host!(config).plugin("scripted").start().await;
    let build_slow_message =
        |ms: u64| build_script_message(json!([{"text": "a"}, {"sleepMs": ms}, {"text": "b"}]));
    let mut events = host.client().stream(build_slow_message(500)).await;
    let task = events.next().await.unwrap().result()["task"].clone();
    host.send_signal(Signal::INT);
    events.read_until("COMPLETED").await;
    assert!(host.wait_for_exit().await.success());

    host.restart().await;
    assert_eq!(get_answer(&host.client().get_task(&task).await), "ab");
    let task = host.client().submit(build_slow_message(600_000)).await;
    host.send_signal(Signal::TERM);
    host.wait_for_log("Stopping").await;
    assert_eq!(host.stop().await.code(), Some(130));
    host.restart().await;
    assert_eq!(get_state(&host.client().get_task(&task).await), "FAILED");
}

#[tokio::test]
async fn second_host_cannot_share_data_directory() {
    let host = host!().start().await;
    assert_contains(&host.expect_start_failure().await, "another");
    assert_eq!(host.run(&["send", "hi"]).await.expect_success(), "hi\n");
}
