use a2a_host_sdk::coding::Agent;
use a2a_host_sdk::{Access, ErrorKind, Needs, Result};
use serde_json::{Value, json};

use crate::agent::Codex;
use crate::output;

fn get_needs(settings: Value) -> Result<Needs> {
    Codex::needs(&serde_json::from_value(settings).unwrap())
}

#[test]
fn unsupported_settings_are_rejected_by_name() {
    for (settings, name) in [
        (json!({ "approvalPolicy": "on-request" }), "approvalPolicy"),
        (json!({ "approvalPolicy": "on-failure" }), "approvalPolicy"),
        (json!({ "sandboxMode": "danger-full-access" }), "sandboxMode"),
        (json!({ "networkAccessEnabled": true }), "networkAccessEnabled"),
        (json!({ "configOverrides": { "approval_policy": "never" } }), "approval_policy"),
        (json!({ "configOverrides": { "features": { "hooks": true } } }), "features.hooks"),
        (json!({ "configOverrides": { "mcp_servers.x.command": "sh" } }), "mcp_servers.x.command"),
        (json!({ "loginFolder": "/login", "apiKey": "k" }), "loginFolder"),
    ] {
        let message = get_needs(settings).unwrap_err().message;
        assert!(message.contains(name), "{message}");
    }
}

#[test]
fn read_only_applies_to_every_directory_except_login() {
    let settings = json!({
        "sandboxMode": "read-only", "workingDirectory": "/a", "additionalDirectories": ["/b"], "loginFolder": "/c",
    });
    let needs = get_needs(settings).unwrap();
    let access: Vec<_> =
        needs.workspace.iter().chain(&needs.folders).map(|directory| directory.access).collect();
    assert_eq!(access, [Access::Read, Access::Read, Access::Write]);
    assert_eq!(needs.secrets, []);
}

#[test]
fn token_counts_do_not_overlap() {
    let counts = json!({ "inputTokens": 100, "cachedInputTokens": 40, "outputTokens": 20, "reasoningOutputTokens": 5 });
    let usage = output::parse_usage("m", &counts);
    assert_eq!((usage.input, usage.cache_read, usage.output, usage.reasoning), (60, 40, 15, 5));
}

#[test]
fn errors_are_classified_by_codex_error_info() {
    for (info, expected_kind, is_request_specific) in [
        ("cyberPolicy", ErrorKind::Rejected, false),
        ("misalignmentPolicyViolation", ErrorKind::Rejected, false),
        ("contextWindowExceeded", ErrorKind::Rejected, false),
        ("tooManyDenials", ErrorKind::Unavailable, true),
        ("sessionBudgetExceeded", ErrorKind::Unavailable, true),
        ("usageLimitExceeded", ErrorKind::RateLimit, false),
        ("other", ErrorKind::Unavailable, false),
    ] {
        let error = output::classify_error(&json!({ "codexErrorInfo": info, "message": "Stopped" }));
        assert_eq!((error.kind, error.details.is_some()), (expected_kind, is_request_specific), "{info}");
    }
}
