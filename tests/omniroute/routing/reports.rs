use a2a_host_test_support::{MockResponse, Value, build_chat_delta, get_answer, get_state, host, json};

use super::provider::MockProvider;
use super::{
    SKILLS, assert_status, build_skill_message, find_row, get_artifact_data, get_decision, get_report,
    send_routed, start_host,
};

#[tokio::test]
async fn skills_suggest_working_config_without_provider() {
    let host = host!().start().await;
    let client = host.client();
    let mut advice = String::new();
    for skill in SKILLS {
        let task = client.send(build_skill_message(skill, "hello", json!({}))).await;
        // `smart-routing` cannot produce an answer without a provider, so its task fails.
        assert_eq!(get_state(&task), if skill == "smart-routing" { "FAILED" } else { "COMPLETED" });
        advice =
            get_answer(&task) + task["status"]["message"]["parts"][0]["text"].as_str().unwrap_or_default();
        assert!(advice.starts_with("No provider is configured. To add one"), "{task}");
    }
    assert_status(
        &send_routed(&client, json!({"combo": "fast-coding"})).await,
        "FAILED",
        "No provider is configured",
    );

    let provider = MockProvider::start().await;
    let example = serde_json::Deserializer::from_str(&advice[advice.find('{').unwrap()..]).into_iter().next();
    let mut config: Value = example.unwrap().unwrap();
    config["backends"]["main"]["config"]["baseUrl"] = provider.server.url().into();
    let host = host!(config).start().await;
    let task = send_routed(&host.client(), json!({})).await;
    // The price table has gpt-4o-mini at $0.15, $0.075 if cached, and $0.60 for a million tokens.
    assert_eq!((get_answer(&task).as_str(), &get_decision(&task)["cost"]), ("Hello", &json!(0.000_003)));
    let listed = get_report(&host.client(), "list-capabilities", json!({})).await;
    assert!(
        SKILLS.iter().all(|skill| find_row(&listed["skills"], "id", skill)["inputSchema"].is_object()),
        "{listed}"
    );
}

#[tokio::test]
async fn spend_is_per_caller_and_unknown_cost_is_null() {
    let provider = MockProvider::start().await;
    let mut backends = json!({"priced": provider.build_backend(), "unpriced": provider.build_backend()});
    backends["unpriced"]["provider"] = json!({});
    let host = start_host(backends, json!({})).await;
    let (operator, ada, bob) =
        (host.client(), host.create_caller("ada").await, host.create_caller("bob").await);
    send_routed(&ada, json!({"model": "priced"})).await;
    let spent = provider.counts().cost_usd();
    let unpriced = send_routed(&bob, json!({"model": "unpriced"})).await;
    // This response has a price but no token count.
    provider
        .set_response_override(Some(MockResponse::from_events([build_chat_delta("Hi"), "[DONE]".into()])));
    for task in [unpriced, send_routed(&bob, json!({"model": "priced"})).await] {
        assert!(
            task["metadata"]["routing_explanation"].as_str().unwrap().ends_with("cost: unknown)"),
            "{task}"
        );
        assert!(get_decision(&task)["cost"].is_null());
    }

    for (client, input, expected_totals, expected_text) in [
        (&ada, json!({"calls": {}}), json!([1, spent, 0]), "Spend of ada"),
        (&bob, json!({"calls": {}}), json!([2, null, 2]), ": unknown (unpriced calls: 2)"),
        (&operator, json!({"calls": {}}), json!([3, null, 2]), ": at least $0.000046 "),
        (
            &operator,
            json!({"caller": "ada", "calls": {"caller": "ada"}}),
            json!([1, spent, 0]),
            "Spend of ada",
        ),
    ] {
        let task = client.send(build_skill_message("cost-analysis", "today", input)).await;
        let report = get_artifact_data(&task, "report");
        assert_eq!(
            json!([report["totalRequests"], report["totalCost"], report["unpricedCalls"]]),
            expected_totals
        );
        assert!(get_answer(&task).contains(expected_text) && report["range"] == "1d", "{task}");
        assert_eq!(report["calls"].as_array().unwrap().len(), if report["caller"].is_null() { 2 } else { 1 });
    }
    let unauthorized =
        ada.send(build_skill_message("cost-analysis", "spend", json!({"caller": "bob"}))).await;
    assert_status(&unauthorized, "REJECTED", "Only an operator");

    let estimate =
        get_report(&ada, "cost-analysis", json!({"prompt": "word".repeat(1000), "outputTokens": 100})).await;
    let costs = ["priced", "unpriced"]
        .map(|name| find_row(&estimate["estimate"]["providers"], "backend", name)["costUsd"].take());
    assert_eq!(json!(costs), json!([0.003, null]));
}

#[tokio::test]
async fn discovery_and_quota_rank_by_measurements() {
    let (down, up) = (MockProvider::start().await, MockProvider::start().await);
    down.set_response_override(Some(
        MockResponse::from_status(429).header("retry-after", "3600").body("Slow down, ada"),
    ));
    let mut backends =
        json!({"down": down.build_backend(), "idle": up.build_backend(), "up": up.build_backend()});
    backends["down"]["provider"]["capabilities"] = json!(["vision"]);
    backends["idle"]["provider"]["prices"] = json!({"input": 0, "output": 0});
    let host = start_host(backends, json!({"both": {"backends": ["down", "up"]}})).await;
    let (operator, bob) = (host.client(), host.create_caller("bob").await);
    send_routed(&operator, json!({"combo": "both"})).await;
    let query_report = async |skill, query| {
        get_artifact_data(&bob.send(build_skill_message(skill, query, json!({}))).await, "report").clone()
    };

    let report = query_report("provider-discovery", "Which run locally?").await;
    let ranked =
        report["candidates"].as_array().unwrap().iter().map(|item| json!([item["id"], item["health"]]));
    assert_eq!(ranked.collect::<Value>(), json!([["up", "healthy"], ["idle", "unknown"], ["down", "down"]]));
    assert_eq!(json!([report["capability"], report["recommendedProvider"]]), json!(["local", "up"]));
    let report = query_report("provider-discovery", "Which has vision?").await;
    assert_eq!(json!([report["totalCandidates"], report["recommendedProvider"]]), json!([1, null]));
    assert_eq!(
        query_report("quota-management", "Who has the most quota?").await["providers"],
        json!(["up", "idle", "down"])
    );
    assert_eq!(query_report("quota-management", "Anything free?").await["providers"], json!(["idle"]));

    // A provider's error text may quote another caller's request.
    for (client, expects_error_text) in [(&operator, true), (&bob, false)] {
        assert_eq!(
            get_report(client, "health-report", json!({})).await.to_string().contains("Slow down"),
            expects_error_text
        );
    }
}
