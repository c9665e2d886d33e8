//! Tasks, conversations, pauses, webhooks and restarts, through the built binary.

mod approvals;
mod conversations;
mod disk_full;
mod fairness;
mod history_order;
mod idempotency;
mod isolation;
mod memory;
mod metadata;
mod pauses;
mod restarts;
mod tasks;
mod webhook_backlog;
mod webhooks;

const TASK_NOT_FOUND: i64 = -32001;
const UNSUPPORTED_OPERATION: i64 = -32004;
const INVALID_PARAMS: i64 = -32602;
