//! Compares and merges a clone with a source that has changed since the clone was created.

use std::collections::HashSet;
use std::io;

use a2a_host_domain::workspace::patch::CONFLICT_LABEL;

use super::{SCRATCH_INDEX, SnapshotRepository};
use crate::git::{Difference, split_entries};

const ABSENT_MODE: &str = "000000";
const SOURCE_LABEL: &str = "original";

pub(crate) struct Divergence {
    /// The files that changed in the source and differ in the clone.
    pub paths: Vec<String>,
    /// The merge base, advanced by the files that are equal on both sides, as after a patch was applied.
    pub merge_base: String,
}

pub(crate) struct Merge {
    /// A conflicted file has conflict markers in this tree, or else the source's version.
    pub tree_id: String,
    pub conflicted_paths: Vec<String>,
}

impl SnapshotRepository<'_> {
    /// Compares the trees of the clone and of the source, both of which started as `merge_base`.
    pub async fn find_divergence(
        &self,
        merge_base: &str,
        clone: &str,
        source: &str,
    ) -> io::Result<Divergence> {
        let changed = self.list_differences(merge_base, source).await?;
        if changed.is_empty() {
            return Ok(Divergence { paths: Vec::new(), merge_base: merge_base.into() });
        }
        let different: HashSet<_> =
            self.list_differences(clone, source).await?.into_iter().map(|it| it.path).collect();
        let (diverged, converged): (Vec<_>, Vec<_>) =
            changed.into_iter().partition(|it| different.contains(&it.path));
        let paths = diverged.into_iter().map(|it| String::from_utf8_lossy_owned(it.path)).collect();
        Ok(Divergence { paths, merge_base: self.replace_entries(merge_base, &converged).await? })
    }

    /// Returns the id of `tree` with the new side of each of `differences`.
    async fn replace_entries(&self, tree: &str, differences: &[Difference]) -> io::Result<String> {
        if differences.is_empty() {
            return Ok(tree.into());
        }
        let scratch = Self { index_name: SCRATCH_INDEX, ..*self };
        let repository = scratch.repository();
        repository.run(&["read-tree", tree]).await?;
        let lines = differences
            .iter()
            .map(|it| [format!("{} {}\t", it.mode, it.id).as_bytes(), &it.path, b"\0"].concat());
        repository.stage(&lines.collect::<Vec<_>>().concat()).await?;
        repository.run_for_line(&["write-tree"]).await
    }

    /// Performs a three-way merge without a working tree. Requires git 2.38.
    pub async fn merge_trees(&self, merge_base: &str, clone: &str, source: &str) -> io::Result<Merge> {
        let repository = self.repository();
        let parent = repository.run_for_line(&["commit-tree", "-m", "base", merge_base]).await?;
        for (label, tree) in [(CONFLICT_LABEL, clone), (SOURCE_LABEL, source)] {
            let commit = repository.run_for_line(&["commit-tree", "-m", label, "-p", &parent, tree]).await?;
            repository.run(&["update-ref", &format!("refs/heads/{label}"), &commit]).await?;
        }
        let args = [
            "merge-tree",
            "--write-tree",
            "-z",
            "--name-only",
            "--no-messages",
            CONFLICT_LABEL,
            SOURCE_LABEL,
        ];
        let result = repository.try_run(&args, b"").await?;
        // The exit code 1 reports conflicts.
        let output = if result.exit_code == 1 { result.stdout } else { result.into_stdout()? };
        let mut fields = split_entries(&output).map(|field| String::from_utf8_lossy(field).into_owned());
        let tree_id = fields.next().ok_or_else(|| io::Error::other("`git merge-tree` printed no tree id"))?;
        let conflicted_paths: Vec<_> = fields.collect();
        if conflicted_paths.is_empty() {
            return Ok(Merge { tree_id, conflicted_paths });
        }

        // Where git cannot write markers it keeps the clone's version, with which a patch would overwrite the
        // user's.
        let merged: HashSet<_> =
            self.list_differences(clone, &tree_id).await?.into_iter().map(|it| it.path).collect();
        let mut unmarked_conflicts = self.list_differences(&tree_id, source).await?;
        unmarked_conflicts.retain(|it| {
            let is_conflicted =
                conflicted_paths.iter().any(|path| *path == String::from_utf8_lossy(&it.path));
            is_conflicted && it.mode != ABSENT_MODE && !merged.contains(&it.path)
        });
        Ok(Merge { tree_id: self.replace_entries(&tree_id, &unmarked_conflicts).await?, conflicted_paths })
    }
}
