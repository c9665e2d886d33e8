//! Decides which files an approval of all edits covers.

use std::io::ErrorKind;
use std::path::{Component, Path};

/// Whether a write to `path` stays in the working tree, which is at `visible_root` for a plugin and at
/// `host_root` for the host. False for a path that contains `..`, `.git` or a symlink.
pub fn is_inside_workspace(path: &str, visible_root: &Path, host_root: &Path) -> bool {
    // Vendors trim a path and expand its tilde.
    if path.starts_with('~') || path.trim() != path {
        return false;
    }
    let absolute = visible_root.join(path);
    let Ok(relative) = absolute.strip_prefix(visible_root) else { return false };
    // With these files, any directory becomes a bare repository, whose configuration can make even
    // `git status` run a command.
    if ["HEAD", "config"].iter().any(|name| relative.ends_with(name)) {
        return false;
    }
    let mut current = host_root.to_owned();
    relative.components().all(|component| {
        current.push(component);
        matches!(component, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"))
            && current
                .symlink_metadata()
                .map_or_else(|error| error.kind() == ErrorKind::NotFound, |it| !it.is_symlink())
    })
}
