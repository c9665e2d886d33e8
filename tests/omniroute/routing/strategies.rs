use std::time::{Duration, Instant};

use a2a_host_test_support::{MockResponse, Value, build_message, get_answer, get_state, host, json};

use super::provider::MockProvider;
use super::{
    assert_status, build_config, build_skill_message, get_decision, get_health, get_report, send_routed,
    start_host,
};

/// `cheap` costs a tenth of `good`, which has the higher quality rating.
fn build_backend_pair(provider: &MockProvider) -> Value {
    let mut backends = json!({"cheap": provider.build_backend(), "good": provider.build_backend()});
    backends["cheap"]["provider"] = json!({"prices": {"input": 0.2, "output": 1}, "quality": 0.1});
    backends["good"]["provider"]["quality"] = 1.into();
    backends
}

#[tokio::test]
async fn strategies_use_measurements() {
    let provider = MockProvider::start().await;
    let build_combo = |strategy| json!({"strategy": strategy, "backends": ["good", "cheap"]});
    let strategies = ["priority", "least-used", "last-good", "cheapest", "round-robin"];
    let mut combos: Value =
        strategies.into_iter().map(|strategy| (strategy, build_combo(strategy))).collect();
    let big = json!({"backend": "cheap", "model": "big", "weight": 3});
    combos["weighted"] = json!({"strategy": "weighted", "backends": [{"backend": "good", "weight": 0}, big]});
    let host = start_host(build_backend_pair(&provider), combos).await;
    let client = host.client();
    for (combo, expected) in [
        ("priority", ["good", "good"].as_slice()),
        ("least-used", &["cheap", "cheap", "good"]),
        ("cheapest", &["cheap"]),
        ("last-good", &["cheap", "cheap"]),
        ("round-robin", &["good", "cheap", "good"]),
        ("weighted", &["cheap", "cheap"]),
    ] {
        for backend in expected {
            send_routed(&client, json!({"combo": combo, "dryRun": true})).await;
            assert_eq!(
                get_decision(&send_routed(&client, json!({"combo": combo})).await)["providerSelected"],
                *backend,
                "{combo}"
            );
        }
    }
    assert_eq!(provider.server.list_requests().last().unwrap().json()["model"], "big");
}

#[tokio::test]
async fn dry_run_scores_without_calling_provider() {
    let provider = MockProvider::start().await;
    let host = start_host(build_backend_pair(&provider), json!({})).await;
    let client = host.client();
    for (model, backend, score) in [
        ("auto", "cheap", 0.865),
        ("auto/ship-fast", "good", 0.925),
        ("auto/cost-saver", "cheap", 0.845),
        ("auto/quality-first", "good", 0.925),
        ("auto/offline-friendly", "cheap", 0.965),
    ] {
        let task = send_routed(&client, json!({"model": model, "dryRun": true})).await;
        let decision = get_decision(&task);
        assert_eq!(
            json!([decision["providerSelected"], decision["score"]]),
            json!([backend, score]),
            "{model}"
        );
        let parts = decision["factors"]
            .as_array()
            .unwrap()
            .iter()
            .map(|factor| factor["contribution"].as_f64().unwrap());
        assert!(
            (parts.sum::<f64>() - score).abs() < 1e-9 && get_answer(&task).starts_with("Would select"),
            "{task}"
        );
    }
    assert!(provider.server.list_requests().is_empty());
}

#[tokio::test]
async fn decision_log_is_visible_to_caller_and_operator() {
    let (down, up) = (MockProvider::start().await, MockProvider::start().await);
    down.set_response_override(Some(MockResponse::from_status(503)));
    let mut host =
        start_host(json!({"down": down.build_backend(), "up": up.build_backend()}), json!({"both": {}}))
            .await;
    let [ada, bob] = [host.create_key(&["ada"]).await, host.create_key(&["bob"]).await];
    let task = send_routed(&host.client_with_key(&ada), json!({"combo": "both", "role": "review"})).await;
    let (decision, cost) = (get_decision(&task), up.counts().cost_usd());
    assert_eq!(
        json!([decision["taskType"], decision["cost"], task["metadata"]["cost_envelope"]["actual"]]),
        json!(["review", cost, cost])
    );
    assert_eq!(
        decision["fallbacksTriggered"],
        json!([{"provider": "down", "reason": "the provider answered HTTP 503"}])
    );
    let trace = task["metadata"]["resilience_trace"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| json!([step["event"], step["provider"]]));
    assert_eq!(trace.collect::<Value>(), json!([["primary_selected", "down"], ["fallback_needed", "up"]]));
    send_routed(&host.client_with_key(&bob), json!({"model": "up"})).await;

    host.stop().await;
    host.restart().await;
    let (operator, ada) = (host.client(), host.client_with_key(&ada));
    let list_decisions = async |client, filter: Value| {
        get_report(client, "smart-routing", json!({"decisions": filter})).await["decisions"].take()
    };
    let own = list_decisions(&ada, json!({})).await;
    assert_eq!((&own[0]["record"], &own[1]), (decision, &Value::Null));
    let newest = list_decisions(&operator, json!({"limit": 1})).await;
    assert_eq!((&newest[0]["caller"], &newest[1]), (&json!("bob"), &Value::Null));
    for filter in
        [json!({"before": newest[0]["id"]}), json!({"caller": "ada"}), json!({"taskId": task["id"]})]
    {
        assert_eq!(list_decisions(&operator, filter).await, own);
    }
    assert_eq!(list_decisions(&ada, json!({"taskId": newest[0]["taskId"]})).await, json!([]));
    assert_status(
        &send_routed(&ada, json!({"decisions": {"caller": "bob"}})).await,
        "REJECTED",
        "Only an operator",
    );
}

#[tokio::test]
async fn reply_resumes_backend_that_paused() {
    // The paused request exhausts the backend's allowance.
    let backend =
        json!({"plugin": "scripted", "provider": {"allowance": {"requests": 1, "period": "month"}}});
    let combos = json!({"both": {"strategy": "round-robin", "backends": ["a", "b"]}});
    let mut host = start_host(json!({"a": backend, "b": backend}), combos).await;
    send_routed(&host.client(), json!({"combo": "both"})).await;
    let steps = json!({"steps": [{"ask": {"kind": "permission", "tool": "go-on", "input": {}}}]});
    let paused = host
        .client()
        .send(build_skill_message("smart-routing", &steps.to_string(), json!({"combo": "both"})))
        .await;
    assert_eq!(get_state(&paused), "INPUT_REQUIRED");

    // A restart resets the round robin to the other backend.
    host.stop().await;
    host.restart().await;
    let task =
        host.client().send(build_message(json!({"taskId": paused["id"], "parts": [{"text": "yes"}]}))).await;
    assert_eq!(
        (get_answer(&task).as_str(), &get_decision(&task)["providerSelected"]),
        ("accepted:yes", &json!("b"))
    );
}

#[tokio::test]
async fn latency_excludes_paused_time() {
    const PAUSE_DURATION: Duration = Duration::from_millis(500);
    let host = start_host(json!({"a": {"plugin": "scripted"}}), json!({"one": {"backends": ["a"]}})).await;
    let (client, start_time) = (host.client(), Instant::now());
    let steps = json!({"steps": [{"sleepMs": 20}, {"ask": {"kind": "auth", "text": "Sign in"}}]});
    let paused =
        client.send(build_skill_message("smart-routing", &steps.to_string(), json!({"combo": "one"}))).await;
    tokio::time::sleep(PAUSE_DURATION).await;
    let task = client.send(build_message(json!({"taskId": paused["id"], "parts": [{"text": "done"}]}))).await;
    let latency = get_decision(&task)["latencyMs"].as_u64().unwrap();
    assert!(
        (19..=(start_time.elapsed() - PAUSE_DURATION).as_millis() + 1).contains(&latency.into()),
        "{latency}"
    );
}

#[tokio::test]
async fn queue_time_and_unanswered_pause_are_not_failures() {
    let backend = json!({"plugin": "scripted", "provider": {}, "limits": {"concurrentTasks": 1}});
    let mut config = build_config(json!({"a": backend}), json!({}));
    // Fills the shared cache, since compiling the router on a busy machine can take longer than its limit below.
    let warming_host = host!(config.clone()).plugin("scripted").start().await;
    assert_eq!(get_state(&send_routed(&warming_host.client(), json!({})).await), "COMPLETED");
    config["skills"]["smart-routing"]["limits"] = json!({"wallMs": 2000});
    config["interactions"] = json!({"timeoutMs": 50, "onTimeout": "fail"});
    let host = host!(config).plugin("scripted").start().await;
    let client = host.client();
    let build_script =
        |step: Value| build_skill_message("smart-routing", &json!({"steps": [step]}).to_string(), json!({}));
    let slow = client.submit(build_script(json!({"sleepMs": 2500}))).await;
    assert_eq!(get_state(&send_routed(&client, json!({})).await), "COMPLETED");
    client.wait_for_state(&slow, "COMPLETED").await;

    let paused =
        client.send(build_script(json!({"ask": {"kind": "permission", "tool": "go-on", "input": {}}}))).await;
    client.wait_for_state(&paused, "FAILED").await;
    let health = get_health(&client, "a").await;
    assert_eq!(json!([health["requests"], health["failures"]]), json!([3, 0]));
}
