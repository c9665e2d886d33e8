//! MCP servers that fail to start.

use a2a_host_test_support::{MockResponse, MockServer, Value, json};

use super::mcp_client::{
    McpClient, build_agent_config, build_context_action, build_probe_host, get_environment,
};

const HEALTHY_SCRIPT: &str =
    r#"read -r _; [ "$PYTHONPATH" = 'a $b' ] && echo '{"jsonrpc":"2.0","id":1,"result":{}}'"#;

fn build_settings(rejecting: &MockServer, healthy: &MockServer) -> Value {
    build_agent_config(json!({"mcp": {
        "crashing": {"type": "stdio", "command": "sh", "args": ["-c", "echo no such module >&2; exit 3"]},
        "hanging": {"type": "stdio", "command": "sleep", "args": ["600"], "timeout": 200},
        "missing": {"type": "stdio", "command": "no-such-server"},
        "refusing": {"type": "http", "url": rejecting.url()},
        "healthy-local": {"type": "stdio", "command": "sh", "args": ["-c", HEALTHY_SCRIPT], "env": {"PYTHONPATH": "a $b"}},
        "healthy-remote": {"type": "http", "url": healthy.url()},
    }}))
}

const EXPECTED_ERRORS: [(&str, &str); 4] = [
    ("crashing", "exited with code 3: no such module"),
    ("hanging", "within 200ms"),
    ("missing", "was not found"),
    ("refusing", "401"),
];

#[tokio::test]
async fn check_reports_failing_servers() {
    let (rejecting, healthy) =
        (MockServer::start_with([MockResponse::from_status(401)]).await, MockServer::start_ok().await);
    for confinement in ["none", "required"] {
        let mut settings = build_settings(&rejecting, &healthy);
        settings["children"]["confinement"] = confinement.into();
        let report =
            build_probe_host(settings).run(&["check", "--config", "agent.json", "--port", "0"]).await.stdout;
        let failures: Vec<_> = report.lines().filter(|line| line.starts_with("FAILED")).collect();
        assert_eq!(failures.len(), EXPECTED_ERRORS.len(), "{report}");
        for (name, cause) in EXPECTED_ERRORS {
            let is_match = |line: &&str| line.contains(&format!("mcp.{name}")) && line.contains(cause);
            assert!(failures.iter().any(is_match), "{name}: {report}");
        }
    }
}

#[tokio::test]
async fn task_reports_failing_servers() {
    let (rejecting, healthy) =
        (MockServer::start_with([MockResponse::from_status(401)]).await, MockServer::start_ok().await);
    let host = build_probe_host(build_settings(&rejecting, &healthy)).start().await;
    let environment = get_environment(&host.client(), "one").await;
    for name in ["refusing", "healthy-remote"] {
        McpClient::from_environment(&environment, name).post("initialize", json!({})).await;
    }
    let events =
        host.client().stream(build_context_action("one", json!("version"))).await.read_remaining().await;
    assert_eq!(events.last().unwrap().state(), Some("COMPLETED"));
    let updates: Vec<_> = events.iter().map(|event| &event.result()["statusUpdate"]).collect();
    let notices: Vec<_> = updates
        .iter()
        .filter_map(|update| update["status"]["message"]["parts"][0]["text"].as_str())
        .collect();
    assert_eq!(notices.len(), EXPECTED_ERRORS.len(), "{updates:?}");
    // A non-streaming caller receives the warnings in the final status.
    assert_eq!(updates.last().unwrap()["metadata"]["warnings"], json!(notices), "{updates:?}");
    for (notice, (name, cause)) in notices.iter().zip(EXPECTED_ERRORS) {
        assert!(
            notice.contains(&format!("server {name} failed to start")) && notice.contains(cause),
            "{notice}"
        );
    }
}
