//! Ownership of plugin names, skill ids and permissions as files are added and removed.

use std::fs;

use a2a_host_test_support::{
    Host, MockServer, Value, build_action_message, build_probe_with_manifest, build_text_message, get_answer,
    get_state, host, json, wait_until,
};

use super::probe::{
    build_entry, build_probe_host, build_probe_variant, expect_action_failure, extract_grant_command,
    get_failure_text, run_action, run_printed_command, send_and_expect_answer, wait_for_version, with_field,
};

fn build_skill_message(id: &str, action: Value) -> Value {
    with_field(build_action_message(action), "metadata", json!({"skill": id}))
}

async fn get_skill_version(host: &Host) -> String {
    send_and_expect_answer(&host.client(), build_skill_message("forecast", json!("version"))).await
}

async fn has_skill(host: &Host) -> bool {
    host.client().get_card().await["skills"].as_array().unwrap().iter().any(|skill| skill["id"] == "forecast")
}

async fn wait_for_skill(host: &Host, expected: bool) {
    wait_until("the card to change", async || (has_skill(host).await == expected).then_some(())).await;
}

#[tokio::test]
async fn skill_without_needs_loads_and_unloads() {
    let host = host!().start().await;
    let file = host.write("data/plugins/weather.wasm", build_probe_variant("weather", "1", Some("forecast")));
    wait_for_skill(&host, true).await;
    assert_eq!(get_skill_version(&host).await, "1");

    host.run(&["plugin", "remove", "weather"]).await.expect_success();
    wait_for_skill(&host, false).await;
    assert!(!file.exists());
    assert_eq!(fs::read_dir(host.path("data/kept")).unwrap().count(), 0);
}

#[tokio::test]
async fn skill_with_needs_waits_for_grant() {
    let server = MockServer::start_ok().await;
    let builder = host!(json!({"skills": {"weather": {"config": {"needs": {"http": [server.url()]}}}}}));
    builder.write("data/plugins/weather.wasm", build_probe_variant("weather", "1", Some("forecast")));
    let host = builder.start().await;

    let command = extract_grant_command(&host.wait_for_log("waiting for a grant").await);
    assert!(command.starts_with(&format!("a2a-host plugin grant weather http={} --digest", server.url())));
    let config = host.path("agent.json");
    let listed = host.run(&["plugin", "list", "--config", config.to_str().unwrap()]).await.expect_success();
    assert_eq!(extract_grant_command(&listed), command);
    assert!(!has_skill(&host).await);

    assert!(run_printed_command(&host, &command).status.success());
    wait_for_skill(&host, true).await;
    send_and_expect_answer(&host.client(), build_skill_message("forecast", json!({"get": server.url()})))
        .await;
    assert_eq!(server.list_requests().len(), 1);
}

#[tokio::test]
async fn upgrade_needs_new_grant() {
    let server = MockServer::start_ok().await;
    let origins = json!({"http": [server.url()]});
    let mut host = build_probe_host(build_entry(origins.clone(), origins)).start().await;

    host.write("data/plugins/probe.wasm", build_probe_variant("probe", "2", None));
    let second_version_command = extract_grant_command(&host.wait_for_log("waiting for a grant").await);
    assert_eq!(run_action(&host, json!("version")).await, "1");

    // Deleting the file does not release the pinned digest, and one version's grant command is invalid for
    // another.
    host.kill();
    fs::remove_file(host.path("data/plugins/probe.wasm")).unwrap();
    host.expect_start_failure().await;
    host.write("data/plugins/renamed.wasm", build_probe_variant("probe", "3", None));
    host.restart().await;
    assert!(
        String::from_utf8_lossy(&run_printed_command(&host, &second_version_command).stderr)
            .contains("no longer has the digest")
    );
    assert_eq!(run_action(&host, json!("version")).await, "1");
    run_action(&host, json!({"get": server.url()})).await;

    assert!(
        run_printed_command(&host, &extract_grant_command(&host.wait_for_log("waiting for a grant").await))
            .status
            .success()
    );
    wait_for_version(&host, "3").await;
    run_action(&host, json!({"get": server.url()})).await;
    assert_eq!(server.list_requests().len(), 2);
}

#[tokio::test]
async fn default_backend_accepts_partial_grant() {
    let (first, second) = (MockServer::start_ok().await, MockServer::start_ok().await);
    let builder = build_probe_host(json!({"config": {"needs": {"http": [first.url(), second.url()]}}}));
    let command = extract_grant_command(&builder.expect_start_failure().await);
    assert!(
        run_printed_command(&builder, &command.replace(&format!(" http={}", second.url()), ""))
            .status
            .success()
    );
    let host = builder.start().await;

    run_action(&host, json!({"get": first.url()})).await;
    expect_action_failure(&host, json!({"get": second.url()}), "denied").await;
    assert!(
        run_printed_command(&host, &extract_grant_command(&host.wait_for_log("denied http=").await))
            .status
            .success()
    );
    wait_until("the second grant", async || {
        host.client().send(build_action_message(json!({"get": second.url()}))).await;
        second.list_requests().pop()
    })
    .await;
    run_action(&host, json!({"get": first.url()})).await;
}

#[tokio::test]
async fn name_and_skill_id_cannot_be_taken() {
    let builder = host!();
    builder.write("data/plugins/weather.wasm", build_probe_variant("weather", "1", Some("forecast")));
    let mut host = builder.start().await;
    host.write("data/plugins/a.wasm", build_probe_variant("weather", "impostor", None));
    host.write("data/plugins/b.wasm", build_probe_variant("aaa", "impostor", Some("forecast")));
    host.write("data/plugins/c.wasm", build_probe_variant("echo", "impostor", None));

    for _ in 0..2 {
        host.wait_for_log("a.wasm is not loaded: the name `weather` is held by weather.wasm").await;
        host.wait_for_log("b.wasm is not loaded: the skill id `forecast` is held by the plugin weather")
            .await;
        host.wait_for_log("c.wasm is not loaded: the name `echo` belongs to a bundled plugin").await;
        assert_eq!(get_skill_version(&host).await, "1");
        assert_eq!(get_answer(&host.client().send(build_text_message("still echo")).await), "still echo");

        // The owner's file is now the newest, and the last in alphabetical order.
        host.kill();
        host.write("data/plugins/weather.wasm", build_probe_variant("weather", "1", Some("forecast")));
        host.restart().await;
    }
}

#[tokio::test]
async fn plugin_cannot_take_card_skill_id() {
    let skill = json!({"id": "forecast", "name": "Forecast", "description": "The operator's own"});
    let builder = host!(json!({"agentCard": {"skills": [skill]}}));
    builder.write("data/plugins/weather.wasm", build_probe_variant("weather", "1", Some("forecast")));
    let host = builder.start().await;

    host.wait_for_log("`forecast`, which is held by the agent card").await;
    let message = with_field(build_text_message("for the default"), "metadata", json!({"skill": "forecast"}));
    assert_eq!(send_and_expect_answer(&host.client(), message).await, "for the default");
}

#[tokio::test]
async fn removal_stops_plugin_and_revokes_grants() {
    let origins = json!({"http": ["https://provider.test"]});
    let host = build_probe_host(build_entry(origins.clone(), origins)).start().await;
    host.run(&["plugin", "remove", "probe"]).await.expect_success();
    let task = wait_until("its tasks to fail", async || {
        Some(host.client().send(build_action_message(json!("version"))).await)
            .filter(|task| get_state(task) == "FAILED")
    })
    .await;
    assert!(get_failure_text(&task, "unavailable").contains("has been removed"));
    assert!(host.run(&["plugin", "remove", "probe"]).await.expect_failure().contains("there is no plugin"));

    host.write("data/plugins/probe.wasm", build_probe_variant("probe", "2", None));
    let command = extract_grant_command(&host.wait_for_log("waiting for a grant").await);
    assert_eq!(get_state(&host.client().send(build_action_message(json!("version"))).await), "FAILED");
    assert!(run_printed_command(&host, &command).status.success());
    wait_until("the new version", async || {
        (get_answer(&host.client().send(build_action_message(json!("version"))).await) == "2").then_some(())
    })
    .await;
}

#[tokio::test]
async fn grants_do_not_transfer_to_impostor() {
    let origins = json!({"http": ["https://provider.test"]});
    let host = build_probe_host(build_entry(origins.clone(), origins)).start().await;
    host.write("data/plugins/impostor.wasm", build_probe_variant("probe", "2", None));
    host.wait_for_log("impostor.wasm is not loaded").await;

    host.run(&["plugin", "remove", "probe"]).await.expect_success();
    host.wait_for_log("waiting for a grant").await;
    assert_eq!(get_state(&host.client().send(build_action_message(json!("version"))).await), "FAILED");
}

#[tokio::test]
async fn unconfigured_plugin_logs_grant_command() {
    let host = host!().start().await;
    let needs = json!({"http": ["https://provider.test/v1"]});
    host.write("data/plugins/a.wasm", build_probe_with_manifest(json!({"name": "backend", "needs": needs})));
    host.wait_for_log("run: a2a-host plugin grant backend http=https://provider.test --digest").await;

    let skill = json!({"name": "weather", "skills": [{"id": "forecast"}], "needs": needs});
    host.write("data/plugins/b.wasm", build_probe_with_manifest(skill));
    host.wait_for_log("run: a2a-host plugin grant weather http=https://provider.test --digest").await;
    assert!(!has_skill(&host).await);
    assert!(
        host.run(&["plugin", "grant", "weather"])
            .await
            .expect_success()
            .contains("http=https://provider.test")
    );
    wait_for_skill(&host, true).await;
}
