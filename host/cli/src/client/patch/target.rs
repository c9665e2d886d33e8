//! Finds the repository or directory that a conversation's patches belong to.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use a2a_host_domain::workspace::patch::{Patch, PatchOrigin};
use anyhow::{Context, Result, bail};

use super::git;

/// Lists the labels of the patches that were applied, one on each line.
const APPLIED_FILE: &str = "a2a-host-applied";

pub struct TargetDirectory {
    /// Where the patches' paths start.
    pub root: PathBuf,
    /// The file names of the patches that belong here.
    pub workspaces: HashSet<String>,
    git_dir: Option<PathBuf>,
}

impl TargetDirectory {
    /// Fails unless the current directory is in the origin of one of `patches`.
    pub fn find(patches: &[Patch<'_>]) -> Result<Self> {
        let current_dir = std::env::current_dir()?.canonicalize()?;
        let top_level = query_path(&current_dir, "--show-toplevel")?;
        let mut matches = Vec::new();
        for patch in patches {
            matches.extend(
                find_root(patch, &current_dir, top_level.as_deref())?.map(|root| (root, patch.filename)),
            );
        }
        let Some((root, _)) = matches.last().cloned() else {
            let current_dir = current_dir.display();
            match patches.last().and_then(|patch| patch.metadata.origin.as_ref()) {
                Some(PatchOrigin::Commit(commit)) => bail!(
                    "the patch belongs to a repository that has commit {commit}, and {current_dir} is in no such \
                     repository. Run this there, or fetch that commit"
                ),
                Some(PatchOrigin::Directory(path)) => {
                    bail!("the patch belongs to {}, not to {current_dir}", path.display())
                }
                None => bail!("the patch does not belong to {current_dir}"),
            }
        };
        let workspaces =
            matches.into_iter().filter(|(other, _)| *other == root).map(|(_, name)| name.into()).collect();
        let git_dir =
            if top_level.as_ref() == Some(&root) { query_path(&root, "--absolute-git-dir")? } else { None };
        Ok(Self { root, workspaces, git_dir })
    }

    /// The content of the blob `id`, if the repository has it.
    pub fn read_blob(&self, id: &str) -> Result<Option<Vec<u8>>> {
        match self.git_dir {
            Some(_) => git::try_run(git::create_command(&self.root).args(["cat-file", "blob", id]), b""),
            None => Ok(None),
        }
    }

    pub fn read_applied(&self) -> HashSet<String> {
        let labels = self.get_applied_file().and_then(|file| fs::read_to_string(file).ok());
        let prefix = self.read_branch_prefix();
        labels
            .unwrap_or_default()
            .lines()
            .filter_map(|line| line.strip_prefix(&prefix))
            .map(String::from)
            .collect()
    }

    pub fn record_applied(&self, labels: &[String]) -> Result<()> {
        let file = self.get_applied_file().context("there is no home directory")?;
        let (known, prefix) = (self.read_applied(), self.read_branch_prefix());
        let lines: String = labels
            .iter()
            .filter(|label| !known.contains(*label))
            .map(|label| format!("{prefix}{label}\n"))
            .collect();
        file.parent().map(fs::create_dir_all).transpose()?;
        Ok(File::options().create(true).append(true).open(file)?.write_all(lines.as_bytes())?)
    }

    /// A patch counts as applied only on the branch where that happened.
    fn read_branch_prefix(&self) -> String {
        let mut command = git::create_command(&self.root);
        let branch = git::try_run(command.args(["symbolic-ref", "--quiet", "HEAD"]), b"").ok().flatten();
        format!("{} ", String::from_utf8_lossy_owned(branch.unwrap_or_default()).trim())
    }

    /// Directories outside git share one file, since each of their patches applies at one path only.
    fn get_applied_file(&self) -> Option<PathBuf> {
        let directory =
            self.git_dir.clone().or_else(|| Some(directories::BaseDirs::new()?.cache_dir().into()))?;
        Some(directory.join(APPLIED_FILE))
    }
}

/// The directory where `patch` applies, if `current` is in it. `top` is the top of the repository around `current`.
fn find_root(patch: &Patch<'_>, current_dir: &Path, top_level: Option<&Path>) -> Result<Option<PathBuf>> {
    let root = match (&patch.metadata.origin, top_level) {
        (Some(PatchOrigin::Directory(path)), _) => Some(path.as_path()).filter(|path| {
            // The host names this path, so an ancestor that contains the home directory is not accepted.
            let contains_home = std::env::home_dir().is_some_and(|home| home.starts_with(path));
            current_dir == *path || current_dir.starts_with(path) && !contains_home
        }),
        (Some(PatchOrigin::Commit(commit)), Some(top_level))
            if commit.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
        {
            let mut command = git::create_command(top_level);
            git::try_run(command.args(["cat-file", "-e", &format!("{commit}^{{commit}}")]), b"")?
                .map(|_| top_level)
        }
        // Version 0.1 identified the workspace only by its name.
        (None, Some(top_level)) => {
            let name = patch.filename.trim_suffix(".patch");
            [top_level, current_dir].iter().any(|path| path.ends_with(name)).then_some(top_level)
        }
        _ => None,
    };
    Ok(root.map(Path::to_owned))
}

fn query_path(directory: &Path, option: &str) -> Result<Option<PathBuf>> {
    let output = git::try_run(git::create_command(directory).args(["rev-parse", option]), b"")?;
    Ok(output.map(|line| OsStr::from_bytes(line.trim_suffix(b"\n")).into()))
}
