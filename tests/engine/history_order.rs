//! Unseen history when later tasks finish before a paused task.

use a2a_host_test_support::{
    Client, Value, build_permission_step, build_reply, build_script_message, get_answer, get_state, json,
    with_context,
};

use crate::start_scripted_host;

fn build_labeled_message(label: &str, script: Value) -> Value {
    let mut message = with_context("c", build_script_message(script));
    message["parts"].as_array_mut().unwrap().push(json!({"text": label}));
    message
}

/// The labels of the user messages that the default backend has not seen.
async fn list_unseen(client: &Client, label: &str) -> Vec<String> {
    let task = client.send(build_labeled_message(label, json!([{"history": "unseen"}, {"save": "s"}]))).await;
    get_answer(&task).lines().filter_map(|line| line.strip_prefix("user: ").map(String::from)).collect()
}

#[tokio::test]
async fn task_finishing_out_of_order_is_unseen() {
    let mut host = start_scripted_host(json!({})).await;
    let client = host.client();
    let paused = client.send(build_labeled_message("A", json!([build_permission_step("ls")]))).await;
    assert_eq!(get_state(&paused), "INPUT_REQUIRED");
    assert_eq!(list_unseen(&client, "B").await, [""; 0]);
    client.send(build_labeled_message("C", json!([{"text": "done"}]))).await;
    assert_eq!(get_state(&client.send(build_reply(&paused, "yes")).await), "COMPLETED");

    host.restart().await;
    assert_eq!(list_unseen(&host.client(), "D").await, ["C", "A"]);
    assert_eq!(list_unseen(&host.client(), "E").await, [""; 0]);
}

#[tokio::test]
async fn history_seen_on_resume_is_not_repeated() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let paused = client
        .send(build_labeled_message(
            "A",
            json!([build_permission_step("ls"), {"history": "unseen"}, {"save": "s"}]),
        ))
        .await;
    client.send(build_labeled_message("B", json!([{"text": "done"}]))).await;
    assert!(get_answer(&client.send(build_reply(&paused, "yes")).await).contains("user: B"));
    assert_eq!(list_unseen(&client, "C").await, [""; 0]);
}
