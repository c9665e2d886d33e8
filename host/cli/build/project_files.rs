//! Generates `project_files.rs`, a table of the path and text of each file that `plugin new` can write.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use super::Result;

const SDK_PATHS: [&str; 10] = [
    "Cargo.toml",
    "wit/Cargo.toml",
    "wit/deps",
    "wit/plugin.wit",
    "wit/src",
    "sdk/Cargo.toml",
    "sdk/js",
    "sdk/python",
    "sdk/src",
    "sdk/wit",
];

/// Marks a template whose real name, such as `Cargo.toml` or `.gitignore`, would make tools act on it.
const TEMPLATE_SUFFIX: &str = ".in";

/// Returns the paths of the sources.
pub fn generate(workspace_dir: &Path, output_dir: &Path) -> Result<Vec<PathBuf>> {
    let package_dir = workspace_dir.join("host/cli");
    let mut files = list_files(&package_dir, "templates")?;
    // A new project starts with the dependency versions that this build has tested.
    files.push(("templates/rust/Cargo.lock".into(), workspace_dir.join("Cargo.lock")));
    for path in SDK_PATHS {
        files.extend(list_files(workspace_dir, path)?);
    }
    let mut table = String::new();
    for (name, file) in files {
        writeln!(table, "({name:?}, {:?}),", fs::read_to_string(file)?)?;
    }
    fs::write(output_dir.join("project_files.rs"), format!("&[\n{table}]"))?;
    Ok(SDK_PATHS.iter().map(|path| workspace_dir.join(path)).chain([package_dir.join("templates")]).collect())
}

/// The name relative to `root`, and the full path, of each file at or below `relative_path`. Skips tool caches.
fn list_files(root: &Path, relative_path: &str) -> Result<Vec<(String, PathBuf)>> {
    let path = root.join(relative_path);
    if !path.is_dir() {
        return Ok(vec![(relative_path.trim_suffix(TEMPLATE_SUFFIX).into(), path)]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let is_hidden = name.starts_with('.') && !name.ends_with(TEMPLATE_SUFFIX);
        if !is_hidden && !["__pycache__", "node_modules"].contains(&name.as_str()) {
            files.extend(list_files(root, &format!("{relative_path}/{name}"))?);
        }
    }
    files.sort();
    Ok(files)
}
