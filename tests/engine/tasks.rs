use a2a_host_test_support::{
    Event, build_endless_script, build_message, build_permission_step, build_reply, build_script_message,
    build_text_message, get_answer, get_state, get_status_text, host, json, wait_until,
};

use super::{INVALID_PARAMS, TASK_NOT_FOUND, UNSUPPORTED_OPERATION};
use crate::start_scripted_host;

#[tokio::test]
async fn task_survives_client_disconnect() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    for events_read in [1, 3] {
        let mut stream = client
            .stream(build_script_message(json!([{"text": "a"}, {"sleepMs": 300}, {"text": "b"}])))
            .await;
        let task = stream.next().await.unwrap().result()["task"].clone();
        for _ in 1..events_read {
            stream.next().await.unwrap();
        }
        drop(stream);
        assert_eq!(get_answer(&client.wait_for_state(&task, "COMPLETED").await), "ab");
    }
}

#[tokio::test]
async fn cancel_ends_unresponsive_and_paused_tasks() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let unresponsive =
        client.submit(build_script_message(json!([{"text": "begun"}, {"ignoreCancelMs": 600_000}]))).await;
    let paused = client.send(build_script_message(json!([build_permission_step("ls")]))).await;
    for task in [&unresponsive, &paused] {
        assert_eq!(get_state(&client.cancel(task).await), "CANCELED");
        assert_eq!(get_state(&client.get_task(task).await), "CANCELED");
        assert_eq!(client.expect_error("CancelTask", json!({"id": task["id"]})).await["code"], -32002);
        assert_eq!(
            client.expect_error("SendMessage", json!({"message": build_reply(task, "yes")})).await["code"],
            UNSUPPORTED_OPERATION
        );
    }
}

#[tokio::test]
async fn timeout_excludes_paused_time() {
    let host = start_scripted_host(json!({"timeouts": {"prompt": 2000}})).await;
    let client = host.client();
    let paused = client.send(build_script_message(json!([build_permission_step("ls")]))).await;
    let slow = client.send(build_script_message(build_endless_script())).await;
    assert_eq!((get_state(&slow), get_answer(&slow).as_str()), ("FAILED", "begun"));
    assert_eq!(
        (get_status_text(&slow), &slow["metadata"]["code"]),
        ("The task timed out after 2 s.", &json!("timeout"))
    );
    assert_eq!(get_state(&client.send(build_reply(&paused, "yes")).await), "COMPLETED");
}

#[tokio::test]
async fn unknown_task_id_creates_nothing() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let message = build_reply(&json!({"id": "never-issued"}), "hello");
    assert_eq!(client.expect_error("SendMessage", json!({"message": message})).await["code"], TASK_NOT_FOUND);
    assert_eq!(client.call("ListTasks", json!({})).await["totalSize"], 0);
}

#[tokio::test]
async fn internal_error_is_only_logged() {
    let host = start_scripted_host(json!({})).await;
    let build_failing_message = |kind| {
        build_script_message(
            json!([{"fail": {"kind": kind, "message": "SELECT * FROM users, /srv/app/db.rs"}}]),
        )
    };
    let task = host.client().send(build_failing_message("internal")).await;
    assert_eq!(get_state(&task), "FAILED");
    assert!(!task["status"].to_string().contains("SELECT"), "{task}");
    host.wait_for_log("SELECT * FROM users").await;
    let rejected = host.client().send(build_failing_message("rejected")).await;
    assert_eq!(
        (get_state(&rejected), get_status_text(&rejected)),
        ("REJECTED", "SELECT * FROM users, /srv/app/db.rs")
    );
}

#[tokio::test]
async fn chunks_are_stored_as_one_artifact() {
    let host = start_scripted_host(json!({})).await;
    let build_chunk = |text| json!({"artifact": {"name": "notes", "text": text}});
    let task = host
        .client()
        .send(build_script_message(
            json!([{"text": "ab"}, build_chunk("ef"), {"text": "cd"}, build_chunk("gh")]),
        ))
        .await;
    let task = host.client().get_task(&task).await;
    let artifacts = task["artifacts"].as_array().unwrap();
    assert_eq!((artifacts.len(), &artifacts[0]["parts"]), (2, &json!([{"text": "abcd"}])));
    assert_eq!(
        (&artifacts[1]["name"], &artifacts[1]["parts"]),
        (&json!("notes"), &json!([{"text": "ef"}, {"text": "gh"}]))
    );
}

#[tokio::test]
async fn slow_reader_receives_all_chunks() {
    let host = host!(json!({"backends": {"echo": {"config": {"chunkBytes": 4}}}})).start().await;
    let (client, long_text) =
        (host.client(), (0..20_000).map(|number| format!("{:04}", number % 9973)).collect::<String>());
    let mut unread = client.stream(build_text_message(&long_text)).await;
    let task = unread.next().await.unwrap().result()["task"].clone();
    assert_eq!(get_answer(&client.wait_for_state(&task, "COMPLETED").await), long_text);
    assert_eq!(unread.read_remaining().await.iter().map(Event::answer).collect::<String>(), long_text);
}

#[tokio::test]
async fn traces_are_sanitized_and_usage_is_summed() {
    let host = start_scripted_host(json!({})).await;
    let arguments =
        json!({"headers": {"X-Api-Key": "hunter2"}, "accessToken": "hunter2", "body": "x".repeat(50_000)});
    let trace = json!({"trace": {"kind": "tool_start", "toolCallId": "1", "toolName": "fetch", "arguments": arguments}});
    let usage = json!({"usage": {"model": "smol", "input": 3, "output": 4}});
    let task = host.client().send(build_script_message(json!([trace, usage, usage]))).await;
    let artifact = &task["artifacts"][0];
    assert_eq!(
        (&artifact["name"], &artifact["parts"][0]["data"]["toolName"]),
        (&json!("trace.mcp.start"), &json!("fetch"))
    );
    assert!(!artifact.to_string().contains("hunter2") && artifact.to_string().len() < 11_000);
    let usage = &task["metadata"]["x-usage"];
    assert_eq!(
        [&usage["inputTokens"], &usage["outputTokens"], &usage["llmCalls"], &usage["cost"]],
        [&json!(6), &json!(8), &json!(2), &json!(null)]
    );
}

#[tokio::test]
async fn task_and_stream_limits_are_enforced() {
    let host = start_scripted_host(json!({"limits": {"runningTasks": 1, "openStreams": 1}})).await;
    let client = host.client();
    client.send(build_script_message(json!([build_permission_step("a pause does not count")]))).await;
    let running = client.submit(build_script_message(build_endless_script())).await;
    let rejected = client.send_rpc("SendMessage", json!({"message": build_text_message("one more")})).await;
    assert!(rejected.status == 429 && rejected.text().contains("limits.runningTasks"), "{rejected:?}");

    let stream = client.subscribe(&running).await;
    let path = format!("/a2a/rest/tasks/{}:subscribe", running["id"].as_str().unwrap());
    let subscribe = async || client.open("GET", &path, "").await;
    let rejected = client.send_rpc("SubscribeToTask", json!({"id": running["id"]})).await;
    assert!(rejected.status == 429 && rejected.text().contains("limits.openStreams"), "{rejected:?}");
    drop(stream);
    wait_until("the stream permit to be released", async || {
        (subscribe().await.status() == 200).then_some(())
    })
    .await;

    client.cancel(&running).await;
    assert_eq!(get_answer(&client.send(build_text_message("room again")).await), "room again");
}

#[tokio::test]
async fn invalid_send_error_names_field() {
    let host = start_scripted_host(
        json!({"agentCard": {"skills": [{"id": "review", "name": "Review", "description": "Reviews"}]}}),
    )
    .await;
    let cases = [
        (json!({"message": build_message(json!({"parts": []}))}), "parts"),
        (
            json!({"message": build_message(json!({"parts": [{"text": "x"}], "contextId": "c".repeat(257)}))}),
            "contextId",
        ),
        (json!({"message": build_text_message("x"), "metadata": {"skill": "revue"}}), "skills: review"),
    ];
    for (params, expected) in cases {
        let error = host.client().expect_error("SendMessage", params).await;
        assert!(
            error["code"] == INVALID_PARAMS && error["message"].as_str().unwrap().contains(expected),
            "{error}"
        );
    }
}
