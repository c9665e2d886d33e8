//! Valid and invalid changes to watched files.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use super::*;

#[tokio::test]
async fn copied_plugin_loads_without_restart() {
    let host = host!(json!({})).start().await;
    let client = host.client();
    host.write_config(json!({"backend": "stamped"}));
    host.wait_for_log("Not reloaded").await;
    assert_eq!(fetch_answer(&client).await, "hi");

    for version in [1, 2] {
        fs::write(host.path(PLUGIN_PATH), build_stamped_plugin(version)).unwrap();
        wait_for_answer(&client, &build_expected_answer(version, "")).await;
        assert_eq!(client.get_card().await["description"], format!("stamp-{version:03}"));
    }
}

#[tokio::test]
async fn last_good_version_survives_invalid_file() {
    let host = build_stamped_host("a").start().await;
    let client = host.client();
    let next = build_stamped_plugin(1);
    let (head, tail) = next.split_at(next.len() / 2);
    let empty_component = b"\0asm\x0d\0\x01\0";
    for (bytes, count) in [&b"not WebAssembly"[..], empty_component, head].into_iter().zip(1..) {
        host.write(PLUGIN_PATH, bytes);
        host.wait_for_log_count("Reloaded", count).await;
        assert!(host.wait_for_log_count("stamped.wasm", count).await.contains("WARN"));
        assert_eq!(fetch_answer(&client).await, build_expected_answer(0, "a"));
    }
    fs::File::options().append(true).open(host.path(PLUGIN_PATH)).unwrap().write_all(tail).unwrap();
    wait_for_answer(&client, &build_expected_answer(1, "a")).await;
}

#[tokio::test]
async fn invalid_config_does_not_block_plugin_reload() {
    let host = build_stamped_host("a").start().await;
    let client = host.client();
    for (text, reason) in [
        ("", "agent.json: the file is empty"),
        (r#"{"backend": "#, "agent.json: line 1"),
        (r#"{"bakend": "echo"}"#, "did you mean `backend`?"),
        (r#"{"backend": "nothing"}"#, "nothing"),
        (r#"{"backends": {"echo": {"config": {"delayMss": 1}}}}"#, "delayMss"),
        (r#"{"agentCard": {"signing": {"keyFile": "absent.jwk"}}}"#, "absent.jwk"),
    ] {
        host.write("agent.json", text);
        assert!(host.wait_for_log(reason).await.contains("the last good configuration keeps serving"));
        assert_eq!(fetch_answer(&client).await, build_expected_answer(0, "a"));
    }
    fs::remove_file(host.path("agent.json")).unwrap();
    host.wait_for_log("agent.json: cannot be read").await;
    host.write(PLUGIN_PATH, build_stamped_plugin(1));
    wait_for_answer(&client, &build_expected_answer(1, "a")).await;
    fs::write(host.path("agent.json"), build_tagged_config("b").to_string()).unwrap();
    wait_for_answer(&client, &build_expected_answer(1, "b")).await;
}

#[tokio::test]
async fn symlink_swaps_are_followed() {
    let builder = host!().plugin("stamped").arg("--config").arg("mount/agent.json");
    builder.write_agent("releases/1/agent", build_tagged_config("1"));
    builder.write_agent("releases/2/agent", build_tagged_config("2"));
    fs::create_dir(builder.path("mount")).unwrap();
    symlink("1", builder.path("releases/current")).unwrap();
    symlink("../releases/current/agent.json", builder.path("mount/agent.json")).unwrap();
    let host = builder.start().await;

    symlink("2", host.path("releases/next")).unwrap();
    fs::rename(host.path("releases/next"), host.path("releases/current")).unwrap();
    wait_for_answer(&host.client(), &build_expected_answer(0, "2")).await;
    host.write_agent("releases/2/agent", build_tagged_config("3"));
    wait_for_answer(&host.client(), &build_expected_answer(0, "3")).await;
}

#[tokio::test]
async fn recreated_plugin_directory_is_watched() {
    let host = build_stamped_host("a").start().await;
    for version in [1, 2] {
        fs::remove_dir_all(host.path("data/plugins")).unwrap();
        host.write(PLUGIN_PATH, build_stamped_plugin(version));
        wait_for_answer(&host.client(), &build_expected_answer(version, "a")).await;
    }
}

#[tokio::test]
async fn restart_only_settings_are_logged() {
    let host = host!(json!({})).start().await;
    let old = host.client();
    host.write_config(json!({
        "store": {"url": "memory"},
        "server": {"hostname": "localhost"},
        "agentCard": {"name": "Renamed"},
        "auth": {"keys": {"ci": "a-key-for-ci"}},
    }));
    host.wait_for_log("Reloaded").await;
    host.wait_for_log("store.url needs a restart").await;
    host.wait_for_log("server.hostname needs a restart").await;
    assert_eq!(old.get_card().await["name"], "Renamed");
    assert_eq!(old.send_rpc("ListTasks", json!({})).await.status, 401);
    assert_eq!(fetch_answer(&host.client_with_key("a-key-for-ci")).await, "hi");
}
