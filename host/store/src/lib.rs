//! Task, usage and cluster storage, implemented in memory, on SQLite and on PostgreSQL.
//!
//! A store contains each task's event log, and indexes over the logs. It does not validate state transitions,
//! because the engine is the only writer of a task.

mod cluster_store;
mod error;
mod location;
mod memory;
mod postgres;
mod pruner;
mod query;
mod records;
mod retention;
mod sqlite;
mod task_store;
pub mod usage_store;

pub use cluster_store::{ClusterStore, CommandId, LeaseResult, Notification, RecoveryWork};
pub use error::{Result, StoreError};
pub use location::{create_backup, inspect, is_shared, open, open_shared, resolve_local_url};
pub use memory::MemoryStore;
pub use query::{ListCursor, StateCounts, StoredPage, TaskQuery};
pub use records::{
    ConversationKey, FencingToken, IdempotencyKey, IdempotencyRecord, LoadResult, LoadedTurns,
    MAX_INLINE_BYTES, PluginState, StoredTask, TaskWrite, Webhook,
};
pub use retention::Retention;
pub use task_store::TaskStore;
