//! Converts between Copilot's requests for permission or input and the caller's interactions.

use std::path::{Component, Path};

use a2a_host_sdk::coding::Decision;
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::rpc::Rpc;
use a2a_host_sdk::{Environment, Interaction, Prompt};
use serde_json::{Value, json};

/// The fields that describe the requested action. The other fields are ids and Copilot's analysis.
const VISIBLE_FIELDS: [&str; 8] =
    ["kind", "fullCommandText", "fileName", "diff", "path", "url", "args", "toolName"];

#[derive(PartialEq)]
pub enum PendingRequest {
    /// Arrives as an event, and is answered with a separate request.
    Permission {
        id: Value,
    },
    Question {
        id: Value,
        choices: Vec<String>,
    },
}

impl PendingRequest {
    /// An approval covers one call.
    pub fn send_decision(self, rpc: &mut Rpc, session: &str, decision: Decision) {
        match self {
            Self::Permission { id } => {
                let result = match decision {
                    // Without feedback, a rejection would end the turn.
                    Decision::Refused(feedback) => json!({ "kind": "reject", "feedback": feedback }),
                    _ => json!({ "kind": "approve-once" }),
                };
                let params = json!({ "sessionId": session, "requestId": id, "result": result });
                rpc.request("session.permissions.handlePendingPermissionRequest", params);
            }
            Self::Question { id, choices } => {
                let answer = match decision {
                    Decision::Answered(answers) => answers.concat(),
                    Decision::Refused(reason) => reason,
                    Decision::Allowed => String::new(),
                };
                rpc.respond(&id, json!({ "wasFreeform": !choices.contains(&answer), "answer": answer }));
            }
        }
    }
}

pub fn parse_question(id: Value, params: &Value) -> (Interaction, PendingRequest) {
    let choices: Vec<_> = params["choices"].items().iter().map(|choice| choice.text().to_owned()).collect();
    let prompts = vec![Prompt { text: params["question"].text().into(), options: choices.clone() }];
    (Interaction::Question { prompts }, PendingRequest::Question { id, choices })
}

pub fn build_interaction(request: &Value, tool: Option<&str>) -> Interaction {
    let is_known = matches!(request["kind"].text(), "shell" | "write" | "read" | "url" | "mcp");
    let mut input = request.as_object().cloned().unwrap_or_default();
    input
        .retain(|key, _| if is_known { VISIBLE_FIELDS.contains(&key.as_str()) } else { key != "toolCallId" });
    Interaction::Permission { tool: tool.unwrap_or(request["kind"].text()).into(), input: input.into() }
}

/// Reading the workspace or a skill needs no approval. Copilot also runs `cat` and `ls` there without
/// approval.
pub fn is_auto_approved(request: &Value, environment: &Environment) -> bool {
    let path = Path::new(request["resolvedPath"].as_str().unwrap_or(request["path"].text()));
    let mut directories =
        environment.workspace.iter().chain(environment.memory.skills.iter().map(|skill| &skill.path));
    request["kind"] == "read"
        && request["managedApprovalRequired"] != true
        && !path.components().any(|component| component == Component::ParentDir)
        && directories.any(|directory| path.starts_with(directory))
}
