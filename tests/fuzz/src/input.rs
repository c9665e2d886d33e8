//! Decodes fuzz inputs. The formats are text where possible, so that seeds and failing inputs are readable.

use std::path::PathBuf;

use http::request::Parts;
use memchr::memmem;

/// Splits `input` into non-empty stream chunks at each `|`.
pub fn split_chunks(input: &[u8]) -> Vec<&[u8]> {
    input.split(|byte| *byte == b'|').filter(|chunk| !chunk.is_empty()).collect()
}

/// Parses `input` as a line with the method and URI, one line per header, a blank line and the body.
pub fn parse_request(input: &[u8]) -> Option<(Parts, &[u8])> {
    let (head, body) = split_once(input, "\n\n").unwrap_or((input, b""));
    let mut lines = head.split(|byte| *byte == b'\n');
    let (method, uri) = split_once(lines.next()?, " ")?;
    let mut request = http::Request::builder().method(method).uri(uri);
    for (name, value) in lines.filter_map(|line| split_once(line, ":")) {
        request = request.header(name, value.trim_ascii());
    }
    Some((request.body(()).ok()?.into_parts().0, body))
}

pub fn split_once<'a>(input: &'a [u8], separator: &str) -> Option<(&'a [u8], &'a [u8])> {
    memmem::find(input, separator.as_bytes())
        .map(|offset| (&input[..offset], &input[offset + separator.len()..]))
}

pub fn contains_text(bytes: &[u8], text: &str) -> bool {
    split_once(bytes, text).is_some()
}

/// Writes `input` to a file for a parser that accepts only a path. `run` sets `TMPDIR` per target.
pub fn write_temp_file(name: &str, input: &[u8]) -> PathBuf {
    let path = std::env::temp_dir().join(format!("{}-{name}", std::process::id()));
    // Delete the file first, because truncating a non-empty file makes ext4 flush it to disk.
    let _ = std::fs::remove_file(&path);
    std::fs::write(&path, input).unwrap();
    path
}
