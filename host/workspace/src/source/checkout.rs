//! The git state of the source and of its submodules.
//!
//! Git never runs in the source's own git directory, whose configuration can name programs to run and files
//! that a confined process cannot read. Git runs in a proxy git directory instead, which the host writes with
//! a copy of the index and with symlinks to the references and objects.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::WorkspaceSource;
use crate::files::{copy_regular_file, list_directory, remove_tree, write_with_parents};
use crate::git::{Git, GitConfig, GitDirectories, Repository, as_path, format_path, split_entries};

pub(crate) struct Checkout {
    pub directories: GitDirectories,
    /// The working tree, relative to the source's root. Empty unless this is a submodule.
    pub relative_path: PathBuf,
    pub config: GitConfig,
    /// Whether its commits and blobs may be read.
    pub owns_objects: bool,
    /// The commit of `HEAD`, unless the branch is unborn.
    pub head: Option<String>,
    pub proxy_git_dir: PathBuf,
    /// The output of `git ls-files -t --stage -z`.
    index_listing: Vec<u8>,
}

pub(crate) struct IndexEntry<'a> {
    /// Whether a sparse checkout excludes it from the working tree.
    pub is_skipped: bool,
    /// `MODE ID STAGE`.
    pub fields: &'a [u8],
    pub path: &'a [u8],
}

impl IndexEntry<'_> {
    pub fn is_submodule(&self) -> bool {
        self.fields.starts_with(b"160000")
    }

    pub fn is_unmerged(&self) -> bool {
        !self.fields.ends_with(b" 0")
    }

    pub fn get_object_id(&self) -> String {
        String::from_utf8_lossy(self.fields).split(' ').nth(1).unwrap_or_default().into()
    }
}

impl Checkout {
    /// Reads the source's repository, and then each populated submodule. Proxies are written to `proxy_root`.
    pub async fn read_all(git: &Git, source: &WorkspaceSource, proxy_root: &Path) -> io::Result<Vec<Self>> {
        remove_tree(proxy_root)?;
        let mut pending: Vec<_> = source.git.iter().cloned().collect();
        let mut checkouts = Vec::new();
        while let Some(directories) = pending.pop() {
            let checkout =
                Self::read(git, source, directories, &proxy_root.join(checkouts.len().to_string())).await?;
            let is_granted =
                |path: &Path| source.list_readable_directories().any(|granted| path.starts_with(granted));
            let submodules =
                checkout.list_index().filter(|entry| entry.is_submodule() && !entry.is_unmerged());
            let work_trees = submodules.map(|entry| checkout.directories.work_tree.join(as_path(entry.path)));
            pending.extend(
                work_trees
                    .filter(|path| path.canonicalize().is_ok_and(|canonical| canonical == *path))
                    .filter(|path| *path != checkout.directories.work_tree)
                    .filter_map(|path| GitDirectories::find(&path))
                    .filter(|found| {
                        [&found.work_tree, &found.git_dir, &found.common_dir].iter().all(|it| is_granted(it))
                    }),
            );
            checkouts.push(checkout);
        }
        Ok(checkouts)
    }

    pub async fn read(
        git: &Git,
        source: &WorkspaceSource,
        directories: GitDirectories,
        proxy: &Path,
    ) -> io::Result<Self> {
        let GitDirectories { work_tree, git_dir, common_dir } = &directories;
        let mut config = GitConfig::default();
        config.load(git, &common_dir.join("config")).await?;
        if config.get("extensions.worktreeconfig").is_some() {
            config.load(git, &git_dir.join("config.worktree")).await?;
        }
        let proxy_git_dir = write_proxy(&directories, &config, proxy)?;
        let repository = git.open_repository(&proxy_git_dir, work_tree);
        let (index_listing, head) = tokio::try_join!(
            repository.run(&["ls-files", "-t", "--stage", "-z"]),
            repository.try_run(&["rev-parse", "--quiet", "--verify", "HEAD"], b""),
        )?;
        Ok(Self {
            relative_path: work_tree.trim_prefix(&source.root).into(),
            owns_objects: directories.owns_objects(&config),
            head: (head.exit_code == 0).then(|| String::from_utf8_lossy(&head.stdout).trim().into()),
            directories,
            config,
            proxy_git_dir,
            index_listing,
        })
    }

    pub fn open_proxy<'a>(&self, git: &'a Git) -> Repository<'a> {
        git.open_repository(&self.proxy_git_dir, &self.directories.work_tree)
    }

    pub fn list_index(&self) -> impl Iterator<Item = IndexEntry<'_>> {
        split_entries(&self.index_listing).filter_map(|entry| {
            let tab = memchr::memchr(b'\t', entry)?;
            Some(IndexEntry {
                is_skipped: entry[0] == b'S',
                fields: entry.get(2..tab)?,
                path: &entry[tab + 1..],
            })
        })
    }

    /// Whether `path`, relative to this working tree, is one of the host's own files.
    pub fn is_hidden(&self, source: &WorkspaceSource, path: &[u8]) -> bool {
        !source.hidden.is_empty()
            && source.is_hidden(self.relative_path.join(as_path(path)).as_os_str().as_bytes())
    }

    /// The paths that `checkouts` track, relative to the source's root and in byte order.
    pub fn list_tracked_paths(checkouts: &[Self]) -> Vec<Vec<u8>> {
        let mut paths = Vec::new();
        for checkout in checkouts {
            let prefix = checkout.relative_path.join("");
            paths.extend(
                checkout.list_index().map(|entry| [prefix.as_os_str().as_bytes(), entry.path].concat()),
            );
        }
        paths.sort();
        paths
    }
}

/// Copies the index, with the shared file of a split index. Git compares its modification time with each entry's.
pub(crate) fn copy_index(from_git_dir: &Path, to_git_dir: &Path) -> io::Result<()> {
    let from_git_dir = from_git_dir.canonicalize()?;
    let is_index = |name: &[u8]| name == b"index" || name.starts_with(b"sharedindex.");
    for file in list_directory(&from_git_dir) {
        if let Some(name) = file.file_name().filter(|name| is_index(name.as_bytes())) {
            copy_regular_file(&file, &to_git_dir.join(name))?;
        }
    }
    Ok(())
}

/// Returns the git directory, which is `proxy` itself unless `directories` is a linked worktree.
fn write_proxy(directories: &GitDirectories, config: &GitConfig, proxy: &Path) -> io::Result<PathBuf> {
    let GitDirectories { git_dir, common_dir, .. } = directories;
    let mut settings = vec![("core.usereplacerefs", "false")];
    settings.extend(config.get("extensions.refstorage").map(|format| ("extensions.refstorage", format)));
    write_with_parents(&proxy.join("config"), config.render(&settings))?;
    write_with_parents(&proxy.join("objects/info/alternates"), format_path(&common_dir.join("objects")))?;
    fs::create_dir(proxy.join("objects/pack"))?;
    copy_regular_file(&common_dir.join("shallow"), &proxy.join("shallow"))?;
    for name in ["refs", "packed-refs", "reftable"] {
        symlink(common_dir.join(name), proxy.join(name))?;
    }
    let proxy_git_dir = if git_dir == common_dir { proxy.into() } else { proxy.join("worktrees/linked") };
    if git_dir != common_dir {
        write_with_parents(&proxy_git_dir.join("commondir"), "../..")?;
        symlink(git_dir.join("reftable"), proxy_git_dir.join("reftable"))?;
    }
    copy_regular_file(&git_dir.join("HEAD"), &proxy_git_dir.join("HEAD"))?;
    copy_regular_file(&git_dir.join("info/sparse-checkout"), &proxy_git_dir.join("info/sparse-checkout"))?;
    copy_index(git_dir, &proxy_git_dir)?;
    Ok(proxy_git_dir)
}
