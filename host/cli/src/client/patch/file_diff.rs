//! The changes to one file in one patch.

use std::path::{Component, Path, PathBuf};

use a2a_host_domain::workspace::patch::split_by_file;
use anyhow::{Result, ensure};

pub struct FileDiff<'a> {
    pub path: PathBuf,
    pub text: &'a [u8],
    /// The blob ids before and after, with None for an absent file. None if only the mode changes.
    pub ids: Option<[Option<&'a str>; 2]>,
    pub is_symlink: bool,
    /// Whether the file becomes executable, if the diff sets its mode.
    pub executable: Option<bool>,
    /// Whether its patch was applied to this directory before.
    pub was_applied: bool,
}

impl<'a> FileDiff<'a> {
    /// `paths` has the path of each file in `patch`, in order.
    pub fn parse_all(patch: &'a [u8], paths: &[PathBuf], was_applied: bool) -> Result<Vec<Self>> {
        ensure!(split_by_file(patch).count() == paths.len(), "the patch is not in git's format");
        split_by_file(patch).zip(paths).map(|(text, path)| Self::parse(text, path, was_applied)).collect()
    }

    fn parse(text: &'a [u8], path: &Path, was_applied: bool) -> Result<Self> {
        let is_safe = |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
        ensure!(
            path.file_name().is_some() && path.components().all(is_safe),
            "the patch has the unsafe path {path:?}"
        );
        let mut diff =
            Self { path: path.into(), text, ids: None, is_symlink: false, executable: None, was_applied };
        // The `index` line is the last of the header.
        for line in text.split(|&byte| byte == b'\n').skip(1).map_while(|line| str::from_utf8(line).ok()) {
            diff.is_symlink |= line.ends_with(" 120000");
            if let Some(mode) = line.strip_prefix("new mode ").or(line.strip_prefix("new file mode ")) {
                diff.executable = Some(mode == "100755");
            } else if let Some(range) = line.strip_prefix("index ") {
                let (before, after) =
                    range.split(' ').next().and_then(|ids| ids.split_once("..")).unwrap_or_default();
                let is_id = |id: &str| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
                ensure!(is_id(before) && is_id(after), "the patch has a malformed index line for {path:?}");
                diff.ids = Some([before, after].map(|id| id.bytes().any(|byte| byte != b'0').then_some(id)));
                break;
            } else {
                let is_known = line.is_empty()
                    || line.starts_with("old mode ")
                    || line.starts_with("deleted file mode ");
                ensure!(is_known, "the patch has the unsupported header {line:?} for {path:?}");
            }
        }
        Ok(diff)
    }

    /// The lines of all hunks before and after the change. None for a diff without hunks, such as a binary one.
    pub fn extract_hunk_lines(&self) -> Option<[Vec<u8>; 2]> {
        let mut lines = self
            .text
            .split_inclusive(|&byte| byte == b'\n')
            .skip_while(|line| !line.starts_with(b"@@"))
            .peekable();
        lines.peek()?;
        let mut sides = [Vec::new(), Vec::new()];
        while let Some(line) = lines.next() {
            let lacks_newline = lines.next_if(|next| next.starts_with(b"\\")).is_some();
            let content = if lacks_newline { line.trim_suffix(b"\n") } else { line };
            for (side, sign) in sides.iter_mut().zip(*b"-+") {
                if let Some((first, rest)) = content.split_first()
                    && [b' ', sign].contains(first)
                {
                    side.extend(rest);
                }
            }
        }
        Some(sides)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_the_header_and_hunks() {
        let text = b"diff --git a/f b/f\nold mode 100644\nnew mode 100755\nindex 0a..1b\n--- a/f\n+++ b/f\n\
                     @@ -1,2 +1,2 @@\n same\n-old\n\\ No newline at end of file\n+new 120000\n";
        let diff = FileDiff::parse(text, "f".as_ref(), false).unwrap();
        assert_eq!(
            (diff.ids, diff.executable, diff.is_symlink),
            (Some([Some("0a"), Some("1b")]), Some(true), false)
        );
        assert_eq!(diff.extract_hunk_lines().unwrap(), [&b"same\nold"[..], b"same\nnew 120000\n"]);
    }

    #[test]
    fn refuses_paths_outside_the_working_tree() {
        for path in ["", "/etc/passwd", "../f", "a/../../f", ".git/hooks/pre-commit", "sub/.GIT/config"] {
            assert!(FileDiff::parse(b"diff --git a/f b/f\n", path.as_ref(), false).is_err(), "{path}");
        }
    }
}
