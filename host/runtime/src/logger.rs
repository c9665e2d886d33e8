//! Logs a plugin's output, denials and crashes, with a rate limit for each.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use a2a_host_domain::Timestamp;
use a2a_host_domain::secrets::SecretMasker;
use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use crate::permission::Permission;
use crate::text::escape_untrusted;

const RATE_LIMIT_WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: u32 = 100;
const MAX_LINE_BYTES: usize = 2000;
const MAX_RECENT_DENIALS: usize = 20;

#[derive(Clone, serde::Serialize)]
pub struct Denial {
    #[serde(rename = "what")]
    action: String,
    #[serde(rename = "advice")]
    hint: String,
    /// Excludes the occurrences that the rate limit suppressed.
    count: u64,
    #[serde(rename = "last")]
    last_time: String,
}

pub struct PluginLogger {
    backend: String,
    format_hint: Box<dyn Fn(&Permission) -> String + Send + Sync>,
    /// Most recent first.
    recent_denials: Mutex<Vec<Denial>>,
    denial_limiter: RateLimiter,
    output_limiter: RateLimiter,
    crash_limiter: RateLimiter,
}

impl PluginLogger {
    /// `format_hint` tells an operator how to grant a denied permission.
    pub fn new(
        backend: &str,
        format_hint: impl Fn(&Permission) -> String + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            backend: backend.into(),
            format_hint: Box::new(format_hint),
            recent_denials: Mutex::default(),
            denial_limiter: RateLimiter::new("denials"),
            output_limiter: RateLimiter::new("lines of output"),
            crash_limiter: RateLimiter::new("crashes"),
        })
    }

    pub(crate) fn log_denial(&self, permission: &Permission) {
        if self.denial_limiter.try_acquire(&self.backend) {
            let hint = (self.format_hint)(permission);
            self.retain_denial(&permission.to_string(), &hint);
            let line = format!("denied {permission}. {hint}");
            tracing::warn!(backend = self.backend, "{}", escape_untrusted(&line));
        }
    }

    /// Logs a denied action that no permission allows.
    pub(crate) fn log_forbidden_action(&self, action: &str) {
        if self.denial_limiter.try_acquire(&self.backend) {
            tracing::warn!(
                backend = self.backend,
                "denied: {}. No grant allows it.",
                escape_untrusted(action)
            );
            self.retain_denial(action, "No grant allows it.");
        }
    }

    fn retain_denial(&self, action: &str, hint: &str) {
        let (action, hint) = (escape_untrusted(action), escape_untrusted(hint));
        let mut recent = self.recent_denials.lock();
        let previous = recent.extract_if(.., |denial| denial.action == action).next();
        let count = previous.map_or(0, |denial| denial.count) + 1;
        recent.truncate(MAX_RECENT_DENIALS - 1);
        recent.insert(0, Denial { action, hint, count, last_time: Timestamp::now().to_string() });
    }

    pub fn list_recent_denials(&self, secrets: &SecretMasker) -> Vec<Denial> {
        let mut denials = self.recent_denials.lock().clone();
        for text in denials.iter_mut().flat_map(|denial| [&mut denial.action, &mut denial.hint]) {
            *text = secrets.mask(text).into();
        }
        denials
    }

    pub(crate) fn log_crash(&self, trap: &wasmtime::Error) {
        if self.crash_limiter.try_acquire(&self.backend) {
            let cause = escape_untrusted(&trap.root_cause().to_string());
            let details = escape_untrusted(&trap.to_string());
            tracing::warn!(backend = self.backend, %details, "the plugin crashed: {cause}");
        }
    }

    fn log_output(&self, line: &[u8]) {
        if !line.trim_ascii().is_empty() && self.output_limiter.try_acquire(&self.backend) {
            let line = escape_untrusted(&String::from_utf8_lossy(line));
            tracing::info!(backend = self.backend, "the plugin printed: {line}");
        }
    }
}

struct RateLimiter {
    label: &'static str,
    /// The start of the current window, and the number of attempts in it.
    window: Mutex<(Instant, u32)>,
}

impl RateLimiter {
    fn new(label: &'static str) -> Self {
        Self { label, window: Mutex::new((Instant::now(), 0)) }
    }

    fn try_acquire(&self, backend: &str) -> bool {
        let (start, attempts) = &mut *self.window.lock();
        if start.elapsed() > RATE_LIMIT_WINDOW {
            (*start, *attempts) = (Instant::now(), 0);
        }
        *attempts = attempts.saturating_add(1);
        if *attempts == LINES_PER_WINDOW + 1 {
            tracing::warn!(
                backend,
                "too many {}: more are suppressed for up to {RATE_LIMIT_WINDOW:?}",
                self.label
            );
        }
        *attempts <= LINES_PER_WINDOW
    }
}

/// An instance's stdout and stderr, logged line by line.
#[derive(Clone)]
pub struct LogStream(Arc<Mutex<LineBuffer>>);

struct LineBuffer {
    logger: Arc<PluginLogger>,
    bytes: Vec<u8>,
}

impl LogStream {
    pub fn new(logger: Arc<PluginLogger>) -> Self {
        Self(Arc::new(Mutex::new(LineBuffer { logger, bytes: Vec::new() })))
    }

    fn append(&self, bytes: &[u8]) {
        let line = &mut *self.0.lock();
        for segment in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.bytes.extend(segment.iter().take(MAX_LINE_BYTES - line.bytes.len()));
            if segment.ends_with(b"\n") {
                line.logger.log_output(line.bytes.trim_ascii_end());
                line.bytes.clear();
            }
        }
    }
}

impl Drop for LineBuffer {
    fn drop(&mut self) {
        self.logger.log_output(&self.bytes);
    }
}

impl IsTerminal for LogStream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for LogStream {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    /// The default implementation writes from a separate task, which would lose the output just before a trap.
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[async_trait]
impl Pollable for LogStream {
    async fn ready(&mut self) {}
}

impl OutputStream for LogStream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.append(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(64 << 10)
    }
}

impl AsyncWrite for LogStream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.append(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
