//! Builds the patch of a task's changes.

use std::fs;
use std::io;
use std::path::Path;

use a2a_host_domain::workspace::WorkspaceDiff;
use a2a_host_domain::workspace::patch::{PatchMetadata, PatchOrigin};
use a2a_host_domain::{Part, TaskId};
use a2a_host_files::write_atomically;
use tokio::task::spawn_blocking;

use super::{BASE_FILE, GitWorkspace, MIN_SNAPSHOT_SIZE_LIMIT, TreeState};
use crate::directory_store::{RETAINED_PATCHES_DIRECTORY, UNSTORED_MARKER_FILE};
use crate::files::remove_if_present;
use crate::patch::{filter_patch, format_file_list};
use crate::snapshot::{SnapshotOptions, SnapshotRepository};

impl GitWorkspace {
    pub(super) async fn build_diff(
        &self,
        task: TaskId,
        size_limit_bytes: usize,
    ) -> io::Result<WorkspaceDiff> {
        let state = &mut *self.state.lock().await;
        let (mut patch, mut omissions) = (None, Vec::new());
        if !state.is_unchanged() {
            let snapshots = self.open_prepared_snapshots()?;
            let size_limit = Some(MIN_SNAPSHOT_SIZE_LIMIT.max((size_limit_bytes as u64).saturating_mul(2)));
            let snapshot = state
                .take_snapshot(snapshots, SnapshotOptions { size_limit, ..SnapshotOptions::default() })
                .await?;
            let commit = state.origin.commit.clone();
            let metadata =
                PatchMetadata {
                    from: state.base.clone(),
                    to: snapshot.tree_id,
                    clone: self.clone_id().into(),
                    origin: Some(commit.map_or_else(
                        || PatchOrigin::Directory(self.source.root.clone()),
                        PatchOrigin::Commit,
                    )),
                    cumulative: state.origin.cumulative_base.as_ref() == Some(&state.base),
                };
            if metadata.from != metadata.to || state.needs_patch {
                (patch, omissions) = self.render_patch(snapshots, &metadata, task, size_limit_bytes).await?;
            }
            omissions.extend(self.describe_oversize_files(state, snapshot.oversize_files));
            (state.base, state.is_current, state.needs_patch) = (metadata.to, true, false);
        }
        let omission = (!omissions.is_empty()).then(|| omissions.join("\n"));
        omission.iter().for_each(|omission| tracing::warn!(%task, "{omission:?}"));
        let (lease, task_count, task_number) =
            (self.lease.clone(), self.task_count.clone(), *self.task_count.lock());
        let base = state.base.clone();
        let on_stored = Box::new(move || {
            let task_count = task_count.lock();
            if *task_count == task_number
                && let Err(error) = mark_changes_stored(lease.path(), &base)
            {
                tracing::warn!(%error, "cannot mark the changes in {} as stored", lease.path().display());
            }
        });
        Ok(WorkspaceDiff { patch, omission, on_stored })
    }

    /// Lists the files that were too large to snapshot, except those that an earlier task's omission listed.
    fn describe_oversize_files(
        &self,
        state: &mut TreeState,
        mut files: Vec<(Vec<u8>, u64)>,
    ) -> Option<String> {
        files.retain(|file| state.reported_oversize_files.insert(file.clone()));
        let names =
            files.iter().map(|(path, size)| format!("{} ({size} bytes)", String::from_utf8_lossy(path)));
        (!files.is_empty()).then(|| {
            format!(
                "The patch omits these files, which are too large for it (limits.outputMb) and stay in {}:\n{}",
                self.tree.display(),
                format_file_list(names, "\n")
            )
        })
    }

    async fn render_patch(
        &self,
        snapshots: SnapshotRepository<'_>,
        metadata: &PatchMetadata,
        task: TaskId,
        size_limit_bytes: usize,
    ) -> io::Result<(Option<Part>, Vec<String>)> {
        fs::create_dir_all(self.get_file_path(RETAINED_PATCHES_DIRECTORY))?;
        let full_patch = self.get_file_path("draft.patch");
        snapshots.write_diff(&metadata.from, &metadata.to, &full_patch).await?;
        let (file, secrets) = (full_patch.clone(), self.secrets.clone());
        let (diff, mut omissions) =
            spawn_blocking(move || filter_patch(&file, size_limit_bytes, &secrets)).await??;
        let part =
            (!diff.is_empty() || metadata.cumulative).then(|| metadata.to_part(&self.get_patch_name(), diff));
        if omissions.is_empty() {
            fs::remove_file(full_patch)?;
        } else {
            let retained_patch =
                self.get_file_path(RETAINED_PATCHES_DIRECTORY).join(format!("{task}-{}.patch", metadata.to));
            fs::rename(full_patch, &retained_patch)?;
            omissions.push(format!("The host keeps the whole patch in {}", retained_patch.display()));
        }
        Ok((part, omissions))
    }
}

fn mark_changes_stored(directory: &Path, base: &str) -> io::Result<()> {
    if fs::read_to_string(directory.join(BASE_FILE))? != base {
        write_atomically(&directory.join(BASE_FILE), base)?;
    }
    remove_if_present(&directory.join(UNSTORED_MARKER_FILE))
}
