use std::time::Duration;

use a2a_host_test_support::{
    Client, Host, MockResponse, MockServer, Value, build_permission_step, build_reply, build_script_message,
    build_text_message, json,
};
use tokio::time::sleep;

use super::INVALID_PARAMS;
use crate::start_scripted_host;

async fn start_loopback_push_host() -> Host {
    start_scripted_host(json!({"push": {"allow": ["127.0.0.1"], "retryMs": 20}})).await
}

async fn submit_with_webhook(client: &Client, script: Value, webhook: Value) -> Value {
    let configuration = json!({"returnImmediately": true, "taskPushNotificationConfig": webhook});
    client
        .call("SendMessage", json!({"message": build_script_message(script), "configuration": configuration}))
        .await["task"]
        .take()
}

#[tokio::test]
async fn loopback_webhook_is_rejected_by_default() {
    let (host, receiver) = (start_scripted_host(json!({})).await, MockServer::start_ok().await);
    let client = host.client();
    let paused = client.send(build_script_message(json!([build_permission_step("ls")]))).await;
    for url in [receiver.url(), format!("http://localhost:{}", receiver.address().port())] {
        let inline = json!({"message": build_text_message("hi"), "configuration": {"taskPushNotificationConfig": {"url": url}}});
        assert_eq!(client.expect_error("SendMessage", inline).await["code"], INVALID_PARAMS);
        let create = json!({"taskId": paused["id"], "url": url});
        assert_eq!(
            client.expect_error("CreateTaskPushNotificationConfig", create).await["code"],
            INVALID_PARAMS
        );
    }
    client.send(build_reply(&paused, "yes")).await;
    assert!(receiver.list_requests().is_empty());
    assert_eq!(client.call("ListTasks", json!({})).await["totalSize"], 1);
}

#[tokio::test]
async fn updates_are_delivered_in_order_with_credentials() {
    let (host, receiver) = (start_loopback_push_host().await, MockServer::start_ok().await);
    let webhook = json!({"url": receiver.url(), "token": "t1", "authentication": {"scheme": "Bearer", "credentials": "k1"}});
    submit_with_webhook(
        &host.client(),
        json!([{"progress": "on it"}, {"sleepMs": 300}, {"text": "done"}]),
        webhook,
    )
    .await;
    assert_eq!(
        receiver.wait_for_notifications("COMPLETED").await,
        ["SUBMITTED", "WORKING", "WORKING", "done", "COMPLETED"]
    );
    for request in receiver.list_requests() {
        assert_eq!(
            (request.header("authorization"), request.header("x-a2a-notification-token")),
            ("Bearer k1", "t1")
        );
    }
}

#[tokio::test]
async fn delivery_retries_in_order_and_ignores_redirect() {
    let (host, redirect_target) = (start_loopback_push_host().await, MockServer::start_ok().await);
    let redirect = MockResponse::from_status(307).header("location", &redirect_target.url());
    let receiver = MockServer::start_with([
        MockResponse::from_status(503),
        MockResponse::from_status(429),
        MockResponse::from_status(200),
        redirect,
    ])
    .await;
    submit_with_webhook(&host.client(), json!([{"text": "done"}]), json!({"url": receiver.url()})).await;
    assert_eq!(
        receiver.wait_for_notifications("COMPLETED").await,
        ["SUBMITTED", "SUBMITTED", "SUBMITTED", "WORKING", "done", "COMPLETED"]
    );
    assert!(redirect_target.list_requests().is_empty());
}

#[tokio::test]
async fn plugin_crash_is_stored_streamed_and_pushed() {
    let (host, receiver) = (start_loopback_push_host().await, MockServer::start_ok().await);
    let client = host.client();
    let task = submit_with_webhook(
        &client,
        json!([build_permission_step("ls"), {"trap": true}]),
        json!({"url": receiver.url()}),
    )
    .await;
    let mut stream = client.subscribe(&client.wait_for_state(&task, "INPUT_REQUIRED").await).await;
    client.send(build_reply(&task, "yes")).await;
    assert_eq!(stream.read_remaining().await.last().unwrap().state(), Some("FAILED"));
    assert_eq!(client.get_task(&task).await["metadata"]["code"], "crashed");
    receiver.wait_for_notifications("FAILED").await;
}

#[tokio::test]
async fn webhook_and_deletion_survive_restart() {
    let (mut host, deleted, retained) =
        (start_loopback_push_host().await, MockServer::start_ok().await, MockServer::start_ok().await);
    let client = host.client();
    let task = client.send(build_script_message(json!([build_permission_step("ls")]))).await;
    for (id, receiver) in [("deleted", &deleted), ("kept", &retained)] {
        client
            .call(
                "CreateTaskPushNotificationConfig",
                json!({"taskId": task["id"], "id": id, "url": receiver.url()}),
            )
            .await;
    }
    client.call("DeleteTaskPushNotificationConfig", json!({"taskId": task["id"], "id": "deleted"})).await;
    host.restart().await;
    host.client().send(build_reply(&task, "yes")).await;
    assert_eq!(retained.wait_for_notifications("COMPLETED").await, ["WORKING", "accepted:yes", "COMPLETED"]);
    assert!(deleted.list_requests().is_empty());
}

#[tokio::test]
async fn concurrent_creation_respects_limit() {
    let (host, receiver) = (start_loopback_push_host().await, MockServer::start_ok().await);
    let client = host.client();
    let task = client.send(build_script_message(json!([build_permission_step("ls")]))).await;
    let create = async |index| {
        let params = json!({"taskId": task["id"], "url": format!("{}/{index}", receiver.url())});
        client.send_rpc("CreateTaskPushNotificationConfig", params).await.json()
    };
    let responses = futures::future::join_all((0..40).map(create)).await;
    let mut accepted: Vec<_> =
        responses.iter().filter_map(|response| response.get("result").cloned()).collect();
    accepted.sort_by_key(|config| config["id"].to_string());
    assert_eq!(accepted.len(), 16);
    let listed = client.call("ListTaskPushNotificationConfigs", json!({"taskId": task["id"]})).await;
    assert_eq!(listed["configs"], json!(accepted));
}

#[tokio::test]
async fn pending_webhook_counts_toward_limit() {
    let (host, receiver) = (start_loopback_push_host().await, MockServer::start_ok().await);
    let client = host.client();
    let task = client
        .send(build_script_message(json!([build_permission_step("ls"), build_permission_step("pwd")])))
        .await;
    let build_webhook = |index| json!({"taskId": task["id"], "url": format!("{}/{index}", receiver.url())});
    for index in 0..15 {
        client.call("CreateTaskPushNotificationConfig", build_webhook(index)).await;
    }

    let lock_holder = rusqlite::Connection::open(host.data_dir().join("tasks.db")).unwrap();
    lock_holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    let configuration = json!({"taskPushNotificationConfig": {"url": receiver.url()}});
    let answering = client.send_rpc(
        "SendMessage",
        json!({"message": build_reply(&task, "yes"), "configuration": configuration}),
    );
    let creating = async {
        sleep(Duration::from_millis(100)).await;
        client.send_rpc("CreateTaskPushNotificationConfig", build_webhook(15)).await
    };
    let releasing = async {
        sleep(Duration::from_millis(300)).await;
        drop(lock_holder);
    };
    let (answered, created, ()) = tokio::join!(answering, creating, releasing);

    let mut errors = [answered, created].map(|response| response.json()["error"]["code"].as_i64());
    errors.sort();
    assert_eq!(errors, [None, Some(INVALID_PARAMS)]);
    let listed = client.call("ListTaskPushNotificationConfigs", json!({"taskId": task["id"]})).await;
    assert_eq!(listed["configs"].as_array().unwrap().len(), 16);
}

#[tokio::test]
async fn header_injection_in_token_is_rejected() {
    let (host, receiver) = (start_loopback_push_host().await, MockServer::start_ok().await);
    let webhook = json!({"url": receiver.url(), "token": "t\r\nX-Other: 1"});
    let params = json!({"message": build_text_message("hi"), "configuration": {"taskPushNotificationConfig": webhook}});
    assert_eq!(host.client().expect_error("SendMessage", params).await["code"], INVALID_PARAMS);
}
