//! The plugins of a running agent, with their effective permissions and recent denials.

use std::collections::HashMap;

use a2a_host_config::Settings;
use a2a_host_runtime::Denial;
use serde::Serialize;

use super::{PluginStatus, PluginSummary};
use crate::error::Error;
use crate::plugin::PluginOrigin;
use crate::registry::PluginRegistry;
use crate::transaction::{RegistryTransaction, TransactionMode::DryRun};

#[derive(Serialize)]
pub struct PluginOverview {
    #[serde(flatten)]
    summary: PluginSummary,
    /// The keys of the entries that run the plugin, such as `backends.main`.
    #[serde(rename = "serves")]
    entry_keys: Vec<String>,
    denials: Vec<Denial>,
}

impl PluginRegistry {
    /// Covers the installed plugins, and the bundled ones that `agent` uses. Listing another would compile it.
    pub async fn get_overview(&self, agent: &str, settings: &Settings) -> Result<Vec<PluginOverview>, Error> {
        self.run_transaction(agent, settings, DryRun, |transaction| Ok(build_overviews(transaction))).await
    }
}

fn build_overviews(transaction: &mut RegistryTransaction<'_>) -> Vec<PluginOverview> {
    let to_overview = |summary| PluginOverview { summary, entry_keys: Vec::new(), denials: Vec::new() };
    let mut overviews: Vec<_> = transaction.list_installed_plugins().into_iter().map(to_overview).collect();
    let mut indices = HashMap::new();
    for (index, overview) in overviews.iter().enumerate() {
        indices.entry(overview.summary.name.clone()).or_insert(index);
    }
    let backends = transaction.state.active_backends.get(transaction.agent).into_iter().flatten();
    let mut backends: Vec<_> =
        backends.filter_map(|(key, backend)| Some((key, backend.upgrade()?))).collect();
    backends.sort_by_key(|(key, _)| *key);
    for (key, backend) in backends {
        let index = *indices.entry(backend.plugin.manifest.name.clone()).or_insert_with(|| {
            let status = match backend.plugin.origin {
                PluginOrigin::Bundled => PluginStatus::Bundled,
                PluginOrigin::ThirdParty => PluginStatus::Ready,
            };
            overviews.push(to_overview(PluginSummary::new(&backend.plugin, status)));
            overviews.len() - 1
        });
        let overview = &mut overviews[index];
        overview.summary.holds.extend(backend.config.permissions.iter().cloned());
        overview.entry_keys.push(key.clone());
        overview.denials.extend(backend.list_recent_denials());
    }
    overviews
}
