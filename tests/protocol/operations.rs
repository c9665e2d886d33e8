//! Each operation on each version and binding. Streams and cards have their own files.

use a2a_host_test_support::{
    MockServer, Value, build_message, build_reply, build_script_message, build_text_message, get_answer,
    get_state, host, json,
};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::binding::{BINDINGS, Binding, get_entries};
use super::start_echo_host;
use crate::start_scripted_host;

pub fn build_question_message() -> Value {
    build_script_message(json!([{"ask": {"kind": "question", "prompts": [{"text": "Which?"}]}}]))
}

#[tokio::test]
async fn paused_task_resumes_with_trimmed_history() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    for binding in BINDINGS {
        let paused = binding.send(&client, build_question_message()).await;
        assert_eq!(get_state(&paused), "INPUT_REQUIRED", "{paused}");
        assert_eq!(paused["status"]["message"]["role"], "ROLE_AGENT");
        let params = json!({"message": build_reply(&paused, "blue"), "configuration": {"historyLength": 0}});
        let done = &binding.call(&client, "SendMessage", params).await["task"];
        assert_eq!(
            (get_state(done), get_answer(done).as_str(), done.get("history")),
            ("COMPLETED", "accepted:blue", None)
        );

        let read = binding.call(&client, "GetTask", json!({"id": done["id"], "historyLength": 1})).await;
        let [last] = get_entries(&read["history"]) else { panic!("{binding:?}: {read}") };
        assert_eq!(last["parts"], json!([{"text": "blue"}]));
    }
}

#[tokio::test]
async fn auth_required_rejected_and_failed_states() {
    let host = start_scripted_host(json!({})).await;
    for binding in BINDINGS {
        for (step, expected) in [
            (json!({"ask": {"kind": "auth", "text": "Sign in"}}), "AUTH_REQUIRED"),
            (json!({"fail": {"kind": "rejected", "message": "No"}}), "REJECTED"),
            (json!({"fail": {"kind": "internal", "message": "Broke"}}), "FAILED"),
        ] {
            let task = binding.send(&host.client(), build_script_message(json!([step]))).await;
            assert_eq!(get_state(&task), expected, "{binding:?}: {task}");
            assert!(task["status"]["message"]["parts"][0]["text"].is_string());
        }
    }
}

#[tokio::test]
async fn non_blocking_task_is_canceled() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    for binding in BINDINGS {
        let slow = build_script_message(json!([{"progress": "begun"}, {"sleepMs": 600_000}]));
        let params = json!({"message": slow, "configuration": {"returnImmediately": true}});
        let task = &binding.call(&client, "SendMessage", params).await["task"];
        assert_eq!(
            get_state(&binding.call(&client, "CancelTask", json!({"id": task["id"]})).await),
            "CANCELED"
        );
    }
}

#[tokio::test]
async fn direct_reply_has_no_task() {
    let host = start_scripted_host(json!({})).await;
    for binding in BINDINGS {
        let result = binding
            .call(
                &host.client(),
                "SendMessage",
                json!({"message": build_script_message(json!([{"reply": "hi"}]))}),
            )
            .await;
        let reply = &result["message"];
        assert_eq!(
            (&reply["parts"], &reply["role"]),
            (&json!([{"text": "hi"}]), &json!("ROLE_AGENT")),
            "{result}"
        );
        assert!(reply["contextId"].is_string() && reply.get("taskId").is_none());
    }
}

#[tokio::test]
async fn tasks_are_filtered_and_paginated() {
    let host = start_echo_host(json!({})).await;
    let client = host.client();
    for binding in BINDINGS {
        let context = format!("{binding:?}");
        for _ in 0..3 {
            client.send(build_message(json!({"contextId": context, "parts": [{"text": "x"}]}))).await;
        }
        let list = async |mut filter: Value| {
            filter["contextId"] = context.as_str().into();
            binding.call(&client, "ListTasks", filter).await
        };
        let first = list(json!({"pageSize": 2, "status": "TASK_STATE_COMPLETED"})).await;
        assert_eq!(
            (get_entries(&first["tasks"]).len(), first["tasks"][0].get("artifacts")),
            (2, None),
            "{binding:?}"
        );
        let rest = list(json!({"pageToken": first["nextPageToken"], "includeArtifacts": true})).await;
        assert_eq!(get_entries(&rest["tasks"]).iter().map(get_answer).collect::<Vec<_>>(), ["x"]);
        for filter in
            [json!({"status": "TASK_STATE_WORKING"}), json!({"statusTimestampAfter": "2999-01-01T00:00:00Z"})]
        {
            assert!(get_entries(&list(filter).await["tasks"]).is_empty());
        }
    }
    let empty = client.call("ListTasks", json!({"contextId": "none"})).await;
    assert_eq!(empty, json!({"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0}));
}

#[tokio::test]
async fn push_config_crud() {
    let (host, receiver) =
        (start_scripted_host(json!({"push": {"allow": ["127.0.0.1"]}})).await, MockServer::start_ok().await);
    let client = host.client();
    for binding in BINDINGS {
        let task = client.send(build_question_message()).await["id"].take();
        let auth = json!({"scheme": "Bearer", "credentials": "k1"});
        let configs = ["a", "b"].map(
            |id| json!({"taskId": task, "id": id, "url": receiver.url(), "token": "t", "authentication": auth}),
        );
        for config in &configs {
            assert_eq!(
                &binding.call(&client, "CreateTaskPushNotificationConfig", config.clone()).await,
                config
            );
        }
        let list = async |params| binding.call(&client, "ListTaskPushNotificationConfigs", params).await;
        assert_eq!(list(json!({"taskId": task})).await["configs"], json!(configs));
        if binding != Binding::LegacyRpc {
            let token = list(json!({"taskId": task, "pageSize": 1})).await["nextPageToken"].take();
            assert_eq!(
                list(json!({"taskId": task, "pageToken": token})).await["configs"],
                json!(configs[1..])
            );
        }

        let selector = json!({"taskId": task, "id": "b"});
        assert_eq!(
            binding.call(&client, "GetTaskPushNotificationConfig", selector.clone()).await,
            configs[1]
        );
        binding.call(&client, "DeleteTaskPushNotificationConfig", selector.clone()).await;
        assert_eq!(
            binding.expect_error(&client, "GetTaskPushNotificationConfig", selector).await.code,
            binding.select_code([-32001, 404, 5])
        );
        // A 0.3 client may request a task's config without an id.
        let unnamed =
            Binding::LegacyRpc.call(&client, "GetTaskPushNotificationConfig", json!({"taskId": task})).await;
        assert_eq!(unnamed, configs[0]);
    }
}

#[tokio::test]
async fn webhook_uses_registration_version() {
    let host = start_scripted_host(json!({"push": {"allow": ["127.0.0.1"]}})).await;
    for binding in BINDINGS {
        let receiver = MockServer::start_ok().await;
        let configuration = json!({"taskPushNotificationConfig": {"url": receiver.url()}});
        let params =
            json!({"message": build_script_message(json!([{"text": "hi"}])), "configuration": configuration});
        binding.call(&host.client(), "SendMessage", params).await;
        let (pointer, completed, content_type) = match binding.is_legacy() {
            true => ("/status/state", "completed", "application/json"),
            false => ("/statusUpdate/status/state", "TASK_STATE_COMPLETED", "application/a2a+json"),
        };
        let posts = receiver.wait_for_last_request(pointer, completed).await;
        assert!(posts.iter().all(|post| post.header("content-type") == content_type));
        let bodies: Vec<_> = posts.iter().map(|post| post.json()).collect();
        if binding.is_legacy() {
            assert!(bodies.iter().all(|body| body["kind"] == "task"));
            assert_eq!(get_answer(bodies.last().unwrap()), "hi");
        } else {
            assert!(bodies.iter().any(|body| body["artifactUpdate"]["artifact"]["parts"][0]["text"] == "hi"));
        }
    }
}

#[tokio::test]
async fn tenant_selects_agent() {
    let build_agent_config = |prefix| json!({"backend": "main", "backends": {"main": {"plugin": "scripted", "config": {"prefix": prefix}}}});
    let host = host!()
        .agent("one", build_agent_config("1:"))
        .agent("two", build_agent_config("2:"))
        .plugin("scripted")
        .arg("--no-auth")
        .start()
        .await;
    for binding in BINDINGS {
        for (tenant, expected) in [("one", "1:x"), ("two", "2:x")] {
            let result = binding
                .call(
                    &host.client(),
                    "SendMessage",
                    json!({"tenant": tenant, "message": build_text_message("x")}),
                )
                .await;
            assert_eq!(get_answer(&result["task"]), expected, "{binding:?}");
            let selector = json!({"tenant": tenant, "taskId": result["task"]["id"]});
            binding.call(&host.client(), "ListTaskPushNotificationConfigs", selector).await;
        }
    }
}

fn build_upload_message(megabytes: usize) -> Value {
    build_message(
        json!({"parts": [{"raw": BASE64_STANDARD.encode([7; 3]).repeat((megabytes << 20) / 3), "mediaType": "image/png"}]}),
    )
}

#[tokio::test]
async fn large_raw_part_round_trips() {
    let host = start_echo_host(json!({"store": {"url": "memory"}})).await;
    for binding in BINDINGS {
        let sent = build_upload_message(5);
        let params = json!({"message": sent, "configuration": {"historyLength": 0}});
        let result = binding.call(&host.client(), "SendMessage", params).await;
        assert!(
            result["task"]["artifacts"][0]["parts"] == sent["parts"],
            "{binding:?}: {}",
            result["task"]["status"]
        );
    }
}

#[tokio::test]
async fn oversized_raw_part_is_rejected() {
    let (host, sent) = (start_echo_host(json!({})).await, build_upload_message(50));
    for binding in BINDINGS {
        let error = binding.expect_error(&host.client(), "SendMessage", json!({"message": sent})).await;
        assert_eq!(error.code, binding.select_code([-32600, 413, 8]));
        assert!(error.message.contains("32") && error.message.contains("maxBodyMb"), "{error:?}");
    }
}

#[tokio::test]
async fn raised_body_limit_accepts_large_part() {
    let host = start_scripted_host(json!({"server": {"maxBodyMb": 80}, "store": {"url": "memory"}})).await;
    let params = json!({"message": build_upload_message(50), "configuration": {"historyLength": 0}});
    assert_eq!(
        get_state(&Binding::Grpc.call(&host.client(), "SendMessage", params).await["task"]),
        "COMPLETED"
    );
}
