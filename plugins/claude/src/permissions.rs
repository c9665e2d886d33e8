//! Converts between Claude Code's `can_use_tool` requests and the caller's interactions.

use a2a_host_sdk::Interaction;
use a2a_host_sdk::coding::{Decision, prompts};
use a2a_host_sdk::json::Lenient;
use serde_json::{Map, Value, json};

pub fn build_interaction(request: &Value) -> Interaction {
    match request["tool_name"].text() {
        "AskUserQuestion" => Interaction::Question { prompts: prompts(&request["input"]["questions"]) },
        tool => Interaction::Permission { tool: tool.into(), input: request["input"].clone() },
    }
}

/// An approval covers one call, so the rules that Claude Code suggests are never applied.
pub fn build_response(line: &Value, decision: Decision) -> Value {
    let input = &line["request"]["input"];
    let decision = match decision {
        Decision::Allowed => json!({ "behavior": "allow" }),
        Decision::Refused(message) => json!({ "behavior": "deny", "message": message }),
        Decision::Answered(answers) => {
            let answers: Map<_, _> = prompts(&input["questions"])
                .into_iter()
                .zip(answers)
                .map(|(prompt, answer)| (prompt.text, answer.into()))
                .collect();
            json!({ "behavior": "allow", "updatedInput": { "questions": input["questions"], "answers": answers } })
        }
    };
    let response = json!({ "subtype": "success", "request_id": line["request_id"], "response": decision });
    json!({ "type": "control_response", "response": response })
}
