use a2a_host_test_support::{HostBuilder, build_script_message, get_state, wait_until};

use super::*;

fn build_delegating_config(backends: Value) -> Value {
    json!({"backend": "scripted", "backends": {"scripted": {"config": {"backends": backends}}, "a": {"plugin": "echo"}, "b": {"plugin": "echo"}}})
}

async fn run_plugin_command(builder: &HostBuilder, arguments: &[&str]) -> String {
    builder.run(&[&["plugin", "--config", "agent.json"], arguments].concat()).await.expect_success()
}

#[tokio::test]
async fn startup_error_prints_grant_command() {
    let builder = host!(build_delegating_config(json!(["a"]))).plugin("scripted");
    let stderr = builder.expect_start_failure().await;
    assert_contains(&stderr, "a2a-host plugin grant scripted");
    let command = stderr.split("a2a-host plugin grant").nth(1).unwrap().split(['`', '\n']).next().unwrap();
    assert_contains(&run_plugin_command(&builder, &["list"]).await, command);

    let granted =
        builder.build_command().args(["plugin", "grant"]).args(command.split_whitespace()).output().unwrap();
    assert_contains(&String::from_utf8_lossy(&granted.stdout), "backend=a");
    let task = builder.start().await.client().send(build_script_message(json!([{"delegate": "a"}]))).await;
    assert_eq!(get_state(&task), "COMPLETED");
}

#[tokio::test]
async fn partial_grant_is_extended_without_restart() {
    let builder = host!(build_delegating_config(json!(["a", "b"]))).plugin("scripted");
    assert_contains(&run_plugin_command(&builder, &["grant", "scripted", "backend=a"]).await, "backend=b");
    let host = builder.start().await;
    let can_delegate = async |to| {
        get_state(&host.client().send(build_script_message(json!([{"delegate": to}]))).await) == "COMPLETED"
    };
    assert!(can_delegate("a").await && !can_delegate("b").await);

    assert_contains(
        &parse_json(&run_plugin_command(&host, &["grant", "scripted", "--json"]).await).to_string(),
        "backend=b",
    );
    wait_until("the grant to apply", async || can_delegate("b").await.then_some(())).await;
}

#[tokio::test]
async fn only_installed_plugin_can_be_removed() {
    let builder = host!(json!({})).plugin("scripted");
    let list_names = async || {
        let listed = parse_json(&run_plugin_command(&builder, &["list", "--json"]).await);
        listed.as_array().unwrap().iter().map(|plugin| plugin["name"].clone()).collect::<Vec<_>>()
    };
    assert!(list_names().await.contains(&json!("scripted")));
    assert_contains(&run_plugin_command(&builder, &["remove", "scripted"]).await, "scripted.wasm");
    assert!(!list_names().await.contains(&json!("scripted")) && list_names().await.contains(&json!("echo")));
    for command in [["remove", "echo"], ["remove", "../default"], ["grant", "scripted"]] {
        assert_contains(&builder.run(&["plugin", command[0], command[1]]).await.expect_failure(), command[1]);
    }
}

#[tokio::test]
async fn setup_requires_confirmation() {
    let builder = host!(json!({}));
    // A Python stub that creates a virtual environment whose `pip` records its arguments.
    let pip = r#"printf '#!/bin/sh\necho "$@" > installed\n' > bin/pip"#;
    write_program(&builder, "python3", &format!("#!/bin/sh\nmkdir bin && {pip} && chmod +x bin/pip"));
    let path = format!("{}:/usr/bin:/bin", builder.path("path").display());
    let builder = builder.env("PATH", path);
    let command = ["plugin", "setup", "antigravity", "--folder", "tools"];

    assert_contains(&builder.run(&command).await.expect_failure(), "python3 -m venv");
    assert!(!builder.path("tools").exists());
    builder.run(&[&command[..], &["--yes"]].concat()).await.expect_success();
    assert_contains(
        &std::fs::read_to_string(builder.path("tools/installed")).unwrap(),
        "google-antigravity==",
    );
    assert_contains(
        &builder.run(&["plugin", "setup", "echo", "--yes"]).await.expect_failure(),
        "anything to set up",
    );
}

#[tokio::test]
async fn grant_compiles_only_target_plugin() {
    let builder = host!(build_delegating_config(json!(["a"]))).plugin("scripted").with_private_cache();
    assert_contains(&run_plugin_command(&builder, &["grant", "scripted"]).await, "granted backend=a");
    let compiled: Vec<_> =
        builder.path("data/cache").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(compiled.len(), 1, "{compiled:?}");
}
