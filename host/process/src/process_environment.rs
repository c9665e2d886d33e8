//! The toolchains, variables and overlays that a coding agent's children get in addition to their own
//! installation.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use a2a_host_contract::Access;

use crate::error::ProcessError;
use crate::mount_spec::{MountSpec, Overlay};
use crate::paths::{check_directory, check_symlinks, find_canonical_home, resolve_path};

/// Replaced in a variable's value by the port of the child's HTTP proxy.
pub const PROXY_PORT_PLACEHOLDER: &str = "{a2a-host-proxy-port}";

#[derive(Clone, Debug, Default)]
pub struct ProcessEnvironment {
    /// Replaces the host's `PATH`. Entries that the child cannot read are omitted.
    pub search_path: Option<Vec<PathBuf>>,
    /// The variables that the plugin or the host sets override these.
    pub variables: Vec<(String, String)>,
    pub installations: Vec<Installation>,
    /// Files that stay unreadable even within a system directory or an installation.
    pub hidden: Vec<PathBuf>,
    /// Writable directories that the host created for this conversation. They may be inside a denied
    /// directory.
    pub private_directories: Vec<PathBuf>,
    /// Mounted only in namespaces.
    pub overlays: Vec<Overlay>,
    /// The directory that the workspace was cloned from. No system directory or installation exposes it.
    pub original: Option<PathBuf>,
    /// The clone is mounted at the original's path. Requires namespaces.
    pub is_mounted_at_original: bool,
    /// The working directory of children, relative to the workspace.
    pub start_directory: PathBuf,
    /// Dropped with the sandbox. It prevents the deletion of the overlays' layers.
    pub lease: Option<Arc<dyn Any + Send + Sync>>,
}

/// Read-only paths that were found by following `entry_point`. Missing or unsafe ones are skipped.
#[derive(Clone, Debug)]
pub struct Installation {
    pub entry_point: PathBuf,
    pub readable: Vec<PathBuf>,
}

impl ProcessEnvironment {
    /// The canonical paths that a system directory or an installation must not expose.
    pub(crate) fn list_excluded_paths(&self, denied: &[PathBuf]) -> Result<Vec<PathBuf>, ProcessError> {
        let original = self.get_inaccessible_original().filter(|_| !self.is_mounted_at_original);
        let paths = denied.iter().chain(&self.hidden).map(PathBuf::as_path).chain(original);
        paths.map(|path| Ok(resolve_path(path)?.canonical)).collect()
    }

    /// A workspace that contains the user's home also contains the user's toolchains.
    fn get_inaccessible_original(&self) -> Option<&Path> {
        let home = find_canonical_home();
        self.original.as_deref().filter(|original| !home.is_some_and(|home| home.starts_with(original)))
    }

    /// `excluded` comes from [`Self::list_excluded_paths`].
    pub(crate) fn add_installations(
        &self,
        mounts: &mut MountSpec,
        writable: &[PathBuf],
        excluded: &[PathBuf],
    ) {
        // A child or a repository's author may have created a symlink there, to make any directory readable.
        let untrusted: Vec<_> =
            writable.iter().map(PathBuf::as_path).chain(self.get_inaccessible_original()).collect();
        let is_untrusted = |path: &Path| untrusted.iter().any(|directory| path.starts_with(directory));
        let home = find_canonical_home();
        for Installation { entry_point, readable } in &self.installations {
            if !resolve_path(entry_point)
                .is_ok_and(|resolved| !resolved.iter_lookup_paths().any(is_untrusted))
            {
                continue;
            }
            for part in readable.iter().filter_map(|path| resolve_path(path).ok()) {
                let contains_home = home.as_ref().is_some_and(|home| home.starts_with(&part.canonical));
                if !contains_home && !is_untrusted(&part.canonical) && check_symlinks(&part, writable).is_ok()
                {
                    mounts.allow_except(part, excluded);
                }
            }
        }
    }

    /// Adds the overlays, and moves the clone to the original's path. Must run after `protected_mounts` is
    /// set.
    pub(crate) fn add_mounts(&self, mounts: &mut MountSpec, clone: &Path, denied: &[PathBuf]) {
        for overlay in &self.overlays {
            let is_safe = |layer: &PathBuf| is_outside_denied_paths(layer, denied);
            if overlay.lower_layers.iter().all(is_safe) {
                let access =
                    if mounts.allows(&overlay.target, Access::Write) { Access::Write } else { Access::Read };
                mounts.overlays.push((overlay.clone(), access));
            }
        }
        let Some(original) = self.original.as_deref().filter(|_| self.is_mounted_at_original) else { return };

        // A path within the original is mounted over the clone only if the clone has no version of it.
        mounts.rules.retain(|(path, access)| match path.strip_prefix(original) {
            Ok(relative) if relative.as_os_str().is_empty() => false,
            Ok(relative) => *access == Access::Write || !has_content(&clone.join(relative)),
            Err(_) => true,
        });
        let relocate =
            |path: &Path| Some(original.iter().chain(path.strip_prefix(clone).ok()?).collect::<PathBuf>());
        for (path, _) in mounts.rules.iter_mut().chain(&mut mounts.protected_mounts) {
            if let Some(visible) = relocate(path) {
                mounts.sources.push((visible.clone(), std::mem::replace(path, visible)));
            }
        }
        for (overlay, _) in &mut mounts.overlays {
            overlay.target = relocate(&overlay.target).unwrap_or_else(|| overlay.target.clone());
        }
    }

    /// The child's working directory, as a path in its mount namespace.
    pub(crate) fn get_start_path(&self, workspace: &Path) -> PathBuf {
        let visible = self.original.as_deref().filter(|_| self.is_mounted_at_original).unwrap_or(workspace);
        visible.iter().chain(&self.start_directory).collect()
    }

    pub(crate) fn list_variables(&self, proxy_port: u16) -> Vec<(String, String)> {
        let port = proxy_port.to_string();
        let fill =
            |(name, value): &(String, String)| (name.clone(), value.replace(PROXY_PORT_PLACEHOLDER, &port));
        self.variables.iter().map(fill).collect()
    }
}

/// A layer may be inside the data directory, as a cached setup result is, but must contain no denied path.
fn is_outside_denied_paths(layer: &Path, denied: &[PathBuf]) -> bool {
    let contains_layer = |path: &&PathBuf| {
        resolve_path(path).is_ok_and(|it| layer.starts_with(&it.canonical) && layer != it.canonical)
    };
    check_directory(layer, &denied.iter().filter(|path| !contains_layer(path)).cloned().collect::<Vec<_>>())
        .is_ok()
}

/// An empty file or directory is a mount point that an earlier child left.
fn has_content(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| match metadata.is_dir() {
        true => path.read_dir().is_ok_and(|mut entries| entries.next().is_some()),
        false => metadata.len() > 0,
    })
}
