//! Symlink-aware path resolution, and the checks that keep denied paths out of a sandbox.

use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::ProcessError;

/// The kernel's `MAXSYMLINKS`.
const MAX_SYMLINKS: usize = 40;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Symlink {
    pub path: PathBuf,
    pub target: PathBuf,
}

/// A canonical path, and the symlinks that were followed to reach it.
#[derive(Debug)]
pub(crate) struct ResolvedPath {
    pub canonical: PathBuf,
    pub symlinks: Vec<Symlink>,
}

impl ResolvedPath {
    /// Unlike `canonicalize`, accepts components that do not exist and leaves them unchanged.
    pub fn resolve(path: &Path) -> io::Result<Self> {
        let mut resolved = Self { canonical: PathBuf::new(), symlinks: Vec::new() };
        resolved.push_components(&std::path::absolute(path)?)?;
        Ok(resolved)
    }

    fn push_components(&mut self, path: &Path) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(self.canonical.pop()),
                _ => self.canonical.push(component),
            }
            if let Ok(target) = self.canonical.read_link() {
                if self.symlinks.len() == MAX_SYMLINKS {
                    return Err(rustix::io::Errno::LOOP.into());
                }
                self.symlinks.push(Symlink { path: self.canonical.clone(), target: target.clone() });
                self.canonical.pop();
                self.push_components(&target)?;
            }
        }
        Ok(())
    }

    /// Each symlink and the canonical path. A change to any of them changes what the path refers to.
    pub fn iter_lookup_paths(&self) -> impl Iterator<Item = &Path> {
        self.symlinks.iter().map(|link| link.path.as_path()).chain([self.canonical.as_path()])
    }
}

pub(crate) fn resolve_path(path: &Path) -> Result<ResolvedPath, ProcessError> {
    ResolvedPath::resolve(path).map_err(|error| create_path_error(path, &error))
}

pub(crate) fn create_path_error(path: &Path, error: &io::Error) -> ProcessError {
    ProcessError::Filesystem(format!("cannot use {}: {error}", path.display()))
}

/// The canonical home directory of the user who runs the host.
pub fn find_canonical_home() -> Option<PathBuf> {
    std::env::home_dir()?.canonicalize().ok()
}

/// Fails if `path` is inside one of `denied`, or contains one of them or a symlink that one resolves through.
pub fn check_directory(path: &Path, denied: &[PathBuf]) -> Result<(), ProcessError> {
    let canonical = resolve_path(path)?.canonical;
    for denied_path in denied {
        let resolved = resolve_path(denied_path)?;
        let relation = if resolved.iter_lookup_paths().any(|path| path.starts_with(&canonical)) {
            "contains"
        } else if canonical.starts_with(&resolved.canonical) {
            "lies within"
        } else {
            continue;
        };
        return Err(ProcessError::Filesystem(format!(
            "the directory {} {relation} {}, which is the host's own and must be inaccessible to plugins and \
             their programs; move one of the two",
            path.display(),
            denied_path.display()
        )));
    }
    Ok(())
}

/// Fails if `path` resolves through a symlink that leaves one of the `writable` directories. A child could
/// create such a symlink to give the next child access to any directory.
pub(crate) fn check_symlinks(path: &ResolvedPath, writable: &[PathBuf]) -> Result<(), ProcessError> {
    let escapes = |symlink: &&Symlink| {
        writable.iter().any(|root| symlink.path.starts_with(root) && !path.canonical.starts_with(root))
    };
    match path.symlinks.iter().find(escapes) {
        Some(symlink) => Err(ProcessError::Filesystem(format!(
            "{} is a symbolic link out of a directory that programs can write to; specify its target instead",
            symlink.path.display()
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn resolution_matches_canonicalize_and_lists_each_symlink() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("real/deep")).unwrap();
        symlink("real/deep", root.join("near")).unwrap();
        symlink(root.join("near/.."), root.join("far")).unwrap();
        symlink("loop", root.join("loop")).unwrap();

        let resolved = ResolvedPath::resolve(&root.join("far/./deep")).unwrap();
        assert_eq!(resolved.canonical, root.join("far/./deep").canonicalize().unwrap());
        assert!(
            resolved.iter_lookup_paths().eq(["far", "near", "real/deep"].map(|name| root.join(name)).iter())
        );
        assert_eq!(
            ResolvedPath::resolve(&root.join("near/missing")).unwrap().canonical,
            root.join("real/deep/missing")
        );
        assert!(ResolvedPath::resolve(&root.join("loop")).is_err());
    }

    #[test]
    fn directory_that_overlaps_a_denied_path_is_rejected_through_any_alias() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        for path in ["var/data/plugins", "var/database", "repo"] {
            std::fs::create_dir_all(root.join(path)).unwrap();
        }
        symlink("var", root.join("alias")).unwrap();
        symlink("../var/data/real.json", root.join("repo/agent.json")).unwrap();
        let denied = [root.join("var/data"), root.join("repo/agent.json")];
        for (path, relation) in
            [("alias", "contains"), ("repo", "contains"), ("repo/../alias/data/plugins", "lies within")]
        {
            let error = check_directory(&root.join(path), &denied).unwrap_err().to_string();
            assert!(error.contains(relation), "{error}");
        }
        assert_eq!(check_directory(&root.join("var/database"), &denied), Ok(()));
    }
}
