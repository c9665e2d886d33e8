use a2a_host_test_support::{
    Client, Host, MockResponse, TEST_TIMEOUT, Value, build_chat_delta, build_message, build_text_message,
    get_answer, get_state, host, json,
};
use futures::future::join_all;

use super::provider::MockProvider;
use super::{assert_status, build_config, build_skill_message, get_decision, get_report, send_routed};

/// Each response costs $0.10, which is also its maximum cost.
fn build_ten_cent_backend(provider: &MockProvider) -> Value {
    let mut backend = provider.build_backend();
    backend["config"]["maxTokens"] = 100.into();
    backend["provider"]["prices"] = json!({"input": 0, "output": 1000});
    backend
}

async fn start_host(backends: Value, usd: f64) -> Host {
    let mut config = build_config(backends, json!({}));
    config["budgets"] = json!({"*": {"usd": usd, "period": "month"}, "rich": null});
    host!(config).start().await
}

async fn get_used_usd(client: &Client) -> f64 {
    get_report(client, "cost-analysis", json!({})).await["budget"]["usedUsd"].as_f64().unwrap()
}

#[tokio::test]
async fn concurrent_requests_stay_within_budget() {
    let (a, b) = (MockProvider::start().await, MockProvider::start().await);
    let mut host =
        start_host(json!({"a": build_ten_cent_backend(&a), "b": build_ten_cent_backend(&b)}), 1.0).await;
    let client = host.client();
    // A direct call to the backend is charged to the same budget.
    let build_request = |number| {
        if number % 5 == 0 {
            build_text_message("hello")
        } else {
            build_skill_message("smart-routing", "hello", json!({}))
        }
    };
    let tasks = join_all((0..50).map(|number| client.send(build_request(number)))).await;
    let (answered, rejected): (Vec<_>, Vec<_>) = tasks.iter().partition(|task| get_answer(task) == "Hello");
    rejected.iter().for_each(|task| assert_status(task, "REJECTED", "budget"));
    assert_eq!((answered.len(), a.counts().output + b.counts().output), (10, 1000));

    host.restart().await;
    assert_status(&send_routed(&host.client(), json!({})).await, "REJECTED", "budget");
    assert_eq!(get_used_usd(&host.client()).await, 1.0);
    assert_eq!(get_answer(&send_routed(&host.create_caller("ada").await, json!({})).await), "Hello");
    let unlimited = host.create_caller("rich").await;
    assert!(
        join_all((0..11).map(|_| send_routed(&unlimited, json!({}))))
            .await
            .iter()
            .all(|task| get_answer(task) == "Hello")
    );
}

#[tokio::test]
async fn reservation_settles_to_actual_cost_if_known() {
    let provider = MockProvider::start().await;
    let mut host = start_host(json!({"a": provider.build_backend()}), 1.0).await;
    let client = host.client();
    send_routed(&client, json!({"maxTokens": 7})).await;
    let spent = provider.counts().cost_usd();
    provider.set_response_override(Some(MockResponse::from_status(500)));
    assert_eq!(get_state(&send_routed(&client, json!({})).await), "FAILED");
    assert_eq!(get_used_usd(&client).await, spent);

    // The host is killed while the provider generates a response that costs up to $0.10.
    provider.set_response_override(Some(
        MockResponse::from_events([build_chat_delta("Hel")]).body_after(TEST_TIMEOUT, "data: [DONE]\n\n"),
    ));
    client.submit(build_skill_message("smart-routing", "hello", json!({"maxTokens": 10_000}))).await;
    provider.server.wait_for_requests(3).await;
    host.restart().await;
    assert!((0.1..0.101).contains(&(get_used_usd(&host.client()).await - spent)));
}

#[tokio::test]
async fn request_budget_caps_output_and_skips_unpriced() {
    let (priced, unpriced) = (MockProvider::start().await, MockProvider::start().await);
    let mut backends = json!({"priced": priced.build_backend(), "unpriced": unpriced.build_backend()});
    backends["unpriced"]["provider"] = json!({});
    let host = super::start_host(backends, json!({"both": {"backends": ["unpriced", "priced"]}})).await;
    let client = host.client();

    let task = send_routed(&client, json!({"combo": "both", "budget": 0.005})).await;
    let reason = "it has no known price (provider.prices), and a budget applies";
    assert_eq!(get_decision(&task)["skipped"], json!([{"provider": "unpriced", "reason": reason}]));
    assert_eq!(get_decision(&task)["cost"], priced.counts().cost_usd());
    assert!((0.004..=0.005).contains(&priced.counts().cost_usd()), "{:?}", priced.counts());

    let rejected = send_routed(&client, json!({"combo": "both", "budget": 0.0001})).await;
    assert_status(&rejected, "REJECTED", "priced: it could cost more than the budget has left");
    assert_eq!(rejected["metadata"]["policy_verdict"]["allowed"], false, "{rejected}");
    let image = json!({"raw": "AAAA", "mediaType": "image/png"});
    let direct = client.send(build_message(json!({"parts": [image], "metadata": {"budget": 1}}))).await;
    assert_status(&direct, "REJECTED", "cannot be bounded");
    assert_status(
        &client.send(build_message(json!({"parts": [{"text": "hi"}], "metadata": {"budget": "0.01"}}))).await,
        "REJECTED",
        "metadata.budget",
    );
    assert_eq!((priced.counts().answered, unpriced.counts().answered), (1, 0));
}

#[tokio::test]
async fn uncounted_provider_work_is_not_refunded() {
    let provider = MockProvider::start().await;
    let host = start_host(json!({"a": build_ten_cent_backend(&provider)}), 1.0).await;
    let client = host.client();
    for (failure, usd) in [
        (MockResponse::from_events([json!({"error": {"message": "Overloaded"}})]), 0.0),
        (MockResponse::from_events([build_chat_delta("")]), 0.1),
        (MockResponse::from_json(&json!({"choices": [{"message": {"content": "Whole"}}]})), 0.2),
    ] {
        provider.set_response_override(Some(failure));
        let task = send_routed(&client, json!({})).await;
        assert_eq!((get_state(&task), get_decision(&task)["cost"].is_null()), ("FAILED", usd > 0.0));
        assert_eq!(get_used_usd(&client).await, usd);
    }
}
