//! Writes the embedded contract and SDK into a project.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use toml::Spanned;

use super::{Project, write_file};
use crate::assets::PROJECT_FILES;

const SDK_DIR: &str = ".a2a-sdk";

/// Returns the SDK directory. An up-to-date directory is not rewritten, because cargo would rebuild the SDK.
pub fn unpack_sdk(project: &Project) -> Result<PathBuf> {
    let sdk_dir = project.directory.join(SDK_DIR);
    let mut files = Vec::new();
    for &(path, text) in PROJECT_FILES {
        if project.language.list_sdk_paths().iter().any(|prefix| Path::new(path).starts_with(prefix)) {
            let text = if path == "Cargo.toml" { restrict_workspace_members(text)? } else { text.into() };
            files.push((sdk_dir.join(path), text));
        }
    }
    if !files.iter().all(|(path, text)| fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes())) {
        if sdk_dir.exists() {
            fs::remove_dir_all(&sdk_dir).with_context(|| format!("cannot replace {}", sdk_dir.display()))?;
        }
        files.iter().try_for_each(|(path, text)| write_file(path, text))?;
    }
    Ok(sdk_dir)
}

/// The SDK's crates inherit from the repository's workspace manifest, whose other members a project does not have.
fn restrict_workspace_members(manifest: &str) -> Result<String> {
    #[derive(Deserialize)]
    struct Manifest {
        workspace: Workspace,
    }
    #[derive(Deserialize)]
    struct Workspace {
        members: Spanned<Vec<String>>,
    }
    let members_span = toml::from_str::<Manifest>(manifest)?.workspace.members.span();
    let mut manifest = manifest.to_owned();
    manifest.replace_range(members_span, r#"["sdk", "wit"]"#);
    Ok(manifest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_workspace_members_change() {
        let manifest = "[workspace]\nmembers = [\n  \"host/*\", # [a]\n]\n# Comment\nexclude = [\"b\"]\n";
        let expected = "[workspace]\nmembers = [\"sdk\", \"wit\"]\n# Comment\nexclude = [\"b\"]\n";
        assert_eq!(restrict_workspace_members(manifest).unwrap(), expected);
    }
}
