//! Creates or reopens a workspace's clone, and replays the conversation's patches that the clone lacks.

use std::fs;
use std::io;

use a2a_host_domain::Part;
use a2a_host_domain::workspace::TrackedWorkspace;
use a2a_host_domain::workspace::patch::{Patch, remove_superseded};
use tokio::task::spawn_blocking;

use super::{BASE_FILE, GitWorkspace, LAST_TASK_FILE, TreeState};
use crate::clone::CloneOrigin;
use crate::directory_store::UNSTORED_MARKER_FILE;
use crate::files::{remove_if_present, remove_tree};
use crate::snapshot::{SnapshotOptions, SnapshotRepository};

/// Contains the label of the last patch that was replayed from another clone.
const REPLAYED_FILE: &str = "replayed";

impl GitWorkspace {
    /// Returns a notice for the caller if a patch in `earlier_parts` did not apply.
    pub(super) async fn initialize(&self, earlier_parts: &[Part]) -> io::Result<Option<String>> {
        let state = &mut *self.state.lock().await;
        if self.is_prepared() {
            return Ok(None);
        }
        let git = self.source.create_git(self.lease.path()).await?;
        let snapshots = self.open_snapshots(&git)?;
        let filename = self.get_patch_name();
        let mut patches: Vec<_> = earlier_parts.iter().filter_map(Patch::from_part).collect();
        patches.retain(|patch| self.source.is_cloned() && patch.filename == filename);
        remove_superseded(&mut patches);
        let has_unstored_changes = self.get_file_path(UNSTORED_MARKER_FILE).exists();
        // The conversation has caught up on another machine, so its patch applies only to a new clone.
        let is_superseded =
            self.find_missing_patches(&patches)?.first().is_some_and(|patch| patch.metadata.cumulative);
        let stored_base = self.read_state_file(BASE_FILE)?.filter(|_| has_unstored_changes || !is_superseded);
        if stored_base.is_none() {
            self.recreate_clone(snapshots, state).await?;
        } else if let Some(origin) = CloneOrigin::load(self.lease.path())? {
            state.origin = origin;
        } else {
            snapshots.write_rules()?;
            state.origin = self.create_cloner(snapshots).migrate_clone().await?;
            state.origin.save(self.lease.path())?;
        }
        fs::create_dir_all(self.state_directory())?;
        fs::create_dir_all(self.history_directory())?;
        let missing_patches = self.find_missing_patches(&patches)?;
        let notice = self.replay_patches(snapshots, missing_patches).await?;
        match stored_base {
            // The previous host may have stored a patch, and stopped before it updated `BASE_FILE`.
            Some(base) if has_unstored_changes => {
                let own_patches = patches
                    .into_iter()
                    .map(|patch| patch.metadata)
                    .filter(|patch| patch.clone == self.clone_id());
                state.base =
                    own_patches.fold(base, |tree, patch| if patch.from == tree { patch.to } else { tree });
            }
            Some(base) if missing_patches.is_empty() => state.base = base,
            None if missing_patches.is_empty() && state.is_current => self.save_state(state)?,
            _ => self.reset_baseline(snapshots, state).await?,
        }
        self.git.get_or_init(|| git);
        Ok(notice)
    }

    /// Replaces the content of the leased directory with a new snapshot repository and clone.
    async fn recreate_clone(
        &self,
        snapshots: SnapshotRepository<'_>,
        state: &mut TreeState,
    ) -> io::Result<()> {
        [LAST_TASK_FILE, BASE_FILE, REPLAYED_FILE]
            .iter()
            .try_for_each(|name| remove_if_present(&self.get_file_path(name)))?;
        let stale_directories = [
            self.snapshot_directory.clone(),
            self.get_file_path("tree"),
            self.state_directory(),
            self.history_directory(),
        ];
        spawn_blocking(move || stale_directories.iter().try_for_each(|directory| remove_tree(directory)))
            .await??;
        *state = TreeState::default();
        state.origin = self.create_cloner(snapshots).create_clone(&mut state.source_detector).await?;
        if !self.source.is_cloned() {
            return Ok(());
        }
        fs::create_dir(self.state_directory())?;
        fs::create_dir_all(self.history_directory())?;
        if let Some(preparer) = &self.preparer {
            preparer
                .prepare(&self.source.directory(), &self.working_directory(), &self.state_directory())
                .await?;
        }
        state.base = state.take_snapshot(snapshots, SnapshotOptions::default()).await?.tree_id;
        let trees = (state.origin.merge_base.clone(), state.base.clone());
        state.origin.preparer_trees = (trees.0 != trees.1).then_some(trees);
        (state.is_current, state.is_source_current) = (true, true);
        Ok(())
    }

    /// The trailing `patches` that come from a clone that has expired or is on another machine.
    fn find_missing_patches<'a, 'b>(&self, patches: &'a [Patch<'b>]) -> io::Result<&'a [Patch<'b>]> {
        let (replayed, has_clone) =
            (self.read_state_file(REPLAYED_FILE)?, self.get_file_path(BASE_FILE).exists());
        let is_applied = |Patch { metadata, .. }: &Patch<'_>| {
            has_clone && metadata.clone == self.clone_id() || Some(metadata.to_label()) == replayed
        };
        Ok(&patches[patches.iter().rposition(is_applied).map_or(0, |index| index + 1)..])
    }

    async fn replay_patches(
        &self,
        snapshots: SnapshotRepository<'_>,
        patches: &[Patch<'_>],
    ) -> io::Result<Option<String>> {
        let mut failure_count = 0;
        for patch in patches {
            let result =
                snapshots.repository().try_run(&["apply", "--whitespace=nowarn"], patch.diff).await?;
            failure_count += usize::from(result.exit_code != 0 && !patch.diff.is_empty());
            fs::write(self.get_file_path(REPLAYED_FILE), patch.metadata.to_label())?;
        }
        Ok((failure_count > 0).then(|| {
            format!(
                "This conversation has moved to another clone, where {failure_count} of {} earlier patches did not \
                 apply: the tree already has those changes, or has diverged from them.",
                patches.len()
            )
        }))
    }
}
