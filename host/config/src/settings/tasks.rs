//! How tasks and conversations run. Times are in milliseconds.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) const DAY_MS: u64 = 86_400_000;

/// Limits for each caller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct CallerLimits {
    pub requests_per_second: u32,
    /// Queued and working tasks. Paused ones do not count.
    pub running_tasks: usize,
    /// A caller with this many tasks that wait for an answer cannot start another.
    pub paused_tasks: usize,
    pub open_streams: usize,
}

impl Default for CallerLimits {
    fn default() -> Self {
        Self { requests_per_second: 500_000, running_tasks: 1024, paused_tasks: 20_000, open_streams: 16_384 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct TaskSettings {
    /// Makes sends idempotent: a message with the same id and content returns the first task.
    pub safe_retries: bool,
    /// If false, the answer is buffered until the task ends or pauses.
    pub stream_answer: bool,
}

impl Default for TaskSettings {
    fn default() -> Self {
        Self { safe_retries: true, stream_answer: true }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SessionSettings {
    /// If false, each task gets a new instance, without the conversation's history.
    pub reuse_by_context: bool,
    /// The maximum interval between eviction scans for idle instances. 0 lets the host choose.
    pub cleanup_interval: u64,
    /// How long an instance is kept while idle or paused. The conversation outlives it.
    pub idle_ttl: u64,
    /// The maximum number of idle instances cached for conversations. The least recently used is evicted first.
    pub max_warm: usize,
    /// The maximum number of instances that run programs, whether busy, idle or prewarmed. Further tasks are queued.
    pub max_processes: usize,
    /// Whether an instance is prewarmed for the next new conversation.
    pub spare: bool,
    /// How long a conversation's private home is kept after its last use.
    pub keep_ms: u64,
}

impl Default for SessionSettings {
    fn default() -> Self {
        Self {
            reuse_by_context: true,
            cleanup_interval: 0,
            idle_ttl: 900_000,
            max_warm: 16,
            max_processes: 20,
            spare: true,
            keep_ms: 30 * DAY_MS,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Timeouts {
    /// The timeout of a task, excluding pauses, unless its backend sets `limits.wallMs`. 0 is unlimited.
    pub prompt: u64,
    /// The timeout of a skill plugin's task, excluding the turns that it delegates.
    pub skill: u64,
    /// How long running tasks may take to finish during a graceful shutdown.
    pub shutdown: u64,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { prompt: 600_000, skill: 300_000, shutdown: 20_000 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ContextSettings {
    /// Where `/context/build` saves its description of the workspace.
    pub file: PathBuf,
    pub prompt: Option<String>,
    /// The tools that are approved during a context build, which has no caller to ask.
    pub allow: Vec<String>,
}

impl Default for ContextSettings {
    fn default() -> Self {
        Self { file: "context.md".into(), prompt: None, allow: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PushSettings {
    /// Private or loopback targets that webhooks may reach: host names, addresses or CIDR ranges.
    pub allow: Vec<String>,
    /// The timeout of one delivery attempt.
    pub timeout_ms: u64,
    /// The delay before the first retry. It doubles each time, up to five minutes, minus a jitter of 0 to 50%.
    pub retry_ms: u64,
    /// A webhook is abandoned after this many consecutive failed attempts.
    pub attempts: u32,
    /// The maximum number of one caller's webhooks with pending notifications.
    pub max_pending: usize,
}

impl Default for PushSettings {
    fn default() -> Self {
        Self { allow: Vec::new(), timeout_ms: 15_000, retry_ms: 500, attempts: 1000, max_pending: 100_000 }
    }
}
