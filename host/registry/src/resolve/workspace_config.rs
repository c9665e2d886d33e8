//! Determines whether a backend's workspace is cloned, and how long its directories are retained.

use std::path::{Path, PathBuf};
use std::time::Duration;

use a2a_host_contract::Access;
use a2a_host_runtime::paths::resolve_symlinks;
use a2a_host_runtime::permission::Permission;
use a2a_host_workspace::WorkspaceSource;
use tokio::runtime::Handle;

use super::PermissionResolver;
use crate::error::Error;

#[derive(PartialEq)]
pub struct WorkspaceConfig {
    /// Set if the backend's programs may write the whole workspace, unless it is outside git and used in place.
    pub source: Option<WorkspaceSource>,
    pub home_retention: Duration,
    pub clone_retention: Duration,
}

impl WorkspaceConfig {
    /// Some if each conversation works in its own clone.
    pub fn get_clone_source(&self) -> Option<&WorkspaceSource> {
        self.source.as_ref().filter(|source| source.is_cloned())
    }

    pub fn get_source_directory(&self) -> Option<PathBuf> {
        self.get_clone_source().map(WorkspaceSource::directory)
    }

    /// Removes the protected paths that a clone excludes, because those do not prevent granting the workspace.
    pub(super) fn filter_protected_paths(&self, protected_paths: &[PathBuf]) -> Vec<PathBuf> {
        let source = self.get_source_directory();
        let is_exposed =
            |path: &&PathBuf| source.as_ref().is_none_or(|source| !is_excluded_from_clone(path, source));
        protected_paths.iter().filter(is_exposed).cloned().collect()
    }
}

pub fn is_excluded_from_clone(protected_path: &Path, workspace: &Path) -> bool {
    let path = resolve_symlinks(protected_path);
    path != workspace && path.starts_with(workspace)
}

impl PermissionResolver<'_> {
    /// Blocks.
    pub(super) fn resolve_workspace_config(&self, has_programs: bool) -> Result<WorkspaceConfig, Error> {
        let (entry, agent) = (self.entry, self.entry.agent);
        let need = self.needs.workspace.as_ref().filter(|need| has_programs && need.access == Access::Write);
        let directory = need.map(|need| entry.resolve_directory(need)).filter(|path| {
            path.is_dir()
                && Permission::Directory(path.clone(), Access::Write)
                    .is_covered_by(&self.authorization.effective)
        });
        let source = directory.map(|path| {
            let source = WorkspaceSource::find(
                &path,
                &agent.workspace,
                &agent.children.confinement,
                self.protected_paths,
            );
            Handle::current().block_on(source).map_err(|error| {
                entry.build_error("", format!("the workspace {} cannot be used: {error}", path.display()))
            })
        });
        Ok(WorkspaceConfig {
            source: source.transpose()?.flatten(),
            home_retention: Duration::from_millis(agent.session.keep_ms),
            clone_retention: Duration::from_millis(agent.workspace.keep_ms),
        })
    }
}
