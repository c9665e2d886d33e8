//! Converts between Codex's requests for approval or input and the caller's interactions.

use a2a_host_sdk::Interaction;
use a2a_host_sdk::coding::{Decision, prompts};
use a2a_host_sdk::json::Lenient;
use serde_json::{Map, Value, json};

use crate::output::{self, COMMAND_TOOL, PATCH_TOOL};

pub struct PendingRequest {
    pub id: Value,
    params: Value,
    kind: RequestKind,
}

enum RequestKind {
    Tool,
    Mcp,
    Question,
}

impl PendingRequest {
    /// Returns None for a request that a caller cannot answer. `changes` are the file changes of the edit
    /// that the request refers to.
    pub fn parse(
        id: &Value,
        method: &str,
        params: Value,
        changes: Option<&Value>,
    ) -> Option<(Self, Interaction)> {
        let permission = |tool: &str, input| Interaction::Permission { tool: tool.into(), input };
        let meta = &params["_meta"];
        let (kind, interaction) = match method {
            "item/commandExecution/requestApproval" => {
                (RequestKind::Tool, permission(COMMAND_TOOL, output::build_command_input(&params)))
            }
            "item/fileChange/requestApproval" => {
                (RequestKind::Tool, permission(PATCH_TOOL, json!({ "changes": changes? })))
            }
            "mcpServer/elicitation/request" if meta["codex_approval_kind"] == "mcp_tool_call" => {
                let tool = output::qualify_tool_name(&params["serverName"], &meta["tool_name"]);
                (RequestKind::Mcp, permission(&tool, meta["tool_params"].clone()))
            }
            "item/tool/requestUserInput" => {
                (RequestKind::Question, Interaction::Question { prompts: prompts(&params["questions"]) })
            }
            _ => return None,
        };
        Some((Self { id: id.clone(), params, kind }, interaction))
    }

    /// An approval covers one call, so the rules that Codex proposes are never applied.
    pub fn build_result(&self, decision: Decision) -> Value {
        let action = if decision == Decision::Allowed { "accept" } else { "decline" };
        match (&self.kind, decision) {
            (RequestKind::Tool, _) => json!({ "decision": action }),
            (RequestKind::Mcp, _) => json!({ "action": action, "content": {} }),
            (RequestKind::Question, Decision::Answered(answers)) => {
                let ids =
                    self.params["questions"].items().iter().map(|question| question["id"].text().to_owned());
                let answers = answers.into_iter().map(|answer| json!({ "answers": [answer] }));
                json!({ "answers": ids.zip(answers).collect::<Map<_, _>>() })
            }
            (RequestKind::Question, _) => json!({ "answers": {} }),
        }
    }
}
