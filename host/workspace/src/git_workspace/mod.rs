//! A working tree whose changes are tracked from task to task.

mod catch_up;
mod diff;
mod initialize;
mod prewarm;

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_domain::workspace::{TrackedWorkspace, WorkspaceDiff, WorkspaceNotices};
use a2a_host_domain::{Json, Part, TaskId};
use a2a_host_files::write_atomically;
use async_trait::async_trait;
use parking_lot::Mutex;

use crate::change_detector::ChangeDetector;
use crate::clone::{CloneOrigin, Cloner, HISTORY_DIRECTORY};
use crate::directory_store::{DirectoryLease, DirectoryStore, UNSTORED_MARKER_FILE};
use crate::git::Git;
use crate::preparer::{ClonePreparer, PreparationError};
use crate::snapshot::{Snapshot, SnapshotOptions, SnapshotRepository, TREE_INDEX};
use crate::source::{Checkout, WorkspaceSource};

/// Contains the id of the tree that the next patch starts from. It is written last, so it marks a complete
/// clone.
const BASE_FILE: &str = "base";
/// Contains the id of the last task that started in this clone.
const LAST_TASK_FILE: &str = "last-task";

/// A snapshot includes up to this many bytes of changed files, or twice the patch size limit if that is
/// larger.
const MIN_SNAPSHOT_SIZE_LIMIT: u64 = 256 << 20;

pub struct GitWorkspace {
    source: WorkspaceSource,
    secrets: SecretMasker,
    preparer: Option<Arc<dyn ClonePreparer>>,
    history_cache: DirectoryStore,
    snapshot_directory: PathBuf,
    tree: PathBuf,
    /// Set once the workspace is prepared.
    git: OnceLock<Git>,
    state: tokio::sync::Mutex<TreeState>,
    /// The number of tasks that have started. Only the latest may mark the tree's changes as stored.
    task_count: Arc<Mutex<u64>>,
    lease: Arc<DirectoryLease>,
}

#[derive(Default)]
struct TreeState {
    base: String,
    detector: ChangeDetector,
    /// Whether the tree was equal to `base` when `detector` was armed.
    is_current: bool,
    origin: CloneOrigin,
    source_detector: ChangeDetector,
    /// Whether `diverged_paths` was accurate when `source_detector` was armed.
    is_source_current: bool,
    /// The files that changed in the source after the clone was created.
    diverged_paths: Vec<String>,
    /// The paths and sizes that an earlier omission has reported.
    reported_oversize_files: HashSet<(Vec<u8>, u64)>,
    /// After a catch-up even an empty patch is returned, because it replaces the earlier ones.
    needs_patch: bool,
}

impl TreeState {
    fn is_unchanged(&self) -> bool {
        self.is_current && !self.detector.may_have_changed()
    }

    fn is_source_unchanged(&self) -> bool {
        self.is_source_current && !self.source_detector.may_have_changed()
    }

    async fn take_snapshot(
        &mut self,
        snapshots: SnapshotRepository<'_>,
        options: SnapshotOptions<'_>,
    ) -> io::Result<Snapshot> {
        self.is_current = false;
        snapshots.take_snapshot(&mut self.detector, options).await
    }
}

impl GitWorkspace {
    pub(crate) fn new(
        lease: DirectoryLease,
        source: &WorkspaceSource,
        secrets: &SecretMasker,
        preparer: Option<Arc<dyn ClonePreparer>>,
        history_cache: &DirectoryStore,
    ) -> Self {
        Self {
            source: source.clone(),
            secrets: secrets.clone(),
            preparer,
            history_cache: history_cache.clone(),
            snapshot_directory: lease.path().join("ledger"),
            tree: if source.is_cloned() { lease.path().join("tree") } else { source.root.clone() },
            git: OnceLock::new(),
            state: Default::default(),
            task_count: Arc::default(),
            lease: Arc::new(lease),
        }
    }

    pub fn lease(&self) -> &DirectoryLease {
        &self.lease
    }

    pub fn working_directory(&self) -> PathBuf {
        self.source.locate_in(&self.tree)
    }

    /// The granted workspace, of which [`Self::working_directory`] is the copy.
    pub fn original_directory(&self) -> PathBuf {
        self.source.directory()
    }

    /// See [`ClonePreparer::prepare`].
    pub fn state_directory(&self) -> PathBuf {
        self.get_file_path("state")
    }

    /// The host-owned directory from which the clone's git reads its history.
    pub fn history_directory(&self) -> PathBuf {
        self.get_file_path(HISTORY_DIRECTORY)
    }

    pub fn has_unstored_changes_from(&self, task: TaskId) -> bool {
        fs::read_to_string(self.get_file_path(UNSTORED_MARKER_FILE)).is_ok_and(|id| id == task.to_string())
    }

    fn get_file_path(&self, name: &str) -> PathBuf {
        self.lease.path().join(name)
    }

    fn read_state_file(&self, name: &str) -> io::Result<Option<String>> {
        self.get_file_path(name)
            .try_exists()?
            .then(|| fs::read_to_string(self.get_file_path(name)))
            .transpose()
    }

    fn clone_id(&self) -> &str {
        self.lease.path().file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    fn get_patch_name(&self) -> String {
        format!("{}.patch", self.source.directory().file_name().unwrap_or_default().display())
    }

    fn open_snapshots<'a>(&'a self, git: &'a Git) -> io::Result<SnapshotRepository<'a>> {
        let snapshots = SnapshotRepository {
            git,
            source: &self.source,
            git_dir: &self.snapshot_directory,
            tree: &self.tree,
            index_name: TREE_INDEX,
        };
        snapshots.remove_stale_locks().map(|()| snapshots)
    }

    fn open_prepared_snapshots(&self) -> io::Result<SnapshotRepository<'_>> {
        self.open_snapshots(self.git.get().ok_or_else(|| io::Error::other("the workspace is not prepared"))?)
    }

    fn create_cloner<'a>(&'a self, snapshots: SnapshotRepository<'a>) -> Cloner<'a> {
        Cloner { snapshots, storage_directory: self.lease.path(), history_cache: &self.history_cache }
    }

    fn save_state(&self, state: &TreeState) -> io::Result<()> {
        state.origin.save(self.lease.path())?;
        write_atomically(&self.get_file_path(BASE_FILE), &state.base)
    }

    /// Makes the current tree the baseline of the next patch.
    async fn reset_baseline(
        &self,
        snapshots: SnapshotRepository<'_>,
        state: &mut TreeState,
    ) -> io::Result<()> {
        let mut tracked_paths = Vec::new();
        if !self.source.is_cloned() {
            let checkouts = self.create_cloner(snapshots).read_checkouts(&mut state.origin).await?;
            tracked_paths = Checkout::list_tracked_paths(&checkouts);
            snapshots.write_rules()?;
        }
        let options = SnapshotOptions { tracked_paths: &tracked_paths, ..SnapshotOptions::default() };
        state.base = state.take_snapshot(snapshots, options).await?.tree_id;
        self.save_state(state)?;
        state.is_current = true;
        Ok(())
    }

    async fn start_task(&self, task: TaskId, catch_up: bool) -> io::Result<WorkspaceNotices> {
        let state = &mut *self.state.lock().await;
        *self.task_count.lock() += 1;
        if !self.source.is_cloned() {
            // In place, changes between tasks are the operator's, and belong in no patch.
            if !state.is_unchanged() {
                let snapshots = self.open_prepared_snapshots()?;
                self.reset_baseline(snapshots, state).await?;
                // All conversations share this snapshot repository, so it may never expire.
                snapshots.repository().run(&["gc", "--auto", "--quiet", "--prune=now"]).await?;
            }
            return fs::write(self.get_file_path(UNSTORED_MARKER_FILE), task.to_string())
                .map(|()| WorkspaceNotices::default());
        }
        // A task that resumes after a pause has caught up already.
        let catch_up = catch_up && self.get_last_task() != Some(task);
        fs::write(self.get_file_path(UNSTORED_MARKER_FILE), task.to_string())?;
        // Task ids have a fixed length. Truncating the file would make ext4 flush it on every follow-up.
        let last_task = fs::File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.get_file_path(LAST_TASK_FILE))?;
        last_task.write_all_at(task.to_string().as_bytes(), 0)?;
        match (catch_up, state.origin.merge_base.is_empty()) {
            (true, false) => self.merge_source(state).await,
            (false, false) => {
                Ok(WorkspaceNotices { for_caller: self.describe_divergence(state).await, for_agent: None })
            }
            (_, true) => {
                let notice = "This conversation's clone was made by version 0.1, and cannot catch up.";
                Ok(WorkspaceNotices { for_caller: catch_up.then(|| notice.into()), for_agent: None })
            }
        }
    }
}

/// `error` contains the host's paths, so it goes to the log and not to the caller.
fn create_turn_error(message: &str, error: &io::Error) -> TurnError {
    let message = format!("{message} The host's log has the details.");
    TurnError {
        details: Json::encode(&error.to_string()).ok(),
        ..TurnError::new(TurnErrorKind::Unavailable, message)
    }
}

fn convert_preparation_error(error: io::Error) -> TurnError {
    match error.downcast::<PreparationError>() {
        Ok(error) => TurnError::new(TurnErrorKind::Unavailable, error.0),
        Err(error) => create_turn_error("The workspace could not be prepared.", &error),
    }
}

#[async_trait]
impl TrackedWorkspace for GitWorkspace {
    fn is_prepared(&self) -> bool {
        self.git.get().is_some()
    }

    async fn prepare(&self, earlier_parts: &[Part]) -> Result<Option<String>, TurnError> {
        self.initialize(earlier_parts).await.map_err(convert_preparation_error)
    }

    fn get_last_task(&self) -> Option<TaskId> {
        TaskId::try_parse(&fs::read_to_string(self.get_file_path(LAST_TASK_FILE)).ok()?).ok()
    }

    fn is_cloned(&self) -> bool {
        self.source.is_cloned()
    }

    async fn begin_task(&self, task: TaskId, catch_up: bool) -> Result<WorkspaceNotices, TurnError> {
        self.start_task(task, catch_up).await.map_err(convert_preparation_error)
    }

    async fn collect_diff(&self, task: TaskId, limit: usize) -> Result<WorkspaceDiff, TurnError> {
        let message = "The task's changes could not be made into a patch. They stay in its workspace.";
        self.build_diff(task, limit).await.map_err(|error| create_turn_error(message, &error))
    }
}

impl Drop for GitWorkspace {
    /// A process that outlived its task may have modified the tree since the last patch.
    fn drop(&mut self) {
        let detector = &self.state.get_mut().detector;
        if self.source.is_cloned() && detector.is_armed() && detector.may_have_changed() {
            *self.task_count.lock() += 1;
            fs::File::create_new(self.get_file_path(UNSTORED_MARKER_FILE)).ok();
        }
    }
}
