//! How a provider's response affects the task, the budget and the circuit breaker. The `model` plugin's own
//! tests cover each provider's format.

use a2a_host_test_support::{
    Host, MockResponse, MockServer, Value, build_chat_delta, build_text_message, get_answer, get_state, host,
    json, with_context,
};

use super::provider::MockProvider;
use super::{assert_status, build_config, get_health, get_report, send_routed, start_host};

fn build_finish_chunk(reason: &str, usage: Value) -> String {
    json!({"choices": [{"delta": {}, "finish_reason": reason}], "usage": usage}).to_string()
}

async fn start_with_budget(backend: Value, usd: f64) -> Host {
    let mut config = build_config(json!({"a": backend}), json!({}));
    config["budgets"] = json!({"*": {"usd": usd, "period": "month"}});
    host!(config).start().await
}

#[tokio::test]
async fn reasoning_tokens_are_charged_and_reserved() {
    let provider = MockProvider::start().await;
    let usage = json!({"prompt_tokens": 12, "completion_tokens": 2, "total_tokens": 3914});
    provider.set_response_override(Some(MockResponse::from_events([
        build_chat_delta("Seven"),
        build_finish_chunk("stop", usage),
    ])));
    let mut backend = provider.build_backend();
    backend["config"]["maxTokens"] = 16.into();
    backend["provider"]["prices"] = json!({"input": 0, "output": 15});
    let host = start_with_budget(backend, 0.2).await;
    let client = host.client();

    assert_eq!(client.send(build_text_message("hello")).await["metadata"]["x-usage"]["cost"], 0.05853);
    let tasks = futures::future::join_all((0..10).map(|_| client.send(build_text_message("hello")))).await;
    assert_eq!(tasks.iter().filter(|task| get_state(task) == "COMPLETED").count(), 2);
    assert_eq!(get_report(&client, "cost-analysis", json!({})).await["budget"]["usedUsd"], 0.17559);
}

#[tokio::test]
async fn unpriced_model_is_rejected_under_budget() {
    let provider = MockProvider::start().await;
    let backend =
        json!({"plugin": "model", "config": {"baseUrl": provider.server.url(), "model": "deepseek-r1:8b"}});
    let host = start_host(json!({"a": backend}), json!({})).await;
    let mut message = build_text_message("hello");
    let usage = host.client().send(message.clone()).await["metadata"]["x-usage"].clone();
    assert!(usage["cost"].is_null() && usage["llmCalls"] == 1, "{usage}");

    (message["messageId"], message["metadata"]) = ("second".into(), json!({"budget": 1}));
    let expected =
        r#"bounded: the model \"deepseek-r1:8b\" has no known price. Set backends.a.provider.prices."#;
    assert_status(&host.client().send(message).await, "REJECTED", expected);
}

#[tokio::test]
async fn incomplete_response_without_output_falls_back() {
    let (first, second) = (MockProvider::start().await, MockProvider::start().await);
    let backends = json!({"a": first.build_backend(), "b": second.build_backend()});
    let host = start_host(backends, json!({"both": {"backends": ["a", "b"]}})).await;
    let build_usage = || json!({"prompt_tokens": 10, "completion_tokens": 1});

    first.set_response_override(Some(MockResponse::from_events([build_finish_chunk(
        "insufficient_system_resource",
        build_usage(),
    )])));
    assert_eq!(get_answer(&send_routed(&host.client(), json!({"combo": "both"})).await), "Hello");

    first.set_response_override(Some(MockResponse::from_events([
        build_chat_delta("Half"),
        build_finish_chunk("aborted", build_usage()),
    ])));
    let task = send_routed(&host.client(), json!({"combo": "both"})).await;
    assert_status(&task, "FAILED", "aborted");
    assert_eq!((&task["metadata"]["x-usage"]["cost"], second.counts().answered), (&json!(0.00003), 1));
}

#[tokio::test]
async fn breaker_opens_only_for_provider_failures() {
    let build_error_response =
        |status, error: Value| MockResponse::from_status(status).body(json!({"error": error}).to_string());
    let cases = [
        (
            "credit",
            build_error_response(400, json!({"message": "Your credit balance is too low."})),
            "FAILED",
            true,
        ),
        (
            "key",
            build_error_response(400, json!({"message": "API key not valid.", "status": "INVALID_ARGUMENT"})),
            "FAILED",
            true,
        ),
        (
            "moderation",
            build_error_response(403, json!({"message": "No", "metadata": {"reasons": ["violence"]}})),
            "REJECTED",
            false,
        ),
        ("empty", MockResponse::from_events([build_finish_chunk("length", Value::Null)]), "FAILED", false),
    ];
    let mut backends = json!({});
    let mut providers = Vec::new();
    for (name, response, ..) in &cases {
        let provider = MockProvider::start().await;
        provider.set_response_override(Some(response.clone()));
        backends[name] = provider.build_backend();
        backends[name]["provider"]["breaker"] = json!({"failures": 1, "resetMs": 600_000});
        providers.push(provider);
    }
    let host = start_host(backends, json!({})).await;
    for (name, _, expected_state, is_opened) in cases {
        let task = send_routed(&host.client(), json!({"model": name})).await;
        assert_eq!(get_state(&task), expected_state, "{task}");
        let health = get_health(&host.client(), name).await;
        assert_eq!(health["timesOpened"], u64::from(is_opened), "{health}");
    }
}

#[tokio::test]
async fn oversized_history_drops_oldest_turns() {
    let provider = MockProvider::start().await;
    let host = start_host(json!({"a": provider.build_backend()}), json!({})).await;
    let client = host.client();
    let long_text = "x".repeat(9 << 20);
    for prefix in ["first", "second"] {
        let task = client.send(with_context("c", build_text_message(&format!("{prefix} {long_text}")))).await;
        assert!(get_state(&task) == "COMPLETED" && task["metadata"]["historyTruncated"].is_null());
    }
    let task = client.send(with_context("c", build_text_message("hi"))).await;
    assert_status(&task, "COMPLETED", "oldest turns");
    assert_eq!(task["metadata"]["historyTruncated"], true);
    let messages = provider.server.list_requests().pop().unwrap().json()["messages"].take();
    assert_eq!(messages.as_array().unwrap().len(), 3);
    assert!(messages[0]["content"].as_str().unwrap().starts_with("second"));
}

#[tokio::test]
async fn usage_is_reported_after_output_limit() {
    let events = [
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 7, "output_tokens": 1}}}),
        json!({"type": "content_block_delta", "delta": {"text": "x".repeat(1 << 20)}}),
    ];
    let provider = MockServer::start_with([MockResponse::from_events(events)]).await;
    let settings = json!({"api": "anthropic", "baseUrl": provider.url(), "model": "m"});
    let host = start_host(
        json!({"a": {"plugin": "model", "config": settings, "limits": {"outputMb": 1}}}),
        json!({}),
    )
    .await;
    let task = host.client().send(build_text_message("hello")).await;
    assert_status(&task, "FAILED", "limits.outputMb");
    assert_eq!(task["metadata"]["x-usage"]["inputTokens"], 7);
}

#[tokio::test]
async fn content_list_and_cache_writes_are_handled() {
    let provider = MockProvider::start().await;
    let list = json!({"choices": [{"delta": {"content": [{"type": "text", "text": "Seven"}]}}]}).to_string();
    let usage = json!({"prompt_tokens": 100, "prompt_tokens_details": {"cache_write_tokens": 100}});
    provider.set_response_override(Some(MockResponse::from_events([
        list,
        build_chat_delta(" left"),
        build_finish_chunk("stop", usage),
    ])));
    let mut backend = provider.build_backend();
    backend["provider"]["prices"]["cacheWrite"] = 5.into();
    let task =
        start_host(json!({"a": backend}), json!({})).await.client().send(build_text_message("hello")).await;
    assert_eq!(
        (get_answer(&task).as_str(), &task["metadata"]["x-usage"]["cost"]),
        ("Seven left", &json!(0.0005))
    );
}

#[tokio::test]
async fn request_adapts_to_limit_field_and_context_window() {
    let provider = MockServer::start(|request| {
        let (body, reject) = (request.json(), |error: Value| MockResponse::from_status(400).body(json!({"error": error}).to_string()));
        if body.get("max_tokens").is_some() {
            reject(json!({"code": "unsupported_parameter", "param": "max_tokens", "message": "Unsupported parameter"}))
        } else if body["messages"].as_array().unwrap().len() > 3 {
            reject(json!({"code": "context_length_exceeded", "param": "messages", "message": "Too many tokens"}))
        } else {
            MockResponse::from_events([build_chat_delta("Hello"), build_finish_chunk("stop", json!({"prompt_tokens": 9}))])
        }
    })
    .await;
    let backend = json!({"plugin": "model", "config": {"baseUrl": provider.url(), "model": "gpt-5"}});
    let host = start_with_budget(backend, 1.0).await;
    for expected_truncation in [Value::Null, Value::Null, true.into(), true.into()] {
        let task = host.client().send(with_context("c", build_text_message("hi"))).await;
        assert_eq!(
            (get_state(&task), &task["metadata"]["historyTruncated"]),
            ("COMPLETED", &expected_truncation),
            "{task}"
        );
    }
    assert_eq!(provider.list_requests().pop().unwrap().json()["max_completion_tokens"], 4096);
}

#[tokio::test]
async fn header_credential_is_masked() {
    let provider = MockServer::start(|request| {
        MockResponse::from_status(401).body(request.header("gateway-auth").to_owned())
    })
    .await;
    let headers = json!({"Gateway-Auth": "Bearer gw-0123456789"});
    let backend =
        json!({"plugin": "model", "config": {"baseUrl": provider.url(), "model": "m", "headers": headers}});
    let task =
        start_host(json!({"a": backend}), json!({})).await.client().send(build_text_message("hello")).await;
    assert_status(&task, "FAILED", "HTTP 401: Bearer <redacted>");
}
