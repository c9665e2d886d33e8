use a2a_host_test_support::{HttpResponse, Value, build_message, build_text_message, get_state, json};

use super::binding::{BINDINGS, Binding};
use super::{grpc, start_echo_host};

const INVALID_PARAMS: [i64; 3] = [-32602, 400, 3];

#[tokio::test]
async fn error_codes_match_binding() {
    let card = json!({"pushNotifications": false, "extensions": [{"uri": "urn:needed", "required": true}]});
    let host = start_echo_host(json!({"agentCard": card})).await;
    let client = host.client().header("a2a-extensions", "urn:needed");
    let done = json!({"id": client.send(build_text_message("x")).await["id"]});
    let send = json!({"message": build_text_message("x")});
    let cases = [
        (&client, "GetTask", json!({"id": "never-issued"}), [-32001, 404, 5], "TASK_NOT_FOUND"),
        (&client, "CancelTask", done.clone(), [-32002, 400, 9], "TASK_NOT_CANCELABLE"),
        (
            &client,
            "ListTaskPushNotificationConfigs",
            json!({"taskId": done["id"]}),
            [-32003, 400, 9],
            "PUSH_NOTIFICATION_NOT_SUPPORTED",
        ),
        (&client, "SubscribeToTask", done.clone(), [-32004, 400, 9], "UNSUPPORTED_OPERATION"),
        (
            &host.client(),
            "SendStreamingMessage",
            send.clone(),
            [-32008, 400, 9],
            "EXTENSION_SUPPORT_REQUIRED",
        ),
        (&host.anonymous_client(), "SendMessage", send, [-32000, 401, 16], "UNAUTHENTICATED"),
    ];
    for (client, method, params, codes, reason) in cases {
        for binding in BINDINGS {
            let error = binding.expect_error(client, method, params.clone()).await;
            let expected = (binding.select_code(codes), (!binding.is_legacy()).then_some(reason));
            assert_eq!((error.code, error.reason.as_deref()), expected, "{binding:?} {method}");
        }
    }
    let legacy = client.without_header("a2a-version").get("/a2a/rest/v1/tasks/never-issued").await.json();
    assert_eq!(legacy, json!({"code": -32001, "error": "TaskNotFoundError", "message": "Task not found"}));
}

#[tokio::test]
async fn invalid_parameter_is_named() {
    let host = start_echo_host(json!({})).await;
    let with_parts = |parts: Value| json!({"message": build_message(json!({"parts": parts}))});
    for (method, params, expected) in [
        ("SendMessage", json!({}), "message: is required"),
        (
            "SendMessage",
            json!({"message": {"role": "ROLE_USER", "parts": [{"text": "x"}]}}),
            "message.messageId",
        ),
        ("SendMessage", with_parts(json!([{"text": "x"}, {}])), "[1]: must have exactly one"),
        ("SendMessage", with_parts(vec![json!({"text": ""}); 10_001].into()), "more than 10000 entries"),
        ("GetTask", json!({"id": "x", "historyLength": -1}), "historyLength"),
        ("ListTasks", json!({"pageSize": 101}), "pageSize"),
    ] {
        for binding in BINDINGS {
            let error = binding.expect_error(&host.client(), method, params.clone()).await;
            assert!(
                error.code == binding.select_code(INVALID_PARAMS) && error.message.contains(expected),
                "{binding:?}: {error:?}"
            );
        }
    }
    let error = host.client().expect_error("ListTasks", json!({"status": "DONE"})).await;
    assert_eq!(error["data"][1]["fieldViolations"][0]["field"], "status");
}

#[tokio::test]
async fn json_rpc_rejects_malformed_requests() {
    let host = start_echo_host(json!({})).await;
    for (body, code, id) in [
        ("", -32700, json!(null)),
        (r#"{"jsonrpc":"2.0","id":1,"method":"GetTask""#, -32700, json!(null)),
        (r#"{"jsonrpc":"2.0","id":1,"method":"ListTasks"} x"#, -32700, json!(null)),
        (r#"[{"jsonrpc":"2.0","id":1,"method":"ListTasks"}]"#, -32600, json!(null)),
        (r#"{"jsonrpc":"2.0","id":{},"method":"ListTasks"}"#, -32600, json!(null)),
        (r#"{"jsonrpc":2,"id":1,"method":"ListTasks"}"#, -32600, json!(1)),
        (r#"{"jsonrpc":"2.0","id":"a"}"#, -32600, json!("a")),
        (r#"{"jsonrpc":"2.0","id":1,"method":"Nothing","params":[]}"#, -32601, json!(1)),
        (r#"{"jsonrpc":"2.0","id":1,"method":"tasks/get"}"#, -32601, json!(1)),
        (r#"{"params":["x"],"jsonrpc":"2.0","id":1,"method":"GetTask"}"#, -32602, json!(1)),
    ] {
        let response = host.client().request("POST", "/a2a/jsonrpc", body).await;
        let envelope = response.json();
        assert_eq!(
            (response.status, &envelope["error"]["code"], &envelope["id"]),
            (200, &json!(code), &id),
            "{body}"
        );
    }
}

#[tokio::test]
async fn rest_rejects_malformed_requests() {
    let host = start_echo_host(json!({})).await;
    for (verb, path, status, allow) in [
        ("POST", "/a2a/rest/message:send", 400, ""),
        ("GET", "/a2a/rest/nothing", 404, ""),
        ("PUT", "/a2a/rest/tasks/x", 405, "GET"),
        ("PUT", "/a2a/jsonrpc", 405, "POST"),
    ] {
        let response = host.client().request(verb, path, "{").await;
        assert_eq!((response.status, response.header("allow")), (status, allow), "{path}");
        assert!(response.json()["error"]["message"].is_string());
    }
}

#[tokio::test]
async fn grpc_rejects_malformed_requests() {
    let host = start_echo_host(json!({})).await;
    for (method, body, code) in [
        ("GetTask", vec![0, 0, 0, 0, 9, 1], 3),
        ("GetTask", vec![0, 0, 0, 0, 2, 0x12, 0x7f], 3),
        ("GetTask", vec![1, 0, 0, 0, 0], 12),
        ("Nothing", vec![0; 5], 12),
    ] {
        let response = HttpResponse::read(grpc::open(&host.client(), method, body).await).await;
        assert_eq!(grpc::decode_results(method, &response).unwrap_err().code, code);
    }
}

#[tokio::test]
async fn deeply_nested_json_is_rejected() {
    let host = start_echo_host(json!({})).await;
    for (depth, status) in [(64, 200), (65, 400), (1_000_000, 400)] {
        let data = "[".repeat(depth) + &"]".repeat(depth);
        let body = format!(r#"{{"message":{{"messageId":"m","role":1,"parts":[{{"data":{data}}}]}}}}"#);
        let response = host.client().request("POST", "/a2a/rest/message:send", body).await;
        let is_explained =
            response.text().contains("message.parts[0].data: JSON is nested more than 64 levels deep");
        assert_eq!((response.status, is_explained), (status, status == 400), "{depth}");
    }
}

#[tokio::test]
async fn content_type_is_validated_and_echoed() {
    let host = start_echo_host(json!({})).await;
    let params = json!({"message": build_text_message("x")});
    for binding in [Binding::Rpc, Binding::Rest, Binding::LegacyRpc, Binding::LegacyRest] {
        let error = binding
            .expect_error(&host.client().header("content-type", "text/plain"), "SendMessage", params.clone())
            .await;
        assert_eq!(error.code, binding.select_code([-32005, 400, 3]));
    }
    for (sent, expected) in [
        ("Application/JSON; charset=utf-8", "application/json"),
        ("application/a2a+json", "application/a2a+json"),
    ] {
        let response =
            host.client().header("content-type", sent).post("/a2a/rest/message:send", &params).await;
        assert_eq!((response.status, response.header("content-type")), (200, expected));
    }
}

#[tokio::test]
async fn version_comes_from_header_or_query() {
    let host = start_echo_host(json!({})).await;
    let unversioned = host.client().without_header("a2a-version");
    for binding in [Binding::Rpc, Binding::Rest, Binding::Grpc] {
        assert_eq!(
            get_state(
                &binding.send(&host.client().header("a2a-version", "1.0.7"), build_text_message("x")).await
            ),
            "COMPLETED"
        );
        for client in [&unversioned, &host.client().header("a2a-version", "1.01")] {
            let error = binding.expect_error(client, "ListTasks", json!({})).await;
            assert_eq!(error.reason.as_deref(), Some("VERSION_NOT_SUPPORTED"), "{binding:?}");
            assert!(error.code == binding.select_code([-32009, 400, 9]) && error.message.contains("1.0"));
        }
    }
    assert_eq!(unversioned.get("/a2a/rest/tasks?A2A-Version=1.0").await.json()["totalSize"], 3);
}

#[tokio::test]
async fn disabled_version_is_rejected() {
    for served in ["1.0", "0.3"] {
        let host = start_echo_host(json!({"server": {"protocolVersions": [served]}})).await;
        for binding in BINDINGS {
            let code =
                binding.try_call(&host.client(), "ListTasks", json!({})).await.err().map(|error| error.code);
            let is_served = binding.is_legacy() == (served == "0.3");
            assert_eq!(code, (!is_served).then_some(binding.select_code([-32009, 400, 9])), "{binding:?}");
        }
    }
}

#[tokio::test]
async fn errors_never_suggest_disabled_version() {
    let host = start_echo_host(json!({"server": {"protocolVersions": ["1.0"]}})).await;
    let client = host.client();
    let unknown = client.header("a2a-version", "2.0").expect_error("ListTasks", json!({})).await;
    assert_eq!(unknown["message"], "A2A-Version 2.0 is not supported; send A2A-Version: 1.0");
    let older_method = client.expect_error("tasks/get", json!({"id": "a"})).await;
    let older_route = client.get("/a2a/rest/v1/card").await.json()["error"].take();
    for error in [older_method, older_route] {
        let message = error["message"].as_str().unwrap();
        assert!(message.ends_with("0.3, which this agent does not serve; use A2A 1.0"), "{message}");
    }
    let unversioned = client.without_header("a2a-version").expect_error("ListTasks", json!({})).await;
    assert_eq!(unversioned["message"], "ListTasks belongs to A2A 1.0; send the header A2A-Version: 1.0");
}

#[tokio::test]
async fn v1_route_is_distinguished_from_tenant() {
    let host = start_echo_host(json!({})).await;
    let error = host.client().get("/a2a/rest/v1/tasks/a").await.json()["error"].take();
    assert!(error["message"].as_str().unwrap().starts_with("This route belongs to A2A 0.3"), "{error}");

    let v1_host = start_echo_host(json!({"name": "v1"})).await;
    assert_eq!(v1_host.client().get("/a2a/rest/v1/tasks").await.status, 200);
}
