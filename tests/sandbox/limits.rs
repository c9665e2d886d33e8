use a2a_host_test_support::{build_action_message, get_answer, get_state, json, wait_until};

use super::probe::{
    build_entry, build_probe_config, build_probe_host, expect_action_failure, get_failure_text, run_action,
};

#[tokio::test]
async fn trap_cpu_and_memory_limits_fail_only_own_task() {
    let host = build_probe_host(json!({"limits": {"cpuMs": 2000, "memoryMb": 16}})).start().await;
    let mut unaffected_stream =
        host.client().stream(build_action_message(json!({"say": vec!["."; 100_000]}))).await;
    let task = unaffected_stream.next().await.unwrap().result()["task"].clone();

    let crashed = expect_action_failure(&host, json!("trap"), "crashed").await;
    assert_eq!(crashed, "The plugin crashed. The host's log has the details.");
    host.wait_for_log("the probe's last words").await;
    assert!(host.wait_for_log("the plugin crashed").await.contains("unreachable"));
    assert!(expect_action_failure(&host, json!("spin"), "limit").await.contains("CPU time limit of 2000 ms"));
    assert!(expect_action_failure(&host, json!("allocate"), "limit").await.contains("memory limit of 16 MB"));

    let get_answer_length = async || get_answer(&host.client().get_task(&task).await).len();
    let initial_length = get_answer_length().await;
    wait_until("the other task to go on", async || {
        (get_answer_length().await > initial_length).then_some(())
    })
    .await;
    assert_eq!(get_state(&host.client().cancel(&task).await), "CANCELED");
}

#[tokio::test]
async fn busy_instances_yield_and_cancel() {
    let builder = build_probe_host(json!({"limits": {"cpuMs": 600_000}})).env("TOKIO_WORKER_THREADS", "1");
    let host = builder.start().await;
    let client = host.client();
    let mut spinning = Vec::new();
    for _ in 0..16 {
        let task = client.submit(build_action_message(json!("spin"))).await;
        wait_until("it to spin", async || {
            (get_answer(&client.get_task(&task).await) == "spinning").then_some(())
        })
        .await;
        spinning.push(task);
    }
    for _ in 0..20 {
        assert_eq!(run_action(&host, json!({"say": ["a", "b"]})).await, "ab");
    }
    for task in &spinning {
        assert_eq!(get_state(&client.get_task(task).await), "WORKING");
        assert_eq!(get_state(&client.cancel(task).await), "CANCELED");
    }
}

#[tokio::test]
async fn wall_time_limit_ends_loop() {
    let host = build_probe_host(json!({"limits": {"wallMs": 300}})).start().await;
    get_failure_text(&host.client().send(build_action_message(json!("spin"))).await, "timeout");
}

#[tokio::test]
async fn output_handle_and_child_limits_are_enforced() {
    let builder = build_probe_host(json!({}));
    let file = builder.write("shared/file", "text");
    let mut entry = build_entry(
        json!({"folders": [{"path": "shared"}], "programs": [{"name": "cat"}]}),
        json!({"folders": {"read": ["shared"]}, "programs": ["cat"]}),
    );
    entry["limits"] = json!({"outputMb": 1, "handles": 40, "children": 2});
    builder.write_config(build_probe_config(entry));
    let host = builder.start().await;

    assert!(expect_action_failure(&host, json!("floodOutput"), "limit").await.contains("output"));
    for flood in [json!("floodTimers"), json!({"floodFiles": file})] {
        assert!(expect_action_failure(&host, flood, "limit").await.contains("limit of 40 open handles"));
    }
    assert!(
        expect_action_failure(&host, json!("floodChildren"), "limit").await.contains("limit of 2 children")
    );
}

#[tokio::test]
async fn plugin_cannot_flood_or_forge_log() {
    let mut host = build_probe_host(json!({})).start().await;
    run_action(&host, json!({"print": "one\rtwo\u{1b}[2K"})).await;
    run_action(&host, json!("floodLog")).await;
    host.stop().await;

    let log = host.log();
    assert!(log.contains(r"the plugin printed: one\rtwo\u{1b}[2K"), "{log}");
    assert!(log.contains("too many denials") && log.contains("too many lines of output"), "{log}");
    assert!(log.lines().count() < 1000, "{} lines of 4000", log.lines().count());
}
