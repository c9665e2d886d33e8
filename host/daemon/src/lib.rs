//! The long-running process behind `a2a-host serve`: wiring, reload, file watching and the data directory.

mod agent_ids;
mod agent_manager;
mod data_dir;
mod file_watcher;
mod host_record;
mod lifecycle;
mod plugin_admin;

pub use agent_ids::AgentIdTable;
pub use agent_manager::protect_config_files;
pub use data_dir::DataDir;
pub use host_record::{AgentRecord, HostRecord, KeySource};
pub use lifecycle::{Daemon, DaemonBuilder, DaemonOptions};
