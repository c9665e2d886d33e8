use a2a_host_test_support::{
    build_endless_script, build_permission_step, build_reply, build_script_message, build_text_message,
    get_answer, get_state, json, with_context,
};

use super::TASK_NOT_FOUND;
use crate::start_scripted_host;

const KEYS: [&str; 2] = ["key-of-the-first", "key-of-the-second"];

#[tokio::test]
async fn foreign_task_is_indistinguishable_from_unknown() {
    let host = start_scripted_host(
        json!({"auth": {"keys": {"first": KEYS[0], "second": KEYS[1]}, "operators": ["second"]}}),
    )
    .await;
    let [owner, other_caller] = KEYS.map(|key| host.client_with_key(key));
    let tasks = [
        owner.submit(build_script_message(build_endless_script())).await,
        owner.send(build_script_message(json!([build_permission_step("ls")]))).await,
        owner.send(build_text_message("done")).await,
    ];
    let list_calls = |id| {
        let config = json!({"taskId": id, "id": "default", "url": "https://example.com/hook"});
        [
            ("GetTask", json!({"id": id})),
            ("CancelTask", json!({"id": id})),
            ("SubscribeToTask", json!({"id": id})),
            ("SendMessage", json!({"message": build_reply(&json!({"id": id}), "yes")})),
            ("CreateTaskPushNotificationConfig", config.clone()),
            ("GetTaskPushNotificationConfig", config.clone()),
            ("ListTaskPushNotificationConfigs", config.clone()),
            ("DeleteTaskPushNotificationConfig", config),
        ]
    };
    let unknown = json!("01900000-0000-7000-8000-000000000000");
    for task in &tasks {
        for ((method, params), (_, unknown)) in list_calls(&task["id"]).into_iter().zip(list_calls(&unknown))
        {
            let error = other_caller.expect_error(method, params).await;
            assert_eq!(
                (&error["code"], &error),
                (&json!(TASK_NOT_FOUND), &other_caller.expect_error(method, unknown).await),
                "{method}"
            );
        }
    }
    assert_eq!(other_caller.call("ListTasks", json!({})).await["totalSize"], 0);
    assert_eq!(get_state(&owner.get_task(&tasks[0]).await), "WORKING");
}

#[tokio::test]
async fn context_id_is_scoped_to_caller() {
    let host = start_scripted_host(json!({"auth": {"keys": {"first": KEYS[0], "second": KEYS[1]}}})).await;
    let [first, second] = KEYS.map(|key| host.client_with_key(key));
    first.send(with_context("c", build_script_message(json!([{"text": "mine"}, {"save": "mine"}])))).await;
    let seen = second
        .send(with_context(
            "c",
            build_script_message(json!([{"history": "all"}, {"saved": true}, {"count": true}])),
        ))
        .await;
    assert_eq!(get_answer(&seen), "1");
}

#[tokio::test]
async fn secret_is_masked_before_plugin_and_store() {
    let mut host = start_scripted_host(json!({"auth": {"keys": {"first": KEYS[0]}}})).await;
    let task =
        host.client_with_key(KEYS[0]).send(build_text_message(&format!("my key is {}!", KEYS[0]))).await;
    assert_eq!(get_answer(&task), "my key is <redacted>!");
    host.stop().await;
    let stored =
        String::from_utf8_lossy(&std::fs::read(host.data_dir().join("tasks.db")).unwrap()).into_owned();
    assert!(stored.contains("my key is") && !stored.contains(KEYS[0]));
}

#[tokio::test]
async fn hashed_key_is_masked() {
    let host = start_scripted_host(json!({})).await;
    let key = host.create_key(&["ada"]).await;
    let task = host.client_with_key(&key).send(build_text_message(&format!("a2a_host rejects {key}"))).await;
    assert_eq!(get_answer(&task), "a2a_host rejects <redacted>");
}

#[tokio::test]
async fn trace_masks_literals_but_not_code() {
    let host = start_scripted_host(json!({})).await;
    let arguments = json!({"code": "token = get_token()\npassword = 'hunter2'"});
    let trace = json!({"kind": "tool_start", "toolCallId": "1", "toolName": "write", "arguments": arguments});
    let task = host.client().send(build_script_message(json!([{"trace": trace}]))).await;
    let traced = &task["artifacts"][0]["parts"][0]["data"]["arguments"]["code"];
    assert_eq!(traced, "token = get_token()\npassword = <redacted>");
}
