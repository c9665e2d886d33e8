//! The hook that runs after a clone is populated and before the baseline of its first patch is taken.

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;

/// Adds files to a clone, such as dependency directories. No patch contains those files.
#[async_trait]
pub trait ClonePreparer: Send + Sync {
    /// Runs once on each newly populated clone, including a prewarmed one. The future may be dropped at any
    /// point.
    ///
    /// `original` is the granted workspace and `clone` is its copy. `state_directory` exists and is empty. It is
    /// not granted to the agent, and expires with the clone.
    async fn prepare(&self, original: &Path, clone: &Path, state_directory: &Path) -> io::Result<()>;

    /// Whether a prewarmed clone must be discarded, rather than updated, because `changed_paths` changed in
    /// the original after [`Self::prepare`]. The paths are relative to the workspace, and none is ignored by
    /// git.
    fn is_invalidated_by(&self, changed_paths: &[PathBuf]) -> bool;

    /// Whether a prewarmed clone must be discarded because a path that git ignores changed in the original.
    /// Called often, so it must be cheap.
    fn have_ignored_inputs_changed(&self, state_directory: &Path) -> bool;
}

/// Within the `io::Error` of [`ClonePreparer::prepare`], a message that the caller may see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PreparationError(pub String);
