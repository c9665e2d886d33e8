//! Creates a conversation's clone of the source, and updates it incrementally.

mod history;
mod repository;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use a2a_host_domain::Json;
use a2a_host_files::write_atomically;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use serde::{Deserialize, Serialize};

use self::history::link_pack;
use self::repository::RepositoryBuilder;
use crate::change_detector::ChangeDetector;
use crate::directory_store::DirectoryStore;
use crate::files::hash_metadata;
use crate::git::{as_path, format_path, format_pathspec, split_entries};
use crate::snapshot::{SnapshotOptions, SnapshotRepository};
use crate::source::{Checkout, WorkspaceSource};

const ORIGIN_FILE: &str = "origin.json";
pub(crate) const HISTORY_DIRECTORY: &str = "history";
/// Deep enough for any reference name.
const GIT_STATE_DEPTH: usize = 16;

/// The state of the source when the clone was last synchronized with it. Stored in [`ORIGIN_FILE`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct CloneOrigin {
    /// The source's tree, plus the conversation's changes that have since been found in the source.
    pub merge_base: String,
    /// The source's `HEAD`.
    pub commit: Option<String>,
    /// The trees before and after the preparer ran, if it changed a file that is not ignored.
    pub preparer_trees: Option<(String, String)>,
    /// The baseline that the last catch-up set. A patch that starts there is cumulative.
    pub cumulative_base: Option<String>,
    /// The files and directories that contain the git state, including that of submodules.
    git_state_paths: Vec<PathBuf>,
    git_state_hash: u64,
    carried_hash: u64,
}

impl CloneOrigin {
    /// None for a clone that version 0.1 created.
    pub fn load(storage_directory: &Path) -> io::Result<Option<Self>> {
        let file = storage_directory.join(ORIGIN_FILE);
        let parse = |json| Json::parse(json).map_err(io::Error::other)?.decode().map_err(io::Error::other);
        file.try_exists()?.then(|| parse(fs::read_to_string(file)?)).transpose()
    }

    pub fn save(&self, storage_directory: &Path) -> io::Result<()> {
        write_atomically(
            &storage_directory.join(ORIGIN_FILE),
            Json::encode(self).map_err(io::Error::other)?.as_str(),
        )
    }

    /// Whether the source's index, references or ignore rules have changed.
    pub fn has_git_state_changed(&self) -> bool {
        hash_metadata(self.git_state_paths.clone(), GIT_STATE_DEPTH) != self.git_state_hash
    }

    pub fn have_carried_paths_changed(&self, source: &WorkspaceSource) -> bool {
        hash_carried_paths(source) != self.carried_hash
    }
}

fn hash_carried_paths(source: &WorkspaceSource) -> u64 {
    hash_metadata(source.list_carried_paths().map(|path| source.root.join(path)), 1)
}

/// A snapshot of the source that has not been applied to the clone yet.
pub struct PendingUpdate {
    /// Relative to the workspace.
    pub changed_paths: Vec<PathBuf>,
    /// Whether the source's `HEAD` has moved to another commit.
    pub has_new_head: bool,
    /// The new state, whose `merge_base` is the source's tree.
    pub(crate) origin: CloneOrigin,
    /// Set if the git state has changed.
    pub(crate) checkouts: Option<Vec<Checkout>>,
}

pub(crate) struct Cloner<'a> {
    pub snapshots: SnapshotRepository<'a>,
    pub storage_directory: &'a Path,
    pub history_cache: &'a DirectoryStore,
}

impl Cloner<'_> {
    /// Reads the source's git state, and updates `origin` with it.
    pub async fn read_checkouts(&self, origin: &mut CloneOrigin) -> io::Result<Vec<Checkout>> {
        let SnapshotRepository { git, source, .. } = self.snapshots;
        loop {
            // Hashed before it is read, so that a concurrent change is detected later.
            let hash = hash_metadata(origin.git_state_paths.clone(), GIT_STATE_DEPTH);
            let known_paths = origin.git_state_paths.clone();
            let checkouts = Checkout::read_all(git, source, &self.storage_directory.join("proxies")).await?;
            origin.git_state_paths = self.list_git_state_paths(checkouts.iter().skip(1));
            if origin.git_state_paths == known_paths {
                origin.git_state_hash = hash;
                origin.commit = checkouts.first().and_then(|checkout| checkout.head.clone());
                return Ok(checkouts);
            }
        }
    }

    pub fn create_origin(&self) -> CloneOrigin {
        CloneOrigin {
            git_state_paths: self.list_git_state_paths(std::iter::empty()),
            carried_hash: hash_carried_paths(self.snapshots.source),
            ..CloneOrigin::default()
        }
    }

    fn list_git_state_paths<'a>(&'a self, submodules: impl Iterator<Item = &'a Checkout>) -> Vec<PathBuf> {
        let source = self.snapshots.source;
        let repositories = source.git.iter().chain(submodules.map(|checkout| &checkout.directories));
        repositories.flat_map(|it| it.list_state_paths()).chain(source.global_excludes_file.clone()).collect()
    }

    /// Creates the snapshot repository, and populates the tree if the source is cloned. `source_detector`
    /// then watches the source.
    pub async fn create_clone(&self, source_detector: &mut ChangeDetector) -> io::Result<CloneOrigin> {
        let (snapshots, source) = (self.snapshots, self.snapshots.source);
        let mut origin = self.create_origin();
        let checkouts = self.read_checkouts(&mut origin).await?;
        let object_format = checkouts.first().and_then(|it| it.config.get("extensions.objectformat"));
        snapshots.create(object_format.unwrap_or("sha1")).await?;
        if !source.is_cloned() {
            return Ok(origin);
        }
        let builder = self.create_repository_builder();
        let packed = builder.pack_objects(&checkouts, self.history_cache).await?;
        // With the committed objects available, the source's snapshot only has to hash its files.
        let base_pack = packed.first().and_then(|root| root.history.as_ref()?.base_pack.as_ref());
        let has_objects =
            base_pack.is_some_and(|pack| link_pack(pack, &snapshots.git_dir.join("objects/pack")).is_ok());
        let tracked_paths = &Checkout::list_tracked_paths(&checkouts);
        let source_snapshots = snapshots.for_source();
        source_snapshots.add_outer_ignore_files().await?;
        let options = SnapshotOptions { tracked_paths, has_objects, ..SnapshotOptions::default() };
        origin.merge_base = source_snapshots.take_snapshot(source_detector, options).await?.tree_id;

        fs::create_dir_all(source.locate_in(snapshots.tree))?;
        fs::copy(source_snapshots.index_file(), snapshots.index_file())?;
        snapshots.repository().run(&["checkout-index", "--all"]).await?;
        tokio::try_join!(self.copy_modification_times(), self.create_empty_directories())?;
        builder.install_repositories(&packed).await?;
        self.copy_carried_paths().await?;
        Ok(origin)
    }

    /// Snapshots the source, and compares the snapshot with `origin`.
    pub async fn find_update(
        &self,
        origin: &CloneOrigin,
        source_detector: &mut ChangeDetector,
    ) -> io::Result<PendingUpdate> {
        let (source_snapshots, mut current) = (self.snapshots.for_source(), origin.clone());
        let (mut checkouts, mut tracked_paths) = (None, Vec::new());
        if origin.has_git_state_changed() {
            tracked_paths =
                Checkout::list_tracked_paths(checkouts.insert(self.read_checkouts(&mut current).await?));
            source_snapshots.write_rules()?;
            source_snapshots.remove_ignored_files(&tracked_paths).await?;
        }
        let options = SnapshotOptions { tracked_paths: &tracked_paths, ..SnapshotOptions::default() };
        current.merge_base = source_snapshots.take_snapshot(source_detector, options).await?.tree_id;
        let differences = source_snapshots.list_differences(&origin.merge_base, &current.merge_base).await?;
        let changed_paths = differences
            .iter()
            .map(|it| as_path(&it.path).trim_prefix(&source_snapshots.source.prefix).into());
        Ok(PendingUpdate {
            changed_paths: changed_paths.collect(),
            has_new_head: current.commit != origin.commit,
            origin: current,
            checkouts,
        })
    }

    /// Replaces the agent's repositories with the state of `checkouts`.
    pub async fn replace_repositories(&self, checkouts: &[Checkout]) -> io::Result<()> {
        let builder = self.create_repository_builder();
        builder.install_repositories(&builder.pack_objects(checkouts, self.history_cache).await?).await
    }

    /// Gives a clone that version 0.1 created its own objects, and returns an origin without a merge base.
    pub async fn migrate_clone(&self) -> io::Result<CloneOrigin> {
        let (builder, mut origin) = (self.create_repository_builder(), self.create_origin());
        let checkouts = self.read_checkouts(&mut origin).await?;
        if self.snapshots.source.is_cloned()
            && let Some(root) = builder.pack_objects(&checkouts, self.history_cache).await?.first()
        {
            builder.migrate_alternates(root).await?;
        }
        Ok(origin)
    }

    fn create_repository_builder(&self) -> RepositoryBuilder<'_> {
        let SnapshotRepository { git, source, tree, .. } = self.snapshots;
        RepositoryBuilder {
            git,
            source,
            tree,
            history_directory: self.storage_directory.join(HISTORY_DIRECTORY),
            staging_directory: self.storage_directory.join("staging"),
        }
    }

    /// With the source's modification times, the source's index is valid in the clone, and build tools see
    /// the same file ages.
    async fn copy_modification_times(&self) -> io::Result<()> {
        use std::os::unix::fs::MetadataExt;

        let listing = self.snapshots.repository().run(&["ls-files", "-z"]).await?;
        let (from, to) = (self.snapshots.source.root.clone(), self.snapshots.tree.to_owned());
        let copy_times = move || {
            for path in split_entries(&listing).map(as_path) {
                // A file that was deleted meanwhile keeps the current time.
                let Ok(metadata) = from.join(path).symlink_metadata() else { continue };
                let time = Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() as _ };
                let times = Timestamps { last_access: time, last_modification: time };
                rustix::fs::utimensat(CWD, to.join(path), &times, AtFlags::SYMLINK_NOFOLLOW)?;
            }
            Ok(())
        };
        tokio::task::spawn_blocking(copy_times).await?
    }

    /// A git tree cannot contain an empty directory, such as that of a submodule that is not checked out.
    async fn create_empty_directories(&self) -> io::Result<()> {
        let source_snapshots = self.snapshots.for_source();
        let pathspec = format_pathspec(&source_snapshots.source.prefix);
        let args = ["ls-files", "-z", "--others", "--directory", "--exclude-standard", "--", &pathspec];
        let listing = source_snapshots.repository().run(&args).await?;
        split_entries(&listing)
            .filter(|path| path.ends_with(b"/") && !source_snapshots.source.is_hidden(path))
            .filter(|path| !source_snapshots.resolve_entry(path).join("pyvenv.cfg").exists())
            .map(|path| self.snapshots.resolve_entry(path))
            // The source may have changed since its snapshot, so no symlink in the clone is followed.
            .filter(|path| {
                !path.ancestors().take_while(|it| *it != self.snapshots.tree).any(Path::is_symlink)
            })
            .try_for_each(fs::create_dir_all)
    }

    /// Copies the paths of `workspace.carry`. A link would let the agent write to the source.
    async fn copy_carried_paths(&self) -> io::Result<()> {
        let SnapshotRepository { git, source, tree, .. } = self.snapshots;
        for path in source.list_carried_paths() {
            let (from, to) = (source.root.join(&path), tree.join(&path));
            let (Some(source_parent), Some(destination_parent), Ok(_)) =
                (from.parent(), to.parent(), from.symlink_metadata())
            else {
                continue;
            };
            if source_parent.canonicalize()? != source_parent {
                return Err(io::Error::other(format!(
                    "workspace.carry: {} has a symbolic link among its parent directories",
                    from.display()
                )));
            }
            fs::create_dir_all(destination_parent)?;
            git.run("cp", &["-RPf", &format_path(&from), &format_path(destination_parent)]).await?;
        }
        Ok(())
    }
}
