//! Tilde expansion.

use std::path::{Path, PathBuf};

/// Replaces a leading `~` component with the home directory, as a shell would.
pub fn expand_home(path: impl AsRef<Path>) -> PathBuf {
    match (path.as_ref().strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.as_ref().into(),
    }
}
