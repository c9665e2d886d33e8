use a2a_host_test_support::{
    Event, build_permission_step, build_reply, build_script_message, build_text_message, get_answer,
    get_state, get_status_text, json, with_context,
};
use futures::future::join_all;

use crate::start_scripted_host;

#[tokio::test]
async fn duplicate_message_returns_original_task() {
    let mut host = start_scripted_host(json!({})).await;
    let message = with_context("c", build_script_message(json!([{"sleepMs": 50}, {"count": true}])));
    let client = host.client();
    let tasks = join_all((0..16).map(|_| client.send(message.clone()))).await;
    assert!(tasks.iter().all(|task| task["id"] == tasks[0]["id"] && get_answer(task) == "1"), "{tasks:#?}");
    host.restart().await;
    let replayed = host.client().stream(message).await.read_remaining().await;
    assert_eq!(replayed[0].result()["task"]["id"], tasks[0]["id"]);
    assert_eq!(replayed.iter().map(Event::answer).collect::<String>(), "1");
    assert_eq!(host.client().call("ListTasks", json!({})).await["totalSize"], 1);
}

#[tokio::test]
async fn idempotency_key_includes_content_and_caller() {
    let host = start_scripted_host(json!({})).await;
    let mut message = build_text_message("one");
    let first = host.client().send(message.clone()).await;
    assert_ne!(host.create_caller("other").await.send(message.clone()).await["id"], first["id"]);
    message["parts"][0]["text"] = "two".into();
    assert_eq!(get_answer(&host.client().send(message).await), "two");
}

#[tokio::test]
async fn duplicate_approval_does_not_approve_next_request() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let approval = build_reply(
        &client
            .send(build_script_message(json!([build_permission_step("ls"), build_permission_step("rm")])))
            .await,
        "yes",
    );
    for _ in 0..2 {
        let task = client.send(approval.clone()).await;
        assert!(get_state(&task) == "INPUT_REQUIRED" && get_status_text(&task).contains("\"rm\""), "{task}");
    }
}

#[tokio::test]
async fn safe_retries_can_be_disabled() {
    let host = start_scripted_host(json!({"tasks": {"safeRetries": false}})).await;
    let message = build_text_message("again");
    assert_ne!(host.client().send(message.clone()).await["id"], host.client().send(message).await["id"]);
}
