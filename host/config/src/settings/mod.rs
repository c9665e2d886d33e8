//! The typed settings of one agent.
//!
//! Doc comments on these types and their fields are the descriptions in the JSON Schema.

mod backend;
mod card;
mod events;
mod interactions;
mod otel;
mod provider;
mod server;
mod tasks;
mod tools;
mod validate;
mod workspace;

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::backend::{BackendSettings, ChildSettings, Confinement, DirectoryGrants, Grants, PluginLimits};
pub use self::card::{CardExtension, CardProvider, CardSettings, CardSkill, ExtendedCard, SigningSettings};
pub use self::events::{EventSettings, EventTransport};
pub use self::interactions::{AnswerRule, AutoAnswer, InteractionMode, InteractionSettings, OnTimeout};
pub use self::otel::{
    InboundTracePolicy, OtelExporter, OtelPlatform, OtelSettings, OtlpProtocol, PropagationSettings,
    SpanNaming, TraceCarrier,
};
pub use self::provider::{BreakerSettings, Budget, Budgets, Period, Prices, ProviderQuota, ProviderSettings};
pub use self::server::{AuthSettings, JwtSettings, Scheme, ServerSettings, TlsSettings};
pub use self::tasks::{CallerLimits, ContextSettings, PushSettings, SessionSettings, TaskSettings, Timeouts};
pub use self::tools::{
    McpSettings, MemorySettings, ResponseMode, SUB_AGENT_SERVER, SubAgent, SubAgentOptions, SubAgentSettings,
};
pub(crate) use self::validate::validate_settings;
pub use self::workspace::{PackageCache, WorkspaceMode, WorkspaceSettings};
use crate::key_path::KeySourceMap;

/// The settings of one agent. `server`, `store` and `logging` are process-wide, so all agents must agree on them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Settings {
    /// The agent's name in routes. The file's stem by default.
    pub name: Option<String>,
    /// False refuses every A2A call.
    pub a2a_enabled: Option<bool>,
    pub agent_card: CardSettings,
    pub server: ServerSettings,
    pub store: StoreSettings,
    pub logging: LoggingSettings,
    pub auth: AuthSettings,
    pub limits: CallerLimits,
    pub budgets: Budgets,
    pub tasks: TaskSettings,
    pub session: SessionSettings,
    pub workspace: WorkspaceSettings,
    pub timeouts: Timeouts,
    pub interactions: InteractionSettings,
    pub events: EventSettings,
    pub otel: OtelSettings,
    pub context: ContextSettings,
    pub push: PushSettings,
    pub children: ChildSettings,
    pub mcp: BTreeMap<String, McpSettings>,
    pub memory: MemorySettings,
    pub sub_agents: SubAgentSettings,
    /// The backend that answers when a message names no skill: a key of `backends`, or a plugin's name.
    pub backend: Option<String>,
    pub backends: BTreeMap<String, BackendSettings>,
    /// Keyed by plugin.
    pub skills: BTreeMap<String, BackendSettings>,
    /// The file that these settings came from. Relative paths start at its directory.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// For errors, which name a key as the operator wrote it.
    #[serde(skip)]
    pub key_sources: KeySourceMap,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct StoreSettings {
    /// `memory`, `sqlite:PATH` or `postgres://...`. The default is SQLite in the data directory.
    pub url: Option<String>,
    /// Above this size, the memory store evicts its oldest finished tasks.
    pub memory_mb: usize,
    /// How long a PostgreSQL replica may miss heartbeats before other replicas take over its conversations.
    pub lease_ms: u64,
    pub retention: RetentionSettings,
}

/// When finished tasks are deleted. 0 disables a rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RetentionSettings {
    pub days: f64,
    /// Above this size, the oldest tasks are deleted regardless of their age.
    pub max_mb: u64,
}

impl Default for RetentionSettings {
    fn default() -> Self {
        Self { days: 90.0, max_mb: 10_240 }
    }
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self { url: None, memory_mb: 512, lease_ms: 10_000, retention: RetentionSettings::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct LoggingSettings {
    pub level: String,
    pub format: LogFormat,
}

impl Default for LoggingSettings {
    fn default() -> Self {
        Self { level: "info".into(), format: LogFormat::Text }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum LogFormat {
    Text,
    Json,
}
