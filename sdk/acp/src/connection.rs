use a2a_host_sdk::coding::failure;
use a2a_host_sdk::http::provider_message;
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::rpc::Rpc;
use a2a_host_sdk::{Error, ErrorKind};

use crate::options::Habits;
use crate::usage::UsageTracker;

const AUTH_REQUIRED: i64 = -32000;

/// The state of one agent process that all of its prompts share.
pub struct Connection {
    pub rpc: Rpc,
    /// The program's name, for error messages.
    pub name: String,
    pub habits: Habits,
    pub usage: UsageTracker,
}

impl Connection {
    /// Classifies a JSON-RPC error. Some agents use the model's HTTP status as the code, and the model's
    /// response body as the message.
    pub fn classify_error(&self, error: Error) -> Error {
        let Some(object) = &error.details else { return error };
        let message = object["message"].text();
        let cause =
            serde_json::from_str(message).map_or_else(|_| message.into(), |body| provider_message(&body));
        let status = object["code"].as_u64().filter(|code| (400..600).contains(code));
        let mut classified = failure(&self.name, status, &cause);
        if object["code"] == AUTH_REQUIRED {
            classified.kind = ErrorKind::Auth;
        }
        Error { details: error.details, ..classified }
    }
}
