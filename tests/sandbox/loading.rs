//! Caching and retries during plugin loading.

use std::time::Duration;

use a2a_host_test_support::{
    Host, Signal, build_action_message, build_probe_with_manifest, get_answer, get_state, host, json,
    wait_until,
};

use super::probe::{build_entry, with_field};

#[tokio::test]
async fn timed_out_query_is_retried() {
    let check_query = async |query: &str| {
        let host = host!().start().await;
        let identity = json!({"name": "slow", "version": "7", "skills": [{"id": "slow"}], "slow": query});
        host.write("data/plugins/slow.wasm", build_probe_with_manifest(identity));
        host.wait_for_log(&format!("the slow {query} has begun")).await;
        host.send_signal(Signal::STOP);
        tokio::time::sleep(Duration::from_millis(5100)).await;
        host.send_signal(Signal::CONT);
        host.wait_for_log("no answer within 5s").await;
        let has_skill =
            async || host.client().get_card().await["skills"].to_string().contains("slow").then_some(());
        wait_until("the skill", has_skill).await;
    };
    tokio::join!(check_query("describe"), check_query("needs"));
}

fn count_bytes_read(host: &Host) -> usize {
    let counters = std::fs::read_to_string(format!("/proc/{}/io", host.pid())).unwrap();
    counters.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

#[tokio::test]
async fn invalid_file_is_reread_only_on_change() {
    const FILE_BYTES: usize = 8 << 20;
    let builder = host!(json!({"auth": {"keys": {"ops": "key-of-ops-0123456789"}, "operators": ["ops"]}}));
    builder.write("data/plugins/junk.wasm", vec![7; FILE_BYTES]);
    let host = builder.start().await;
    let list_plugins =
        async || host.client_with_key("key-of-ops-0123456789").get("/api/plugins").await.text();
    let initial_count = count_bytes_read(&host);
    for _ in 0..3 {
        assert!(list_plugins().await.contains("not a WebAssembly file"));
    }
    assert!(count_bytes_read(&host) - initial_count < FILE_BYTES);
    host.write("data/plugins/junk.wasm", b"\0asm");
    assert!(list_plugins().await.contains("truncated"));
}

#[tokio::test]
async fn skill_delegates_to_same_name_backend() {
    let mut skill = build_entry(json!({"backends": ["x"]}), json!({"backends": ["x"]}));
    skill["config"]["usual"] = json!({"delegate": "x"});
    let builder =
        host!(json!({"backend": "x", "backends": {"x": {"plugin": "echo"}}, "skills": {"x": skill}}));
    builder.write(
        "data/plugins/x.wasm",
        build_probe_with_manifest(json!({"name": "x", "skills": [{"id": "relay"}]})),
    );
    let host = builder.start().await;
    let message = with_field(build_action_message(json!(null)), "parts", json!([{"text": "relayed"}]));
    let task = host.client().send(with_field(message, "metadata", json!({"skill": "relay"}))).await;
    assert!(get_state(&task) == "COMPLETED" && get_answer(&task).starts_with("relayed"), "{task}");
}
