//! Requests sent to a replica that does not own the task.

use a2a_host_test_support::{
    Event, MockServer, Signal, Value, build_reply, build_script_message, build_text_message, get_answer,
    get_state, host, json, wait_until, with_context,
};

use crate::retrying_client::KEY;
use crate::servers::Postgres;
use crate::{LONG_LEASE_MS, load, start_long_lease_replica, start_replica};

fn build_pausing_message() -> Value {
    build_script_message(json!([{"ask": {"kind": "permission", "tool": "go-on", "input": {}}}]))
}

#[tokio::test]
async fn any_replica_serves_any_request() {
    let (database, webhook) = (Postgres::start().await, MockServer::start_ok().await);
    let hosts = [start_long_lease_replica(&database).await, start_long_lease_replica(&database).await];
    let [first, second] = hosts.each_ref().map(|host| host.client_with_key(KEY));

    let count = || with_context("c", build_script_message(json!([{"count": true}])));
    assert_eq!(
        [get_answer(&first.send(count()).await), get_answer(&second.send(count()).await)],
        ["1", "2"],
        "one warm instance"
    );

    let paused = first.send(build_pausing_message()).await;
    let mut stream = second.subscribe(&paused).await;
    second
        .call("CreateTaskPushNotificationConfig", json!({"taskId": paused["id"], "url": webhook.url()}))
        .await;
    assert_eq!(get_answer(&second.send(build_reply(&paused, "yes")).await), "accepted:yes");
    assert_eq!(
        stream.read_remaining().await.iter().filter_map(Event::state).collect::<Vec<_>>(),
        ["INPUT_REQUIRED", "WORKING", "COMPLETED"]
    );
    assert_eq!(webhook.wait_for_notifications("COMPLETED").await, ["WORKING", "accepted:yes", "COMPLETED"]);

    let running = first.submit(build_script_message(json!([{"text": "begun"}, {"sleepMs": 600_000}]))).await;
    assert_eq!(get_state(&second.cancel(&running).await), "CANCELED");

    let duplicate = build_script_message(json!([{"sleepMs": 100}, {"count": true}]));
    let (one, other) = tokio::join!(first.send(duplicate.clone()), second.send(duplicate));
    assert_eq!(one, other);
    assert_eq!(second.call("ListTasks", json!({})).await["totalSize"], 5);
}

#[tokio::test]
async fn conversations_fail_over() {
    let database = Postgres::start().await;
    let (mut failed_host, surviving_host) = (start_replica(&database).await, start_replica(&database).await);
    let (client, surviving_client) = (failed_host.client_with_key(KEY), surviving_host.client_with_key(KEY));
    client.send(with_context("c", build_text_message("remember me"))).await;
    let paused = client.send(build_pausing_message()).await;
    let working = client.submit(build_script_message(json!([{"text": "begun"}, {"sleepMs": 600_000}]))).await;
    // A replica that does not own the task returns only what has been stored.
    wait_until("the text", async || {
        (get_answer(&surviving_client.get_task(&working).await) == "begun").then_some(())
    })
    .await;
    failed_host.kill();

    assert_eq!(get_answer(&surviving_client.wait_for_state(&working, "FAILED").await), "begun");
    assert_eq!(get_answer(&surviving_client.send(build_reply(&paused, "yes")).await), "accepted:yes");
    assert_eq!(
        get_answer(
            &surviving_client
                .send(with_context("c", build_script_message(json!([{"history": "all"}]))))
                .await
        ),
        "user: remember me\nagent: remember me\n"
    );
}

#[tokio::test]
async fn cancel_waits_for_lease_expiry() {
    let database = Postgres::start().await;
    let (mut failed_host, surviving_host) = (start_replica(&database).await, start_replica(&database).await);
    let paused = failed_host.client_with_key(KEY).send(build_pausing_message()).await;
    failed_host.kill();
    assert_eq!(get_state(&surviving_host.client_with_key(KEY).cancel(&paused).await), "CANCELED");
}

#[tokio::test]
async fn sigterm_drains_and_releases_leases() {
    let database = Postgres::start().await;
    let (mut draining_host, surviving_host) =
        (start_replica(&database).await, start_replica(&database).await);
    let client = draining_host.client_with_key(KEY);
    let paused = client.send(build_pausing_message()).await;
    let running = client
        .submit(with_context(
            "c",
            build_script_message(json!([{"text": "a"}, {"sleepMs": 1000}, {"text": "b"}])),
        ))
        .await;
    draining_host.send_signal(Signal::TERM);
    draining_host.wait_for_log("Stopping").await;

    let client = surviving_host.client_with_key(KEY);
    assert_eq!(get_answer(&client.send(with_context("c", build_text_message("next"))).await), "next");
    assert_eq!(get_answer(&client.get_task(&running).await), "ab");
    assert_eq!(get_answer(&client.send(build_reply(&paused, "yes")).await), "accepted:yes");
    assert!(draining_host.wait_for_exit().await.success());
}

#[tokio::test]
async fn draining_replica_answers_forwarded_commands() {
    let database = Postgres::start().await;
    let surviving_host = start_long_lease_replica(&database).await;
    let client = surviving_host.client_with_key(KEY);
    for round in 0..4 {
        let mut draining_host = start_long_lease_replica(&database).await;
        let contexts: Vec<_> = (0..8).map(|index| format!("{round}-{index}")).collect();
        for context in &contexts {
            let message =
                with_context(context, build_script_message(json!([{"text": "a"}, {"sleepMs": 1000}])));
            draining_host.client_with_key(KEY).submit(message).await;
        }
        draining_host.send_signal(Signal::TERM);
        draining_host.wait_for_log("Stopping").await;
        let follow_ups =
            contexts.iter().map(|context| client.send(with_context(context, build_text_message("next"))));
        for task in futures::future::join_all(follow_ups).await {
            assert_eq!(get_answer(&task), "next");
        }
        assert!(draining_host.wait_for_exit().await.success());
    }
}

#[tokio::test]
async fn removed_agent_releases_leases_after_outage() {
    let database = Postgres::start().await;
    let config = load::build_config(json!({"url": database.url(), "leaseMs": LONG_LEASE_MS}));
    let builder = host!().plugin("scripted").arg("--config").arg("agents");
    let [file, _] =
        ["agent", "other"].map(|name| builder.write_agent(&format!("agents/{name}"), config.clone()));
    let (first, second) = (builder.start().await, start_long_lease_replica(&database).await);
    let paused = first.client_with_key(KEY).agent("agent").send(build_pausing_message()).await;

    database.crash().await;
    std::fs::remove_file(file).unwrap();
    first.wait_for_log("agent stopped").await;
    database.resume().await;

    let client = second.client_with_key(KEY);
    client.wait_for_readiness(200).await;
    assert_eq!(get_answer(&client.send(build_reply(&paused, "yes")).await), "accepted:yes");
}

#[tokio::test]
async fn key_changes_reach_all_replicas() {
    let database = Postgres::start().await;
    let (first, second) = (start_replica(&database).await, start_replica(&database).await);
    let client = second.client_with_key(&first.create_key(&["builder"]).await);
    let has_status =
        async |status| (client.send_rpc("ListTasks", json!({})).await.status == status).then_some(());
    wait_until("the key to work", async || has_status(200).await).await;
    assert!(second.run(&["key", "list"]).await.expect_success().contains("builder"));
    first.run(&["key", "revoke", "builder"]).await.expect_success();
    wait_until("the key to be refused", async || has_status(401).await).await;
}

#[tokio::test]
async fn host_recovers_from_database_outage() {
    let database = Postgres::start().await;
    let host = start_long_lease_replica(&database).await;
    let client = host.client_with_key(KEY);
    database.crash().await;
    assert_eq!(
        client.expect_error("SendMessage", json!({"message": build_text_message("lost?")})).await["code"],
        -32000
    );
    assert_eq!(client.get("/ready").await.status, 503);
    database.resume().await;
    client.wait_for_readiness(200).await;
    assert_eq!(get_answer(&client.send(build_text_message("back")).await), "back");
}

#[tokio::test]
async fn store_read_error_fails_as_unavailable() {
    let database = Postgres::start().await;
    let host = start_long_lease_replica(&database).await;
    let client = host.client_with_key(KEY);
    let submit_reader = |read| client.submit(build_script_message(json!([{"sleepMs": 5000}, read])));
    let tasks = tokio::join!(submit_reader(json!({"saved": true})), submit_reader(json!({"history": "all"})));
    database.crash().await;
    host.wait_for_log_count("task failed", 2).await;
    database.resume().await;
    client.wait_for_readiness(200).await;
    for task in <[_; 2]>::from(tasks) {
        assert_eq!(client.wait_for_state(&task, "FAILED").await["metadata"]["code"], "unavailable");
    }
}

#[tokio::test]
async fn untrusted_certificate_is_rejected() {
    let database = Postgres::start().await;
    let url = database.address().replace("postgres@", "postgres:a-long-password@") + "?sslmode=require";
    let stderr = host!(json!({"store": {"url": url}})).expect_start_failure().await;
    assert!(stderr.contains("certificate") && !stderr.contains("a-long-password"), "{stderr}");
}
