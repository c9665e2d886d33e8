//! `plugin list`: each plugin's status, and its requested, effective and missing permissions.

use std::fmt;

use a2a_host_config::Settings;
use a2a_host_runtime::permission::{PermissionSet, find_uncovered};
use a2a_host_runtime::text::escape_untrusted;
use serde::Serialize;

use crate::digest::shorten_digest;
use crate::error::Error;
use crate::grant_store::PluginRecord;
use crate::plugin::Plugin;
use crate::registry::PluginRegistry;
use crate::transaction::{RegistryTransaction, TransactionMode::DryRun};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PluginStatus {
    Bundled,
    Ready,
    Waiting,
    #[default]
    Unusable,
}

/// One plugin, or one file that contains none. All its text is safe to print. The field names are those of the
/// JSON output.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PluginSummary {
    pub name: String,
    pub version: String,
    pub description: String,
    pub status: PluginStatus,
    pub file: Option<String>,
    pub digest: Option<String>,
    pub skills: Vec<String>,
    /// The permissions requested under any configuration entry that uses the plugin.
    pub asks: PermissionSet,
    /// The effective permissions.
    pub holds: PermissionSet,
    /// Requested and not granted.
    pub missing: PermissionSet,
    /// What an unapproved upgrade requests beyond the previous version's effective permissions.
    pub new: PermissionSet,
    /// The digest of an earlier version that serves instead of this one.
    pub last_good: Option<String>,
    /// The command that grants `missing`.
    pub grant_command: Option<String>,
    pub problem: Option<String>,
}

/// The union of one version's authorizations over all configuration entries that use the plugin.
#[derive(Default)]
pub(super) struct PermissionTotals {
    pub requested: PermissionSet,
    pub effective: PermissionSet,
    pub missing: PermissionSet,
    pub requires_approval: bool,
    /// If set, the totals cover only the entries before the one that failed.
    pub error: Option<Error>,
}

impl PermissionTotals {
    pub fn into_result(mut self) -> Result<Self, Error> {
        self.error.take().map_or(Ok(self), Err)
    }
}

impl PluginRegistry {
    pub async fn list_plugins(&self, settings: &Settings) -> Result<Vec<PluginSummary>, Error> {
        self.run_transaction("", settings, DryRun, |transaction| {
            let (cache, mut summaries) = (&mut transaction.state.cache, Vec::new());
            for name in cache.list_bundled_names() {
                let plugin =
                    cache.load_preview(name).map(Ok).or_else(|| cache.load_bundled(name)).transpose()?;
                summaries.extend(plugin.map(|plugin| PluginSummary::new(&plugin, PluginStatus::Bundled)));
            }
            summaries.extend(transaction.list_installed_plugins());
            Ok(summaries)
        })
        .await
    }

    /// Unlike [`Self::list_plugins`], it compiles no bundled plugin.
    pub async fn list_installed_plugins(&self, settings: &Settings) -> Result<Vec<PluginSummary>, Error> {
        self.run_transaction("", settings, DryRun, |transaction| Ok(transaction.list_installed_plugins()))
            .await
    }
}

impl RegistryTransaction<'_> {
    pub(super) fn list_installed_plugins(&mut self) -> Vec<PluginSummary> {
        let (mut summaries, mut file_errors) = (Vec::new(), self.file_errors.clone());
        for (name, record) in self.store.plugins.clone() {
            let Some(file) = &record.file else { continue };
            let summarize_error =
                |problem| PluginSummary { name: name.clone(), problem, ..PluginSummary::default() };
            let mut summary = match &record.newest {
                Some(newest) => self
                    .summarize_version(&name, &record, &newest.digest)
                    .unwrap_or_else(|error| summarize_error(Some(error.to_string()))),
                None => summarize_error(file_errors.remove(file)),
            };
            summary.file = Some(escape_untrusted(file));
            if let Some(fallback) =
                record.get_fallback_version().filter(|_| summary.status != PluginStatus::Ready)
            {
                let old = self.summarize_version(&name, &record, &fallback.digest).unwrap_or_default();
                summary.new = find_uncovered(&summary.asks, &old.holds);
                summary.last_good = Some(fallback.digest.clone());
            }
            summaries.push(summary);
        }
        summaries.extend(file_errors.into_iter().map(|(file, problem)| {
            let file = escape_untrusted(&file);
            PluginSummary {
                name: file.clone(),
                file: Some(file),
                problem: Some(problem),
                ..PluginSummary::default()
            }
        }));
        summaries
    }

    pub(super) fn summarize_version(
        &mut self,
        name: &str,
        record: &PluginRecord,
        digest: &str,
    ) -> Result<PluginSummary, Error> {
        let plugin = self.state.cache.load_version(name, record, digest)?;
        let totals = self.sum_permissions(&plugin).into_result()?;
        let status = if totals.requires_approval { PluginStatus::Waiting } else { PluginStatus::Ready };
        Ok(PluginSummary {
            digest: Some(digest.into()),
            grant_command: self.format_grant_command(&plugin, &totals),
            asks: totals.requested,
            holds: totals.effective,
            missing: totals.missing,
            ..PluginSummary::new(&plugin, status)
        })
    }

    pub(super) fn get_status(&mut self, name: &str, record: &PluginRecord, digest: &str) -> PluginStatus {
        self.summarize_version(name, record, digest).map_or(PluginStatus::Unusable, |summary| summary.status)
    }

    pub(super) fn sum_permissions(&mut self, plugin: &Plugin) -> PermissionTotals {
        let mut totals = PermissionTotals::default();
        for entry in self.list_entries(&plugin.manifest.name) {
            let authorization = match self.authorize(&entry, plugin) {
                Ok((_, authorization)) => authorization,
                Err(error) => return PermissionTotals { error: Some(error), ..totals },
            };
            totals.requires_approval |= authorization.requires_approval();
            totals.requested.extend(authorization.requested);
            totals.effective.extend(authorization.effective);
            totals.missing.extend(authorization.missing);
        }
        totals
    }

    /// None if there is nothing to approve or grant, or if the request is unknown.
    pub(super) fn format_grant_command(&self, plugin: &Plugin, totals: &PermissionTotals) -> Option<String> {
        let is_needed = totals.error.is_none() && (totals.requires_approval || !totals.missing.is_empty());
        is_needed.then(|| self.build_grant_command(plugin).format(&totals.missing))
    }
}

impl PluginSummary {
    pub(super) fn new(plugin: &Plugin, status: PluginStatus) -> Self {
        let manifest = &plugin.manifest;
        Self {
            name: manifest.name.clone(),
            version: manifest.version.clone(),
            description: escape_untrusted(&manifest.description),
            status,
            skills: manifest.skills.iter().map(|skill| skill.id.clone()).collect(),
            ..Self::default()
        }
    }
}

fn join_words<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

impl fmt::Display for PluginSummary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            PluginStatus::Bundled => "bundled",
            PluginStatus::Ready => "ready",
            PluginStatus::Waiting => "waiting for a grant",
            PluginStatus::Unusable => "unusable",
        };
        write!(formatter, "{} ({status})", format!("{} {}", self.name, self.version).trim_end())?;
        let fallback =
            self.last_good.iter().map(|digest| format!("the last good version, {}", shorten_digest(digest)));
        let rows = [
            ("about", self.description.clone()),
            ("file", join_words(&self.file)),
            ("digest", join_words(self.digest.as_deref().map(shorten_digest))),
            ("skills", join_words(&self.skills)),
            ("asks", join_words(&self.asks)),
            ("holds", join_words(&self.holds)),
            ("new", join_words(&self.new)),
            ("problem", join_words(&self.problem)),
            ("serving", join_words(fallback)),
            ("to grant", join_words(&self.grant_command)),
        ];
        let mut rows = rows.iter().filter(|(_, value)| !value.is_empty());
        rows.try_for_each(|(label, value)| write!(formatter, "\n  {label:<9} {value}"))
    }
}
