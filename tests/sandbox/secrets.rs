use std::fs;

use a2a_host_test_support::{
    MockResponse, MockServer, Value, build_action_message, get_state, json, patch_bytes,
};

use super::probe::{
    build_entry, build_probe_config, build_probe_host, build_probe_variant, extract_grant_command,
    run_action, run_printed_command, wait_for_version, with_field,
};

const KEY: &str = "sk-probe-0123456789abcdef";

/// Requests and is granted `apiKey` for `provider`, and plain HTTP access to `other`.
fn build_entry_with_key(provider: &MockServer, other: &MockServer) -> Value {
    let mut entry = build_entry(
        json!({"http": [other.url()], "secrets": [{"name": "apiKey", "origin": provider.url()}]}),
        json!({"http": [other.url()], "secrets": {"apiKey": provider.url()}}),
    );
    entry["config"]["apiKey"] = json!(KEY);
    entry
}

#[tokio::test]
async fn key_is_substituted_only_for_its_origin() {
    let other = MockServer::start_ok().await;
    let redirect = MockResponse::from_status(307).header("location", &other.url());
    let repeats_key = MockResponse::from_status(401).body("bad key ").body(&KEY[..9]).body(&KEY[9..]);
    let provider = MockServer::start_with([repeats_key, redirect]).await;
    let host = build_probe_host(build_entry_with_key(&provider, &other)).start().await;

    let probe_state: Value = serde_json::from_str(&run_action(&host, json!("know")).await).unwrap();
    let placeholder = probe_state["own"]["apiKey"].as_str().unwrap();
    assert!(placeholder.starts_with("a2a-placeholder-"), "{probe_state}");
    assert_eq!(probe_state["own"]["environment"]["secrets"]["apiKey"], placeholder);

    assert_eq!(run_action(&host, json!({"get": provider.url()})).await, "bad key <redacted>");
    run_action(&host, json!({"get": provider.url()})).await;
    assert_eq!(provider.list_requests()[0].header("x-api-key"), KEY);
    assert_eq!(other.list_requests()[0].header("x-api-key"), placeholder);
    host.wait_for_log(&format!("denied secret=apiKey@{}", other.url())).await;
}

#[tokio::test]
async fn split_key_is_masked_everywhere() {
    let server = MockServer::start_ok().await;
    let mut host = build_probe_host(build_entry_with_key(&server, &server)).start().await;
    let say_action = json!({"say": ["it is ", &KEY[..3], &KEY[3..12], &KEY[12..], "."]});

    let events = host.client().stream(build_action_message(say_action.clone())).await.read_remaining().await;
    assert_eq!(events.iter().map(|event| event.answer()).collect::<String>(), "it is <redacted>.");
    assert_eq!(run_action(&host, say_action).await, "it is <redacted>.");
    run_action(&host, json!({"print": format!("my key is {KEY}")})).await;
    host.wait_for_log("my key is <redacted>").await;
    host.stop().await;

    assert!(!host.log().contains(KEY));
    let files = fs::read_dir(host.data_dir()).unwrap().flatten().flat_map(|file| fs::read(file.path()));
    let stored: String = files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect();
    assert!(stored.contains("my key is <redacted>") && !stored.contains(KEY));
}

#[tokio::test]
async fn variable_requires_grant() {
    let provider = MockServer::start_ok().await;
    let need = json!({"name": "apiKey", "origin": provider.url(), "variable": "CLOUD_KEY", "optional": true});
    let entry = build_entry(json!({"secrets": [need]}), json!({"secrets": {"apiKey": provider.url()}}));
    let mut host = build_probe_host(entry).env("CLOUD_KEY", KEY).start().await;
    run_action(&host, json!({"get": provider.url()})).await;

    let config = host.path("agent.json");
    let command = extract_grant_command(
        &host.run(&["plugin", "list", "--config", config.to_str().unwrap()]).await.expect_success(),
    );
    assert!(command.contains("grant probe variable=CLOUD_KEY --digest"), "{command}");
    assert!(run_printed_command(&host, &command).status.success());
    host.restart().await;
    run_action(&host, json!({"get": provider.url()})).await;

    let sent: Vec<_> =
        provider.list_requests().iter().map(|request| request.header("x-api-key").to_owned()).collect();
    assert_eq!(sent, ["none", KEY]);
}

#[tokio::test]
async fn upgrade_cannot_unmark_secret() {
    let host = build_probe_host(json!({"config": {"apiKey": KEY}})).start().await;
    host.write(
        "data/plugins/probe.wasm",
        patch_bytes(build_probe_variant("probe", "2", None), "writeOnly", "writeOnce"),
    );
    wait_for_version(&host, "2").await;
    assert!(run_action(&host, json!("know")).await.contains(r#""apiKey":"a2a-placeholder-"#));
}

#[tokio::test]
async fn missing_secret_or_program_prevents_start() {
    let builder = build_probe_host(json!({}));
    let origin = "https://provider.test";
    let secret = json!({"name": "apiKey", "origin": origin, "hint": "Get one from the provider"});
    builder.write_config(build_probe_config(build_entry(
        json!({"secrets": [secret]}),
        json!({"secrets": {"apiKey": origin}}),
    )));
    let stderr = builder.expect_start_failure().await;
    assert!(
        stderr.contains("backends.probe.config.apiKey: set this secret. Get one from the provider"),
        "{stderr}"
    );

    let program = json!({"name": "no-such-tool", "hint": "Install the tool"});
    builder.write_config(build_probe_config(build_entry(
        json!({"programs": [program]}),
        json!({"programs": ["no-such-tool"]}),
    )));
    let stderr = builder.expect_start_failure().await;
    assert!(stderr.contains("`no-such-tool` is not on the PATH. Install the tool"), "{stderr}");
}

#[tokio::test]
async fn budget_applies_to_secret_only_plugin() {
    let provider = MockServer::start_ok().await;
    let need = json!({"name": "apiKey", "origin": provider.url()});
    let mut entry = build_entry(json!({"secrets": [need]}), json!({"secrets": {"apiKey": provider.url()}}));
    entry["config"]["apiKey"] = json!(KEY);
    let host = build_probe_host(entry).start().await;
    let message =
        with_field(build_action_message(json!({"get": provider.url()})), "metadata", json!({"budget": 100}));
    let task = host.client().send(message).await;
    assert_eq!((get_state(&task), provider.list_requests().len()), ("REJECTED", 0), "{task}");
}

#[tokio::test]
async fn dummy_key_is_not_masked() {
    let provider = MockServer::start_with([MockResponse::from_status(200).body("Is anything wrong?")]).await;
    let mut entry = build_entry_with_key(&provider, &provider);
    entry["config"]["apiKey"] = json!("anything");
    let host = build_probe_host(entry).start().await;
    assert_eq!(run_action(&host, json!({"say": ["Is anything wrong?"]})).await, "Is anything wrong?");
    assert_eq!(run_action(&host, json!({"get": provider.url()})).await, "Is anything wrong?");
    assert_eq!(provider.list_requests()[0].header("x-api-key"), "anything");
}

#[tokio::test]
async fn budget_applies_to_skill_with_provider() {
    let provider = MockServer::start_ok().await;
    let mut config = json!({
        "backend": "echo",
        "skills": {"probe": build_entry(json!({"http": [provider.url()]}), json!({"http": [provider.url()]}))},
        "budgets": {"*": {"usd": 0.00001, "period": "day"}},
    });
    let builder = a2a_host_test_support::host!(config.clone());
    builder.write("data/plugins/probe.wasm", build_probe_variant("probe", "1", Some("fetch")));
    let mut host = builder.start().await;
    let build_skill_message = || {
        with_field(
            build_action_message(json!({"get": provider.url()})),
            "metadata",
            json!({"skill": "fetch"}),
        )
    };
    let task = host.client().send(build_skill_message()).await;
    assert_eq!((get_state(&task), provider.list_requests().len()), ("REJECTED", 0), "{task}");
    assert!(task["status"].to_string().contains("set skills.probe.provider.prices to 0"), "{task}");

    config["skills"]["probe"]["provider"] = json!({"prices": {"input": 0, "output": 0}});
    host.write_config(config);
    host.restart().await;
    assert_eq!(
        (get_state(&host.client().send(build_skill_message()).await), provider.list_requests().len()),
        ("COMPLETED", 1)
    );
}
