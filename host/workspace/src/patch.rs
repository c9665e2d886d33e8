//! Filters git's diff into the patch that a task may return: within the size limit, and free of secrets.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;

use a2a_host_domain::secrets::SecretMasker;
use a2a_host_domain::workspace::patch::{FILE_HEADER, split_by_file};

/// The maximum number of files that a message lists.
const MAX_LISTED_FILES: usize = 20;

/// Joins up to [`MAX_LISTED_FILES`] of `names` with `separator`, and appends the count of the remainder.
pub(crate) fn format_file_list(names: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let remainder =
        names.len().checked_sub(MAX_LISTED_FILES + 1).map(|count| format!("and {} more", count + 1));
    names.take(MAX_LISTED_FILES).chain(remainder).collect::<Vec<_>>().join(separator)
}

/// Removes the largest of `items` until the sizes of the rest add up to at most `limit`, and returns them.
pub(crate) fn remove_largest<T>(items: &mut Vec<T>, limit: u64, get_size: impl Fn(&T) -> u64) -> Vec<T> {
    items.sort_by_key(&get_size);
    let mut total_size: u64 = items.iter().map(&get_size).sum();
    let mut removed = Vec::new();
    while total_size > limit
        && let Some(largest) = items.pop()
    {
        total_size -= get_size(&largest);
        removed.push(largest);
    }
    removed
}

/// Returns the part of the patch in `file` that the caller may receive, and the reasons for omitting the
/// rest. Blocks.
pub(crate) fn filter_patch(
    file: &Path,
    limit: usize,
    secrets: &SecretMasker,
) -> io::Result<(Vec<u8>, Vec<String>)> {
    let (patch, size_reason) = match file.metadata()?.len() > limit as u64 {
        true => omit_largest_files(file, limit).map(|(patch, reason)| (patch, Some(reason)))?,
        false => (fs::read(file)?, None),
    };
    let (patch, secret_reason) = omit_files_with_secrets(&patch, secrets);
    Ok((patch, size_reason.into_iter().chain(secret_reason).collect()))
}

/// The changes of one file, as a byte range of the patch.
struct Section {
    header: String,
    offset: u64,
    size: u64,
}

fn omit_largest_files(path: &Path, limit: usize) -> io::Result<(Vec<u8>, String)> {
    let file = File::open(path)?;
    let (mut reader, mut line, mut offset) = (BufReader::new(&file), Vec::new(), 0);
    let mut sections: Vec<Section> = Vec::new();
    while reader.read_until(b'\n', &mut line)? > 0 {
        if line.starts_with(FILE_HEADER) {
            sections.push(Section {
                header: String::from_utf8_lossy(&line).trim_end().into(),
                offset,
                size: 0,
            });
        }
        offset += line.len() as u64;
        if let Some(section) = sections.last_mut() {
            section.size = offset - section.offset;
        }
        line.clear();
    }
    // A file whose type changed has two sections, which apply only together.
    sections.dedup_by(|next, previous| {
        let is_same_file = next.header == previous.header;
        previous.size += if is_same_file { next.size } else { 0 };
        is_same_file
    });
    let omitted = remove_largest(&mut sections, limit as u64, |section| section.size);
    sections.sort_by_key(|section| section.offset);
    let mut patch = Vec::new();
    for section in sections {
        let start = patch.len();
        patch.resize(start + section.size as usize, 0);
        file.read_exact_at(&mut patch[start..], section.offset)?;
    }
    let reason = format!(
        "The patch omits these files, with which it would exceed {} MB (limits.outputMb):\n{}",
        limit >> 20,
        format_file_list(omitted.into_iter().map(|section| section.header), "\n")
    );
    Ok((patch, reason))
}

/// A masked section would fail to apply, or would write the mask into the file, so the file is omitted
/// instead.
fn omit_files_with_secrets(patch: &[u8], secrets: &SecretMasker) -> (Vec<u8>, Option<String>) {
    let (mut filtered, mut omitted_headers) = (Vec::new(), Vec::new());
    let sections: Vec<_> = split_by_file(patch).collect();
    // A file whose type changed has two sections, which apply only together.
    for file in sections.chunk_by(|previous, next| get_header(previous) == get_header(next)) {
        match file.iter().map(|section| secrets.mask_bytes(section)).find(|it| matches!(it, Cow::Owned(_))) {
            Some(masked) => omitted_headers.push(String::from_utf8_lossy(get_header(&masked)).into_owned()),
            None => file.iter().for_each(|section| filtered.extend_from_slice(section)),
        }
    }
    let reason = || {
        format!("The patch omits these files, whose changes show a secret:\n{}", omitted_headers.join("\n"))
    };
    (filtered, (!omitted_headers.is_empty()).then(reason))
}

fn get_header(section: &[u8]) -> &[u8] {
    section.split(|byte| *byte == b'\n').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_that_contain_a_secret_are_omitted() {
        let secrets = SecretMasker::default();
        secrets.add("sk-0123456789");
        let format_section =
            |name: &str, line: &str| format!("diff --git a/{name} b/{name}\n@@ -0,0 +1 @@\n+{line}\n");
        let (first, last) = (format_section("a", "diff --git a/x b/x"), format_section("c", "plain"));
        let patch = [first.clone(), format_section("b", "key = sk-0123456789"), last.clone()].concat();

        let (filtered, reason) = omit_files_with_secrets(patch.as_bytes(), &secrets);
        assert_eq!(String::from_utf8(filtered).unwrap(), first + &last);
        assert!(reason.unwrap().ends_with(":\ndiff --git a/b b/b"));
        assert_eq!(omit_files_with_secrets(last.as_bytes(), &secrets), (last.into_bytes(), None));
    }

    #[test]
    fn both_sections_of_a_type_change_are_omitted_if_one_contains_a_secret() {
        let secrets = SecretMasker::default();
        secrets.add("sk-0123456789");
        let patch = "diff --git a/a b/a\ndeleted file mode 100644\n-sk-0123456789\n\
                     diff --git a/a b/a\nnew file mode 120000\n+target\n";

        let (filtered, reason) = omit_files_with_secrets(patch.as_bytes(), &secrets);
        assert_eq!(filtered, b"");
        assert!(reason.unwrap().ends_with(":\ndiff --git a/a b/a"));
    }

    #[test]
    fn only_the_largest_files_are_omitted_from_an_oversize_patch() {
        let format_section =
            |name: &str, size: usize| format!("diff --git a/{name} b/{name}\n+{}\n", "x".repeat(size));
        let (first, last) = (format_section("a", 400 << 10), format_section("d", 10));
        let patch_file = tempfile::NamedTempFile::new().unwrap();
        fs::write(
            &patch_file,
            [first.clone(), format_section("b", 900 << 10), format_section("c", 2 << 20), last.clone()]
                .concat(),
        )
        .unwrap();

        let (patch, reasons) = filter_patch(patch_file.path(), 1 << 20, &SecretMasker::default()).unwrap();
        assert_eq!(String::from_utf8(patch).unwrap(), first + &last);
        assert!(reasons[0].ends_with(":\ndiff --git a/c b/c\ndiff --git a/b b/b"), "{reasons:?}");
    }
}
