use std::fs;
use std::os::unix::fs::symlink;

use a2a_host_test_support::{Host, Value, host, json};

/// A Claude Code stub that tries to write in its workspace, and responds with the first word of its prompt.
const CLAUDE_STUB: &str = r#"#!/bin/sh
while read -r line; do
  case "$line" in *'"client_composed"'*) ;; *) continue ;; esac
  touch stray
  word=${line#*'"text":"'}; word=${word%%[!A-Za-z]*}
  case $word in Fail) failed=true ;; *) failed=false ;; esac
  echo '{"type":"system","subtype":"init","session_id":"s"}'
  echo '{"type":"result","is_error":'$failed',"result":"'${word#Silence}'"}'
done
"#;

async fn start_claude_host(mut claude: Value) -> Host {
    claude["workingDirectory"] = "work".into();
    claude["executablePathOverride"] = "bin/claude".into();
    let builder = host!(json!({"claude": claude, "workspace": {"mode": "in-place"}}))
        .env("PATH", "/usr/bin:/bin")
        .env("ANTHROPIC_API_KEY", "dummy-key-for-tests");
    for directory in ["work/docs", "bin", "outside"] {
        fs::create_dir_all(builder.path(directory)).unwrap();
    }
    builder.write_executable("bin/claude", CLAUDE_STUB);
    builder.start().await
}

#[tokio::test]
async fn operator_builds_and_any_caller_reads() {
    let host = start_claude_host(json!({"contextPrompt": "Configured."})).await;
    let (operator, caller) = (host.client(), host.create_caller("ann").await);
    assert_eq!(caller.get("/context").await.status, 404);
    assert_eq!(caller.post("/context/build", &json!({})).await.status, 403);
    assert_eq!(host.anonymous_client().post("/context/build", &json!({})).await.status, 401);
    assert_eq!(operator.post("/context/build", &json!({"promt": "x"})).await.status, 400);

    for (body, expected) in [("", "Configured"), (r#"{"prompt": "Given."}"#, "Given")] {
        let built = operator.request("POST", "/context/build", body).await.json();
        assert_eq!((&built["status"], &built["context"]), (&json!("completed"), &json!(expected)), "{built}");
        assert_eq!(caller.get("/context").await.text(), expected);
    }
    assert_eq!(host.anonymous_client().get("/context").await.status, 401);
    for prompt in ["Fail.", "Silence."] {
        assert_eq!(operator.post("/context/build", &json!({"prompt": prompt})).await.status, 500);
    }
    assert_eq!(fs::read_to_string(host.path("work/context.md")).unwrap(), "Given");
    assert_eq!(host.path("work").read_dir().unwrap().count(), 2, "only docs and the context file");

    operator.send(a2a_host_test_support::build_text_message("Ordinary")).await;
    assert!(host.path("work/stray").exists(), "the program does write when it may");
}

#[tokio::test]
async fn symlinks_are_not_followed() {
    let host = start_claude_host(json!({"contextFile": "docs/about.md"})).await;
    let private = host.write("outside/about.md", "private");
    let assert_rejected = async || {
        let responses =
            [host.client().get("/context").await, host.client().post("/context/build", &json!({})).await];
        assert!(responses.iter().all(
            |response| response.status == 500 && response.text().contains("no symbolic link in its path")
        ));
        assert_eq!(fs::read_to_string(&private).unwrap(), "private");
    };
    symlink(&private, host.path("work/docs/about.md")).unwrap();
    assert_rejected().await;
    fs::remove_dir_all(host.path("work/docs")).unwrap();
    symlink(host.path("outside"), host.path("work/docs")).unwrap();
    assert_rejected().await;
}

#[tokio::test]
async fn build_requires_workspace() {
    let host = host!().start().await;
    assert_eq!(host.client().post("/context/build", &json!({})).await.status, 404);
}
