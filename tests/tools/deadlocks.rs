//! Sub-agent calls within one host, including those that would deadlock.

use a2a_host_test_support::{
    Host, Value, build_message, build_probe_with_manifest, get_state, json, wait_until,
};

use super::mcp_client::{
    McpClient, RunningTurn, build_agent_config, build_context_action, build_probe_host, set_workspace,
};

const KEY: &str = "own-key-0123456789";

/// Serves `first` and `second` on one host. Once the port is known, both become sub-agents of `first`.
async fn start_agent_pair(mut first: Value, mut second: Value) -> (Host, RunningTurn) {
    for settings in [&mut first, &mut second] {
        settings["auth"] = json!({"keys": {"team": KEY}});
    }
    let builder = build_probe_host(first.clone()).agent("second", second);
    builder.write("tree/notes.txt", "");
    let host = builder.start().await;
    let agents = ["agent", "second"].map(|name| {
        json!({"name": name, "agentCardUrl": format!("{}/agents/{name}", host.url()), "auth": {"mode": "bearer", "token": KEY}})
    });
    first["subAgents"] = json!({"agents": agents, "options": {"syncBudgetMs": 0}});
    host.write_config(first);
    host.wait_for_log("Reloaded").await;
    let turn = RunningTurn::start(&host, host.client_with_key(KEY).agent("agent"), "one").await;
    (host, turn)
}

async fn call_version(tools: &McpClient, tool: &str) -> String {
    tools.call(tool, json!({"message": "Go", "data": {"action": "version"}})).await
}

#[tokio::test]
async fn call_cycle_and_workspace_deadlock_are_rejected() {
    let mut settings = build_agent_config(json!({}));
    set_workspace(&mut settings, "tree");
    let (_host, turn) = start_agent_pair(settings.clone(), settings).await;
    let looped = call_version(&turn.tools, "agent__message").await;
    assert!(looped.starts_with("error: [rejected]") && looped.contains("a loop of agents"), "{looped}");
    let deadlocked = call_version(&turn.tools, "second__message").await;
    assert!(
        deadlocked.starts_with("error: [rejected]") && deadlocked.contains("wait for the workspace"),
        "{deadlocked}"
    );
}

#[tokio::test]
async fn call_depth_is_limited() {
    let (host, turn) = start_agent_pair(build_agent_config(json!({})), build_agent_config(json!({}))).await;
    assert!(call_version(&turn.tools, "second__message").await.starts_with("1\n[completed]"));
    turn.finish().await;

    let client = host.client_with_key(KEY).agent("agent");
    let waiting = build_context_action("one", json!({"run": {"program": "sh", "args": ["-c", "sleep 600"]}}));
    let metadata = json!({"urn:x-a2a:trail:v1": vec!["another host's task"; 8]});
    let request =
        json!({"message": waiting, "metadata": metadata, "configuration": {"returnImmediately": true}});
    let task = client.call("SendMessage", request).await;
    let rejected = async || {
        Some(call_version(&turn.tools, "second__message").await).filter(|item| !item.contains("only while"))
    };
    assert!(wait_until("the turn", rejected).await.contains("through 8 agents"));
    client.cancel(&task["task"]).await;
}

#[tokio::test]
async fn skill_inherits_caller_and_detects_process_deadlock() {
    let build_skill = |name: &str| {
        build_probe_with_manifest(json!({"name": name, "version": "2", "skills": [{"id": name}]}))
    };
    let mut settings = build_agent_config(
        json!({"session": {"maxProcesses": 1}, "subAgents": {"options": {"syncBudgetMs": 0}}}),
    );
    settings["skills"]["heavy"] =
        json!({"config": {"needs": {"programs": [{"name": "sh"}]}}, "grants": {"programs": ["sh"]}});
    let builder = build_probe_host(settings);
    for name in ["light", "heavy"] {
        builder.write(format!("data/plugins/{name}.wasm"), build_skill(name));
    }
    let host = builder.start().await;
    let caller = host.create_caller("second").await;
    let turn = RunningTurn::start(&host, caller.clone(), "one").await;
    assert!(call_version(&turn.tools, "skill__light").await.starts_with("2\n[completed]"));
    assert_eq!(caller.call("ListTasks", json!({})).await["totalSize"], 3);
    assert_eq!(host.client().call("ListTasks", json!({})).await["totalSize"], 0);

    let deadlocked = call_version(&turn.tools, "skill__heavy").await;
    assert!(
        deadlocked.starts_with("error: [rejected]") && deadlocked.contains("session.maxProcesses"),
        "{deadlocked}"
    );
    turn.finish().await;
    let direct =
        build_message(json!({"parts": [{"data": {"action": "version"}}], "metadata": {"skill": "heavy"}}));
    assert_eq!(get_state(&caller.send(direct).await), "COMPLETED");
}
