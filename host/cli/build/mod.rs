//! The asset generator, which the build script and `xtask stage` share.

mod plugins;
mod project_files;

use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Writes the assets to `output_dir`, and returns the paths of their sources.
///
/// The assets refer to no file outside `output_dir`, so the directory can be moved.
pub fn generate(workspace_dir: &Path, target_dir: &Path, output_dir: &Path) -> Result<Vec<PathBuf>> {
    if !workspace_dir.join("wit/plugin.wit").is_file() {
        return Err("a2a-host is outside its workspace. To package it, see docs/install.md.".into());
    }
    // A new plugin changes Cargo.lock.
    let mut inputs = vec![workspace_dir.join("Cargo.lock"), workspace_dir.join("Cargo.toml")];
    inputs.extend(plugins::generate(workspace_dir, target_dir, output_dir)?);
    inputs.extend(project_files::generate(workspace_dir, output_dir)?);
    Ok(inputs)
}
