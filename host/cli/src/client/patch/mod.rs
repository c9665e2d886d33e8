//! A conversation's patches: printed, or applied to the repository or directory that the user is in.

mod file_diff;
mod git;
mod merge;
mod target;
mod transaction;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use a2a_host_domain::workspace::patch::{CONFLICT_LABEL, Patch, PatchHistory, remove_superseded};
use a2a_host_protocol::MANAGEMENT_PATH;
use a2a_host_protocol::client::Connection;
use anyhow::{Context, Result, ensure};

use self::file_diff::FileDiff;
use self::merge::Merger;
use self::target::TargetDirectory;
use self::transaction::FileUpdate;
use crate::terminal::{confirm, escape_control_characters, print_stderr};

#[derive(Clone, Copy, PartialEq)]
pub enum ApplyMode {
    /// Asks for confirmation if there is a terminal and the changes apply. Otherwise it does nothing.
    Prompt,
    /// Fails unless all of the conversation's changes are applied.
    Complete,
    /// Like `Complete`, but allows the files that `patch.omitted` lists to be missing.
    Partial,
}

/// The patches of the conversation of `task_id`, up to and including that task's.
pub async fn fetch_patches(connection: &Connection, base_url: &str, task_id: &str) -> Result<PatchHistory> {
    let reply =
        connection.fetch_json(&format!("{base_url}{MANAGEMENT_PATH}/tasks/{task_id}/patches"), None).await?;
    serde_json::from_str(&reply.to_string()).context("the host's list of patches is malformed")
}

fn list_patches(history: &PatchHistory) -> Vec<Patch<'_>> {
    let mut patches = history.patches.iter().filter_map(Patch::from_part).collect();
    remove_superseded(&mut patches);
    patches
}

fn list_omissions(history: &PatchHistory) -> Vec<&str> {
    history.omissions.iter().filter_map(|part| part.as_text()).chain(history.truncation.as_deref()).collect()
}

/// Writes the patches in order: escaped for a terminal, and otherwise byte for byte.
pub fn print_patches(history: &PatchHistory) -> Result<()> {
    let mut output = io::stdout().lock();
    for patch in list_patches(history) {
        match output.is_terminal() {
            true => output
                .write_all(escape_control_characters(&String::from_utf8_lossy(patch.diff)).as_bytes())?,
            false => output.write_all(patch.diff)?,
        }
    }
    list_omissions(history).into_iter().for_each(print_stderr);
    Ok(output.flush()?)
}

pub async fn apply_patches(history: &PatchHistory, mode: ApplyMode) -> Result<()> {
    if mode == ApplyMode::Prompt && !io::stderr().is_terminal() {
        return Ok(());
    }
    let plan = match ApplyPlan::compute(history, mode) {
        Ok(Some(plan)) => plan,
        Ok(None) if mode != ApplyMode::Prompt => {
            print_stderr("The conversation has changed no file.");
            return Ok(());
        }
        Err(error) if mode != ApplyMode::Prompt => return Err(error.context("nothing was applied")),
        Ok(None) | Err(_) => return Ok(()),
    };
    let root = plan.target.root.display();
    if plan.updates.is_empty() {
        // This is the normal case when the agent works in place.
        print_stderr(format_args!("{root} has these changes already."));
    } else if mode != ApplyMode::Prompt || confirm(format!("Apply the patch to {root}?")).await? {
        // The files may have been edited while the question was open.
        let updates = match mode {
            ApplyMode::Prompt => {
                ApplyPlan::compute(history, mode)?.map(|plan| plan.updates).unwrap_or_default()
            }
            ApplyMode::Complete | ApplyMode::Partial => plan.updates,
        };
        transaction::write_all(&plan.target.root, &updates)?;
        print_stderr(format_args!("Applied the patch to {root}."));
    } else {
        return Ok(());
    }
    if let Err(error) = plan.target.record_applied(&plan.patch_labels) {
        print_stderr(format_args!("Cannot record which patches are applied: {error:#}"));
    }
    Ok(())
}

struct ApplyPlan {
    target: TargetDirectory,
    updates: Vec<FileUpdate>,
    patch_labels: Vec<String>,
}

impl ApplyPlan {
    /// Merges the patches with the user's files, and writes nothing. None if there is no patch.
    fn compute(history: &PatchHistory, mode: ApplyMode) -> Result<Option<Self>> {
        let omissions = list_omissions(history);
        ensure!(
            omissions.is_empty() || mode == ApplyMode::Partial,
            "the conversation's patches are not complete. `task apply --partial ID` applies the rest.\n{}",
            omissions.join("\n")
        );
        let patches = list_patches(history);
        let Some(latest) = patches.last() else { return Ok(None) };
        let target = TargetDirectory::find(&patches)?;
        let (patches, other_patches): (Vec<_>, Vec<_>) =
            patches.iter().partition(|patch| target.workspaces.contains(patch.filename));
        if let Some(patch) = other_patches.first() {
            print_stderr(format_args!(
                "The conversation also has changes to another workspace, in {}.",
                patch.filename
            ));
        }
        let merger = Merger::new(&target, latest.metadata.to.len())?;
        let applied_labels = target.read_applied();
        let mut diffs_by_path: BTreeMap<PathBuf, Vec<FileDiff<'_>>> = BTreeMap::new();
        for patch in &patches {
            let was_applied = applied_labels.contains(&patch.metadata.to_label());
            for diff in FileDiff::parse_all(patch.diff, &merger.list_paths(patch.diff)?, was_applied)? {
                diffs_by_path.entry(diff.path.clone()).or_default().push(diff);
            }
        }

        let (mut updates, mut conflicts) = (Vec::new(), Vec::new());
        let marker = format!("<<<<<<< {CONFLICT_LABEL}");
        for (path, diffs) in diffs_by_path {
            let current = transaction::read_file(&target.root, &path)?;
            let Ok(merged) = merger.merge_file(current.as_ref(), &diffs)? else {
                conflicts.push(path.display().to_string());
                continue;
            };
            if merged != current {
                let mut lines =
                    merged.iter().flat_map(|file| file.content.bytes.split(|&byte| byte == b'\n'));
                let has_markers = lines.any(|line| line.starts_with(marker.as_bytes()));
                ensure!(!has_markers, "{} still has the conflict markers of a catch-up", path.display());
                updates.push(FileUpdate { path, file: merged });
            }
        }
        ensure!(
            conflicts.is_empty(),
            "the conversation's changes conflict with yours in {}. To have the agent resolve that, continue the \
             conversation with `send --catch-up`",
            conflicts.join(", ")
        );
        let patch_labels = patches.iter().map(|patch| patch.metadata.to_label()).collect();
        Ok(Some(Self { target, updates, patch_labels }))
    }
}
