//! Store maintenance: retention, backups and task inspection.

use std::path::PathBuf;

use a2a_host_test_support::{
    Value, build_script_message, build_text_message, get_answer, get_state, host, json, wait_until,
};

#[tokio::test]
async fn retention_deletes_only_terminal_tasks() {
    for url in ["memory", "sqlite:tasks.db"] {
        let one_second_in_days = 1.0 / 86_400.0;
        let config =
            json!({"backend": "scripted", "store": {"url": url, "retention": {"days": one_second_in_days}}});
        let host = host!(config).plugin("scripted").start().await;
        let client = host.client();
        let paused = client
            .send(build_script_message(json!([{"ask": {"kind": "permission", "tool": "t", "input": {}}}])))
            .await;
        let ended = client.send(build_text_message("short-lived")).await;
        let is_deleted = async || {
            (client.send_rpc("GetTask", json!({"id": ended["id"]})).await.json()["error"]["code"] == -32001)
                .then_some(())
        };
        wait_until("the task to be deleted", is_deleted).await;
        assert_eq!(get_state(&client.get_task(&paused).await), "INPUT_REQUIRED");
        assert_eq!(client.call("ListTasks", json!({})).await["totalSize"], 1);
    }
}

async fn read_answer_from_backup(file: PathBuf, task: &Value) -> String {
    let restored = host!(json!({"store": {"url": format!("sqlite:{}", file.display())}})).start().await;
    get_answer(&restored.client().get_task(task).await)
}

#[tokio::test]
async fn live_backup_is_readable_and_never_overwrites() {
    let host = host!(json!({})).start().await;
    let task = host.client().send(build_text_message("kept")).await;
    host.run(&["backup", "copy.db"]).await.expect_success();
    assert!(host.run(&["backup", "copy.db"]).await.expect_failure().contains("exists"));
    assert_eq!(read_answer_from_backup(host.path("copy.db"), &task).await, "kept");
}

#[tokio::test]
async fn backup_uses_store_flag_of_running_host() {
    let mut earlier = host!(json!({})).start().await;
    earlier.stop().await;
    let host = host!(json!({})).arg("--store").arg("sqlite:elsewhere.db").start().await;
    std::fs::copy(earlier.path("data/tasks.db"), host.path("data/tasks.db")).unwrap();
    let task = host.client().send(build_text_message("kept")).await;

    for command in [&["backup", "one.db"][..], &["backup", "two.db", "--config", "agent.json"]] {
        host.run(command).await.expect_success();
        assert_eq!(read_answer_from_backup(host.path(command[1]), &task).await, "kept");
    }
}

#[tokio::test]
async fn backup_ignores_pending_store_setting() {
    let host = host!(json!({})).start().await;
    let task = host.client().send(build_text_message("kept")).await;
    host.write_config(json!({"store": {"url": "sqlite:later.db"}}));
    host.wait_for_log("needs a restart").await;

    host.run(&["backup", "copy.db", "--config", "agent.json"]).await.expect_success();
    assert_eq!(read_answer_from_backup(host.path("copy.db"), &task).await, "kept");
}

#[tokio::test]
async fn operator_manages_tasks_of_all_callers() {
    let host = host!(json!({"backend": "scripted"})).plugin("scripted").start().await;
    let caller = host.create_caller("builder").await;
    let done = caller.send(build_text_message("all \u{1b}[31mdone")).await;
    let running = caller.submit(build_script_message(json!([{"text": "begun"}, {"sleepMs": 600_000}]))).await;
    let [done_id, running_id] = [&done, &running].map(|task| task["id"].as_str().unwrap());

    let listed = host.run(&["task", "list"]).await.expect_success();
    assert!([done_id, running_id, "builder", "working"].iter().all(|word| listed.contains(word)), "{listed}");
    let listed: Value = serde_json::from_str(
        &host.run(&["task", "list", "--state", "working", "--json"]).await.expect_success(),
    )
    .unwrap();
    assert_eq!((&listed["total"], &listed["tasks"][0]["id"]), (&json!(1), &running["id"]));
    let output = host.run(&["task", "show", done_id]).await.expect_success();
    assert!(
        output.contains("completed") && output.contains("[31mdone") && !output.contains('\u{1b}'),
        "{output}"
    );

    host.run(&["task", "cancel", running_id]).await.expect_success();
    assert_eq!(get_state(&caller.get_task(&running).await), "CANCELED");
    let unknown_id = "00000000-0000-7000-8000-000000000000";
    for (command, reason) in [
        (&["task", "cancel", done_id][..], "The task has ended"),
        (&["task", "show", unknown_id], "Task not found"),
    ] {
        let stderr = host.run(command).await.expect_failure();
        assert!(stderr.contains(reason), "{stderr}");
    }
    assert!(host.run(&["task", "show", "../status"]).await.expect_failure().contains("not a task's id"));
}
