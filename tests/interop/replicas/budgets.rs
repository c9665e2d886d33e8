//! A caller's budget and spend across replicas that share one database.

use a2a_host_test_support::{
    MockResponse, MockServer, Value, build_message, get_state, host, json, wait_until,
};
use futures::future::join_all;

use crate::retrying_client::KEY;
use crate::servers::Postgres;

fn build_skill_message(skill: &str) -> Value {
    build_message(json!({"parts": [{"text": "hello"}], "metadata": {"skill": skill}}))
}

#[tokio::test]
async fn budget_is_shared_across_replicas() {
    let chunk = json!({"choices": [{"delta": {"content": "Hi"}}], "usage": {"prompt_tokens": 9, "completion_tokens": 100}});
    let provider =
        MockServer::start_with([MockResponse::from_events([chunk.to_string(), "[DONE]".into()])]).await;
    let database = Postgres::start().await;
    let config = json!({
        "store": {"url": database.url()},
        "auth": {"keys": {"caller": KEY}},
        "backends": {"paid": {
            "plugin": "model",
            "config": {"baseUrl": provider.url(), "model": "m", "maxTokens": 100},
            "provider": {"prices": {"input": 0, "output": 1000}},
        }},
        "skills": {"smart-routing": {}, "cost-analysis": {}},
        "budgets": {"caller": {"usd": 1, "period": "month"}},
    });
    let hosts = join_all((0..3).map(|_| host!(config.clone()).start())).await;
    let clients: Vec<_> = hosts.iter().map(|host| host.client_with_key(KEY)).collect();

    let tasks = join_all(
        clients.iter().cycle().take(50).map(|client| client.send(build_skill_message("smart-routing"))),
    )
    .await;
    let count = |expected| tasks.iter().filter(|task| get_state(task) == expected).count();
    assert_eq!((count("COMPLETED"), count("REJECTED"), provider.list_requests().len()), (10, 40, 10));
    for client in &clients {
        let spend = async || Some(client.send(build_skill_message("cost-analysis")).await["metadata"].take());
        let spend = wait_until("every replica's spend", async || {
            spend().await.filter(|metadata| metadata["totalRequests"] == 10)
        })
        .await;
        assert_eq!(spend["totalCost"].as_f64(), Some(1.0));
    }
}
