use a2a_host_test_support::{build_text_message, get_answer, host, json};

#[tokio::test]
async fn settings_error_names_file_key_and_suggestion() {
    let builder = host!(json!({}));
    let build_echo_config = |entry| json!({"backends": {"echo": entry}});
    for (config, expected) in [
        (
            build_echo_config(json!({"config": {"chunkByte": 4}})),
            "backends.echo.config.chunkByte: unknown key; did you mean `chunkBytes`?",
        ),
        (
            build_echo_config(json!({"config": {"delayMs": "soon"}})),
            "backends.echo.config.delayMs: the value is not of type",
        ),
        (
            build_echo_config(json!({"plugin": "ecko"})),
            "backends.echo.plugin: there is no plugin `ecko`; did you mean `echo`?",
        ),
        (build_echo_config(json!({"grants": {"http": ["example.com"]}})), "backends.echo.grants"),
        (json!({"skills": {"echo": {}}}), "skills.echo: this plugin has no skill"),
        (
            json!({"backend": "mian", "backends": {"main": {"plugin": "echo"}}}),
            "backend: there is no backend `mian`; did you mean `main`?",
        ),
        (
            json!({"backends": {"a": {"plugin": "echo"}, "b": {"plugin": "echo"}}}),
            "backend: set it to the one that answers: a, b",
        ),
    ] {
        builder.write_config(config);
        let stderr = builder.expect_start_failure().await;
        assert!(stderr.contains("agent.json") && stderr.contains(expected), "{stderr}");
    }
}

#[tokio::test]
async fn default_backend_is_inferred() {
    let backends = json!({"main": {"plugin": "scripted", "config": {"prefix": "main: "}}});
    for config in [json!({"backends": backends}), json!({"backend": "scripted", "backends": backends})] {
        let host = host!(config).plugin("scripted").start().await;
        assert_eq!(get_answer(&host.client().send(build_text_message("hello")).await), "main: hello");
    }
}
