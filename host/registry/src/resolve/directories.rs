//! Resolves directory permissions, and rejects directories that are unsafe to grant.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use a2a_host_contract::{Access, FolderNeed};
use a2a_host_egress::BoxError;
use a2a_host_process::check_directory;
use a2a_host_runtime::paths::normalize_path;
use a2a_host_runtime::permission::Permission;
use a2a_host_tools::PathPolicy;

use super::{PermissionResolver, WorkspaceConfig};
use crate::error::Error;

/// These expose the host's own memory and environment.
const KERNEL_DIRECTORIES: [&str; 3] = ["/proc", "/sys", "/dev"];

#[derive(PartialEq)]
pub struct ResolvedDirectory {
    pub path: PathBuf,
    /// The path as the plugin requested it, which may pass through symbolic links.
    pub alias: PathBuf,
    pub access: Access,
    /// Makes a directory that was deleted and recreated compare as different.
    inode: u64,
}

impl ResolvedDirectory {
    pub fn new(
        path: PathBuf,
        alias: PathBuf,
        access: Access,
        protected_paths: &[PathBuf],
    ) -> Result<Self, String> {
        Ok(Self { inode: check_grantable(&path, protected_paths)?, path, alias, access })
    }
}

/// Returns the directory's inode if it is safe to grant.
pub fn check_grantable(path: &Path, protected_paths: &[PathBuf]) -> Result<u64, String> {
    let to_message = |reason: &dyn std::fmt::Display| {
        format!("the directory {} cannot be granted: {reason}", path.display())
    };
    let metadata = fs::metadata(path).map_err(|error| to_message(&error))?;
    if !metadata.is_dir() {
        return Err(to_message(&"it is not a directory"));
    }
    if path.canonicalize().map_err(|error| to_message(&error))? != path {
        return Err(to_message(&"it has become a link to another"));
    }
    if KERNEL_DIRECTORIES.iter().any(|kernel| path.starts_with(kernel)) && !path.starts_with("/dev/shm") {
        return Err(to_message(&"it shows the host's own memory and devices"));
    }
    check_directory(path, protected_paths).map_err(|error| error.to_string())?;
    Ok(metadata.ino())
}

impl PermissionResolver<'_> {
    /// Returns the workspace if all of it is granted, and the other directories.
    pub(super) fn resolve_directories(
        &self,
        workspace_config: &WorkspaceConfig,
    ) -> Result<(Option<ResolvedDirectory>, Vec<ResolvedDirectory>), Error> {
        let configured: Vec<_> = self.entry.list_configured_directories().collect();
        for need in self.needs.folders.iter().chain(&self.needs.workspace).chain(&configured) {
            self.reject_writable_symlinks(&self.entry.to_absolute(&need.path))?;
        }
        let mut directories = Vec::new();
        for need in self.needs.folders.iter().chain(configured.iter().filter(|_| self.is_trusted())) {
            directories.extend(self.resolve_granted_parts(need, self.protected_paths)?);
        }
        let Some(need) = &self.needs.workspace else { return Ok((None, directories)) };
        let mut parts =
            self.resolve_granted_parts(need, &workspace_config.filter_protected_paths(self.protected_paths))?;
        let workspace_index = parts.iter().rposition(|part| part.path == self.entry.resolve_directory(need));
        let workspace = workspace_index.map(|index| parts.remove(index));
        directories.extend(parts.into_iter().filter(|_| workspace_config.get_clone_source().is_none()));
        Ok((workspace, directories))
    }

    fn resolve_granted_parts(
        &self,
        need: &FolderNeed,
        protected_paths: &[PathBuf],
    ) -> Result<Vec<ResolvedDirectory>, Error> {
        let requested = self.entry.resolve_directory(need);
        let mut parts = BTreeMap::new();
        // Permissions are sorted, so for each path `write` comes last and takes precedence.
        for permission in self.get_granted_parts(Permission::Directory(requested.clone(), need.access)) {
            if let Permission::Directory(path, access) = permission {
                parts.insert(path, access);
            }
        }
        let directories = parts.into_iter().map(|(path, access)| {
            let relative = path.strip_prefix(&requested).unwrap_or(Path::new(""));
            let alias = normalize_path(&self.entry.to_absolute(&need.path).join(relative));
            ResolvedDirectory::new(path, alias, access, protected_paths)
                .map_err(|reason| self.entry.build_error("", reason))
        });
        directories.collect()
    }

    /// The plugin may have created a symbolic link in a writable directory to widen a grant.
    fn reject_writable_symlinks(&self, path: &Path) -> Result<(), Error> {
        for link in path.ancestors().filter(|ancestor| ancestor.is_symlink()) {
            let Some(parent) = link.parent().and_then(|parent| parent.canonicalize().ok()) else { continue };
            if Permission::Directory(parent, Access::Write).is_covered_by(&self.authorization.effective) {
                let reason = format!(
                    "{} is a link inside a directory that the plugin can write; name the link's target instead",
                    link.display()
                );
                return Err(self.entry.build_error("", reason));
            }
        }
        Ok(())
    }
}

impl PathPolicy for PermissionResolver<'_> {
    fn to_absolute(&self, path: &str) -> PathBuf {
        self.entry.to_absolute(path)
    }

    fn check_symlinks(&self, path: &Path) -> Result<(), BoxError> {
        Ok(self.reject_writable_symlinks(path)?)
    }

    fn check_grantable(&self, directory: &Path) -> Result<(), BoxError> {
        Ok(check_grantable(directory, self.protected_paths).map(drop)?)
    }
}
