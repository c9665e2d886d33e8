//! `plugin install` and `plugin rollback`.

use a2a_host_config::Settings;
use a2a_host_runtime::permission::PermissionSet;
use bytes::Bytes;

use super::{PluginInspection, PluginStatus};
use crate::data_directory::write_atomically;
use crate::digest::shorten_digest;
use crate::error::Error;
use crate::grant_store::PreviousVersion;
use crate::plugin::Plugin;
use crate::registry::PluginRegistry;
use crate::scan::claim_names;
use crate::transaction::{RegistryTransaction, TransactionMode::Commit};

impl PluginRegistry {
    /// Installs `wasm` if it still matches the `reviewed` inspection, and returns the new inspection. An error
    /// changes nothing.
    pub async fn install_plugin(
        &self,
        settings: &Settings,
        wasm: Bytes,
        reviewed: PluginInspection,
        grant_all: bool,
    ) -> Result<PluginInspection, Error> {
        self.run_transaction("", settings, Commit, move |transaction| {
            let name = &reviewed.manifest.name;
            let plugin = transaction.state.cache.load_bytes(name, &wasm)?;
            if transaction.inspect_plugin(&plugin) != reviewed {
                return Err(Error::plugin(
                    name,
                    "it was changed or granted meanwhile; run the command again",
                ));
            }
            if let Some(problem) = reviewed.problem.as_ref().filter(|_| grant_all) {
                return Err(Error::plugin(name, format!("it is not known what to grant: {problem}")));
            }
            let inherited = reviewed.upgrade.as_ref().and_then(|upgrade| upgrade.inherits.clone());
            transaction.replace_plugin(&plugin, &wasm, inherited, grant_all)?;
            Ok(PluginInspection { upgrade: reviewed.upgrade.clone(), ..transaction.inspect_plugin(&plugin) })
        })
        .await
    }

    /// Restores the previous version, with the grants that it had.
    pub async fn roll_back_plugin(&self, settings: &Settings, name: &str) -> Result<PluginInspection, Error> {
        let name = name.to_owned();
        self.run_transaction("", settings, Commit, move |transaction| {
            let record = transaction.get_installed_record(&name)?;
            let version = record
                .get_rollback_version()
                .ok_or_else(|| Error::plugin(&name, "no earlier version is kept"))?;
            let wasm = transaction.state.cache.read_wasm(&name, &record, &version.digest)?;
            let plugin = transaction.state.cache.load_bytes(&name, &wasm)?;
            transaction.replace_plugin(&plugin, &wasm, None, false)?;
            Ok(transaction.inspect_plugin(&plugin))
        })
        .await
    }
}

impl RegistryTransaction<'_> {
    /// The file is written last and atomically. A running host locks the grant store before it scans, so it sees
    /// the file and its grants together.
    fn replace_plugin(
        &mut self,
        plugin: &Plugin,
        wasm: &[u8],
        inherited: Option<PermissionSet>,
        grant_all: bool,
    ) -> Result<(), Error> {
        let (name, digest) = (&plugin.manifest.name, &plugin.digest);
        let original_store = self.store.clone();
        let replace = || {
            let old_record = self.store.plugins.get(name).cloned().unwrap_or_default();
            let current =
                self.find_current_version(name, &old_record).filter(|current| current.digest != *digest);
            let is_current_waiting = (current.as_ref()).is_some_and(|current| {
                self.get_status(name, &old_record, &current.digest) == PluginStatus::Waiting
            });
            let directory = self.data().plugins_dir();
            let file = old_record.file.clone().unwrap_or_else(|| match format!("{name}.wasm") {
                default if directory.join(&default).symlink_metadata().is_err() => default,
                _ => format!("{name}-{}.wasm", shorten_digest(digest)),
            });
            claim_names(&mut self.store, &self.state.cache, &file, String::new(), plugin)
                .map_err(|reason| Error::plugin(name, reason))?;
            let record = self.store.plugins.entry(name.clone()).or_default();
            if let Some(version) = current {
                self.state.cache.create_backup(name, &old_record, &version.digest)?;
                // If no host is running, nothing else marks this version as the fallback.
                if !is_current_waiting {
                    record.last_good = Some(version.clone());
                }
                record.previous = Some(PreviousVersion { version, replaced_by: digest.clone() });
            }
            if let Some(permissions) = inherited {
                record.approvals.entry(digest.clone()).or_default().extend(permissions);
            }
            if grant_all {
                self.grant_permissions(name, None, &[])?;
            }
            write_atomically(&directory.join(file), wasm)
        };
        replace().inspect_err(|_| self.store = original_store)
    }
}
