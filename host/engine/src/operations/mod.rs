//! [`Engine`] and its public operations, each written once for every protocol binding.
//!
//! An operation finds its task through the coordinator, which checks that the caller owns the task.

mod admin;
mod engine;
mod page;
mod push_configs;
mod send;
mod tasks;

use a2a_host_domain::Caller;

pub use self::admin::{TaskCounts, TaskDetails, TaskFilter};
pub use self::engine::{Engine, EngineDependencies};
use crate::in_flight;
use crate::task::LiveTask;

/// Runs `copy`, which copies the task's content, within `reader`'s share of `server.maxInFlightMb`.
async fn read_task<T>(reader: &Caller, task: &LiveTask, copy: impl FnOnce(&LiveTask) -> T) -> T {
    let byte_count = task.size();
    in_flight::reserve_response(&reader.name, byte_count).await;
    in_flight::run_cpu_bound(byte_count, || copy(task))
}
