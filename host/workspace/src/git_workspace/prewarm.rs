//! Keeps a prewarmed clone, which no task has used yet, up to date with the source.

use std::io;

use super::{GitWorkspace, TreeState};
use crate::clone::PendingUpdate;

impl GitWorkspace {
    /// Whether the source may differ from this clone.
    pub fn is_outdated(&self) -> bool {
        self.state.try_lock().ok().is_none_or(|state| {
            !state.is_source_unchanged()
                || state.origin.has_git_state_changed()
                || self.have_ignored_inputs_changed(&state)
        })
    }

    fn have_ignored_inputs_changed(&self, state: &TreeState) -> bool {
        state.origin.have_carried_paths_changed(&self.source)
            || self
                .preparer
                .as_ref()
                .is_some_and(|it| it.have_ignored_inputs_changed(&self.state_directory()))
    }

    /// Finds the changes that the clone lacks. None if the clone must be recreated. The clone may be used
    /// again only after [`Self::apply_update`] has succeeded.
    pub async fn find_update(&self) -> io::Result<Option<PendingUpdate>> {
        let state = &mut *self.state.lock().await;
        if self.have_ignored_inputs_changed(state) {
            return Ok(None);
        }
        state.is_source_current = false;
        let cloner = self.create_cloner(self.open_prepared_snapshots()?);
        let update = cloner.find_update(&state.origin, &mut state.source_detector).await?;
        // A file that has become ignored must not stay in the clone.
        let is_invalid = update.changed_paths.iter().any(|path| path.ends_with(".gitignore"))
            || self.preparer.as_ref().is_some_and(|it| it.is_invalidated_by(&update.changed_paths));
        Ok((!is_invalid).then_some(update))
    }

    pub async fn apply_update(&self, update: PendingUpdate) -> io::Result<()> {
        let state = &mut *self.state.lock().await;
        let snapshots = self.open_prepared_snapshots()?;
        let (old_tree, new_tree) = (&state.origin.merge_base, &update.origin.merge_base);
        let was_exact_copy = state.is_unchanged() && state.base == *old_tree;
        if old_tree != new_tree {
            snapshots.switch_tree(old_tree, new_tree).await?;
        }
        if let Some(checkouts) = &update.checkouts {
            self.create_cloner(snapshots).replace_repositories(checkouts).await?;
        }
        state.origin = update.origin;
        state.detector.clear_events();
        if was_exact_copy && update.checkouts.is_none() && !state.detector.may_have_changed() {
            state.base.clone_from(&state.origin.merge_base);
            self.save_state(state)?;
        } else {
            self.reset_baseline(snapshots, state).await?;
        }
        state.is_source_current = true;
        Ok(())
    }
}
