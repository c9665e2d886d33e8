//! The conversation's Codex thread, which persists across turns and processes.

use std::hash::{DefaultHasher, Hash, Hasher};

use a2a_host_sdk::coding::{Launch, instructions};
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::prompt::Input;
use a2a_host_sdk::rpc::Rpc;
use a2a_host_sdk::{Result, Turn};
use serde_json::{Value, json};

use crate::launch;
use crate::settings::Settings;

#[derive(Default)]
pub struct Thread {
    pub id: String,
    pub model: String,
    pub total_tokens: u64,
    /// The id of the request that opens the thread, until its response has been read.
    open_request_id: Option<u64>,
    /// A hash of the current instructions.
    instructions_hash: String,
    /// Set when the instructions have changed, because a resumed thread keeps its original instructions.
    new_instructions: Option<String>,
}

impl Thread {
    pub fn open(rpc: &mut Rpc, launch: &Launch<Settings>) -> Result<Self> {
        // Codex does not read AGENTS.md in an untrusted directory.
        let instruction_text =
            instructions(launch.settings.developer_instructions.as_deref(), &launch.environment.memory, &[]);
        let mut hasher = DefaultHasher::new();
        instruction_text.hash(&mut hasher);
        let mut thread = Self { instructions_hash: format!("{:x}", hasher.finish()), ..Self::default() };
        let mut params = launch::build_thread_params(launch)?;
        params["developerInstructions"] = json!(instruction_text);
        thread.open_request_id = Some(match launch.session.and_then(|state| state.split_once(' ')) {
            Some((id, saved_hash)) => {
                thread.new_instructions = (saved_hash != thread.instructions_hash)
                    .then(|| instruction_text.unwrap_or("None.".into()));
                params["threadId"] = id.into();
                params["excludeTurns"] = true.into();
                rpc.request("thread/resume", params)
            }
            None => rpc.request("thread/start", params),
        });
        Ok(thread)
    }

    pub fn encode_state(&self) -> String {
        format!("{} {}", self.id, self.instructions_hash)
    }

    /// Returns the turn's id.
    pub fn start_turn(&mut self, rpc: &mut Rpc, turn: &Turn, inputs: Vec<Input>) -> Result<String> {
        if let Some(request_id) = self.open_request_id.take() {
            let opened = rpc.response(turn, request_id)?;
            self.id = opened["thread"]["id"].text().into();
            self.model = opened["model"].text().into();
        }
        let mut params = json!({
            "threadId": self.id,
            "input": inputs.into_iter().map(build_user_input).collect::<Value>(),
            // Codex's sandbox cannot start inside the host's sandbox.
            "sandboxPolicy": { "type": "externalSandbox", "networkAccess": "restricted" },
        });
        if let Some(instruction_text) = self.new_instructions.take() {
            let value =
                format!("These instructions replace the operator's earlier ones.\n\n{instruction_text}");
            params["additionalContext"] =
                json!({ "instructions": { "kind": "application", "value": value } });
        }
        Ok(rpc.call(turn, "turn/start", params)?["turn"]["id"].text().into())
    }
}

pub fn build_user_input(input: Input) -> Value {
    match input {
        Input::Text(text) => json!({ "type": "text", "text": text }),
        Input::Image(media) | Input::Pdf(media) => json!({ "type": "image", "url": media.url() }),
    }
}
