//! The effect of a reload on tasks and conversations.

use a2a_host_test_support::{build_message, get_state};

use super::*;

#[tokio::test]
async fn in_flight_tasks_finish_on_old_version() {
    let builder = host!().plugin("stamped");
    let gate = builder.write("gate/closed", "").with_file_name("");
    let build_config = |tag| {
        let entry = json!({"config": {"tag": tag, "gate": gate}, "grants": {"folders": {"read": ["gate"]}}});
        json!({"backend": "stamped", "backends": {"stamped": entry}})
    };
    let host = builder.config(build_config("old")).start().await;
    let client = host.client();
    let paused = client.send(build_text_message("ask")).await;
    let running = client.submit(build_text_message("wait")).await;
    wait_until("output", async || get_answer(&client.get_task(&running).await).chars().next()).await;

    host.write(PLUGIN_PATH, build_stamped_plugin(1));
    host.write_config(build_config("new"));
    host.wait_for_log("plugin grant stamped").await;
    host.run(&["plugin", "grant", "stamped", "--config", "agent.json"]).await.expect_success();
    wait_for_answer(&client, &build_expected_answer(1, "new")).await;
    assert_eq!(
        (get_state(&paused), get_state(&client.get_task(&running).await)),
        ("INPUT_REQUIRED", "WORKING")
    );

    host.write("gate/open", "");
    assert_eq!(
        get_answer(&client.wait_for_state(&running, "COMPLETED").await),
        build_expected_answer(0, "old")
    );
    let resumed =
        client.send(build_message(json!({"taskId": paused["id"], "parts": [{"text": "yes"}]}))).await;
    assert_eq!((get_state(&resumed), get_answer(&resumed)), ("COMPLETED", build_expected_answer(0, "old")));
}

#[tokio::test]
async fn new_backend_receives_unseen_history() {
    let build_config = |backend| {
        let build_entry = |prefix| json!({"plugin": "scripted", "config": {"prefix": prefix}});
        json!({"backend": backend, "backends": {"a": build_entry("a:"), "b": build_entry("b:")}})
    };
    let host = host!(build_config("a")).plugin("scripted").start().await;
    let client = host.client();
    // Like a real backend, the script reads the unseen history, saves its state and responds.
    let send_turn = async |prompt: &str| {
        let steps = json!({"steps": [{"history": "unseen"}, {"save": "here"}, {"text": "ok"}]});
        let parts = json!([{"text": prompt}, {"data": steps}]);
        get_answer(&client.send(build_message(json!({"contextId": "talk", "parts": parts}))).await)
    };
    assert_eq!([send_turn("one").await, send_turn("two").await], ["ok", "ok"]);

    host.write_config(build_config("b"));
    wait_for_answer(&client, "b:hi").await;
    let third = send_turn("three").await;
    assert_eq!(third, "user: one\nagent: ok\nuser: two\nagent: ok\nok");
    assert_eq!(send_turn("four").await, "ok");

    host.write_config(build_config("a"));
    wait_for_answer(&client, "a:hi").await;
    assert_eq!(send_turn("five").await, format!("user: three\nagent: {third}\nuser: four\nagent: ok\nok"));
    assert_eq!(send_turn("six").await, "ok");
}

#[tokio::test]
async fn reload_retains_unchanged_instances() {
    let host = host!(json!({"backend": "scripted"})).plugin("scripted").start().await;
    let count = async || {
        let counting =
            build_message(json!({"contextId": "talk", "parts": [{"data": {"steps": [{"count": true}]}}]}));
        get_answer(&host.client().send(counting).await)
    };
    assert_eq!(count().await, "1");
    host.send_signal(a2a_host_test_support::Signal::HUP);
    host.wait_for_log("Reloaded").await;
    assert_eq!(count().await, "2");
}

#[tokio::test]
async fn tasks_survive_agent_add_rename_and_remove() {
    let builder = host!().arg("--config").arg("agents");
    builder.write_agent("agents/first", json!({}));
    let mut host = builder.start().await;
    let task = host.client().send(build_text_message("kept")).await;
    let is_served = async |client: &Client| client.get("/.well-known/agent-card.json").await.status == 200;
    let has_task = async |client: Client| {
        wait_until("the agent", async || is_served(&client).await.then_some(())).await;
        client.send_rpc("GetTask", json!({"id": task["id"]})).await.json().get("result").is_some()
    };

    std::fs::rename(host.path("agents/first.json"), host.path("agents/renamed.json")).unwrap();
    host.wait_for_log("Reloaded").await;
    assert!(has_task(host.client()).await);

    let second = host.write_agent("agents/another", json!({}));
    assert!(!has_task(host.client().agent("another")).await);
    assert!(has_task(host.client().agent("renamed")).await);
    host.restart().await;
    assert!(has_task(host.client().agent("renamed")).await);

    std::fs::remove_file(second).unwrap();
    host.wait_for_log("another has left").await;
    assert!(!is_served(&host.client().agent("another")).await);
    assert!(has_task(host.client()).await);
}
