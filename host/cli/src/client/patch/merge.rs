//! Merges one file's diffs, from a conversation's first patch to its last, with the user's version of the file.
//!
//! Like the host, it works on the raw bytes on disk, so line ending conversion and filters such as Git LFS do not apply.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use super::file_diff::FileDiff;
use super::git;
use super::target::TargetDirectory;
use super::transaction::{Content, FileState, read_file, write_file};

const SHA256_ID_LENGTH: usize = 64;

pub struct Conflict;

/// None is an absent file.
type FileVersion = Option<Content>;

pub struct Merger<'a> {
    target: &'a TargetDirectory,
    /// Has an empty repository in `git`, and that repository's working tree in `tree`.
    temp_dir: TempDir,
}

/// The known contents of a file, by blob id.
#[derive(Default)]
struct BlobCache<'a>(HashMap<&'a str, Vec<u8>>);

impl BlobCache<'_> {
    /// The file before (`side` 0) or after (`side` 1) `diff`, if it is known.
    fn get_version(&self, diff: &FileDiff<'_>, side: usize) -> Option<FileVersion> {
        match diff.ids?[side] {
            Some(id) => Some(Some(Content { bytes: self.0.get(id)?.clone(), is_symlink: diff.is_symlink })),
            None => Some(None),
        }
    }
}

impl<'a> Merger<'a> {
    /// `id_length` is the length of the patches' object ids.
    pub fn new(target: &'a TargetDirectory, id_length: usize) -> Result<Self> {
        let temp_dir = tempfile::tempdir()?;
        let format =
            if id_length == SHA256_ID_LENGTH { "--object-format=sha256" } else { "--object-format=sha1" };
        let mut init = git::create_isolated_command(temp_dir.path());
        git::run(init.args(["init", "--quiet", "--bare", "--template=", format, "git"]), b"")?;
        fs::create_dir(temp_dir.path().join("git/info"))?;
        fs::write(
            temp_dir.path().join("git/info/attributes"),
            "* -text -filter -ident !eol !working-tree-encoding\n",
        )?;
        fs::create_dir(temp_dir.path().join("tree"))?;
        Ok(Self { target, temp_dir })
    }

    /// The path of each file in `patch`, in order.
    pub fn list_paths(&self, patch: &[u8]) -> Result<Vec<PathBuf>> {
        if patch.is_empty() {
            return Ok(Vec::new());
        }
        let output = git::run(self.create_command().args(["apply", "--numstat", "-z"]), patch)?;
        let paths =
            output.split(|&byte| byte == 0).filter_map(|line| line.splitn(3, |&byte| byte == b'\t').nth(2));
        Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
    }

    pub fn merge_file(
        &self,
        current: Option<&FileState>,
        diffs: &[FileDiff<'_>],
    ) -> Result<Result<Option<FileState>, Conflict>> {
        // After a diff was applied, the mode is the user's to change.
        let mut pending = diffs.iter().rev().filter(|diff| !diff.was_applied || current.is_none());
        let is_executable = pending.find_map(|diff| diff.executable);
        let is_executable = is_executable.or(current.map(|file| file.is_executable)).unwrap_or(false);
        let content_diffs: Vec<_> = diffs.iter().filter(|diff| diff.ids.is_some()).collect();
        let merged = self.merge_content(current.map(|file| file.content.clone()), &content_diffs)?;
        let to_file =
            |content: Content| FileState { is_executable: is_executable && !content.is_symlink, content };
        Ok(merged.map(|version| version.map(to_file)))
    }

    fn merge_content(
        &self,
        mut version: FileVersion,
        diffs: &[&FileDiff<'_>],
    ) -> Result<Result<FileVersion, Conflict>> {
        let hash = |content: &Content| {
            git::run(self.create_command().args(["hash-object", "--stdin"]), &content.bytes)
        };
        let current_id = version.as_ref().map(hash).transpose()?.map(String::from_utf8_lossy_owned);
        let is_current = |diff: &FileDiff<'_>, side: usize| match (
            diff.ids.and_then(|ids| ids[side]),
            &current_id,
            &version,
        ) {
            (Some(id), Some(current_id), Some(content)) => {
                current_id.starts_with(id) && content.is_symlink == diff.is_symlink
            }
            (id, current_id, _) => id.is_none() && current_id.is_none(),
        };
        // The usual case: the file is exactly as it was before or after one of the patches.
        let exact_position = diffs.iter().rposition(|diff| is_current(diff, 1)).map(|index| index + 1);
        let exact_position =
            exact_position.or_else(|| diffs.first().filter(|diff| is_current(diff, 0)).map(|_| 0));
        let remaining = &diffs[exact_position.unwrap_or(0)..];
        let mut blobs = BlobCache::default();
        let next_id = remaining.first().filter(|diff| is_current(diff, 0)).and_then(|diff| diff.ids?[0]);
        blobs.0.extend(next_id.zip(version.as_ref().map(|content| content.bytes.clone())));
        self.reconstruct_versions(&mut blobs, remaining)?;

        if exact_position.is_none() {
            // The user has edited the file, and may have applied some of the patches. Those are undone first,
            // because a later patch that changes the same lines hides that an earlier one is applied.
            for diff in diffs.iter().rev() {
                let is_applied =
                    self.merge_diff(&version, diff, &blobs, false)?.is_ok_and(|merged| merged == version);
                if is_applied && let Ok(undone) = self.merge_diff(&version, diff, &blobs, true)? {
                    version = undone;
                }
            }
        }
        for diff in remaining {
            match self.merge_diff(&version, diff, &blobs, false)? {
                Ok(merged) => version = merged,
                // The user applied this diff earlier, and has edited its lines since.
                Err(Conflict) if diff.was_applied => {}
                Err(Conflict) => return Ok(Err(Conflict)),
            }
        }
        Ok(Ok(version))
    }

    /// Adds the versions that the repository has, and those that follow from them by `diffs`.
    fn reconstruct_versions<'b>(&self, blobs: &mut BlobCache<'b>, diffs: &[&FileDiff<'b>]) -> Result<()> {
        let forward = diffs.iter().map(|diff| (diff, 0, 1));
        for (diff, from_side, to_side) in forward.chain(diffs.iter().rev().map(|diff| (diff, 1, 0))) {
            let Some(ids) = diff.ids else { continue };
            if let Some(id) = ids[from_side].filter(|id| !blobs.0.contains_key(id)) {
                blobs.0.extend(self.target.read_blob(id)?.map(|bytes| (id, bytes)));
            }
            if let Some(id) = ids[to_side].filter(|id| !blobs.0.contains_key(id))
                && let Some(known) = blobs.get_version(diff, from_side)
                && let Ok(Some(content)) = self.apply_diff(&known, diff, from_side == 1)?
            {
                blobs.0.insert(id, content.bytes);
            }
        }
        Ok(())
    }

    /// Merges `diff`, or its reverse, into `ours`. A version that has the change already is returned as it is.
    fn merge_diff(
        &self,
        ours: &FileVersion,
        diff: &FileDiff<'_>,
        blobs: &BlobCache<'_>,
        reverse: bool,
    ) -> Result<Result<FileVersion, Conflict>> {
        let (from_side, to_side) = if reverse { (1, 0) } else { (0, 1) };
        if let (Some(base), Some(theirs)) =
            (blobs.get_version(diff, from_side), blobs.get_version(diff, to_side))
        {
            return match (ours, &base, &theirs) {
                _ if *ours == base || *ours == theirs => Ok(Ok(theirs)),
                (Some(ours), Some(base), Some(theirs)) => {
                    self.merge_text(ours, &base.bytes, &theirs.bytes, diff)
                }
                _ => Ok(Err(Conflict)),
            };
        }
        // The base was never committed, so only its lines within the hunks are known.
        match (self.apply_diff(ours, diff, reverse)?, self.apply_diff(ours, diff, !reverse)?) {
            (Ok(applied), Err(Conflict)) => Ok(Ok(applied)),
            (Err(Conflict), Ok(_)) => Ok(Ok(ours.clone())),
            _ => match (ours, diff.extract_hunk_lines()) {
                (Some(ours), Some(sides)) => self.merge_text(ours, &sides[from_side], &sides[to_side], diff),
                _ => Ok(Err(Conflict)),
            },
        }
    }

    fn merge_text(
        &self,
        ours: &Content,
        base: &[u8],
        theirs: &[u8],
        diff: &FileDiff<'_>,
    ) -> Result<Result<FileVersion, Conflict>> {
        if ours.is_symlink || diff.is_symlink {
            return Ok(Err(Conflict));
        }
        let mut command = self.create_command();
        command.args(["merge-file", "--stdout"]);
        for (name, bytes) in [("ours", &ours.bytes[..]), ("base", base), ("theirs", theirs)] {
            fs::write(self.temp_dir.path().join(name), bytes)?;
            command.arg(self.temp_dir.path().join(name));
        }
        Ok(git::try_run(&mut command, b"")?
            .map(|bytes| Some(Content { bytes, is_symlink: false }))
            .ok_or(Conflict))
    }

    /// Runs `git apply` on a copy of `version`.
    fn apply_diff(
        &self,
        version: &FileVersion,
        diff: &FileDiff<'_>,
        reverse: bool,
    ) -> Result<Result<FileVersion, Conflict>> {
        let tree = self.temp_dir.path().join("tree");
        fs::remove_dir_all(&tree)?;
        fs::create_dir(&tree)?;
        if let Some(content) = version.clone() {
            write_file(&tree.join(&diff.path), &FileState { content, is_executable: false }, None)?;
        }
        let mut command = self.create_command();
        command.args(["apply", "--whitespace=nowarn"]).args(reverse.then_some("--reverse"));
        match git::try_run(&mut command, diff.text)? {
            Some(_) => Ok(Ok(read_file(&tree, &diff.path)?.map(|file| file.content))),
            None => Ok(Err(Conflict)),
        }
    }

    fn create_command(&self) -> std::process::Command {
        let mut command = git::create_isolated_command(&self.temp_dir.path().join("tree"));
        command.args(["--git-dir=../git", "--work-tree=."]);
        command
    }
}
