//! Reports the changes made in the source since a clone was created, and merges them into the clone.

use std::io;

use a2a_host_domain::workspace::patch::CONFLICT_LABEL;
use a2a_host_domain::workspace::{CATCH_UP_METADATA_KEY, WorkspaceNotices};

use super::{GitWorkspace, MIN_SNAPSHOT_SIZE_LIMIT, TreeState};
use crate::patch::format_file_list;
use crate::snapshot::SnapshotOptions;

impl GitWorkspace {
    /// Returns a notice if the source has changes that the clone lacks. An unreadable source does not fail
    /// the task.
    pub(super) async fn describe_divergence(&self, state: &mut TreeState) -> Option<String> {
        if !state.is_source_unchanged()
            && let Err(error) = self.compare_with_source(state).await
        {
            tracing::warn!(%error, "cannot compare a clone with {}", self.source.root.display());
        }
        (!state.diverged_paths.is_empty()).then(|| {
            format!(
                "The original has changed since this conversation's clone was made: {}. To merge these changes \
                 into the clone, send a message with --catch-up (metadata: {{\"{CATCH_UP_METADATA_KEY}\": true}}).",
                format_file_list(state.diverged_paths.iter().cloned(), ", ")
            )
        })
    }

    async fn compare_with_source(&self, state: &mut TreeState) -> io::Result<()> {
        let snapshots = self.open_prepared_snapshots()?;
        state.is_source_current = false;
        let source_tree = snapshots
            .for_source()
            .take_snapshot(&mut state.source_detector, SnapshotOptions::default())
            .await?
            .tree_id;
        let divergence =
            snapshots.find_divergence(&state.origin.merge_base, &state.base, &source_tree).await?;
        if divergence.merge_base != state.origin.merge_base {
            state.origin.merge_base = divergence.merge_base;
            state.origin.save(self.lease.path())?;
        }
        (state.diverged_paths, state.is_source_current) = (divergence.paths, true);
        Ok(())
    }

    /// Merges the source into the clone, and makes the source's tree the baseline of the next patch.
    pub(super) async fn merge_source(&self, state: &mut TreeState) -> io::Result<WorkspaceNotices> {
        let snapshots = self.open_prepared_snapshots()?;
        let cloner = self.create_cloner(snapshots);
        let options =
            SnapshotOptions { size_limit: Some(MIN_SNAPSHOT_SIZE_LIMIT), ..SnapshotOptions::default() };
        let clone_tree = state.take_snapshot(snapshots, options).await?.tree_id;
        state.is_source_current = false;
        let update = cloner.find_update(&state.origin, &mut state.source_detector).await?;
        let source_tree = update.origin.merge_base.clone();
        let divergence =
            snapshots.find_divergence(&state.origin.merge_base, &clone_tree, &source_tree).await?;
        let merge = snapshots.merge_trees(&divergence.merge_base, &clone_tree, &source_tree).await?;
        let mut base = source_tree;
        if let Some((before, after)) = &state.origin.preparer_trees {
            let prepared = snapshots.merge_trees(before, after, &base).await?;
            if prepared.conflicted_paths.is_empty() {
                base = prepared.tree_id;
            }
        }
        snapshots.switch_tree(&clone_tree, &merge.tree_id).await?;
        state.origin = update.origin;
        state.origin.cumulative_base = Some(base.clone());
        (state.base, state.diverged_paths) = (base, Vec::new());
        (state.is_source_current, state.needs_patch) = (true, true);
        self.save_state(state)?;
        if let Some(checkouts) = update.checkouts.filter(|_| update.has_new_head) {
            cloner.replace_repositories(&checkouts).await?;
        }

        if divergence.paths.is_empty() {
            return Ok(WorkspaceNotices {
                for_caller: Some("The clone is up to date with the original.".into()),
                for_agent: None,
            });
        }
        let merged = format_file_list(divergence.paths.into_iter(), ", ");
        let mut notice = format!("The original's latest changes were merged into the workspace: {merged}.");
        let mut instruction = "";
        if !merge.conflicted_paths.is_empty() {
            let conflicts = format_file_list(merge.conflicted_paths.into_iter(), ", ");
            notice += &format!(
                " These files conflict, and have `<<<<<<< {CONFLICT_LABEL}` markers if both sides are text: {conflicts}. A binary file has the original's version."
            );
            instruction = " Resolve the conflicts.";
        }
        Ok(WorkspaceNotices { for_agent: Some(format!("{notice}{instruction}")), for_caller: Some(notice) })
    }
}
