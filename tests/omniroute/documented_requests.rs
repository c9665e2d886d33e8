//! OmniRoute's documented requests, against the bundled skills.

use a2a_host_test_support::{MockResponse, MockServer, TEST_TIMEOUT, Value, build_chat_delta, host, json};

use super::{OmniRouteClient, read_frame, read_frames};

const HELLO: &str = r#"{"skill":"smart-routing","messages":[{"role":"user","content":"hello"}],"metadata":{"model":"auto","combo":"fast-coding"}}"#;

#[tokio::test]
async fn documented_requests_succeed() {
    let complete =
        MockResponse::from_events([build_chat_delta("Hel"), build_chat_delta("lo"), "[DONE]".into()]);
    let stalled =
        MockResponse::from_events([build_chat_delta("Hel")]).body_after(TEST_TIMEOUT, "data: [DONE]\n\n");
    let provider = MockServer::start_with([complete.clone(), complete.clone(), complete, stalled]).await;
    let config = json!({
        "backends": {"local": {"plugin": "model", "config": {"baseUrl": provider.url(), "model": "m"}}},
        "skills": {"smart-routing": {"config": {"combos": {"fast-coding": {"backends": ["local"]}}}}},
    });
    let host = host!(config).start().await;
    let (omniroute, hello) =
        (OmniRouteClient::new(host.client()), serde_json::from_str::<Value>(HELLO).unwrap());

    let sent = omniroute.call("message/send", hello.clone()).await;
    assert_eq!(sent["task"]["state"], "completed");
    assert_eq!(sent["artifacts"][0], json!({"type": "text", "content": "Hello"}));
    let task = omniroute.call("tasks/get", json!({"taskId": sent["task"]["id"]})).await["task"].take();
    assert_eq!((&task["state"], &task["input"]), (&json!("completed"), &hello));

    let streamed = read_frames(&mut omniroute.stream(hello.clone()).await).await;
    let chunks: String = streamed.iter().filter_map(|frame| frame["chunk"]["content"].as_str()).collect();
    let last = streamed.last().unwrap();
    assert_eq!((chunks.as_str(), &last["task"]["state"]), ("Hello", &json!("completed")));
    for key in ["routing_explanation", "cost_envelope", "resilience_trace", "policy_verdict"] {
        assert!(!sent["metadata"][key].is_null() && !last["metadata"][key].is_null(), "{key} in {last}");
    }

    let entries = [("system", "Be brief"), ("user", "Hi"), ("assistant", "Yes?"), ("user", "hello")];
    let messages = json!(entries.map(|(role, content)| json!({"role": role, "content": content})));
    let unnamed = omniroute.call("message/send", json!({"messages": messages})).await;
    assert!(unnamed["metadata"]["routing_explanation"].is_string(), "{unnamed}");
    assert_eq!(provider.list_requests()[2].json()["messages"], messages);

    let id = read_frame(&mut omniroute.stream(hello).await).await.unwrap()["task"]["id"].take();
    let cancelled = omniroute.call("tasks/cancel", json!({"taskId": id})).await;
    assert_eq!(cancelled, json!({"task": {"id": id, "state": "cancelled"}}));

    let as_skill = json!({"skill": "list-capabilities", "messages": [{"role": "user", "content": "all"}]});
    for (method, params) in [("list-capabilities", json!({})), ("message/send", as_skill)] {
        let listed = omniroute.call(method, params).await;
        assert!(listed["artifacts"][0]["content"].as_str().unwrap().contains("smart-routing"), "{listed}");
    }
}
