//! The part of a `patch` artifact: a git diff and its metadata.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Content, Json, Part};

/// No other diff line has this prefix: hunk lines start with a sign, and binary data contains no space.
pub const FILE_HEADER: &[u8] = b"diff --git ";

/// Labels the conversation's side of a conflict that a catch-up leaves in a file.
pub const CONFLICT_LABEL: &str = "a2a-conversation";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PatchMetadata {
    /// The id of the tree before the patch.
    pub from: String,
    /// The id of the tree after the patch.
    pub to: String,
    /// The name of the clone directory in which the patch was created.
    pub clone: String,
    /// Absent in patches that version 0.1 stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<PatchOrigin>,
    /// Whether the patch replaces the conversation's earlier patches.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cumulative: bool,
}

/// Identifies the repository or directory that a patch applies to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PatchOrigin {
    /// Any repository that has this commit, which was the original's `HEAD`.
    Commit(String),
    /// The original's path, if it has no commit or is outside git.
    Directory(PathBuf),
}

impl PatchMetadata {
    /// Distinguishes a patch from the others of its conversation.
    pub fn to_label(&self) -> String {
        format!("{} {} {}", self.clone, self.from, self.to)
    }

    pub fn to_part(&self, filename: &str, diff: Vec<u8>) -> Part {
        let content = match String::from_utf8(diff) {
            Ok(text) => Content::Text(text.into()),
            Err(error) => Content::Raw(error.into_bytes().into()),
        };
        Part {
            content,
            media_type: Some("text/x-diff".into()),
            filename: Some(filename.into()),
            metadata: Json::encode(self).ok(),
        }
    }
}

/// A borrowed view of a part that [`PatchMetadata::to_part`] created.
pub struct Patch<'a> {
    pub metadata: PatchMetadata,
    pub filename: &'a str,
    pub diff: &'a [u8],
}

impl<'a> Patch<'a> {
    pub fn from_part(part: &'a Part) -> Option<Self> {
        let diff = match &part.content {
            Content::Raw(bytes) => bytes,
            _ => part.as_text()?.as_bytes(),
        };
        Some(Self {
            metadata: part.metadata.as_ref()?.decode().ok()?,
            filename: part.filename.as_deref()?,
            diff,
        })
    }
}

/// A conversation's changes, up to one of its tasks.
#[derive(Default, Serialize, Deserialize)]
pub struct PatchHistory {
    /// The parts of the `patch` artifacts, oldest first.
    pub patches: Vec<Part>,
    /// The parts of the `patch.omitted` artifacts since the last cumulative patch, oldest first.
    pub omissions: Vec<Part>,
    /// A notice if older tasks were not read.
    pub truncation: Option<String>,
}

/// Removes the patches that a later cumulative one for the same workspace replaces.
pub fn remove_superseded(patches: &mut Vec<Patch<'_>>) {
    let mut superseded = Vec::new();
    patches.reverse();
    patches.retain(|patch| {
        let is_current = !superseded.contains(&patch.filename);
        superseded.extend(patch.metadata.cumulative.then_some(patch.filename));
        is_current
    });
    patches.reverse();
}

/// Splits `diff` before each line that starts with [`FILE_HEADER`].
pub fn split_by_file(diff: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memmem::find_iter(diff, FILE_HEADER)
        .filter(|&offset| offset > 0 && diff[offset - 1] == b'\n')
        .chain((!diff.is_empty()).then_some(diff.len()))
        .map(move |end| &diff[std::mem::replace(&mut start, end)..end])
}
