//! Webhooks whose receiver is slow, down or unresponsive.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use a2a_host_test_support::{
    Client, Host, MockResponse, MockServer, Value, build_permission_step, build_reply, build_script_message,
    build_text_message, get_state, json, wait_until,
};
use tokio::net::TcpListener;

use crate::start_scripted_host;

const PAUSED_TASK_EVENTS: [&str; 6] =
    ["SUBMITTED", "WORKING", "INPUT_REQUIRED", "WORKING", "accepted:yes", "COMPLETED"];

async fn start_host(mut push: Value) -> Host {
    push["allow"] = json!(["127.0.0.1"]);
    start_scripted_host(json!({"push": push})).await
}

fn build_params(message: Value, url: &str) -> Value {
    json!({"message": message, "configuration": {"taskPushNotificationConfig": {"url": url}}})
}

async fn send_with_webhook(client: &Client, message: Value, url: &str) -> Value {
    client.call("SendMessage", build_params(message, url)).await["task"].take()
}

/// Responds 503 until the flag is set.
async fn start_receiver() -> (MockServer, Arc<AtomicBool>) {
    let is_up = Arc::new(AtomicBool::new(false));
    let flag = is_up.clone();
    (
        MockServer::start(move |_| MockResponse::from_status(if flag.load(SeqCst) { 200 } else { 503 }))
            .await,
        is_up,
    )
}

#[tokio::test]
async fn replaced_webhook_retains_backlog() {
    let mut host = start_host(json!({"retryMs": 20})).await;
    for (restarts, recreates) in [(false, false), (true, false), (false, true), (true, true)] {
        let ((receiver, is_up), client) = (start_receiver().await, host.client());
        let task = send_with_webhook(
            &client,
            build_script_message(json!([build_permission_step("ls")])),
            &receiver.url(),
        )
        .await;
        let task = send_with_webhook(&client, build_reply(&task, "yes"), &receiver.url()).await;
        assert_eq!(get_state(&task), "COMPLETED");
        if recreates {
            let config = json!({"taskId": task["id"], "url": receiver.url(), "token": "rotated"});
            client.call("CreateTaskPushNotificationConfig", config).await;
        }
        if restarts {
            host.restart().await;
        }
        is_up.store(true, SeqCst);
        let mut events = receiver.wait_for_notifications("COMPLETED").await;
        events.dedup();
        assert_eq!(events, PAUSED_TASK_EVENTS);
        let token = receiver.list_requests().pop().unwrap().header("x-a2a-notification-token").to_owned();
        assert_eq!(token == "rotated", recreates);
    }
}

#[tokio::test]
async fn unresponsive_receiver_is_bounded_and_isolated() {
    let (host, healthy) = (start_host(json!({"timeoutMs": 600_000})).await, MockServer::start_ok().await);
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let connection_count = Arc::new(AtomicUsize::new(0));
    let counter = connection_count.clone();
    tokio::spawn(async move {
        let mut connections = Vec::new();
        loop {
            connections.push(socket.accept().await.unwrap());
            counter.fetch_add(1, SeqCst);
        }
    });
    let client = host.client();
    futures::future::join_all((0..100).map(|_| send_with_webhook(&client, build_text_message("hi"), &url)))
        .await;
    wait_until("64 connections", async || (connection_count.load(SeqCst) >= 64).then_some(())).await;
    send_with_webhook(&client, build_text_message("hi"), &healthy.url()).await;
    healthy.wait_for_notifications("COMPLETED").await;
    assert_eq!(connection_count.load(SeqCst), 64);
}

#[tokio::test]
async fn backlog_is_limited_per_caller() {
    let host = start_host(json!({"retryMs": 20, "maxPending": 70})).await;
    let ((receiver, is_up), client) = (start_receiver().await, host.client());
    let url = receiver.url();
    futures::future::join_all((0..70).map(|_| send_with_webhook(&client, build_text_message("hi"), &url)))
        .await;
    let rejection = client.send_rpc("SendMessage", build_params(build_text_message("hi"), &url)).await;
    assert!(rejection.text().contains("push.maxPending"), "{}", rejection.text());
    assert_eq!(client.call("ListTasks", json!({})).await["totalSize"], 70);
    send_with_webhook(&host.create_caller("second").await, build_text_message("hi"), &url).await;

    is_up.store(true, SeqCst);
    let count_completed = || {
        let bodies = receiver.list_requests().into_iter().map(|request| request.json());
        bodies.filter(|body| body["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED").count()
    };
    wait_until("71 final statuses", async || (count_completed() == 71).then_some(())).await;
    let send = async || {
        client
            .send_rpc("SendMessage", build_params(build_text_message("hi"), &url))
            .await
            .json()
            .get("result")
            .cloned()
    };
    wait_until("capacity for a webhook", send).await;
}

#[tokio::test]
async fn delivery_stops_after_max_attempts() {
    let host = start_host(json!({"retryMs": 5, "attempts": 3})).await;
    let (receiver, _) = start_receiver().await;
    send_with_webhook(&host.client(), build_text_message("hi"), &receiver.url()).await;
    host.wait_for_log("giving up on a webhook after 3 tries").await;
    assert_eq!(receiver.list_requests().len(), 3);
}
