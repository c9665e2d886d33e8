//! Path normalization for directory permissions.

use std::path::{Component, Path, PathBuf};

/// Resolves `..` lexically, without reading the file system.
pub fn normalize_path(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            normalized.pop();
        } else {
            normalized.push(component);
        }
    }
    normalized
}

/// Resolves the symbolic links in the longest existing prefix of the absolute `path`.
pub fn resolve_symlinks(path: &Path) -> PathBuf {
    let resolved = path
        .ancestors()
        .find_map(|prefix| Some(prefix.canonicalize().ok()?.join(path.strip_prefix(prefix).ok()?)));
    normalize_path(&resolved.unwrap_or_else(|| path.into()))
}
