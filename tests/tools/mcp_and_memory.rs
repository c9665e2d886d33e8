use a2a_host_test_support::{MockResponse, MockServer, get_answer, json, wait_until};

use super::mcp_client::{
    McpClient, build_agent_config, build_context_action, build_probe_host, get_environment, set_workspace,
};

const TOKEN: &str = "mcp-token-0123456789";

#[tokio::test]
async fn remote_headers_are_hidden_from_program() {
    let remote = MockServer::start(|request| match request.path.as_str() {
        "/v1?team=a" => MockResponse::from_status(307).header("location", "/v1/"),
        _ => MockResponse::from_json(&json!({"result": {"heard": request.header("authorization")}}))
            .header("mcp-session-id", "s1"),
    })
    .await;
    let headers = json!({"Authorization": format!("Bearer {TOKEN}"), "X-Team": "platform-team"});
    let server = json!({"type": "remote", "url": remote.url() + "/v1?team=a", "headers": headers, "disabledTools": ["rm"]});
    let host = build_probe_host(build_agent_config(json!({"mcp": {"tracker": server}}))).start().await;
    let environment = get_environment(&host.client(), "one").await;
    assert!(
        !["0123456789", "team=a"].iter().any(|private| environment.to_string().contains(private)),
        "{environment}"
    );

    let tracker = McpClient::from_environment(&environment, "tracker");
    assert_eq!(tracker.call_method("tools/call", json!({"name": "ls"})).await["heard"], "Bearer <redacted>");
    let last = remote.list_requests().pop().unwrap();
    assert_eq!(
        (last.header("authorization"), last.header("x-team")),
        (&*format!("Bearer {TOKEN}"), "platform-team")
    );

    assert_eq!(tracker.post("tools/call", json!({"name": "rm"})).await.status, 403);
    assert_eq!(tracker.0.get("/admin").await.status, 404);
    let other = McpClient::from_environment(&get_environment(&host.client(), "two").await, "tracker");
    assert_ne!(other.0.get(&other.1).await.status, 401);
    assert_eq!(tracker.0.without_header("authorization").get(&tracker.1).await.status, 401);
    assert_eq!(remote.list_requests().len(), 4);

    let task =
        host.client().send(build_context_action("one", json!({"say": [TOKEN, " platform-team"]}))).await;
    assert_eq!(get_answer(&task), "<redacted> platform-team");
    host.write_config(json!({"backend": "echo"}));
    let find_delete_request =
        async || remote.list_requests().into_iter().find(|request| request.method == "DELETE");
    assert_eq!(
        wait_until("the session to be closed", find_delete_request).await.header("mcp-session-id"),
        "s1"
    );
}

#[tokio::test]
async fn sse_server_endpoint_is_proxied() {
    let remote = MockServer::start_ok().await;
    let server = json!({"type": "sse", "url": remote.url() + "/v1/sse?team=a", "headers": {"X-Key": TOKEN}});
    let host = build_probe_host(build_agent_config(json!({"mcp": {"old": server}}))).start().await;
    let McpClient(proxy, path) =
        McpClient::from_environment(&get_environment(&host.client(), "one").await, "old");
    proxy.get(&path).await;
    McpClient(proxy, "/messages?session=1".into()).post("ping", json!({})).await;
    let requests: Vec<_> =
        remote.list_requests().iter().map(|item| format!("{} {}", item.path, item.header("x-key"))).collect();
    assert_eq!(requests, [format!("/v1/sse?team=a {TOKEN}"), format!("/messages?session=1 {TOKEN}")]);
}

#[tokio::test]
async fn local_server_formats_are_normalized() {
    let servers = json!({
        "a": {"type": "stdio", "command": "/bin/cat", "args": ["-u"], "env": {"A": "b"}, "startupTimeoutSec": 2, "toolTimeoutSec": 2},
        "b": {"type": "local", "command": ["/bin/cat", "-u"], "environment": {"A": "b"}, "timeout": 2000},
        "off": {"type": "remote", "url": "http://127.0.0.1:9", "oauth": {"clientId": "x"}, "enabled": false},
        "gone": {"type": "stdio", "command": "no-such-server"},
    });
    let host = build_probe_host(build_agent_config(json!({"mcp": servers}))).start().await;
    let expected = json!({
        "transport": {"type": "stdio", "command": "/bin/cat", "args": ["-u"], "env": {"A": "b"}},
        "enabledTools": null, "disabledTools": [], "startupTimeoutMs": 2000, "toolTimeoutMs": 2000,
    });
    assert_eq!(
        get_environment(&host.client(), "one").await["mcpServers"],
        json!({"a": expected, "b": expected})
    );
    host.wait_for_log("mcp.gone: the server is skipped, because the program `no-such-server`").await;
}

#[tokio::test]
async fn unsupported_settings_are_rejected() {
    let url = "http://127.0.0.1:9";
    let sub_agent =
        |auth| json!({"subAgents": {"agents": [{"name": "a", "agentCardUrl": url, "auth": auth}]}});
    for (settings, key) in [
        (json!({"mcp": {"a": {"type": "remote", "url": url, "oauth": {"scope": "read"}}}}), "mcp.a.oauth"),
        (json!({"mcp": {"a": {"type": "http", "url": url, "args": []}}}), "mcp.a.args"),
        (json!({"mcp": {"a": {"type": "stdio", "args": ["cat"]}}}), "mcp.a.command"),
        (json!({"mcp": {"a": {"type": "http", "url": url, "headers": {"K": "a\nb"}}}}), "mcp.a.headers.K"),
        (
            json!({"mcp": {"a": {"type": "http", "url": url, "toolApprovalModes": {}}}}),
            "mcp.a.toolApprovalModes",
        ),
        (json!({"mcp": {"a2a-subagents": {"type": "http", "url": url}}}), "mcp.a2a-subagents"),
        (sub_agent(json!({"mode": "bearer"})), "subAgents.agents[0].auth.token"),
        (
            sub_agent(json!({"mode": "bearer", "token": "t", "headerName": "K"})),
            "subAgents.agents[0].auth.headerName",
        ),
    ] {
        let error = build_probe_host(settings).expect_start_failure().await;
        assert!(error.contains(&format!("{key}: ")), "{error}");
    }
}

#[tokio::test]
async fn memory_is_read_only_and_requires_grant() {
    let mut settings = build_agent_config(json!({
        "memory": {"instructions": "memory/rules.md", "skills": ["memory/notes", "memory/broken"]},
        "mcp": {"files": {"type": "stdio", "command": "cat"}},
        "subAgents": {"agents": [{"name": "a", "agentCardUrl": "http://127.0.0.1:9"}]},
    }));
    set_workspace(&mut settings, "tree");
    let builder = build_probe_host(settings.clone());
    builder.write("memory/rules.md", "\u{feff}Be brief.\r\n");
    let skill = builder.write(
        "memory/notes/SKILL.md",
        "\u{feff}---\r\nname: notes\r\ndescription: >\r\n  Writes\r\n  notes\r\n---\r\n",
    );
    builder.write("memory/broken/SKILL.md", "# No frontmatter");
    builder.write("tree/CLAUDE.md", "Use tabs.");
    let host = builder.start().await;

    let directory = skill.parent().unwrap().canonicalize().unwrap();
    let expected = json!({
        "instructions": "Be brief.\n",
        "repository": {"CLAUDE.md": "Use tabs."},
        "skills": [{"name": "notes", "description": "Writes notes", "path": directory}],
        "sandbox": format!("# Your sandbox\n\n- You work directly in {}.", host.path("tree").canonicalize().unwrap().display()),
    });
    assert_eq!(get_environment(&host.client(), "one").await["memory"], expected);
    host.wait_for_log("memory.skills[1]").await;
    let try_access = async |verb: &str| {
        get_answer(
            &host.client().send(build_context_action("one", json!({verb: directory.join("SKILL.md")}))).await,
        )
    };
    assert!(
        try_access("read").await.contains("name: notes") && try_access("write").await.starts_with("refused")
    );
    assert_eq!(host.path("tree").read_dir().unwrap().count(), 1);

    settings["backends"]["probe"]["grants"]["mcp"] = json!([]);
    settings["backends"]["probe"]["grants"]["memory"] = json!(false);
    host.write_config(settings);
    host.wait_for_log("Reloaded").await;
    let environment = get_environment(&host.client(), "two").await;
    assert_eq!((&environment["mcpServers"], &environment["memory"]["skills"]), (&json!({}), &json!([])));
    assert!(
        environment["memory"]["instructions"].is_null() && try_access("read").await.starts_with("refused")
    );
}

#[tokio::test]
async fn only_credential_variables_are_masked() {
    let variables = json!({
        "GIT_AUTHOR_NAME": "Ada Lovelace",
        "KEYCLOAK_HOST": "localhost",
        "KEYCLOAK_CLIENT_SECRET": TOKEN,
        "DATABASE_URL": "postgres://app:s3cr3t-pw-42@localhost/app",
    });
    let server = json!({"type": "stdio", "command": "sh", "env": variables});
    let host = build_probe_host(build_agent_config(json!({"mcp": {"local": server}}))).start().await;
    let text = format!("Ada Lovelace on localhost: {TOKEN} s3cr3t-pw-42");
    let task = host.client().send(build_context_action("one", json!({"say": [text]}))).await;
    assert_eq!(get_answer(&task), "Ada Lovelace on localhost: <redacted> <redacted>");
}
