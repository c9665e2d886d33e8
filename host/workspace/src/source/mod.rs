//! The operator's repository or directory, which the host reads and never writes.

mod checkout;
mod discovery;

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use a2a_host_config::{Confinement, WorkspaceMode};

pub(crate) use self::checkout::{Checkout, copy_index};
use crate::files::read_regular_file;
use crate::git::{Git, GitDirectories};

/// A workspace whose changes are returned as patches.
#[derive(Clone, PartialEq)]
pub struct WorkspaceSource {
    /// The root of the working tree. The paths in a patch are relative to it.
    pub(crate) root: PathBuf,
    /// The workspace, relative to `root`.
    pub(crate) prefix: PathBuf,
    /// None for a directory outside git.
    pub(crate) git: Option<GitDirectories>,
    /// The host's own files, relative to `root`. They are excluded from clones and patches.
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) carry: Vec<PathBuf>,
    confinement: Confinement,
    /// The ignore file of the user who runs the host.
    pub(crate) global_excludes_file: Option<PathBuf>,
    mode: WorkspaceMode,
}

impl WorkspaceSource {
    pub fn directory(&self) -> PathBuf {
        self.locate_in(&self.root)
    }

    pub fn is_cloned(&self) -> bool {
        self.mode == WorkspaceMode::Clone
    }

    /// A git runner that can read this source and write `writable`.
    pub(crate) async fn create_git(&self, writable: &Path) -> io::Result<Git> {
        Git::new(&self.confinement, &self.list_readable_directories().collect::<Vec<_>>(), writable).await
    }

    /// The directories that the host's git may read.
    fn list_readable_directories(&self) -> impl Iterator<Item = &PathBuf> {
        self.git.iter().flat_map(|git| [&git.git_dir, &git.common_dir]).chain([&self.root])
    }

    /// The workspace's path in the tree at `root`, which is the source's tree or a copy of it.
    pub(crate) fn locate_in(&self, root: &Path) -> PathBuf {
        root.components().chain(self.prefix.components()).collect()
    }

    /// The paths of `workspace.carry`, relative to `root`.
    pub(crate) fn list_carried_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.carry.iter().map(|path| self.prefix.join(path).components().collect())
    }

    /// Whether `path` is one of the host's own files, including the files that SQLite creates next to a
    /// database.
    pub(crate) fn is_hidden(&self, path: &[u8]) -> bool {
        let mut suffixes =
            self.hidden.iter().filter_map(|hidden| path.strip_prefix(hidden.as_os_str().as_bytes()));
        suffixes.any(|suffix| matches!(suffix, b"" | b"-wal" | b"-shm" | b"-journal" | [b'/', ..]))
    }

    /// The ignore rules that apply to `repository` besides its `.gitignore` files.
    pub(crate) fn read_excludes(&self, repository: Option<&GitDirectories>) -> io::Result<Vec<u8>> {
        let global = self.global_excludes_file.as_ref().and_then(|file| fs::read(file).ok());
        let local = match repository {
            Some(repository) => read_regular_file(&repository.common_dir.join("info/exclude"))?,
            None => b"node_modules\n".into(),
        };
        Ok([global.unwrap_or_default(), local].join(&b'\n'))
    }
}
