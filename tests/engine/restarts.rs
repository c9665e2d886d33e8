use a2a_host_test_support::{
    Signal, build_endless_script, build_permission_step, build_reply, build_script_message,
    build_text_message, get_answer, get_state, get_status_text, json, wait_until, with_context,
};

use crate::start_scripted_host;

#[tokio::test]
async fn tasks_are_recovered_after_kill() {
    let mut host = start_scripted_host(json!({})).await;
    let client = host.client();
    let finished = client.send(build_text_message("kept")).await;
    let paused = client.send(build_script_message(json!([build_permission_step("ls")]))).await;
    let working = client.submit(with_context("c", build_script_message(build_endless_script()))).await;
    let queued = client.submit(with_context("c", build_text_message("my turn"))).await;
    let is_stored = async || {
        let listed =
            client.call("ListTasks", json!({"status": "TASK_STATE_WORKING", "includeArtifacts": true})).await;
        (get_answer(&listed["tasks"][0]) == "begun").then_some(())
    };
    wait_until("the first chunk to be stored", is_stored).await;
    host.restart().await;

    let client = host.client();
    assert_eq!(client.get_task(&finished).await, finished);
    let failed = client.get_task(&working).await;
    assert_eq!((get_state(&failed), get_answer(&failed).as_str()), ("FAILED", "begun"));
    assert_eq!(get_status_text(&failed), "The host stopped while this task was running.");
    assert_eq!(get_answer(&client.wait_for_state(&queued, "COMPLETED").await), "my turn");
    assert_eq!(client.get_task(&paused).await, paused);
    assert_eq!(get_answer(&client.send(build_reply(&paused, "yes")).await), "accepted:yes");
}

#[tokio::test]
async fn approval_after_restart_needs_identical_request() {
    let mut host = start_scripted_host(json!({})).await;
    let second = host
        .client()
        .send(build_reply(
            &host
                .client()
                .send(build_script_message(json!([build_permission_step("ls"), build_permission_step("rm")])))
                .await,
            "no",
        ))
        .await;
    host.restart().await;
    // The script restarts from its first step, whose request differs from the approved one.
    let again = host.client().send(build_reply(&second, "yes")).await;
    assert!(get_state(&again) == "INPUT_REQUIRED" && get_status_text(&again).contains("\"ls\""), "{again}");
}

#[tokio::test]
async fn cost_is_unknown_after_restart() {
    let mut host = start_scripted_host(json!({})).await;
    let script =
        json!([{"usage": {"model": "gpt-4o", "input": 1000, "output": 10}}, build_permission_step("ls")]);
    let resume_and_get_cost = async |host: &a2a_host_test_support::Host, paused| {
        host.client().send(build_reply(paused, "yes")).await["metadata"]["x-usage"]
            .get("cost")
            .cloned()
            .unwrap()
    };
    let uninterrupted = host.client().send(build_script_message(script.clone())).await;
    assert!(resume_and_get_cost(&host, &uninterrupted).await.is_number());
    let interrupted = host.client().send(build_script_message(script)).await;
    host.restart().await;
    assert!(resume_and_get_cost(&host, &interrupted).await.is_null());
}

#[tokio::test]
async fn shutdown_drains_times_out_and_retains_pauses() {
    let mut host = start_scripted_host(json!({"timeouts": {"shutdown": 3000}})).await;
    let client = host.client();
    let paused = client.send(build_script_message(json!([build_permission_step("ls")]))).await;
    let mut short =
        client.stream(build_script_message(json!([{"text": "a"}, {"sleepMs": 500}, {"text": "b"}]))).await;
    let mut long = client.stream(build_script_message(build_endless_script())).await;
    host.send_signal(Signal::TERM);
    assert_eq!(short.read_remaining().await.last().unwrap().state(), Some("COMPLETED"));
    let interrupted = long.read_remaining().await.pop().unwrap();
    assert_eq!(
        get_status_text(&interrupted.result()["statusUpdate"]),
        "The host shut down before the task finished."
    );
    assert!(host.wait_for_exit().await.success());
    host.restart().await;
    assert_eq!(get_answer(&host.client().send(build_reply(&paused, "yes")).await), "accepted:yes");
}

#[tokio::test]
async fn queued_task_survives_shutdown() {
    let mut host = start_scripted_host(json!({})).await;
    let client = host.client();
    let running = client.submit(build_script_message(build_endless_script())).await;
    let mut next = build_script_message(json!([{"count": true}]));
    next["contextId"] = running["contextId"].clone();
    let queued = client.submit(next).await;
    host.send_signal(Signal::TERM);
    client.wait_for_readiness(503).await;
    client.cancel(&running).await;
    assert!(host.wait_for_exit().await.success());
    host.wait_for_log("tasks_run=1").await;
    host.restart().await;
    assert_eq!(get_answer(&host.client().wait_for_state(&queued, "COMPLETED").await), "1");
}

#[tokio::test]
async fn locked_store_fails_fast_and_recovers() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let lock_holder = rusqlite::Connection::open(host.data_dir().join("tasks.db")).unwrap();
    lock_holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    let message = build_script_message(json!([{"count": true}]));
    assert_eq!(client.expect_error("SendMessage", json!({"message": message})).await["code"], -32000);
    assert_eq!(client.get("/ready").await.status, 503);
    drop(lock_holder);
    let resend = async || {
        client.send_rpc("SendMessage", json!({"message": message})).await.json().get("result").cloned()
    };
    assert_eq!(get_answer(&wait_until("the store to be back", resend).await["task"]), "1");
    assert_eq!(get_answer(&client.send(build_text_message("fine")).await), "fine");
}

#[tokio::test]
async fn blocking_send_survives_short_store_outage() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let interrupt_store = async {
        let count_working = async || {
            let page = client.call("ListTasks", json!({"status": "TASK_STATE_WORKING"})).await;
            (page["totalSize"] == 1).then_some(())
        };
        wait_until("the task to start", count_working).await;
        let lock_holder = rusqlite::Connection::open(host.data_dir().join("tasks.db")).unwrap();
        lock_holder.execute_batch("BEGIN IMMEDIATE").unwrap();
        host.wait_for_log("cannot store the task").await;
    };
    let output = vec![[json!({"text": "."}), json!({"sleepMs": 200})]; 600].concat();
    let (task, ()) = tokio::join!(client.send(build_script_message(output.into())), interrupt_store);
    assert_eq!((get_state(&task), get_status_text(&task)), ("FAILED", "The task store failed."));
}
