//! The bundled backends as components in the real host. This covers the SDK's WASI bindings, which the
//! plugins' native tests mock.

mod recordings;

use a2a_host_test_support::{
    Host, MockResponse, MockServer, TEST_TIMEOUT, Value, build_chat_delta, build_message, build_text_message,
    get_answer, get_state, host, json,
};
use tokio::net::TcpSocket;

const KEY: &str = "made-up-provider-key";

fn build_backend_config(plugin: &str, config: Value) -> Value {
    json!({ "backend": plugin, "backends": { plugin: { "config": config } } })
}

fn build_model_config(url: String) -> Value {
    build_backend_config("model", json!({ "baseUrl": url, "model": "m", "apiKey": KEY }))
}

async fn assert_fails_with(host: &Host, expected: &str) {
    let task = host.client().send(build_text_message("Hi")).await;
    let status = task["status"].to_string();
    assert!(get_state(&task) == "FAILED" && status.contains(expected) && !status.contains(KEY), "{status}");
}

#[tokio::test]
async fn model_receives_key_history_and_large_prompt() {
    let provider = MockServer::start_with([MockResponse::from_events([
        build_chat_delta("Hel"),
        build_chat_delta("lo"),
        "[DONE]".into(),
    ])])
    .await;
    let host = host!(build_model_config(provider.url())).start().await;
    let first = host.client().send(build_text_message("Hi")).await;
    assert_eq!((get_state(&first), get_answer(&first).as_str()), ("COMPLETED", "Hello"));

    let large = "x".repeat(3 << 20);
    let mut next = build_text_message(&large);
    next["contextId"] = first["contextId"].clone();
    assert_eq!(get_answer(&host.client().send(next).await), "Hello");
    let request = &provider.list_requests()[1];
    assert_eq!((request.method.as_str(), request.path.as_str()), ("POST", "/v1/chat/completions"));
    assert_eq!(request.header("authorization"), format!("Bearer {KEY}"));
    let sent = [("user", "Hi"), ("assistant", "Hello"), ("user", &large)];
    assert!(
        request.json()["messages"]
            == json!(sent.map(|(role, text)| json!({ "role": role, "content": text })))
    );
}

#[tokio::test]
async fn model_errors_report_cause() {
    let provider = MockServer::start_with([
        MockResponse::from_status(401)
            .body(json!({ "error": { "message": format!("{KEY} is wrong") } }).to_string()),
        MockResponse::from_events([build_chat_delta("Hel")]),
        MockResponse::from_events([build_chat_delta("Hel")]).header("content-length", "999"),
    ])
    .await;
    let host = host!(build_model_config(provider.url())).start().await;
    for expected in ["HTTP 401", "ended before", "cut short"] {
        assert_fails_with(&host, expected).await;
    }
}

#[tokio::test]
async fn external_opencode_server_is_rejected_under_budget() {
    let server = MockServer::start_with([MockResponse::from_status(500)]).await;
    let host = host!(build_backend_config("opencode", json!({ "baseUrl": server.url() }))).start().await;
    let message = build_message(json!({ "parts": [{ "text": "Hi" }], "metadata": { "budget": 100 } }));
    let task = host.client().send(message).await;
    assert_eq!((get_state(&task), server.list_requests().len()), ("REJECTED", 0), "{task}");
}

#[tokio::test]
async fn connection_refused_is_reported() {
    // A bound socket that is not listening reserves the port and refuses connections.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let host = host!(build_model_config(format!("http://{}", socket.local_addr().unwrap()))).start().await;
    assert_fails_with(&host, "connection refused").await;
}

#[tokio::test]
async fn cancel_ends_stalled_model_stream() {
    let provider = MockServer::start_with([
        MockResponse::from_events([build_chat_delta("Hel")]).body_after(TEST_TIMEOUT * 2, "\n")
    ])
    .await;
    let host = host!(build_model_config(provider.url())).start().await;
    let task = host.client().submit(build_text_message("Hi")).await;
    provider.wait_for_requests(1).await;
    assert_eq!(get_state(&host.client().cancel(&task).await), "CANCELED");
}

#[tokio::test]
async fn large_prompt_does_not_deadlock_child_pipes() {
    let builder = host!(json!({}));
    let script = r#"#!/bin/sh
        yes banner | head -n 200000
        echo '{"type":"system","subtype":"init","session_id":"s"}'
        echo "{\"type\":\"result\",\"result\":\"$(grep -m 1 ZZZZ | tr -cd Z | wc -c | tr -d ' ')\"}"
    "#;
    let program = builder.write_executable("bin/claude", script);
    let mut config =
        build_backend_config("claude", json!({ "executablePathOverride": program, "apiKey": KEY }));
    // This test covers pipes only, so it must not depend on the kernel's confinement support.
    config["children"] = json!({ "confinement": "none" });
    builder.write_config(config);
    let host = builder.start().await;
    let task = host.client().send(build_text_message(&"Z".repeat(2_000_000))).await;
    assert_eq!(get_answer(&task), "2000000", "{}", task["status"]);
}

#[tokio::test]
async fn claude_reports_missing_key_and_program() {
    let key_error = host!(build_backend_config("claude", json!({ "executablePathOverride": "/bin/sh" })))
        .expect_start_failure()
        .await;
    assert!(key_error.contains("ANTHROPIC_API_KEY") && key_error.contains("loginFolder"), "{key_error}");
    let builder = host!(build_backend_config("claude", json!({ "apiKey": KEY })));
    let empty = builder.path("empty");
    let program_error = builder.env("PATH", empty).expect_start_failure().await;
    assert!(
        program_error.contains("npm install") && program_error.contains("executablePathOverride"),
        "{program_error}"
    );
}
