//! The JSON documents that `plugin.wit` refers to, shared by the host and the SDK.
//!
//! Readers ignore unknown fields, so a document can grow without breaking built plugins.

mod environment;
mod interaction;
mod manifest;
mod mcp;
mod memory;
mod needs;
mod preview;
mod provider;
mod query;
pub mod tool_call;
mod trace;
mod turn;

pub use environment::{Environment, SpawnOptions};
pub use interaction::{Interaction, Prompt};
pub use manifest::{Lifetime, Manifest, Skill};
pub use mcp::{McpServer, McpTransport};
pub use memory::{Memory, MemorySkill};
pub use needs::{Access, FolderNeed, Needs, ProgramNeed, SecretNeed};
pub use preview::Preview;
pub use provider::{CostBound, Provider, RateLimit, Report};
pub use query::{
    BreakerState, BudgetStatus, Estimate, LastFailure, LogEntry, LogFilter, Offering, ProviderStatus, Query,
    Quota, Range, Spend, Total,
};
pub use trace::{ChangeKind, FileChange, Todo, Trace};
pub use turn::{DelegateFailure, Delegated, Overrides, Resumed, TurnInfo};
