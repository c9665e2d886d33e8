use serde_json::{Value, json};

use crate::{ConfigSources, Settings, WRAPPER_INPUTS};

/// `inputs` has environment variables, and flags by their names with dashes.
fn load(file: &Value, inputs: &[(&str, &str)]) -> Result<Settings, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.json");
    std::fs::write(&path, file.to_string()).unwrap();
    let flag = |(name, value): &(&str, &str)| {
        let name = name.strip_prefix("--")?;
        Some((WRAPPER_INPUTS.iter().find(|input| input.flags.contains(&name))?, value.to_string()))
    };
    let sources = ConfigSources {
        paths: vec![path],
        variables: inputs.iter().copied().collect(),
        wrapper_flags: inputs.iter().filter_map(flag).collect(),
        ..ConfigSources::default()
    };
    let loaded = sources.load().map_err(|error| format!("{}: {}", error.key, error.reason))?;
    Ok(Settings::clone(&loaded.agents[0].settings))
}

fn get_setting(settings: &Settings, key: &str) -> Value {
    let backend = settings.backends.keys().next().map_or("", String::as_str);
    let key = key.replace('*', &format!("backends.{backend}.config"));
    json!(settings).pointer(&format!("/{}", key.replace('.', "/"))).cloned().unwrap_or_default()
}

fn create_file(backend: &str, key: &str, value: &Value) -> Value {
    let mut file = json!({ backend: {} });
    *key.split('.').fold(&mut file, |block, step| &mut block[step]) = value.clone();
    file
}

fn iter_rows(table: &Value) -> impl Iterator<Item = (&str, &str, &Value, &str, &Value)> {
    fn get_str(cell: &Value) -> &str {
        cell.as_str().unwrap()
    }
    table
        .as_array()
        .unwrap()
        .iter()
        .map(|row| (get_str(&row[0]), get_str(&row[1]), &row[2], get_str(&row[3]), &row[4]))
}

#[test]
fn each_key_maps_to_its_host_setting() {
    let rule = |kind, answer| json!([{ "match": { "kind": [kind], "tool": null }, "answer": answer }]);
    let written = |answer| json!([{ "match": { "kind": "permission" }, "answer": answer }]);
    let table = json!([
        ["claude", "claude.model", "m", "*.model", "m"],
        ["claude", "claude.contextFile", "docs/a.md", "context.file", "docs/a.md"],
        ["codex", "codex.contextPrompt", "Look.", "context.prompt", "Look."],
        ["copilot", "copilot.provider.apiKey", "k", "*.apiKey", "k"],
        ["copilot", "copilot.provider.bearerToken", "k", "*.bearerToken", "k"],
        ["antigravity", "antigravity.provider.apiKey", "k", "*.apiKey", "k"],
        ["copilot", "customAgents", [{ "name": "a" }], "*.customAgents.0.name", "a"],
        ["opencode", "session.titlePrefix", "T", "*.titlePrefix", "T"],
        ["opencode", "features.enablePollingFallback", false, "*.enablePollingFallback", false],
        ["opencode", "timeouts.pollingInterval", 5, "*.pollingInterval", 5],
        ["opencode", "timeouts.healthCheck", 5, "*.healthCheck", 5],
        ["antigravity", "timeouts.bridgeStartup", 5, "*.bridgeStartup", 5],
        ["claude", "timeouts.prompt", -1, "timeouts.prompt", 0],
        ["codex", "session.ttl", 5, "session.idleTtl", 5],
        ["claude", "session.ttl", 0, "session.idleTtl", 31_536_000_000_u64],
        ["codex", "session", { "ttl": 5, "idleTtl": 7 }, "session.idleTtl", 7],
        ["codex", "features.streamArtifactChunks", true, "tasks.streamAnswer", true],
        ["copilot", "features.trackUsage", true, "events.usage", true],
        ["antigravity", "features.trackUsage", false, "events.usage", false],
        ["claude", "features.emitThinkingEvents", false, "events.thinking", false],
        ["codex", "features.emitReasoningSummaries", false, "events.thinking", false],
        ["antigravity", "features.emitReasoning", false, "events.thinking", false],
        ["claude", "features.emitToolEvents", false, "events.tools", false],
        ["codex", "features.emitCommandEvents", false, "events.tools", false],
        ["codex", "features.emitFileChangeEvents", false, "events.fileChanges", false],
        ["claude", "features.emitTodoEvents", false, "events.todos", false],
        ["claude", "features.emitRateLimitEvents", false, "events.rateLimits", false],
        ["opencode", "features.autoApprovePermissions", true, "interactions.autoAnswer", rule("permission", "allow")],
        ["opencode", "features.autoAnswerQuestions", true, "interactions.autoAnswer", rule("question", "firstOption")],
        ["claude", "interactions.autoAnswer", written(json!({ "kind": "allow_once" })), "interactions.autoAnswer", rule("permission", "allow")],
        ["claude", "interactions.autoAnswer", written(json!({ "optionId": "deny" })), "interactions.autoAnswer", rule("permission", "deny")],
        ["claude", "interactions.autoAnswer", written(json!({ "decline": true })), "interactions.autoAnswer", rule("permission", "decline")],
        ["claude", "agentCard.signing", { "enabled": true, "privateKeyJwkEnvVar": "JWK" }, "agentCard.signing.key", "{}"],
    ]);
    for (backend, key, value, host_key, expected) in iter_rows(&table) {
        assert_eq!(
            get_setting(&load(&create_file(backend, key, value), &[("JWK", "{}")]).unwrap(), host_key),
            *expected,
            "{key}"
        );
        assert_ne!(
            get_setting(&load(&json!({ backend: {} }), &[]).unwrap(), host_key),
            *expected,
            "{key} is the default"
        );
    }
}

#[test]
fn each_flag_and_variable_changes_its_setting() {
    let absolute_path = std::env::current_dir().unwrap().join("w");
    let table = json!([
        ["claude", "--workspace WORKSPACE_DIR", "w", "*.workingDirectory", absolute_path],
        ["codex", "--working-dir WORKSPACE_DIR", "/w", "*.workingDirectory", "/w"],
        ["antigravity", "--workspace WORKSPACE_DIR", "/w", "*.workingDirectory", "/w"],
        ["copilot", "--workspace WORKSPACE_DIR", "/w", "*.workspaceDirectory", "/w"],
        ["opencode", "--workspace --directory DIRECTORY", "/w", "*.projectDirectory", "/w"],
        ["copilot", "--model COPILOT_MODEL", "${m}", "*.model", "${m}"],
        ["opencode", "--model MODEL", "m", "*.model", "m"],
        ["claude", "--model CLAUDE_MODEL", "m", "*.model", "m"],
        ["codex", "--model CODEX_MODEL", "m", "*.model", "m"],
        ["antigravity", "--model GEMINI_MODEL ANTIGRAVITY_MODEL", "m", "*.model", "m"],
        ["codex", "--agent-name AGENT_NAME", "N", "agentCard.name", "N"],
        ["codex", "--agent-description AGENT_DESCRIPTION", "D", "agentCard.description", "D"],
        ["codex", "--advertise-host ADVERTISE_HOST", "a.test", "server.advertiseHost", "a.test"],
        ["codex", "--stream-artifacts STREAM_ARTIFACTS", "true", "tasks.streamAnswer", true],
        ["codex", "--interactions INTERACTIONS_MODE", "auto", "interactions.mode", "auto"],
        ["opencode", "--auto-approve AUTO_APPROVE", "true", "interactions.autoAnswer.0.answer", "allow"],
        ["opencode", "--auto-answer AUTO_ANSWER", "true", "interactions.autoAnswer.0.answer", "firstOption"],
        ["opencode", "AUTO_APPROVE", "1", "interactions.autoAnswer", []],
        ["claude", "AUTO_APPROVE", "true", "interactions.autoAnswer", []],
        ["claude", "--permission-mode", "plan", "*.permissionMode", "plan"],
        ["claude", "CLAUDE_EFFORT", "low", "*.effort", "low"],
        ["codex", "--sandbox", "read-only", "*.sandboxMode", "read-only"],
        ["copilot", "--cli-url COPILOT_CLI_URL", "u", "*.cliUrl", "u"],
        ["copilot", "COPILOT_PROVIDER_BASE_URL", "u", "*.provider.baseUrl", "u"],
        ["copilot", "COPILOT_PROVIDER_TYPE", "azure", "*.provider.type", "azure"],
        ["copilot", "COPILOT_PROVIDER_WIRE_API", "responses", "*.provider.wireApi", "responses"],
        ["opencode", "--opencode-url OPENCODE_URL", "u", "*.baseUrl", "u"],
        ["opencode", "--agent OPENCODE_AGENT", "plan", "*.agent", "plan"],
        ["opencode", "--api-version OPENCODE_API_VERSION", "1", "*.apiVersion", "1"],
        ["antigravity", "--auth-mode ANTIGRAVITY_AUTH_MODE", "apiKey", "*.provider.authMode", "apiKey"],
        ["antigravity", "--api-key", "k", "*.apiKey", "k"],
        ["antigravity", "--project", "p", "*.provider.project", "p"],
        ["antigravity", "--location", "l", "*.provider.location", "l"],
        ["antigravity", "--python ANTIGRAVITY_PYTHON", "py", "*.pythonPath", "py"],
        ["codex", "PORT", "81", "server.port", 81],
        ["codex", "LOG_LEVEL", "warn", "logging.level", "warn"],
        ["codex", "A2A_EVENTS_TRANSPORT", "both", "events.transport", "both"],
        ["codex", "A2A_EVENTS_HTTP_URL", "http://b.test", "events.httpUrl", "http://b.test"],
        ["copilot", "MCP_WIKI_URL", "http://b.test", "mcp.wiki.url", "http://b.test"],
        ["codex", "HOSTNAME", "box", "server.hostname", "127.0.0.1"],
    ]);
    for (backend, names, value, host_key, expected) in iter_rows(&table) {
        let wiki = json!({ "type": "http", "url": "http://a.test" });
        let file = json!({ backend: {}, "mcp": { "wiki": wiki }, "events": { "httpUrl": "http://a.test" } });
        for name in names.split(' ') {
            assert_eq!(
                get_setting(&load(&file, &[(name, value.as_str().unwrap())]).unwrap(), host_key),
                *expected,
                "{name}"
            );
        }
    }
}

#[test]
fn wrapper_variables_and_defaults_require_a_backend_block() {
    let inputs = [("PORT", "81"), ("CLAUDE_MODEL", "variable"), ("--workspace", "/w")];
    let native = load(&json!({ "backends": { "main": { "plugin": "claude" } } }), &inputs).unwrap();
    assert_eq!(
        (native.server.port, native.events.lifecycle, native.tasks.stream_answer),
        (3000, false, true)
    );
    assert_eq!(get_setting(&native, "*"), json!({ "workingDirectory": "/w" }));

    let file = json!({ "claude": { "model": "file", "fallbackModel": "" } });
    let wrapper = load(&file, &[("CLAUDE_MODEL", "variable"), ("--model", "flag")]).unwrap();
    assert_eq!(
        (wrapper.server.port, wrapper.events.lifecycle, wrapper.tasks.stream_answer),
        (3030, true, false)
    );
    assert_eq!(get_setting(&wrapper, "*"), json!({ "model": "flag" }));
    assert_eq!(wrapper.key_sources.get_source_key("backends.claude.config.model"), "--model");
    assert_eq!(
        wrapper.key_sources.get_source_key("backends.claude.config.thinking.type"),
        "claude.thinking.type"
    );
}

#[test]
fn only_a_confined_codex_may_run_commands_in_a_build() {
    let allowed = |file| load(&file, &[]).unwrap().context.allow;
    assert_eq!(allowed(json!({ "backend": "codex" })), ["exec_command"]);
    assert!(allowed(json!({ "codex": {}, "children": { "confinement": "none" } })).is_empty());
    assert!(allowed(json!({ "claude": {} })).is_empty());
}

#[test]
fn comment_key_is_allowed_in_any_block() {
    let note = json!(["Set ${UNSET}", "first."]);
    let skill = json!({ "$comment": note, "id": "a", "name": "A", "description": "Does a." });
    let file = json!({
        "$comment": note,
        "agentCard": { "skills": [skill] },
        "copilot": { "$comment": note, "model": "m" },
        "features": { "$comment": note },
        "mcp": { "$comment": note },
    });
    let settings = load(&file, &[]).unwrap();
    assert_eq!((get_setting(&settings, "*"), settings.mcp.len()), (json!({ "model": "m" }), 0));
}

#[test]
fn unbraced_variable_expands_only_in_wrapper_keys() {
    let server = |key: &str| json!({ "type": "stdio", "command": "c", key: ["$X/$UNSET", "$1$$X"] });
    let table = json!([
        ["claude", "claude.workingDirectory", "$X/a", "*.workingDirectory", "$Y/a"],
        ["claude", "claude.systemPromptAppend", "$X", "*.systemPromptAppend", "$X"],
        ["copilot", "copilot.workspaceDirectory", "$X", "*.workspaceDirectory", "$X"],
        ["codex", "codex.model", "${UNSET}", "*.model", null],
        ["codex", "codex.model", "$UNSET", "*.model", null],
        ["antigravity", "antigravity.provider.apiKey", "${EMPTY}", "*.apiKey", null],
        ["antigravity", "antigravity.responseSchema", { "$ref": "$X" }, "*.responseSchema.$ref", "$X"],
        ["copilot", "mcp.a", server("args"), "mcp.a.args", ["$Y/$UNSET", "$1$$X"]],
        ["copilot", "mcp.a", server("command"), "mcp.a.command.0", "$X/$UNSET"],
        ["opencode", "mcp.a", server("command"), "mcp.a.command.0", "$Y/$UNSET"],
        ["codex", "mcp.a", { "type": "http", "url": "${UNSET}", "enabled": false }, "mcp.a.enabled", false],
    ]);
    for (backend, key, value, host_key, expected) in iter_rows(&table) {
        let settings =
            load(&create_file(backend, key, value), &[("X", "$Y"), ("Y", "twice"), ("EMPTY", "")]).unwrap();
        assert_eq!(get_setting(&settings, host_key), *expected, "{key}");
    }
}

#[test]
fn wrapper_otel_block_keeps_its_defaults_and_variables() {
    let block =
        json!({ "enabled": true, "span": { "server": "own" }, "propagation": { "untrusted": "ignore" } });
    let variables = [("A2A_OTEL_COMPAT", "langfuse, openinference"), ("A2A_OTEL_INBOUND", "restart")];
    let settings = load(&create_file("claude", "otel", &block), &variables).unwrap();
    assert_eq!(get_setting(&settings, "otel.compat"), json!(["langfuse", "openinference"]));
    assert_eq!(get_setting(&settings, "otel.propagation.inbound"), "restart");
    assert_eq!(get_setting(&settings, "otel.mirrorAgentEvents"), false);
    let error = load(&create_file("claude", "otel", &block), &[("A2A_OTEL_TRUSTED_PEERS", "10.0.0.0/8")])
        .unwrap_err();
    assert!(error.contains("A2A_OTEL_TRUSTED_PEERS: "), "{error}");
}

#[test]
fn error_names_the_key_as_it_was_written() {
    let table = json!([
        ["claude", "otel.backend", { "claude": { "enableTelemetry": true } }, "not passed on"],
        ["claude", "otel.propagation.trustedPeers", ["10.0.0.0/8"], "by address"],
        ["claude", "timeouts.steerAck", 5, "cannot be steered"],
        ["opencode", "session.maxAge", 5, "its age"],
        ["claude", "session.titlePrefix", "T", "only the backend opencode"],
        ["claude", "customAgents", [], "only the backend copilot"],
        ["claude", "agentCard.protocolVersion", "0.2.5", "only 0.3 and 1.0"],
        ["claude", "agentCard.stateTransitionHistory", true, "no longer"],
        ["claude", "agentCard.signing.algorithm", "RS256", "only ES256"],
        ["claude", "features.holdTaskForBackgroundWork", false, "always waits"],
        ["claude", "features.emitTodoEvent", true, "did you mean `emitTodoEvents`"],
        ["claude", "features.emitTodoEvents", 1, "expected true or false"],
        ["claude", "session.ttl", "soon", "expected a whole number"],
        ["claude", "claude.workingDirectory", "${UNSET}", "UNSET is not set"],
        ["claude", "claude.contextFile", "../up.md", "within the workspace"],
        ["claude", "claude.contextFile", ".git/config", "within the workspace"],
        ["copilot", "copilot.provider.apiKey", "${UNSET}", "UNSET is not set"],
        ["codex", "codex", [], "expected an object"],
    ]);
    for (backend, key, value, reason, _) in iter_rows(&table) {
        let error = load(&create_file(backend, key, value), &[]).unwrap_err();
        assert!(error.starts_with(&format!("{key}: ")) && error.contains(reason), "{error}");
    }
    let rule = |rule| json!({ "interactions": { "autoAnswer": [rule] } });
    let signing = json!({ "enabled": true, "privateKeyJwkEnvVar": "JWK" });
    for (file, inputs, expected_prefix) in [
        (
            rule(json!({ "match": { "risk": "low" }, "answer": "allow" })),
            None,
            "interactions.autoAnswer[0].match.risk",
        ),
        (
            rule(json!({ "match": {}, "answer": { "decline": false } })),
            None,
            "interactions.autoAnswer[0].answer",
        ),
        (
            json!({ "agentCard": { "signing": signing } }),
            None,
            "agentCard.signing.privateKeyJwkEnvVar: the variable JWK",
        ),
        (json!({ "codex": {}, "backends": { "codex": { "config": {} } } }), None, "codex: means the same"),
        (json!({ "events": { "transport": "http" } }), None, "events.httpUrl"),
        (json!({ "codex": {} }), Some(("PORT", "high")), "PORT: expected a whole number"),
        (
            json!({ "claude": {} }),
            Some(("--sandbox", "read-only")),
            "--sandbox: needs one of these backends: codex",
        ),
    ] {
        let error = load(&file, inputs.as_slice()).unwrap_err();
        assert!(error.starts_with(expected_prefix), "{error}");
    }
}
