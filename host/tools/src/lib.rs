//! What a coding agent receives besides its prompt: MCP servers, memory files, and other agents as MCP tools.
//!
//! A [`ToolConfig`] belongs to one backend, and creates the [`InstanceTools`] of each of its instances.

mod compat;
mod config;
mod health;
mod instance;
mod mcp_proxy;
mod memory;
mod probe;
mod subagents;

pub use config::{ToolConfig, list_unused_settings};
pub use instance::InstanceTools;
pub use memory::{ConfigProblem, PathPolicy, read_repository_instructions};
pub use probe::{ProbeError, ProbeErrorKind};
pub use subagents::SubAgents;
