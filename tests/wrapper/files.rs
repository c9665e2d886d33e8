use std::fs;

use a2a_host_test_support::{
    HostBuilder, build_script_message, build_text_message, get_answer, host, json, with_context,
};

use crate::start_scripted_host;

const EXAMPLES: [(&str, &str, &str); 5] = [
    ("copilot", include_str!("configs/copilot.json"), "Release Notes Writer"),
    ("opencode", include_str!("configs/opencode.json"), "Test Runner"),
    ("claude", include_str!("configs/claude.json"), "Patch Reviewer"),
    ("codex", include_str!("configs/codex.json"), "Bug Fixer"),
    ("antigravity", include_str!("configs/antigravity.json"), "Docs Guide"),
];

/// Creates the directories, variables and programs that the examples name. The programs are stubs.
fn build_example_host() -> HostBuilder {
    let mut builder = host!();
    for directory in ["bin", "workspace/skills", "docs", "cache", "state", "memory/skills/changelog"] {
        fs::create_dir_all(builder.path(directory)).unwrap();
    }
    builder.write("memory/instructions.md", "Be brief.");
    builder
        .write("memory/skills/changelog/SKILL.md", "---\nname: changelog\ndescription: Writes one.\n---\n");
    for program in ["claude", "codex", "copilot", "python3", "files-mcp"] {
        builder.write_executable(format!("bin/{program}"), "#!/bin/sh\n");
    }
    std::os::unix::fs::symlink(a2a_host_process::find_program("git").unwrap(), builder.path("bin/git"))
        .unwrap();
    let directories = [("WORKSPACE_DIR", "workspace"), ("DIRECTORY", "workspace"), ("DOCS_DIR", "docs")];
    for (name, directory) in
        directories.into_iter().chain([("CACHE_DIR", "cache"), ("STATE_DIR", "state"), ("PATH", "bin")])
    {
        let path = builder.path(directory);
        builder = builder.env(name, path);
    }
    let keys = "ANTHROPIC_API_KEY GEMINI_API_KEY TRACKER_TOKEN FILES_TOKEN REVIEWER_TOKEN FIXER_KEY CI_KEY";
    keys.split(' ')
        .fold(builder, |builder, name| builder.env(name, "dummy-key-for-tests"))
        .env("WIKI_MCP_URL", "http://wiki.test/mcp")
}

#[tokio::test]
async fn examples_load_unchanged() {
    // `check` starts each MCP server, so the examples' addresses are replaced with this mock's address.
    let mcp_server = a2a_host_test_support::MockServer::start_ok().await;
    let builder = build_example_host().env("WIKI_MCP_URL", mcp_server.url());
    builder.write_executable(
        "bin/files-mcp",
        "#!/bin/sh\nread -r _; echo '{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}'\n",
    );
    for (backend, content, name) in EXAMPLES {
        let file = format!("{backend}.json");
        builder.write(&file, content.replace("http://127.0.0.1:8101", &mcp_server.url()));
        let report = builder.run(&["check", "--agent-json", &file, "--port", "0"]).await.expect_success();
        assert!(report.contains(name) && report.contains(&format!("answers with {backend}")), "{report}");
    }
}

#[tokio::test]
async fn plugin_error_names_original_key_or_flag() {
    let builder = build_example_host();
    builder.write("a.json", r#"{"codex": {"modle": "m"}}"#);
    let report = builder.run(&["check", "-c", "a.json", "-p", "0"]).await.stdout;
    assert!(report.contains("a.json: codex.modle: unknown key; did you mean `model`?"), "{report}");
    let report =
        builder.run(&["check", "--backend", "claude", "-p", "0", "--permission-mode", "auto"]).await.stdout;
    assert!(report.contains(" --permission-mode: the value is not one of"), "{report}");
}

#[tokio::test]
async fn card_uses_variable_key_and_advertised_host() {
    let signing =
        json!({"enabled": true, "privateKeyJwkEnvVar": "JWK", "keyId": "card-1", "algorithm": "ES256"});
    let builder = host!(json!({"agentCard": {"signing": signing}, "server": {"advertiseProtocol": "https"}}));
    builder.run(&["key", "signing", "card.jwk"]).await.expect_success();
    let key = fs::read_to_string(builder.path("card.jwk")).unwrap();
    let flags = ["--advertise-host", "agent.test", "--agent-name", "Named"];
    let host = flags.into_iter().fold(builder.env("JWK", key), HostBuilder::arg).start().await;
    let client = host.anonymous_client().header("host", "agent.test");
    let card = client.get("/.well-known/agent-json").await.json();
    let port = host.address().rsplit(':').next().unwrap();
    assert_eq!(card["supportedInterfaces"][0]["url"], format!("https://agent.test:{port}/a2a/jsonrpc"));
    assert!(card["signatures"][0]["signature"].is_string(), "{card}");
    assert_eq!(client.get("/.well-known/jwks.json").await.json()["keys"][0]["kid"], "card-1");
    assert_eq!(client.get("/health").await.json(), json!({"status": "healthy", "agent": "Named"}));
}

#[tokio::test]
async fn unstreamed_answer_is_one_chunk() {
    let config = json!({"backend": "scripted", "features": {"streamArtifactChunks": true}});
    let host = host!(config).plugin("scripted").arg("--no-stream-artifacts").start().await;
    for last in [json!({"sleepMs": 1}), json!({"fail": {"kind": "unavailable", "message": "Gone."}})] {
        let script = build_script_message(json!([{"text": "ab"}, {"sleepMs": 20}, {"text": "cd"}, last]));
        let events = host.client().stream(script).await.read_remaining().await;
        let chunks: Vec<_> = events.iter().filter_map(|event| event.result().get("artifactUpdate")).collect();
        let [chunk] = chunks[..] else { panic!("{chunks:?}") };
        assert_eq!(
            (&chunk["artifact"]["parts"], &chunk["lastChunk"]),
            (&json!([{"text": "abcd"}]), &json!(true))
        );
    }
}

#[tokio::test]
async fn disabled_reuse_gives_fresh_instance() {
    let mut seen = Vec::new();
    for reuse in [true, false] {
        let host = start_scripted_host(json!({"session": {"reuseByContext": reuse}})).await;
        host.client().send(with_context("one", build_text_message("earlier"))).await;
        host.client().send(with_context("one", build_script_message(json!([{"save": "kept"}])))).await;
        let read_state = build_script_message(json!([{"history": "all"}, {"saved": true}, {"count": true}]));
        let output = get_answer(&host.client().send(with_context("one", read_state)).await);
        seen.push([output.contains("earlier"), output.contains("kept"), output.ends_with('3')]);
    }
    assert_eq!(seen, [[true; 3], [false; 3]]);
}
