//! The keys that all of a2a-wrapper's backends share, where they differ from the host's.

use serde_json::{Value, json};

use super::rewriter::ConfigRewriter;
use crate::checks::YEAR_MS;
use crate::error::{CheckResult, KeyError};
use crate::suggestion::find_closest_match;

const RENAMED_KEYS: [(&str, &str); 10] = [
    ("features.streamArtifactChunks", "tasks.streamAnswer"),
    ("features.trackUsage", "events.usage"),
    ("features.emitThinkingEvents", "events.thinking"),
    ("features.emitReasoningSummaries", "events.thinking"),
    ("features.emitReasoning", "events.thinking"),
    ("features.emitToolEvents", "events.tools"),
    ("features.emitCommandEvents", "events.tools"),
    ("features.emitFileChangeEvents", "events.fileChanges"),
    ("features.emitTodoEvents", "events.todos"),
    ("features.emitRateLimitEvents", "events.rateLimits"),
];

/// Keys that belong to one plugin, which takes each as a setting named after the key's last segment.
const PLUGIN_SPECIFIC_KEYS: [(&str, &str); 6] = [
    ("customAgents", "copilot"),
    ("session.titlePrefix", "opencode"),
    ("features.enablePollingFallback", "opencode"),
    ("timeouts.pollingInterval", "opencode"),
    ("timeouts.healthCheck", "opencode"),
    ("timeouts.bridgeStartup", "antigravity"),
];

const RULES_KEY: &str = "interactions.autoAnswer";

pub(super) fn rewrite_common_keys(rewriter: &mut ConfigRewriter<'_>) -> CheckResult {
    reject_unsupported_keys(rewriter)?;
    RENAMED_KEYS.iter().try_for_each(|(from, to)| rewriter.rename(from, to))?;
    for (key, plugin) in PLUGIN_SPECIFIC_KEYS {
        if rewriter.uses_plugin(plugin) {
            rewriter.rename(key, &format!("*.{}", key.rsplit('.').next().unwrap_or(key)))?;
        }
        rewriter.remove_unsupported(key, &[], &format!("only the backend {plugin} has this; remove it"))?;
    }
    rewrite_durations(rewriter);
    rewrite_signing(rewriter)?;
    rewrite_rules(rewriter)?;
    reject_unknown_features(rewriter)
}

fn reject_unsupported_keys(rewriter: &mut ConfigRewriter<'_>) -> CheckResult {
    let versions = ["0.3", "0.3.0", "1.0", "1.0.0"].map(Value::from);
    let (true_values, false_values) = (&[json!(true)][..], &[json!(false)][..]);
    let no_background = "commands never run in the background, so a task always waits for them";
    for (key, values, reason) in [
        (
            "agentCard.protocolVersion",
            &versions[..],
            "only 0.3 and 1.0 are served; see server.protocolVersions",
        ),
        ("agentCard.stateTransitionHistory", false_values, "A2A no longer has this capability"),
        ("timeouts.steerAck", &[], "a running task cannot be steered; remove this key"),
        ("session.maxAge", &[], "a conversation is not ended for its age; see session.idleTtl"),
        ("features.holdTaskForBackgroundWork", true_values, no_background),
    ] {
        rewriter.remove_unsupported(key, values, reason)?;
    }
    rewriter.take_bool("features.emitBackgroundTaskEvents").map(drop)
}

/// In a2a-wrapper, a duration of 0 or less is unlimited.
fn rewrite_durations(rewriter: &mut ConfigRewriter<'_>) {
    let is_unlimited = |value: &Value| value.as_i64().is_some_and(|ms| ms <= 0);
    if let Some(ttl) = rewriter.take("session.ttl").filter(|_| rewriter.get("session.idleTtl").is_none()) {
        rewriter.set("session.idleTtl", if is_unlimited(&ttl) { YEAR_MS.into() } else { ttl });
        rewriter.record_source("session.idleTtl", "session.ttl");
    }
    if rewriter.uses_plugin("claude")
        && let Some(prompt) = rewriter.get("timeouts.prompt").filter(|prompt| is_unlimited(prompt))
    {
        *prompt = 0.into();
    }
}

fn rewrite_signing(rewriter: &mut ConfigRewriter<'_>) -> CheckResult {
    let (block, variable) = ("agentCard.signing", "agentCard.signing.privateKeyJwkEnvVar");
    let has_host_key = ["keyFile", "key"].iter().any(|key| rewriter.get(&format!("{block}.{key}")).is_some());
    let has_variable = rewriter.get(variable).is_some();
    let is_enabled = rewriter.take_bool("agentCard.signing.enabled")?;
    if !is_enabled.unwrap_or(has_host_key || !has_variable) {
        rewriter.take(block);
        return Ok(());
    }
    rewriter.remove_unsupported(
        "agentCard.signing.algorithm",
        &[json!("ES256")],
        "only ES256 is supported",
    )?;
    if let Some(Value::String(name)) = rewriter.get(variable) {
        *name = format!("${{{name}}}");
    }
    rewriter.rename(variable, "agentCard.signing.key")
}

fn rewrite_rules(rewriter: &mut ConfigRewriter<'_>) -> CheckResult {
    let configured_rules = rewriter.get(RULES_KEY).and_then(Value::as_array_mut).into_iter().flatten();
    for (index, rule) in configured_rules.enumerate() {
        rewrite_rule(rule)
            .map_err(|(key, reason)| KeyError::new(&format!("{RULES_KEY}[{index}].{key}"), reason))?;
    }
    for (key, kind, answer) in [
        ("features.autoApprovePermissions", "permission", "allow"),
        ("features.autoAnswerQuestions", "question", "firstOption"),
    ] {
        if rewriter.take_bool(key)? == Some(true) {
            rewriter.set_default(RULES_KEY, json!([]));
            let rules = rewriter.get(RULES_KEY).and_then(Value::as_array_mut);
            rules
                .into_iter()
                .for_each(|rules| rules.push(json!({ "match": { "kind": [kind] }, "answer": answer })));
        }
    }
    Ok(())
}

fn rewrite_rule(rule: &mut Value) -> Result<(), (String, &'static str)> {
    for (key, value) in rule.get_mut("match").and_then(Value::as_object_mut).into_iter().flatten() {
        if key == "risk" || key == "action" {
            return Err((format!("match.{key}"), "requests are not classed by this; match on `tool`"));
        }
        if value.is_string() {
            *value = json!([value]);
        }
    }
    let Some(answer) = rule["answer"].as_object() else { return Ok(()) };
    let only_entry = answer.iter().next().filter(|_| answer.len() == 1);
    rule["answer"] = match only_entry.map(|(key, value)| (key.as_str(), value.as_str(), value.as_bool())) {
        Some(("kind", Some("allow_once" | "allow_always"), _) | ("optionId", Some("allow"), _)) => "allow",
        Some(("kind", Some("reject_once" | "reject_always"), _) | ("optionId", Some("deny"), _)) => "deny",
        Some(("decline", _, Some(true))) => "decline",
        _ => {
            let reason = "expected one of `kind` (allow_once, allow_always, reject_once or reject_always), \
                          `optionId` (allow or deny) and `decline` (true)";
            return Err(("answer".into(), reason));
        }
    }
    .into();
    Ok(())
}

fn reject_unknown_features(rewriter: &mut ConfigRewriter<'_>) -> CheckResult {
    let remaining = match rewriter.take("features") {
        None => return Ok(()),
        Some(Value::Object(remaining)) => remaining,
        Some(_) => return Err(KeyError::new("features", "expected an object")),
    };
    let Some(unknown) = remaining.keys().next() else { return Ok(()) };
    let moved =
        RENAMED_KEYS.iter().chain(&PLUGIN_SPECIFIC_KEYS).filter_map(|(key, _)| key.strip_prefix("features."));
    let hint = find_closest_match(unknown, moved.chain(["autoApprovePermissions", "autoAnswerQuestions"]));
    let hint = hint.map(|suggestion| format!("; did you mean `{suggestion}`?")).unwrap_or_default();
    Err(KeyError::new(&format!("features.{unknown}"), format!("unknown key{hint}")))
}
