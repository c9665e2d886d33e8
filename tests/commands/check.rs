use super::*;

fn list_failures(report: &str) -> Vec<(String, String)> {
    let findings = parse_json(report)["findings"].as_array().unwrap().clone();
    let to_string = |value: &Value| value.as_str().unwrap().to_owned();
    let failed = findings.iter().filter(|finding| finding["status"] == "failed");
    failed.map(|finding| (to_string(&finding["check"]), to_string(&finding["detail"]))).collect()
}

/// `expected` has each failure's check name and a substring of its detail, in order.
fn assert_failures(report: &str, expected: &[(&str, &str)]) {
    let failures = list_failures(report);
    assert_eq!(failures.len(), expected.len(), "{failures:#?}");
    for ((check, detail), (expected_check, expected_detail)) in failures.iter().zip(expected) {
        assert_eq!(check, expected_check);
        assert_contains(detail, expected_detail);
    }
}

#[tokio::test]
async fn passes_while_host_is_running() {
    let host = host!(json!({})).start().await;
    let port = host.address().rsplit(':').next().unwrap();
    let report = host.run(&["check", "--config", "agent.json", "--port", port]).await.expect_success();
    for check in ["configuration", "data folder", "plugins", "confinement", "store", host.url()] {
        assert_contains(&report, check);
    }
    assert_eq!(host.run(&["send", "hi"]).await.expect_success(), "hi\n");
}

#[tokio::test]
async fn reports_all_failures() {
    let occupied = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let builder = host!(json!({
        "server": {"port": occupied.local_addr().unwrap().port()},
        "store": {"url": "sqlite:notes.txt"},
        "agentCard": {"signing": {"keyFile": "absent.jwk"}},
    }));
    builder.write("notes.txt", "These are notes, not a database.\n".repeat(20));
    builder.write("data/plugins/broken.wasm", "broken");
    let output = builder.run(&["check", "--config", "agent.json", "--json"]).await;
    assert_eq!(output.status.code(), Some(1));

    let expected = [
        ("configuration", "absent.jwk"),
        ("plugins", "broken.wasm"),
        ("store", "notes.txt"),
        ("port", "--port"),
    ];
    assert_failures(&output.stdout, &expected);
}

#[tokio::test]
async fn reports_missing_backend_dependencies() {
    let backends = json!({"claude": {}, "codex": {}, "echo": {"config": {"delay": 1}}});
    let builder = with_stub_programs(host!(json!({"backend": "claude", "backends": backends})), &[]);
    write_program(&builder, "codex", "#!/usr/bin/env absent-interpreter");
    let builder = builder.env("OPENAI_API_KEY", "a-dummy-key");
    let output = builder.run(&["check", "--config", "agent.json", "--port", "0", "--json"]).await;
    let expected = [
        ("keys", "ANTHROPIC_API_KEY"),
        ("programs", "npm install -g @anthropic-ai/claude-code"),
        ("programs", "absent-interpreter"),
        ("plugins", "did you mean `delayMs`?"),
    ];
    assert_failures(&output.stdout, &expected);
}

#[tokio::test]
async fn version_probe_is_confined_and_has_no_key() {
    let builder = with_stub_programs(host!(), &[]).env("ANTHROPIC_API_KEY", "a-dummy-key");
    let private = builder.write("private.txt", "private\n");
    let script =
        format!("#!/bin/sh\nread -r seen < {}\necho \"2.1.0 [$seen$ANTHROPIC_API_KEY]\"", private.display());
    write_program(&builder, "claude", &script);
    let report = builder.run(&["check", "--backend", "claude", "--port", "0"]).await.expect_success();
    assert_contains(&report, "path/claude: 2.1.0 []");
    assert_contains(&report, "backends.claude has apiKey, for https://api.anthropic.com");
}

#[tokio::test]
async fn reports_syntax_error() {
    let builder = host!();
    builder.write("a.toml", "[auth.keys]\r\nci = very-secret\r\n");
    let output = builder.run(&["check", "--config", "a.toml", "--json"]).await;
    assert_contains(&list_failures(&output.stdout)[0].1, "a.toml: line 2, column 6");
    assert!(!output.status.success() && !output.stdout.contains("very-secret"));
}

#[tokio::test]
async fn reports_invalid_numbers() {
    let builder = host!();
    for (value, cause) in
        [("NaN", "JSON has no NaN"), (r#""N/A""#, "days: expected a number, found a string")]
    {
        builder.write("a.json", format!(r#"{{"store": {{"retention": {{"days": {value}}}}}}}"#));
        assert_contains(
            &list_failures(&builder.run(&["check", "--config", "a.json", "--json"]).await.stdout)[0].1,
            cause,
        );
    }
}
