//! Locates a working tree's git directories without running git.

use std::fs;
use std::path::{Path, PathBuf};

use super::config::GitConfig;

#[derive(Clone, PartialEq)]
pub(crate) struct GitDirectories {
    pub work_tree: PathBuf,
    pub git_dir: PathBuf,
    /// Differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

impl GitDirectories {
    pub fn find(work_tree: &Path) -> Option<Self> {
        let dot_git = work_tree.join(".git");
        let git_dir =
            if dot_git.is_dir() { dot_git.canonicalize().ok() } else { read_path(&dot_git, "gitdir: ") };
        let git_dir = git_dir.filter(|git_dir| git_dir.join("HEAD").is_file())?;
        let common_dir = read_path(&git_dir.join("commondir"), "").unwrap_or_else(|| git_dir.clone());
        Some(Self { work_tree: work_tree.into(), git_dir, common_dir })
    }

    /// The files and directories whose metadata changes with a commit, a reference or the index.
    pub fn list_state_paths(&self) -> impl Iterator<Item = PathBuf> {
        let own =
            ["HEAD", "index", "reftable", "info", "config.worktree"].map(|name| self.git_dir.join(name));
        let shared = ["refs", "packed-refs", "reftable", "info", "shallow", "config"];
        own.into_iter().chain(shared.map(|name| self.common_dir.join(name)))
    }

    /// An agent that previously worked in place may have rewritten `.git` to point at a repository that it
    /// was never granted. Objects are therefore read only if the repository points back at the working tree.
    pub fn owns_objects(&self, config: &GitConfig) -> bool {
        let Self { work_tree, git_dir, common_dir } = self;
        let (dot_git, objects) = (work_tree.join(".git"), common_dir.join("objects"));
        let is_linked_worktree = git_dir.parent() == Some(&common_dir.join("worktrees"))
            && read_path(&git_dir.join("gitdir"), "").as_ref() == Some(&dot_git);
        let configured_work_tree =
            config.get("core.worktree").and_then(|path| git_dir.join(path).canonicalize().ok());
        let is_submodule = git_dir == common_dir && configured_work_tree.as_ref() == Some(work_tree);
        let points_back = (is_linked_worktree || is_submodule) && !git_dir.starts_with(work_tree);
        (*common_dir == dot_git || points_back)
            && !objects.is_symlink()
            && !objects.join("info/alternates").exists()
    }
}

/// The canonical form of the path that follows `label` in one of git's one-line files.
fn read_path(file: &Path, label: &str) -> Option<PathBuf> {
    let line = fs::read_to_string(Some(file).filter(|file| file.is_file())?).ok()?;
    file.parent()?.join(line.strip_prefix(label)?.trim_end()).canonicalize().ok()
}
