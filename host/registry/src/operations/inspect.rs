//! `plugin inspect`, and the review that precedes `plugin install`.

use std::collections::BTreeMap;

use a2a_host_config::Settings;
use a2a_host_contract::Manifest;
use a2a_host_runtime::permission::{PermissionSet, find_uncovered};
use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json};

use super::PluginStatus;
use crate::error::Error;
use crate::grant_store::{PluginRecord, PluginVersion};
use crate::plugin::{Plugin, PluginOrigin};
use crate::registry::PluginRegistry;
use crate::transaction::{RegistryTransaction, TransactionMode::DryRun};

/// What an operator should know about one version of a plugin. `manifest` is untrusted text. The field names are
/// those of the JSON output.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PluginInspection {
    pub manifest: Manifest,
    /// None for a bundled plugin.
    pub digest: Option<String>,
    /// The requested permissions.
    pub asks: PermissionSet,
    /// The effective permissions.
    pub holds: PermissionSet,
    /// Whether the plugin cannot run until an operator approves it.
    pub waits: bool,
    pub grant_command: Option<String>,
    /// Why the requested permissions are unknown.
    pub problem: Option<String>,
    pub upgrade: Option<UpgradeDiff>,
}

/// How a version differs from the one that it replaces.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeDiff {
    pub from_version: String,
    pub from_digest: String,
    pub new_rights: PermissionSet,
    pub dropped_rights: PermissionSet,
    /// The changes to the skills, settings and lifetime.
    pub changes: Vec<String>,
    /// The old version's grants, if the old version is approved and the new one requests nothing more.
    pub inherits: Option<PermissionSet>,
}

impl PluginRegistry {
    /// Inspects a bundled or installed plugin.
    pub async fn inspect_plugin(&self, settings: &Settings, name: &str) -> Result<PluginInspection, Error> {
        let name = name.to_owned();
        self.run_transaction("", settings, DryRun, move |transaction| {
            let plugin = transaction.load_plugin(&name)?;
            Ok(transaction.inspect_plugin(&plugin))
        })
        .await
    }

    /// Inspects a component that need not be installed. `label` names it in errors.
    pub async fn inspect_component(
        &self,
        settings: &Settings,
        label: &str,
        wasm: Bytes,
    ) -> Result<PluginInspection, Error> {
        let label = label.to_owned();
        self.run_transaction("", settings, DryRun, move |transaction| {
            let plugin = transaction.state.cache.load_bytes(&label, &wasm)?;
            Ok(transaction.inspect_plugin(&plugin))
        })
        .await
    }
}

impl RegistryTransaction<'_> {
    pub(super) fn inspect_plugin(&mut self, plugin: &Plugin) -> PluginInspection {
        let name = &plugin.manifest.name;
        // The plugin gets a temporary record, because a `grants` block applies only to an installed plugin.
        let original_store = self.store.clone();
        let record = self.store.plugins.entry(name.clone()).or_default().clone();
        let mut inspection = self.inspect_permissions(plugin);
        let old = self.find_current_version(name, &record).filter(|old| old.digest != plugin.digest);
        let old = old.and_then(|old| self.state.cache.load_version(name, &record, &old.digest).ok());
        inspection.upgrade =
            old.map(|old| UpgradeDiff::new(&self.inspect_permissions(&old), &inspection, &record));
        self.store = original_store;
        inspection
    }

    fn inspect_permissions(&mut self, plugin: &Plugin) -> PluginInspection {
        let (totals, is_bundled) = (self.sum_permissions(plugin), plugin.origin == PluginOrigin::Bundled);
        PluginInspection {
            manifest: plugin.manifest.clone(),
            digest: (!is_bundled).then(|| plugin.digest.clone()),
            waits: totals.requires_approval,
            grant_command: self.format_grant_command(plugin, &totals),
            holds: if is_bundled { totals.requested.clone() } else { totals.effective },
            asks: totals.requested,
            problem: totals.error.map(|error| error.to_string()),
            upgrade: None,
        }
    }

    /// The version that serves, or else the one that is waiting for approval.
    pub(super) fn find_current_version(
        &mut self,
        name: &str,
        record: &PluginRecord,
    ) -> Option<PluginVersion> {
        let is_ready =
            |version: &&PluginVersion| self.get_status(name, record, &version.digest) == PluginStatus::Ready;
        record.list_candidate_versions().find(is_ready).or(record.list_candidate_versions().last()).cloned()
    }
}

impl UpgradeDiff {
    fn new(old: &PluginInspection, new: &PluginInspection, record: &PluginRecord) -> Self {
        let (from_digest, new_rights) =
            (old.digest.clone().unwrap_or_default(), find_uncovered(&new.asks, &old.asks));
        let is_request_known = new.problem.is_none();
        Self {
            from_version: old.manifest.version.clone(),
            inherits: record
                .approvals
                .get(&from_digest)
                .filter(|_| is_request_known && new_rights.is_empty())
                .cloned(),
            dropped_rights: if is_request_known {
                find_uncovered(&old.asks, &new.asks)
            } else {
                PermissionSet::new()
            },
            changes: diff_manifests(&old.manifest, &new.manifest),
            from_digest,
            new_rights,
        }
    }
}

fn diff_manifests(old: &Manifest, new: &Manifest) -> Vec<String> {
    let list_items = |manifest: &Manifest| -> BTreeMap<String, Value> {
        let settings = manifest.settings.iter().filter_map(|schema| schema["properties"].as_object());
        (settings.flatten().map(|(name, schema)| (format!("the setting {name}"), schema.clone())))
            .chain(manifest.skills.iter().map(|skill| (format!("the skill {}", skill.id), json!(skill))))
            .chain([("its lifetime".into(), json!(manifest.lifetime))])
            .collect()
    };
    let (old, new) = (list_items(old), list_items(new));
    let added_or_changed = new.iter().filter_map(|(item, value)| match old.get(item) {
        None => Some(format!("adds {item}")),
        Some(old_value) => (old_value != value).then(|| format!("changes {item}")),
    });
    let removed = old.keys().filter(|item| !new.contains_key(*item)).map(|item| format!("removes {item}"));
    added_or_changed.chain(removed).collect()
}

#[cfg(test)]
mod tests {
    use a2a_host_contract::{Lifetime, Skill};

    use super::*;

    #[test]
    fn manifest_diff_lists_added_changed_and_removed_items() {
        let build_manifest = |skill: &str, properties: Value, lifetime| Manifest {
            skills: vec![Skill { id: skill.into(), ..Skill::default() }],
            settings: Some(json!({ "properties": properties })),
            lifetime,
            ..Manifest::default()
        };
        let old = build_manifest("today", json!({"city": {}, "key": {"writeOnly": true}}), Lifetime::Task);
        let new = build_manifest("week", json!({"city": {}, "key": {}}), Lifetime::Caller);
        assert!(diff_manifests(&old, &old).is_empty());
        let expected = [
            "changes its lifetime",
            "changes the setting key",
            "adds the skill week",
            "removes the skill today",
        ];
        assert_eq!(diff_manifests(&old, &new), expected);
    }
}
