//! The directories in which conversations work, and the patches that return their changes to the caller.
//!
//! A [`DirectoryStore`] retains each conversation's directories until they expire. A [`GitWorkspace`] is a
//! working tree: a clone of the [`WorkspaceSource`], or the source itself. Its snapshot repository, which the
//! agent cannot access, stores snapshots of the tree and compares them. A change detector reports whether a new
//! snapshot is needed, so that a turn that wrote nothing runs no git command.

mod change_detector;
mod clone;
mod directory_store;
mod files;
mod git;
mod git_workspace;
mod manager;
mod patch;
mod preparer;
mod snapshot;
mod source;

pub use clone::PendingUpdate;
pub use directory_store::{DirectoryLease, DirectoryStore};
pub use files::{ignore_not_found, list_directory, remove_tree};
pub use git_workspace::GitWorkspace;
pub use preparer::{ClonePreparer, PreparationError};
pub use source::WorkspaceSource;
