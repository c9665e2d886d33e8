//! A second host, with the scripted plugin, is the sub-agent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use a2a_host_test_support::{
    Host, MockResponse, MockServer, Value, build_message, get_state, host, json, wait_until,
};

use super::mcp_client::{RunningTurn, build_agent_config, build_probe_host, extract_id, get_environment};

pub const KEY: &str = "helper-key-0123456789";
pub const TOOL: &str = "helper__message";

pub async fn start_helper() -> Host {
    host!(json!({"backend": "scripted", "auth": {"keys": {"parent": KEY}}})).plugin("scripted").start().await
}

pub async fn start_parent(url: &str, options: Value) -> (Host, RunningTurn) {
    let helper = json!({"name": "helper", "agentCardUrl": url, "auth": {"mode": "bearer", "token": KEY}});
    let host =
        build_probe_host(build_agent_config(json!({"subAgents": {"agents": [helper], "options": options}})))
            .start()
            .await;
    let turn = RunningTurn::start(&host, host.client(), "one").await;
    (host, turn)
}

async fn wait_for_newest_task(helper: &Host, expected: &str) {
    let client = helper.client_with_key(KEY);
    let has_state = async || {
        (get_state(&client.call("ListTasks", json!({})).await["tasks"][0]) == expected).then_some(())
    };
    wait_until(expected, has_state).await;
}

/// Serves an agent card that lists only this interface of `helper`.
async fn serve_card(helper: &Host, path: &str, binding: &str, version: &str) -> MockServer {
    let interface = json!({"url": format!("{}{path}", helper.url()), "protocolBinding": binding, "protocolVersion": version});
    MockServer::start_with([MockResponse::from_json(&json!({"supportedInterfaces": [interface]}))]).await
}

#[tokio::test]
async fn session_is_scoped_to_caller_and_conversation() {
    let helper = start_helper().await;
    let (mut host, turn) = start_parent(helper.url(), json!({"syncBudgetMs": 0})).await;
    assert_eq!(
        turn.tools.list_tools().await,
        [TOOL, "helper__scripted", "task_status", "task_result", "task_cancel"]
    );
    let thought = json!({"trace": {"kind": "thinking", "content": "aside"}});
    let first = turn.tools.run_steps("helper__scripted", json!([thought, {"text": "Remember 42"}])).await;
    assert!(first.starts_with("Remember 42\n[completed]") && !first.contains("aside"), "{first}");
    let recall = json!({"message": "Go", "data": {"steps": [{"history": "all"}]}, "sessionId": extract_id(&first, "sessionId")});

    turn.finish().await;
    for (client, context) in [(host.create_caller("second").await, "one"), (host.client(), "two")] {
        let other = RunningTurn::start(&host, client, context).await;
        assert!(other.tools.call(TOOL, recall.clone()).await.contains("not given to this conversation"));
        assert!(turn.tools.call(TOOL, recall.clone()).await.contains("only while a task is running"));
        other.finish().await;
    }
    host.restart().await;
    let later = RunningTurn::start(&host, host.client(), "one").await;
    assert!(later.tools.call(TOOL, recall).await.contains("Remember 42"));
    let failed =
        later.tools.run_steps(TOOL, json!([{"fail": {"kind": "rejected", "message": "Not today"}}])).await;
    assert!(failed.starts_with("error: [rejected]") && failed.ends_with("Not today"), "{failed}");
}

#[tokio::test]
async fn prewarmed_instance_uses_adopting_conversation() {
    let helper = start_helper().await;
    let (host, _first) = start_parent(helper.url(), json!({"syncBudgetMs": 0})).await;
    let mut attempts = 0;
    let try_adopt_spare = async || {
        attempts += 1;
        // An instance is prewarmed only after one idle second.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        let context = format!("new-{attempts}");
        (get_environment(&host.client(), &context).await["spare"] == true).then_some(context)
    };
    let turn = RunningTurn::start(&host, host.client(), &wait_until("a spare", try_adopt_spare).await).await;
    assert!(turn.tools.call(TOOL, json!({"message": "Hi"})).await.starts_with("Hi\n[completed]"));
}

#[tokio::test]
async fn task_past_sync_budget_can_be_polled_or_canceled() {
    let helper = start_helper().await;
    let (host, turn) = start_parent(helper.url(), json!({"syncBudgetMs": 200})).await;
    let finish = async |mut result: String| {
        while !result.contains("sessionId") {
            result = turn.tools.call("task_result", json!({"taskId": extract_id(&result, "taskId")})).await;
        }
        result
    };
    let done =
        finish(turn.tools.run_steps(TOOL, json!([{"text": "La"}, {"sleepMs": 600}, {"text": "te"}])).await)
            .await;
    assert!(done.starts_with("Late\n"), "{done}");

    let endless = json!({"message": "Go", "data": {"steps": [{"sleepMs": 600_000}]}, "sessionId": extract_id(&done, "sessionId")});
    let task = json!({"taskId": extract_id(&turn.tools.call(TOOL, endless.clone()).await, "taskId")});
    assert!(turn.tools.call(TOOL, endless.clone()).await.starts_with("error: SESSION_TASK_RUNNING"));
    wait_for_newest_task(&helper, "WORKING").await;
    assert!(turn.tools.call("task_status", task.clone()).await.starts_with("[working]"));
    assert!(turn.tools.call("task_cancel", task).await.contains("[canceled]"));

    turn.tools.call(TOOL, endless).await;
    wait_for_newest_task(&helper, "WORKING").await;
    host.client().cancel(&turn.task).await;
    wait_for_newest_task(&helper, "CANCELED").await;
}

#[tokio::test]
async fn question_goes_to_model_and_permission_to_caller() {
    let helper = start_helper().await;
    let (host, turn) = start_parent(helper.url(), json!({"syncBudgetMs": 0})).await;
    let asked = turn
        .tools
        .run_steps(TOOL, json!([{"ask": {"kind": "question", "prompts": [{"text": "Which?"}]}}]))
        .await;
    assert!(asked.starts_with("[input-required]") && asked.ends_with("Which?"), "{asked}");
    let answered =
        turn.tools.call(TOOL, json!({"message": "Red", "taskId": extract_id(&asked, "taskId")})).await;
    assert!(answered.starts_with("accepted:Red"), "{answered}");

    let permission = json!([{"ask": {"kind": "permission", "tool": "Bash", "input": {"command": "ls"}}}]);
    for (reply_text, expected) in [("yes", "accepted:"), ("Too risky", "refused:Too risky")] {
        let decide = async {
            let paused = host.client().wait_for_state(&turn.task, "INPUT_REQUIRED").await;
            let interaction = &paused["status"]["message"]["parts"][1]["data"]["interaction"];
            assert_eq!(
                (&interaction["tool"], &interaction["input"]),
                (&json!("helper/Bash"), &json!({"command": "ls"}))
            );
            host.client()
                .submit(build_message(json!({"taskId": paused["id"], "parts": [{"text": reply_text}]})))
                .await;
        };
        let (result, ()) = tokio::join!(turn.tools.run_steps(TOOL, permission.clone()), decide);
        assert!(result.starts_with(expected), "{result}");
    }
}

#[tokio::test]
async fn all_versions_and_bindings_are_supported() {
    let helper = start_helper().await;
    let (mut cards, mut agents) = (Vec::new(), Vec::new());
    for (path, binding) in [("/a2a/jsonrpc", "JSONRPC"), ("/a2a/rest", "HTTP+JSON")] {
        for version in ["1.0", "0.3"] {
            let interface = json!({"url": format!("https://agent.example{path}"), "protocolBinding": binding, "protocolVersion": version});
            let task = json!({"id": "t/1", "contextId": "c", "status": {"state": "completed"}});
            let card = MockServer::start(move |request| match request.method.as_str() {
                "GET" => MockResponse::from_json(&json!({"supportedInterfaces": [interface]})),
                _ => MockResponse::from_json(&json!({"result": task, "task": task})),
            })
            .await;
            let auth = json!({"mode": "api_key", "token": KEY, "headerName": "X-Key"});
            let name = format!("a{}", agents.len());
            agents.push(json!({"name": name, "agentCardUrl": "https://agent.example", "endpointUrlOverride": card.url(), "auth": auth}));
            cards.push(card);
        }
    }
    let foreign_card = serve_card(&helper, "/a2a/jsonrpc", "JSONRPC", "1.0").await;
    agents.push(
        json!({"name": "moved", "agentCardUrl": foreign_card.url(), "auth": {"mode": "bearer", "token": KEY}}),
    );
    let host = build_probe_host(build_agent_config(json!({"subAgents": {"agents": agents}}))).start().await;
    let turn = RunningTurn::start(&host, host.client(), "one").await;

    let expected = [
        ("/a2a/jsonrpc", "1.0", "/params/message/parts/0/text"),
        ("/a2a/jsonrpc", "0.3", "/params/message/parts/0/text"),
        ("/a2a/rest/message:send", "1.0", "/message/parts/0/text"),
        ("/a2a/rest/v1/message:send", "0.3", "/message/content/0/text"),
    ];
    for (index, (card, (path, version, text))) in cards.iter().zip(expected).enumerate() {
        let result = turn.tools.call(&format!("a{index}__message"), json!({"message": "Hi"})).await;
        assert!(result.starts_with("[completed]"), "{result}");
        let sent = card.list_requests().into_iter().find(|request| request.method == "POST").unwrap();
        assert_eq!((&*sent.path, sent.header("a2a-version"), sent.header("x-key")), (path, version, KEY));
        assert_eq!(sent.json().pointer(text), Some(&json!("Hi")));
    }
    let rejected = turn.tools.call("moved__message", json!({"message": "Hi"})).await;
    assert!(rejected.contains("set endpointUrlOverride"), "{rejected}");
    assert_eq!(helper.client_with_key(KEY).call("ListTasks", json!({})).await["totalSize"], 0);
}

#[tokio::test]
async fn unreachable_agent_is_retried() {
    let is_up = Arc::new(AtomicBool::new(false));
    let flag = is_up.clone();
    let flaky = MockServer::start(move |request| match request.method.as_str() {
        _ if !flag.load(SeqCst) => MockResponse::from_status(503),
        "GET" => MockResponse::from_json(
            &json!({"url": format!("http://{}/rpc", request.header("host")), "skills": [{"id": "a.b"}]}),
        ),
        _ => MockResponse::from_json(
            &json!({"result": {"parts": [{"text": request.header("authorization")}]}}),
        ),
    })
    .await;
    let (host, turn) = start_parent(&flaky.url(), json!({})).await;
    host.wait_for_log("The sub-agent helper cannot be reached").await;
    assert!(
        turn.tools.call(TOOL, json!({"message": "Hi"})).await.starts_with("error: The call to helper failed")
    );
    is_up.store(true, SeqCst);
    assert_eq!(turn.tools.call(TOOL, json!({"message": "Hi"})).await, "Bearer <redacted>\n[completed]");
    assert!(turn.tools.list_tools().await.contains(&"helper__a_b".into()));
}

#[tokio::test]
async fn suspended_parent_leaves_remote_tasks_running() {
    let helper = start_helper().await;
    let (mut host, turn) = start_parent(helper.url(), json!({"syncBudgetMs": 1000})).await;
    turn.tools.run_steps(TOOL, json!([{"sleepMs": 600_000}])).await;
    let (helper_client, parent_client) = (helper.client_with_key(KEY), host.client());
    let remote_task = helper_client.call("ListTasks", json!({})).await["tasks"][0].take();

    let permission = json!([{"ask": {"kind": "permission", "tool": "Bash", "input": {}}}]);
    let call = json!({"name": TOOL, "arguments": {"message": "Go", "data": {"steps": permission}}});
    // The call is aborted with the instance, so its result is ignored.
    let tools = turn.tools.clone();
    let pending_call = tokio::spawn(async move { tools.post("tools/call", call).await });
    parent_client.wait_for_state(&turn.task, "INPUT_REQUIRED").await;
    // The conversation's next message evicts the paused task from its instance.
    super::mcp_client::get_environment(&parent_client, "one").await;
    pending_call.abort();
    assert_eq!(get_state(&parent_client.get_task(&turn.task).await), "INPUT_REQUIRED");
    wait_for_newest_task(&helper, "CANCELED").await;
    host.stop().await;
    assert_eq!(get_state(&helper_client.get_task(&remote_task).await), "WORKING");
}
