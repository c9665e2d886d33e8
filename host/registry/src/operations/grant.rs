//! `plugin grant` and `plugin remove`.

use std::fmt;
use std::fs;
use std::path::PathBuf;

use a2a_host_config::{Settings, WorkspaceMode};
use a2a_host_contract::Access;
use a2a_host_runtime::paths::resolve_symlinks;
use a2a_host_runtime::permission::{Permission, PermissionSet};
use serde::Serialize;

use crate::digest::{SHORT_DIGEST_LENGTH, shorten_digest};
use crate::error::Error;
use crate::grant_store::PluginRecord;
use crate::registry::PluginRegistry;
use crate::resolve::{check_grantable, is_excluded_from_clone};
use crate::transaction::{RegistryTransaction, TransactionMode::Commit};

#[derive(Clone, Debug, Serialize)]
pub struct GrantResult {
    pub name: String,
    pub digest: String,
    pub rights: PermissionSet,
}

impl PluginRegistry {
    /// Approves one version of an installed plugin, the newest by default, and adds `permissions` to it. With
    /// neither a digest nor permissions, it grants everything that the plugin requests under `settings`.
    pub async fn grant_permissions(
        &self,
        settings: &Settings,
        name: &str,
        digest: Option<&str>,
        permissions: &[Permission],
    ) -> Result<GrantResult, Error> {
        let (name, digest, permissions) = (name.to_owned(), digest.map(String::from), permissions.to_vec());
        self.run_transaction("", settings, Commit, move |transaction| {
            transaction.grant_permissions(&name, digest.as_deref(), &permissions)
        })
        .await
    }

    /// Deletes an installed plugin's file, grants and backups, and returns the file's path. `name` may also be the
    /// name of a file that contains no usable plugin.
    pub async fn remove_plugin(&self, name: &str) -> Result<PathBuf, Error> {
        let name = name.to_owned();
        self.run_transaction("", &Settings::default(), Commit, move |transaction| {
            transaction.remove_plugin(&name)
        })
        .await
    }
}

impl RegistryTransaction<'_> {
    pub(super) fn get_installed_record(&self, name: &str) -> Result<PluginRecord, Error> {
        if self.state.cache.is_bundled_name(name) {
            return Err(Error::plugin(
                name,
                "it is bundled; the configuration alone turns it on and grants to it",
            ));
        }
        self.store
            .plugins
            .get(name)
            .cloned()
            .ok_or_else(|| Error::plugin(name, self.describe_missing_plugin(name)))
    }

    pub(super) fn grant_permissions(
        &mut self,
        name: &str,
        digest: Option<&str>,
        permissions: &[Permission],
    ) -> Result<GrantResult, Error> {
        let record = self.get_installed_record(name)?;
        let version = match digest {
            None => record.newest.as_ref().ok_or_else(|| self.describe_missing_plugin(name)),
            Some(digest) if digest.len() < SHORT_DIGEST_LENGTH => {
                Err(format!("give at least {SHORT_DIGEST_LENGTH} characters of the digest, as `plugin list` shows it"))
            }
            Some(digest) => {
                record.list_candidate_versions().find(|version| version.digest.starts_with(digest)).ok_or_else(|| {
                    format!("its file no longer has the digest {digest}; run `a2a-host plugin list` to see what it asks now")
                })
            }
        };
        let version = version.map_err(|reason| Error::plugin(name, reason))?;
        let permissions = if permissions.is_empty() && digest.is_none() {
            let plugin = self.state.cache.load_version(name, &record, &version.digest)?;
            self.sum_permissions(&plugin).into_result()?.missing
        } else {
            let resolve = |permission: &Permission| match permission {
                Permission::Directory(path, access) => Permission::Directory(resolve_symlinks(path), *access),
                other => other.clone(),
            };
            permissions.iter().map(resolve).collect()
        };
        for permission in &permissions {
            if let Permission::Directory(path, access) = permission {
                // A clone excludes the host's files. For any other use of the directory, loading the backend fails.
                let is_cloned =
                    self.settings.workspace.mode == WorkspaceMode::Clone && *access == Access::Write;
                let mut protected_paths = self.list_protected_paths();
                protected_paths.retain(|protected| !(is_cloned && is_excluded_from_clone(protected, path)));
                check_grantable(path, &protected_paths).map_err(|reason| Error::plugin(name, reason))?;
            }
        }
        let approvals = &mut self.store.plugins.entry(name.into()).or_default().approvals;
        approvals.entry(version.digest.clone()).or_default().extend(permissions.iter().cloned());
        Ok(GrantResult { name: name.into(), digest: version.digest.clone(), rights: permissions })
    }

    fn remove_plugin(&mut self, name: &str) -> Result<PathBuf, Error> {
        let unusable_file = [name.to_owned(), format!("{name}.wasm")]
            .into_iter()
            .find(|file| self.file_errors.contains_key(file));
        let file = self.store.plugins.get(name).and_then(|record| record.file.clone()).or(unusable_file);
        let path = self.data().plugins_dir().join(file.clone().unwrap_or_else(|| format!("{name}.wasm")));
        if file.is_some() {
            fs::remove_file(&path).map_err(Error::file(&path))?;
        } else {
            // A file that was deleted manually leaves its grants behind.
            let record = self.get_installed_record(name)?;
            if record.last_good.is_none() && record.approvals.is_empty() {
                return Err(Error::plugin(name, self.describe_missing_plugin(name)));
            }
        }
        if let Some(record) = self.store.plugins.get_mut(name) {
            let PluginRecord { approvals, revoked, secret_settings, .. } = std::mem::take(record);
            *record = PluginRecord {
                revoked: revoked || !approvals.is_empty(),
                secret_settings,
                ..PluginRecord::default()
            };
        }
        Ok(path)
    }
}

impl fmt::Display for GrantResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Approved {} with digest {}", self.name, shorten_digest(&self.digest))?;
        self.rights.iter().try_for_each(|permission| write!(formatter, "\n  granted {permission}"))
    }
}
