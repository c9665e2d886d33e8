//! Writes the agent's `.git`, so that `git status` in the clone prints what it prints in the source.
//!
//! Each repository is built in a directory that the agent cannot access, and then moved into the clone.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use a2a_host_process::find_program;

use super::history::{History, OPERATION_HEADS, Packer};
use crate::directory_store::DirectoryStore;
use crate::files::{copy_regular_file, list_directory, remove_if_present, remove_tree, write_with_parents};
use crate::git::{Git, Repository, format_path, format_pathspec, split_entries};
use crate::source::{Checkout, WorkspaceSource, copy_index};

const SQUASH_MESSAGE: &str = "The workspace as it was";

/// With `autocrlf = input`, a checkout that has CRLF because of a global setting does not look modified.
const AGENT_SETTINGS: [(&str, &str); 5] = [
    ("user.name", "Agent"),
    ("user.email", "agent@localhost"),
    ("core.logallrefupdates", "true"),
    ("core.autocrlf", "input"),
    ("core.safecrlf", "false"),
];

/// The clone's files have the source's sizes and modification times, but other inodes. With this setting the
/// source's index is valid for them, so git neither hashes them nor needs the source's filters.
const COPIED_INDEX_SETTING: (&str, &str) = ("core.checkstat", "minimal");

/// A version whose content was not copied is checked out as its pointer.
const LFS_SETTINGS: [(&str, &str); 5] = [
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.required", "true"),
    ("lfs.skipdownloaderrors", "true"),
];

/// A checkout whose objects have been packed for the agent.
pub(super) struct PackedCheckout<'a> {
    checkout: &'a Checkout,
    object_directory: PathBuf,
    /// None if the history would expose more than was granted. The agent then gets one squashed commit.
    pub history: Option<History>,
}

pub(super) struct RepositoryBuilder<'a> {
    pub git: &'a Git,
    pub source: &'a WorkspaceSource,
    /// The root of the clone.
    pub tree: &'a Path,
    /// Contains the object directories, and is readable by the agent.
    pub history_directory: PathBuf,
    pub staging_directory: PathBuf,
}

impl RepositoryBuilder<'_> {
    /// Packs the first of `checkouts`. If its history is included, also packs the submodules that follow it.
    pub async fn pack_objects<'a>(
        &self,
        checkouts: &'a [Checkout],
        cache: &DirectoryStore,
    ) -> io::Result<Vec<PackedCheckout<'a>>> {
        let mut packed: Vec<PackedCheckout<'_>> = Vec::new();
        for checkout in checkouts {
            fs::create_dir_all(&self.history_directory)?;
            let object_directory =
                tempfile::Builder::new().prefix("objects-").tempdir_in(&self.history_directory)?.keep();
            fs::create_dir(object_directory.join("pack"))?;
            let history = match checkout.owns_objects && self.source.prefix.as_os_str().is_empty() {
                true => self.create_packer(checkout, &object_directory).pack_history(cache).await?,
                false => None,
            };
            if packed.is_empty() || history.is_some() {
                packed.push(PackedCheckout { checkout, object_directory, history });
            }
            if packed[0].history.is_none() {
                break;
            }
        }
        Ok(packed)
    }

    /// Gives each of `packed` a new `.git` in the clone, whose files must already be there.
    pub async fn install_repositories(&self, packed: &[PackedCheckout<'_>]) -> io::Result<()> {
        for checkout in packed {
            let work_tree = self.source.locate_in(self.tree).join(&checkout.checkout.relative_path);
            if !work_tree.is_dir() {
                continue;
            }
            remove_tree(&self.staging_directory)?;
            self.write_repository(checkout, &work_tree).await?;
            // These commands run confined, because the agent may have replaced a directory in this path with
            // a symlink.
            let destination = work_tree.join(".git");
            if destination.symlink_metadata().is_ok() {
                self.git.run("rm", &["-rf", &format_path(&destination)]).await?;
            }
            self.git.run("mv", &[&format_path(&self.staging_directory), &format_path(&destination)]).await?;
        }
        let is_unused = |directory: &PathBuf| packed.iter().all(|it| it.object_directory != *directory);
        list_directory(&self.history_directory)
            .filter(is_unused)
            .try_for_each(|directory| remove_tree(&directory))
    }

    /// Redirects a clone that version 0.1 created, which reads the source's objects, to the packs of
    /// `packed`.
    pub async fn migrate_alternates(&self, packed: &PackedCheckout<'_>) -> io::Result<()> {
        let alternates = self.tree.join(".git/objects/info/alternates");
        if alternates.is_file() {
            let replacement = self.staging_directory.join("alternates");
            write_with_parents(&replacement, format_path(&packed.object_directory))?;
            self.git.run("mv", &["-f", &format_path(&replacement), &format_path(&alternates)]).await?;
        }
        Ok(())
    }

    fn create_packer<'a>(&'a self, checkout: &'a Checkout, output_directory: &'a Path) -> Packer<'a> {
        Packer { git: self.git, source: self.source, checkout, output_directory }
    }

    async fn write_repository(&self, packed: &PackedCheckout<'_>, work_tree: &Path) -> io::Result<()> {
        let (checkout, git_dir) = (packed.checkout, &self.staging_directory);
        let common_dir = &checkout.directories.common_dir;
        let uses_lfs = checkout.owns_objects
            && common_dir.join("lfs/objects").is_dir()
            && find_program("git-lfs").is_some();
        let mut settings = AGENT_SETTINGS.to_vec();
        settings.extend(LFS_SETTINGS.iter().filter(|_| uses_lfs));
        if packed.history.is_some() {
            settings.push(COPIED_INDEX_SETTING);
            if checkout.config.is_partial_clone() {
                // Git then accepts that the objects which these packs refer to may be missing.
                settings.push(("remote.origin.promisor", "true"));
                let packs: Vec<_> = list_directory(&packed.object_directory.join("pack")).collect();
                packs.iter().try_for_each(|pack| fs::write(pack.with_extension("promisor"), ""))?;
            }
        }
        write_with_parents(&git_dir.join("config"), checkout.config.render(&settings))?;
        write_with_parents(&git_dir.join("objects/info/alternates"), format_path(&packed.object_directory))?;
        write_with_parents(
            &git_dir.join("info/exclude"),
            self.source.read_excludes(Some(&checkout.directories))?,
        )?;
        copy_regular_file(&common_dir.join("info/attributes"), &git_dir.join("info/attributes"))?;
        ["refs/heads", "refs/tags", "objects/pack"]
            .iter()
            .try_for_each(|name| fs::create_dir_all(git_dir.join(name)))?;
        let head = checkout.open_proxy(self.git).try_run(&["symbolic-ref", "--quiet", "HEAD"], b"").await?;
        let head = match (head.exit_code, &checkout.head, &packed.history) {
            (0, ..) => [b"ref: ", &head.stdout[..]].concat(),
            (_, Some(commit), Some(_)) => format!("{commit}\n").into(),
            _ => b"ref: refs/heads/main\n".into(),
        };
        fs::write(git_dir.join("HEAD"), head)?;

        let repository = self.git.open_repository(git_dir, work_tree);
        match &packed.history {
            Some(history) => self.copy_state(checkout, history, &repository).await?,
            None if checkout.owns_objects => self.squash_history(packed, &repository).await?,
            None => {
                repository.run(&["add", "--all", "--force"]).await?;
                repository.run(&["commit", "--quiet", "--allow-empty", "--message", SQUASH_MESSAGE]).await?;
            }
        }
        if uses_lfs {
            self.copy_lfs_objects(checkout, &repository).await?;
        }
        Ok(())
    }

    /// Copies the references, the index, and the state of a merge or rebase in progress.
    async fn copy_state(
        &self,
        checkout: &Checkout,
        history: &History,
        repository: &Repository<'_>,
    ) -> io::Result<()> {
        let (source_git_dir, git_dir) = (&checkout.directories.git_dir, &self.staging_directory);
        let mut packed_references = String::new();
        for line in history.references.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [id, name, ""] => packed_references += &format!("{id} {name}\n"),
                [_, name, target] => write_with_parents(&git_dir.join(name), format!("ref: {target}\n"))?,
                _ => return Err(io::Error::other(format!("cannot parse the reference {line:?}"))),
            }
        }
        fs::write(git_dir.join("packed-refs"), packed_references)?;
        copy_regular_file(&checkout.directories.common_dir.join("shallow"), &git_dir.join("shallow"))?;
        let files = OPERATION_HEADS.iter().chain(&["MERGE_MSG", "MERGE_MODE", "info/sparse-checkout"]);
        let directories = ["rebase-merge", "rebase-apply", "sequencer"].map(|name| source_git_dir.join(name));
        let files = files
            .map(|name| source_git_dir.join(name))
            .chain(directories.iter().flat_map(|it| list_directory(it)));
        for file in files.filter(|file| !file.ends_with("autostash")) {
            copy_regular_file(&file, &git_dir.join(file.trim_prefix(source_git_dir)))?;
        }

        copy_index(&checkout.proxy_git_dir, git_dir)?;
        if history.has_staged_changes {
            let paths = checkout.list_index().map(|entry| entry.path);
            repository
                .unstage(&paths.filter(|path| checkout.is_hidden(self.source, path)).collect::<Vec<_>>())
                .await?;
            // Recreates the trees that the index caches, which no commit may refer to. It fails during a conflict.
            repository.try_run(&["write-tree"], b"").await?;
        }
        Ok(())
    }

    /// Creates one commit from the granted part of `HEAD`, and stages the granted part of the index.
    async fn squash_history(
        &self,
        packed: &PackedCheckout<'_>,
        repository: &Repository<'_>,
    ) -> io::Result<()> {
        let checkout = packed.checkout;
        let prefix = self.source.prefix.join("");
        let skipped: HashSet<_> =
            checkout.list_index().filter(|it| it.is_skipped).map(|it| it.path).collect();
        let mut blobs = BTreeSet::new();
        // `fields` is `MODE ID STAGE` or `MODE TYPE ID`, both of which `update-index --index-info` reads.
        let mut format_entry = |fields: &[u8], id_index: usize, path: &[u8]| {
            let relative_path = path.strip_prefix(prefix.as_os_str().as_bytes())?;
            if self.source.is_hidden(path) || skipped.contains(path) {
                return None;
            }
            if !fields.starts_with(b"160000") {
                blobs.extend(String::from_utf8_lossy(fields).split(' ').nth(id_index).map(String::from));
            }
            Some([fields, b"\t", relative_path, b"\0"].concat())
        };
        let staged: Vec<_> =
            checkout.list_index().filter_map(|it| format_entry(it.fields, 1, it.path)).collect();
        let mut committed = Vec::new();
        if let Some(head) = &checkout.head {
            let pathspec = format_pathspec(&self.source.prefix);
            let mut args = vec!["ls-tree", "-r", "-z", head];
            args.extend((!self.source.prefix.as_os_str().is_empty()).then_some(pathspec.as_str()));
            let listing = checkout.open_proxy(self.git).run(&args).await?;
            committed.extend(split_entries(&listing).filter_map(|entry| {
                let tab = memchr::memchr(b'\t', entry)?;
                format_entry(&entry[..tab], 2, &entry[tab + 1..])
            }));
        }
        self.create_packer(checkout, &packed.object_directory).write_pack(&blobs, &BTreeSet::new()).await?;

        repository.stage(&committed.concat()).await?;
        let tree = repository.run_for_line(&["write-tree"]).await?;
        let commit = repository.run_for_line(&["commit-tree", "-m", SQUASH_MESSAGE, &tree]).await?;
        repository.run(&["update-ref", "HEAD", &commit]).await?;
        remove_if_present(&self.staging_directory.join("index"))?;
        repository.stage(&staged.concat()).await?;
        repository.run(&["update-index", "-q", "--unmerged", "--refresh"]).await.map(drop)
    }

    /// Copies the content of the LFS files in `HEAD` and in the index, so that git can restore them.
    async fn copy_lfs_objects(&self, checkout: &Checkout, repository: &Repository<'_>) -> io::Result<()> {
        let mut listing = repository.run(&["lfs", "ls-files", "--long"]).await?;
        if checkout.head.is_some() {
            listing.extend(repository.run(&["lfs", "ls-files", "--long", "HEAD"]).await?);
        }
        let (from, to) = (checkout.directories.common_dir.clone(), self.staging_directory.clone());
        let copy_objects = move || {
            let listing = String::from_utf8_lossy(&listing);
            let ids = listing.lines().filter_map(|line| line.get(..64));
            let ids: BTreeSet<_> = ids.filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())).collect();
            ids.into_iter().try_for_each(|id| {
                let path = format!("lfs/objects/{}/{}/{id}", &id[..2], &id[2..4]);
                copy_regular_file(&from.join(&path), &to.join(&path))
            })
        };
        tokio::task::spawn_blocking(copy_objects).await?
    }
}
