//! Compatibility with a2a-wrapper: its configuration files, `interactions`, sideband events and /context.

mod context;
mod events;
mod files;
mod interactions;

use a2a_host_test_support::Value;

/// The data of each trace artifact whose name starts with `prefix`.
fn list_traces(task: &Value, prefix: &str) -> Vec<Value> {
    let artifacts = task["artifacts"].as_array().into_iter().flatten();
    let named = artifacts.filter(|artifact| artifact["name"].as_str().unwrap().starts_with(prefix));
    named.map(|artifact| artifact["parts"][0]["data"].clone()).collect()
}
