//! Builds OpenCode's permission rules, and converts its requests into interactions.

use std::collections::BTreeMap;

use a2a_host_sdk::coding::prompts;
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::{Interaction, McpServer};
use serde_json::{Value, json};

/// The permissions that need no approval. A subagent's own tool calls still need approval.
pub const AUTO_APPROVED_PERMISSIONS: [&str; 9] =
    ["external_directory", "glob", "grep", "list", "question", "read", "skill", "task", "todowrite"];

/// OpenCode requests approval only for the commands that it finds in a script, so a script with none, such as
/// `> file`, would run without approval. A managed server prepends this command to each script.
pub const COMMAND_PREFIX: &str = "true\n";

/// Returns the rules for a session on an external server: `agent_rules` with `allow` replaced by `ask`. The
/// last matching rule applies.
pub fn restrict_rules(agent_rules: &[Value]) -> Vec<Value> {
    // An external server is not confined, and its subagents would not inherit these rules.
    let read_only_permissions = || {
        AUTO_APPROVED_PERMISSIONS.into_iter().filter(|name| !matches!(*name, "external_directory" | "task"))
    };
    let mut rules = vec![build_rule("*", "*", "ask")];
    for agent_rule in agent_rules {
        let (permission, pattern) = (agent_rule["permission"].text(), agent_rule["pattern"].text());
        let is_retained = agent_rule["action"] != "allow"
            || (permission != "task" && AUTO_APPROVED_PERMISSIONS.contains(&permission));
        rules.push(if is_retained { agent_rule.clone() } else { build_rule(permission, pattern, "ask") });
        if !is_retained && permission == "*" {
            rules.extend(read_only_permissions().map(|name| build_rule(name, pattern, "allow")));
        }
    }
    rules.push(build_rule("task", "*", "deny"));
    rules
}

/// OpenCode does not offer the model a tool that is always denied.
pub fn build_tool_filters(servers: &BTreeMap<String, McpServer>) -> Vec<Value> {
    let sanitize = |name: &str| {
        name.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_")
    };
    let mut rules = Vec::new();
    for (name, server) in servers {
        let build_tool_rule =
            |tool: &str, action| build_rule(&format!("{}_{tool}", sanitize(name)), "*", action);
        if let Some(enabled) = &server.enabled_tools {
            rules.push(build_tool_rule("*", "deny"));
            rules.extend(enabled.iter().map(|tool| build_tool_rule(&sanitize(tool), "ask")));
        }
        rules.extend(server.disabled_tools.iter().map(|tool| build_tool_rule(&sanitize(tool), "deny")));
    }
    rules
}

fn build_rule(permission: &str, pattern: &str, action: &str) -> Value {
    json!({ "permission": permission, "pattern": pattern, "action": action })
}

/// `call` is the tool name and input that a permission request refers to, if any.
pub fn build_interaction(request: &Value, call: Option<&(String, Value)>) -> Interaction {
    let Some(permission) = request["permission"].as_str() else {
        return Interaction::Question { prompts: prompts(&request["questions"]) };
    };
    let (tool, input) = match call {
        // These two requests precede the tool call's own request, and are separate from it.
        Some(call) if !matches!(permission, "external_directory" | "doom_loop") => call.clone(),
        _ => (permission.into(), json!({ "patterns": request["patterns"], "details": request["metadata"] })),
    };
    Interaction::Permission { tool, input }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restricted_rules_allow_nothing_new() {
        let agent_rules = [
            build_rule("*", "*", "allow"),
            build_rule("read", "*", "deny"),
            build_rule("bash", "*", "allow"),
        ];
        let rules = restrict_rules(&agent_rules);
        let action = |name: &str| {
            let matches = |entry: &&Value| entry["permission"] == name || entry["permission"] == "*";
            rules.iter().rfind(matches).unwrap()["action"].clone()
        };
        assert_eq!(
            ["read", "grep", "bash", "edit", "task"].map(action),
            ["deny", "allow", "ask", "ask", "deny"]
        );
    }
}
