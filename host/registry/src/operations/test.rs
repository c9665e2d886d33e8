//! Loads the plugin for `plugin test`.

use std::path::Path;

use a2a_host_config::Settings;
use a2a_host_replay::PluginUnderTest;

use crate::error::Error;
use crate::plugin_cache::read_component;
use crate::registry::PluginRegistry;
use crate::transaction::TransactionMode::DryRun;

/// A plugin's name contains neither a dot nor a slash, so an argument that does is a path.
pub fn as_component_path(name_or_path: &str) -> Option<&Path> {
    name_or_path.contains(['.', '/']).then_some(Path::new(name_or_path))
}

impl PluginRegistry {
    pub async fn load_plugin_under_test(
        &self,
        settings: &Settings,
        name_or_path: &str,
    ) -> Result<PluginUnderTest, Error> {
        let label = name_or_path.to_owned();
        self.run_transaction("", settings, DryRun, move |transaction| {
            let to_error = |reason: String| Error::plugin(&label, reason);
            let plugin = match as_component_path(&label) {
                Some(path) => {
                    transaction.state.cache.load_bytes(&label, &read_component(path).map_err(to_error)?)?
                }
                None => transaction.load_plugin(&label)?,
            };
            let entry = transaction.list_entries(&plugin.manifest.name).swap_remove(0);
            let request = transaction.prepare_request(&entry, &plugin).map_err(|error| error.to_string());
            Ok(PluginUnderTest {
                component: plugin.get_component_blocking().map_err(to_error)?.clone(),
                manifest: plugin.manifest.clone(),
                digest: plugin.digest.clone(),
                configuration: request.map(|request| (request.settings.json, request.permissions)),
                limits: entry.settings.limits,
            })
        })
        .await
    }
}
