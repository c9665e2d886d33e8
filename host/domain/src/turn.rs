use std::sync::Arc;

use a2a_host_contract::{Delegated, Interaction, Overrides, Trace, TurnInfo};
use async_trait::async_trait;

use crate::approvals::Approvals;
use crate::routing::RoutingApi;
use crate::turn_error::TurnError;
use crate::{Json, Message, Part, TraceContext};

/// The calls that a plugin makes to the host while it handles one message.
#[async_trait]
pub trait Turn: Send + Sync {
    fn message(&self) -> Arc<Message>;
    /// The `metadata` field is `None` if [`Turn::request_metadata`] returns the metadata.
    fn info(&self) -> TurnInfo;
    /// Returns unparsed JSON, because a parsed tree can take 80 times the memory.
    fn request_metadata(&self) -> Option<Json> {
        None
    }
    async fn get_history(&self, scope: HistoryScope, limit: usize) -> Result<Vec<Arc<Message>>, TurnError>;
    async fn load_state(&self) -> Result<Option<String>, TurnError>;
    fn save_state(&self, state: String) -> Result<(), TurnError>;

    fn append_text(&self, delta: &str) -> Result<(), TurnError>;
    fn append_artifact(&self, name: &str, parts: Vec<Part>, last: bool) -> Result<(), TurnError>;
    fn report_progress(&self, text: &str) -> Result<(), TurnError>;
    fn emit_trace(&self, trace: Trace) -> Result<(), TurnError>;
    fn set_final_message(&self, parts: Vec<Part>, metadata: Option<Json>) -> Result<(), TurnError>;
    fn send_reply(&self, parts: Vec<Part>) -> Result<(), TurnError>;
    fn record_usage(&self, usage: Usage);
    /// Reports progress that the task's final status repeats, for callers who do not stream.
    fn report_warning(&self, message: &str) -> Result<(), TurnError> {
        self.report_progress(message)
    }
    /// Reports that the conversation's processes exceeded `limit`, a key of the backend's `limits`.
    fn report_exceeded_limit(&self, _limit: &str, message: &str) -> Result<(), TurnError> {
        self.report_progress(message)
    }

    async fn request_input(&self, interaction: Interaction) -> Result<Box<dyn PendingInput>, TurnError>;
    /// `None` if no caller can be asked for approval.
    fn get_approvals(&self) -> Option<&dyn Approvals> {
        None
    }
    /// Declares that the plugin waits on [`Turn::wait_for_cancel`], so cancellation gives it a grace period.
    fn enable_graceful_cancel(&self);
    async fn wait_for_cancel(&self);

    /// Runs a nested turn on `backend`. The plugin runtime must have checked the grant.
    async fn delegate(&self, backend: &str, overrides: Overrides) -> Result<Delegated, TurnError>;
    /// `None` if the plugin runs outside an agent.
    fn routing_api(&self) -> Option<&dyn RoutingApi> {
        None
    }
    /// The context to propagate in the plugin's outbound requests, if the turn is traced.
    fn trace_context(&self) -> Option<TraceContext> {
        None
    }
}

/// An unanswered input request. Dropping the value withdraws the request.
#[async_trait]
pub trait PendingInput: Send + Sync {
    async fn wait_for_response(&self);
    fn get_response(&self) -> Option<Result<InputResponse, TurnError>>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct InputResponse {
    pub accepted: bool,
    pub message: Arc<Message>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HistoryScope {
    All,
    Unseen,
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    pub model: String,
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub reasoning: u64,
    pub cost_usd: Option<f64>,
}
