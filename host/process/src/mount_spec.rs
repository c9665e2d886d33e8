//! The resolved file access rules from which a launcher builds a child's mounts and Landlock rules.

use std::path::{Path, PathBuf};

use a2a_host_contract::Access;
use serde::{Deserialize, Serialize};

use crate::error::ProcessError;
use crate::paths::{
    ResolvedPath, Symlink, check_directory, check_symlinks, find_canonical_home, resolve_path,
};
use crate::program::{list_installation_paths, resolve_interpreter_chain};

/// A directory that shows `lower_layers`, topmost first, and stores every change in `upper_layer`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overlay {
    pub target: PathBuf,
    pub lower_layers: Vec<PathBuf>,
    pub upper_layer: PathBuf,
    /// On the upper layer's file system. Each mount creates its own work directory in it.
    pub scratch_directory: PathBuf,
}

/// The files that a child can access. No path here has a symlink among its ancestors.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct MountSpec {
    /// Each directory precedes its descendants.
    pub rules: Vec<(PathBuf, Access)>,
    /// The symlinks through which the configured paths resolve to the paths in `rules`.
    pub symlinks: Vec<Symlink>,
    /// The child's own directories, in which no outside process has a socket.
    pub private_directories: Vec<PathBuf>,
    /// Protected paths and their ancestors. Each is bind-mounted onto itself, so that it cannot be replaced.
    pub protected_mounts: Vec<(PathBuf, Access)>,
    /// Directories that are allowed entry by entry, and may be listed. uv lists its installations, for example.
    pub listable_directories: Vec<PathBuf>,
    pub overlays: Vec<(Overlay, Access)>,
    /// For each mount of a different directory: the path in the child, and the source path on the host.
    pub sources: Vec<(PathBuf, PathBuf)>,
}

impl MountSpec {
    pub fn allows(&self, canonical: &Path, access: Access) -> bool {
        self.rules.iter().any(|(path, allowed)| canonical.starts_with(path) && *allowed >= access)
    }

    pub fn allow(&mut self, path: ResolvedPath, access: Access) {
        self.rules.push((path.canonical, access));
        self.symlinks.extend(path.symlinks);
    }

    /// Landlock has no deny rules, so a directory that contains a denied path is allowed entry by entry.
    pub fn allow_except(&mut self, resolved: ResolvedPath, denied: &[PathBuf]) {
        let canonical = &resolved.canonical;
        if !canonical.exists() || denied.iter().any(|path| canonical.starts_with(path)) {
            return;
        }
        if !denied.iter().any(|path| path.starts_with(canonical)) {
            return self.allow(resolved, Access::Read);
        }
        // The permission to list is inherited, so it must not cover a denied directory.
        if denied.iter().filter(|path| path.starts_with(canonical)).all(|path| path.is_file()) {
            self.listable_directories.push(canonical.clone());
        }
        self.symlinks.extend(resolved.symlinks);
        for entry in canonical.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            match path.read_link() {
                Ok(target) => self.symlinks.push(Symlink { path, target }),
                Err(_) => self.allow_except(ResolvedPath { canonical: path, symlinks: Vec::new() }, denied),
            }
        }
    }

    /// Allows reading `program`, its interpreters and their installations.
    pub fn allow_program(
        &mut self,
        program: &Path,
        writable: &[PathBuf],
        denied: &[PathBuf],
    ) -> Result<(), ProcessError> {
        let home = find_canonical_home();
        for executable in resolve_interpreter_chain(program) {
            let resolved = resolve_path(&executable)?;
            // A child may have written this executable, so neither its target nor its interpreter is allowed.
            if resolved.iter_lookup_paths().any(|path| writable.iter().any(|root| path.starts_with(root))) {
                break;
            }
            check_directory(&executable, denied)?;
            for part in list_installation_paths(&resolved, home.as_deref()) {
                let part = resolve_path(&part)?;
                let contains_home = home.as_ref().is_some_and(|home| home.starts_with(&part.canonical));
                let is_safe =
                    check_directory(&part.canonical, denied).and(check_symlinks(&part, writable)).is_ok();
                if is_safe && !contains_home && part.canonical.exists() {
                    self.allow(part, Access::Read);
                }
            }
            if resolved.canonical.is_file() {
                self.allow(resolved, Access::Read);
            }
        }
        Ok(())
    }

    pub fn remove_redundant_rules(&mut self) {
        let mut rules = std::mem::take(&mut self.rules);
        rules.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        for (path, access) in rules {
            if !self.allows(&path, access) {
                self.rules.push((path, access));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn system_directory_is_allowed_except_for_a_denied_path() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        for path in ["bin", "local/bin", "local/var/data/store"] {
            std::fs::create_dir_all(root.join(path)).unwrap();
        }
        let mut mounts = MountSpec::default();
        mounts.allow_except(resolve_path(&root).unwrap(), &[root.join("local/var/data")]);
        mounts.remove_redundant_rules();
        assert_eq!(mounts.rules, ["bin", "local/bin"].map(|path| (root.join(path), Access::Read)));
    }
}
