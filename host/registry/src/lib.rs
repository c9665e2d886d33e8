//! Discovers a2a-host plugins, resolves their permissions, and builds backends from them.
//!
//! A plugin is either bundled in the binary, or installed as a file in the plugin directory. Each of the
//! `operations` runs in a `transaction`, which first `scan`s that directory. `permissions` intersects what a plugin
//! requests with what the operator grants, `resolve` turns the result into secrets, programs and directories, and
//! a `backend` starts instances with them.

mod backend;
mod config_entry;
mod data_directory;
mod digest;
mod error;
mod grant_store;
mod input_schema;
mod manifest;
mod operations;
mod permissions;
mod plugin;
mod plugin_cache;
mod query_cache;
mod registry;
mod resolve;
mod scan;
mod schema_error;
mod settings;
mod transaction;

pub use a2a_host_replay::{Case, PluginUnderTest};
pub use a2a_host_runtime::permission::{Permission, PermissionSet};
pub use digest::{SHORT_DIGEST_LENGTH, compute_sha256};
pub use error::Error;
pub use manifest::validate_plugin_name;
pub use operations::{
    DependencyReport, GrantResult, LoadedBackends, PluginInspection, PluginOverview, PluginStatus,
    PluginSummary, UpgradeDiff, as_component_path,
};
pub use plugin_cache::{BundledPlugin, MAX_COMPONENT_BYTES, PluginBundle, read_component};
pub use query_cache::wait_for_query_retry;
pub use registry::PluginRegistry;
pub use resolve::get_programs_directory;
