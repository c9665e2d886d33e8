//! Installs from local files. tests/interop covers registries and URLs.

use a2a_host_test_support::{
    Host, HostBuilder, build_stamped_plugin, build_text_message, get_answer, patch_bytes, wait_until,
};

use super::*;

/// A version of `stamped` that requests `backend=other`.
const PRIVILEGED_VERSION: usize = 900;

pub fn build_stamped_host() -> HostBuilder {
    let builder =
        host!(json!({"backend": "stamped", "backends": {"stamped": {}, "other": {"plugin": "echo"}}}));
    for version in [0, 1, 2, PRIVILEGED_VERSION, PRIVILEGED_VERSION + 1] {
        builder.write(format!("v{version}.wasm"), build_stamped_plugin(version));
    }
    builder.plugin("stamped")
}

async fn run_plugin_command(builder: &HostBuilder, arguments: &[&str]) -> Value {
    parse_json(&builder.run(&[&["plugin", "--json"], arguments].concat()).await.expect_success())
}

async fn expect_plugin_error(builder: &HostBuilder, arguments: &[&str]) -> String {
    let output = builder.run(&[&["plugin"], arguments].concat()).await;
    assert_eq!((output.status.code(), output.stdout.as_str()), (Some(1), ""), "{}", output.stderr);
    output.stderr
}

pub async fn wait_for_version(host: &Host, version: usize) {
    let stamp = format!("stamp-{version:03}");
    wait_until(&stamp, async || {
        get_answer(&host.client().send(build_text_message("hi")).await).starts_with(&stamp).then_some(())
    })
    .await;
}

#[tokio::test]
async fn host_reloads_upgrade_and_rollback() {
    let host = build_stamped_host().start().await;
    assert_contains(&expect_plugin_error(&host, &["rollback", "stamped"]).await, "no earlier version");
    assert_contains(&expect_plugin_error(&host, &["install", "v1.wasm"]).await, "--yes");
    assert_eq!(
        run_plugin_command(&host, &["inspect", "stamped"]).await["manifest"]["description"],
        "stamp-000"
    );

    let installed = run_plugin_command(&host, &["install", "v1.wasm", "--yes"]).await;
    wait_for_version(&host, 1).await;
    let restored = run_plugin_command(&host, &["rollback", "stamped"]).await;
    assert_eq!(restored["digest"], installed["upgrade"]["fromDigest"]);
    wait_for_version(&host, 0).await;
    run_plugin_command(&host, &["rollback", "stamped"]).await;
    wait_for_version(&host, 1).await;

    // A manually replaced file can also be rolled back, whether it is valid or corrupt.
    for (wasm, served) in [(build_stamped_plugin(2), 2), (b"broken".into(), 1)] {
        host.write("data/plugins/stamped.wasm", wasm);
        wait_for_version(&host, served).await;
        run_plugin_command(&host, &["rollback", "stamped"]).await;
        assert_eq!(run_plugin_command(&host, &["inspect", "stamped"]).await["digest"], installed["digest"]);
        wait_for_version(&host, 1).await;
    }
}

#[tokio::test]
async fn new_permissions_need_grant_and_old_ones_persist() {
    let builder = build_stamped_host();
    let output = builder.run(&["plugin", "install", "v900.wasm", "--yes"]).await;
    assert_contains(&output.stderr, "asks NEW  backend=other");
    assert_contains(&output.expect_success(), "plugin grant stamped backend=other");
    let host = builder.start().await;
    wait_for_version(&host, 0).await;

    assert_eq!(
        run_plugin_command(&host, &["install", "v900.wasm", "--yes", "--grant"]).await["waits"],
        false
    );
    wait_for_version(&host, PRIVILEGED_VERSION).await;
    assert_eq!(
        run_plugin_command(&host, &["install", "v901.wasm", "--yes"]).await["holds"],
        json!(["backend=other"])
    );
    wait_for_version(&host, PRIVILEGED_VERSION + 1).await;
    let unprivileged = run_plugin_command(&host, &["install", "v1.wasm", "--yes"]).await;
    assert_eq!(unprivileged["upgrade"]["droppedRights"], json!(["backend=other"]));
    assert_eq!(run_plugin_command(&host, &["rollback", "stamped"]).await["holds"], json!(["backend=other"]));
}

#[tokio::test]
async fn ungranted_version_is_not_last_good() {
    let builder = build_stamped_host();
    run_plugin_command(&builder, &["remove", "stamped"]).await;
    let first = run_plugin_command(&builder, &["install", "v900.wasm", "--yes"]).await;
    assert_eq!(run_plugin_command(&builder, &["install", "v901.wasm", "--yes"]).await["waits"], true);
    let listed = run_plugin_command(&builder, &["list"]).await;
    let listing = listed.as_array().unwrap().iter().find(|listing| listing["name"] == "stamped").unwrap();
    assert_eq!(listing["lastGood"], Value::Null);
    assert_eq!(run_plugin_command(&builder, &["rollback", "stamped"]).await["digest"], first["digest"]);
}

#[tokio::test]
async fn invalid_component_is_not_installed() {
    let builder = build_stamped_host();
    let wasm = build_stamped_plugin(0);
    let other_version =
        patch_bytes(wasm.clone(), "a2a-host:plugin/executor@0.1.0", "a2a-host:plugin/executor@0.9.0");
    for (bytes, expected) in [
        (&b"\0asm\x01\0\0\0"[..], "core WebAssembly module, not a component; build it with"),
        (&other_version, "built for a2a-host:plugin@0.9.0, and this host serves 0.1.0; rebuild it"),
        (
            &patch_bytes(wasm.clone(), "writeOnce", "writeOnly"),
            "a secret (`writeOnly`) within another setting",
        ),
        (b"\0asm\x0d\0\x01\0", "a component but not a plugin"),
        (&wasm[..wasm.len() / 2], "truncated"),
        (b"<html>", "not a WebAssembly file"),
    ] {
        builder.write("odd.wasm", bytes);
        assert_contains(&expect_plugin_error(&builder, &["inspect", "odd.wasm"]).await, expected);
        assert_contains(&expect_plugin_error(&builder, &["install", "odd.wasm", "--yes"]).await, expected);
    }
    let wrong_digest = "0".repeat(64);
    assert_contains(
        &expect_plugin_error(&builder, &["install", "v1.wasm", "--yes", "--digest", &wrong_digest]).await,
        "has the digest",
    );
    assert_contains(
        &expect_plugin_error(&builder, &["install", "build/absent", "--yes"]).await,
        "build/absent: it cannot be read",
    );
    assert_eq!(std::fs::read(builder.path("data/plugins/stamped.wasm")).unwrap(), wasm);
    assert_eq!(builder.path("data/plugins").read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn denied_grant_installs_and_overwrites_nothing() {
    let builder = host!(json!({"backends": {"stamped": {"config": {"gate": "data"}}}}));
    builder.write("v1.wasm", build_stamped_plugin(1));
    let unrelated_file = builder.write("data/plugins/stamped.wasm", "someone's notes");
    let install = ["install", "v1.wasm", "--yes", "--config", "agent.json", "--grant"];
    assert_contains(&expect_plugin_error(&builder, &install).await, "the host's own");
    assert_eq!(builder.path("data/plugins").read_dir().unwrap().count(), 1);

    assert_eq!(run_plugin_command(&builder, &install[..3]).await["waits"], false);
    assert_eq!(std::fs::read_to_string(unrelated_file).unwrap(), "someone's notes");
    assert_eq!(
        run_plugin_command(&builder, &["inspect", "stamped"]).await["manifest"]["description"],
        "stamp-001"
    );
}

#[tokio::test]
async fn inspect_shows_settings_and_grants() {
    let builder =
        host!(json!({"backends": {"model": {"config": {"model": "m", "baseUrl": "https://m.example"}}}}));
    let output =
        builder.run(&["plugin", "inspect", "model", "--config", "agent.json"]).await.expect_success();
    for expected in ["model (required)", "apiKey (secret)", "(bundled)", "holds     http=https://m.example"] {
        assert_contains(&output, expected);
    }
    assert_contains(
        &builder.run(&["plugin", "inspect", "model"]).await.expect_success(),
        "unknown until its settings are valid",
    );
    assert_contains(&expect_plugin_error(&builder, &["inspect", "modle"]).await, "did you mean `model`?");
}
