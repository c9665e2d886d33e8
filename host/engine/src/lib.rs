//! The operations, tasks, conversations and event log of one agent.
//!
//! A message passes through these modules in order, and each imports only later ones:
//!
//! - `operations` has [`Engine`], which composes the components, and its public operations.
//! - `coordinator` executes a command locally, or through `cluster` on the replica that holds the lease.
//! - `commands` applies a send, a cancel or a webhook change to a task, using `idempotency` and `validate`.
//! - `scheduler` takes a task through its queues, pauses and recovery, while `persist` stores its events.
//! - `turn` runs a plugin once, within its timeouts and budgets, and implements the plugin's calls.
//! - `instances` reserves, caches, prewarms and evicts plugin instances. `patches` collects their changes.
//! - `trace` emits trace events, `webhooks` delivers push notifications, and `subscription` reads a stream.
//! - `task_table` finds a task in memory or loads it from the store.
//! - `agent` has the store, the settings and the backends. `observability` has metrics and spans.
//! - `task` is the state of one task, and depends on no component.
//!
//! `in_flight` limits the bytes that requests and responses hold in memory.

mod agent;
mod call_chain;
mod cluster;
mod commands;
mod compat;
mod coordinator;
mod error;
mod idempotency;
pub mod in_flight;
mod instances;
mod observability;
mod operations;
mod patches;
mod persist;
mod scheduler;
mod subscription;
mod sync;
mod task;
mod task_table;
mod trace;
mod turn;
mod validate;
mod webhooks;

pub use a2a_host_usage::{BackendMetrics, BackendsOverview, Histogram};
pub use agent::AgentSnapshot;
pub use call_chain::build_call_chain_metadata;
pub use error::StartError;
pub use observability::MetricsSnapshot;
pub use operations::{Engine, EngineDependencies, TaskCounts, TaskDetails, TaskFilter};
pub use subscription::{Interruption, Subscription};
pub use validate::get_requested_skill;
pub use webhooks::{PushBody, PushEncoder};
