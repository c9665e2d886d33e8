//! Paths and program names as operators write them.

use a2a_host_test_support::{build_text_message, get_answer, host, json};

use super::assert_contains;

#[tokio::test]
async fn tilde_in_store_url_expands_to_home() {
    const URL: &str = "sqlite:~/tasks.db";
    let in_file = host!(json!({"store": {"url": URL}}));
    for builder in [in_file, host!().arg("--store").arg(URL), host!().env("A2A_HOST_STORE", URL)] {
        let host = builder.start().await;
        assert!(host.path("home/tasks.db").is_file() && !host.path("~").exists());
    }
}

#[tokio::test]
async fn existing_store_in_tilde_directory_is_used() {
    let mut host = host!(json!({"store": {"url": "sqlite:./~/tasks.db"}})).start().await;
    let task = host.client().send(build_text_message("stored")).await;
    host.stop().await;
    host.write_config(json!({"store": {"url": "sqlite:~/tasks.db"}}));
    host.restart().await;
    assert_eq!(get_answer(&host.client().get_task(&task).await), "stored");
}

#[tokio::test]
async fn home_paths_can_be_granted() {
    let entry = json!({
        "config": {"apiKey": "dummy-key-0123456789", "workingDirectory": "~/project"},
        "grants": {"programs": ["python3", "pip"], "folders": {"read": ["~/notes"]}},
    });
    let builder = host!(
        json!({"backends": {"antigravity": entry}, "memory": {"instructions": "~/notes/rules.md"}, "workspace": {"mode": "in-place"}})
    );
    builder.write("home/notes/rules.md", "Be brief.");
    builder.write("home/project/README", "");
    for name in ["python3", "pip"] {
        let path = format!("home/.local/share/a2a-host-programs/antigravity/bin/{name}");
        builder.write_executable(path, "#!/bin/sh\necho 1.2.3");
    }
    let report = builder.run(&["check", "--config", "agent.json", "--port", "0"]).await.expect_success();
    assert_contains(&report, "antigravity/bin/python3");
    assert_contains(&report, "antigravity/bin/pip");
}
