//! Captures a child's stderr: retains its last bytes, and writes its lines to the log under a rate limit.

use std::time::Duration;

use a2a_host_domain::secrets::SecretMasker;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;
use tokio::time::Instant;

const TAIL_BYTES: usize = 4096;
const MAX_LINE_BYTES: usize = 2048;
/// A child must not be able to flood the log.
const MAX_LINES_PER_WINDOW: usize = 200;
const RATE_LIMIT_WINDOW: Duration = Duration::from_secs(60);

/// The end of a child's stderr, with secrets masked.
#[derive(Default)]
pub(crate) struct StderrTail(Mutex<Vec<u8>>);

impl StderrTail {
    pub fn push(&self, bytes: &[u8]) {
        let mut tail = self.0.lock();
        tail.extend_from_slice(bytes);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }

    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }

    /// Reads `stderr` until EOF, and logs each line.
    pub async fn read_to_end(&self, mut stderr: ChildStderr, secrets: &SecretMasker, label: &str) {
        let mut logger = LineLogger { label, line: Vec::new(), window_start: Instant::now(), line_count: 0 };
        let mut pending = Vec::new();
        let mut buffer = vec![0; 8192];
        let mut append = |bytes: &[u8]| {
            self.push(bytes);
            logger.write(bytes);
        };
        while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
            append(&secrets.mask_chunk(&mut pending, &buffer[..length]));
        }
        append(&secrets.mask_bytes(&pending));
        logger.flush_line();
    }
}

struct LineLogger<'a> {
    label: &'a str,
    line: Vec<u8>,
    window_start: Instant,
    line_count: usize,
}

impl LineLogger<'_> {
    fn write(&mut self, bytes: &[u8]) {
        for segment in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(segment.iter().take(MAX_LINE_BYTES - self.line.len()));
            if segment.ends_with(b"\n") {
                self.flush_line();
            }
        }
    }

    fn flush_line(&mut self) {
        if self.window_start.elapsed() > RATE_LIMIT_WINDOW {
            (self.window_start, self.line_count) = (Instant::now(), 0);
        }
        let line = self.line.trim_ascii_end();
        if !line.is_empty() {
            if self.line_count < MAX_LINES_PER_WINDOW {
                tracing::info!(child = self.label, line = ?String::from_utf8_lossy(line), "stderr");
            } else if self.line_count == MAX_LINES_PER_WINDOW {
                tracing::warn!(
                    child = self.label,
                    "stderr exceeded its rate limit; further lines in this minute are not logged"
                );
            }
            self.line_count += 1;
        }
        self.line.clear();
    }
}
