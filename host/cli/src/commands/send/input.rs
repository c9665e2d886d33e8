//! Builds the message parts from the arguments, standard input and attached files.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use rustix::fs::FileType;
use serde_json::{Value, json};

const MAX_INPUT_BYTES: u64 = 256 << 20;

pub fn build_parts(words: &[String], files: &[PathBuf]) -> Result<Vec<Value>> {
    let mut text = words.join(" ");
    // Only a pipe or file is read implicitly: services and test runners pass sockets and devices that never reach EOF.
    let stdin_type = rustix::fs::fstat(io::stdin()).map(|stat| FileType::from_raw_mode(stat.st_mode));
    let is_piped = matches!(stdin_type, Ok(FileType::Fifo | FileType::RegularFile));
    if is_piped || (words.is_empty() && files.is_empty() && !io::stdin().is_terminal()) {
        let piped = String::from_utf8(read_limited(io::stdin()).context("cannot read standard input")?)
            .ok()
            .context("standard input is not UTF-8 text; attach it with --file")?;
        let piped = piped.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        if !text.is_empty() && !piped.is_empty() {
            text.push_str("\n\n");
        }
        text.push_str(piped);
    }
    let text = (!text.trim().is_empty()).then(|| Ok(json!({ "text": text })));
    let parts: Vec<_> =
        text.into_iter().chain(files.iter().map(|file| read_file_part(file))).collect::<Result<_>>()?;
    ensure!(!parts.is_empty(), "there is nothing to send; give the text as an argument, or pipe it in");
    Ok(parts)
}

fn read_limited(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_INPUT_BYTES, "it is larger than {} MB", MAX_INPUT_BYTES >> 20);
    Ok(bytes)
}

fn read_file_part(path: &Path) -> Result<Value> {
    let file = File::open(path).map_err(Into::into);
    let bytes = file.and_then(read_limited).with_context(|| format!("cannot attach {}", path.display()))?;
    let media_type = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("png") => "image/png",
        Some("jpg" | "jpeg") => "image/jpeg",
        Some("gif") => "image/gif",
        Some("webp") => "image/webp",
        Some("pdf") => "application/pdf",
        _ if str::from_utf8(&bytes).is_ok() => "text/plain",
        _ => "application/octet-stream",
    };
    Ok(json!({
        "raw": base64::engine::general_purpose::STANDARD.encode(bytes),
        "filename": path.file_name().unwrap_or_default().to_string_lossy(),
        "mediaType": media_type,
    }))
}
