//! The tasks that a parent task has open at its sub-agents.

use a2a_host_test_support::{Client, json, wait_until};

use super::mcp_client::{RunningTurn, get_environment};
use super::subagents::{KEY, TOOL, start_helper, start_parent};

async fn wait_for_canceled(client: &Client, expected: usize) {
    let query = json!({"status": "TASK_STATE_CANCELED", "pageSize": 1});
    let has_expected =
        async || (client.call("ListTasks", query.clone()).await["totalSize"] == expected).then_some(());
    wait_until(&format!("{expected} canceled tasks"), has_expected).await;
}

async fn start_paused_child(turn: &RunningTurn) -> String {
    turn.tools.run_steps(TOOL, json!([{"ask": {"kind": "question", "prompts": [{"text": "Which?"}]}}])).await
}

#[tokio::test]
async fn open_child_tasks_are_limited() {
    let helper = start_helper().await;
    let (host, turn) = start_parent(helper.url(), json!({"syncBudgetMs": 1})).await;
    for _ in 0..16 {
        for result in futures::future::join_all((0..16).map(|_| start_paused_child(&turn))).await {
            assert!(!result.starts_with("error"), "{result}");
        }
    }
    let rejection = start_paused_child(&turn).await;
    assert!(rejection.contains("already has 256 open tasks"), "{rejection}");

    // A child that ends unobserved frees its capacity.
    let client = helper.client_with_key(KEY);
    client.cancel(&client.call("ListTasks", json!({})).await["tasks"][0]).await;
    assert!(!start_paused_child(&turn).await.starts_with("error"));
    host.client().cancel(&turn.task).await;
    wait_for_canceled(&client, 257).await;
}

#[tokio::test]
async fn suspended_parent_cancels_children() {
    let helper = start_helper().await;
    let (host, turn) = start_parent(helper.url(), json!({"syncBudgetMs": 0})).await;
    start_paused_child(&turn).await;
    let permission = json!([{"ask": {"kind": "permission", "tool": "Bash", "input": {}}}]);
    let call = json!({"name": TOOL, "arguments": {"message": "Go", "data": {"steps": permission}}});
    let tools = turn.tools.clone();
    let pending_call = tokio::spawn(async move { tools.post("tools/call", call).await });
    host.client().wait_for_state(&turn.task, "INPUT_REQUIRED").await;
    // The conversation's next message evicts the paused task from its instance.
    get_environment(&host.client(), "one").await;
    pending_call.abort();
    wait_for_canceled(&helper.client_with_key(KEY), 1).await;
    host.client().cancel(&turn.task).await;
    wait_for_canceled(&helper.client_with_key(KEY), 2).await;
}
