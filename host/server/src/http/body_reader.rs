//! Reads a request body within size and time limits.

use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};

/// How much must arrive within each timeout, so that a slow client cannot hold a connection indefinitely.
const MIN_PROGRESS_BYTES: usize = 1024;

/// How long the body of a rejected request is read and discarded.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(30);

pub enum BodyError {
    /// The body exceeds `max_bytes`. Reading can continue with a higher limit.
    TooLarge,
    Timeout,
    Incomplete,
}

pub struct BodyReader {
    body: Incoming,
    timeout: Duration,
    /// Most bodies arrive in one chunk, which is never copied.
    first_chunk: Bytes,
    buffer: Vec<u8>,
    has_started: bool,
}

impl BodyReader {
    pub fn new(body: Incoming, timeout: Duration) -> Self {
        Self { body, timeout, first_chunk: Bytes::new(), buffer: Vec::new(), has_started: false }
    }

    /// The lower bound of the body's size: its Content-Length, if it has one.
    pub fn min_size(&self) -> usize {
        let remaining = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        self.received_bytes().saturating_add(remaining)
    }

    /// None without a Content-Length.
    pub fn exact_size(&self) -> Option<usize> {
        self.body.size_hint().exact().map(|_| self.min_size())
    }

    /// Avoids the copies that growing the buffer would make. Untouched pages use no memory.
    pub fn allocate_buffer(&mut self, capacity: usize) {
        self.buffer.reserve_exact(capacity.saturating_sub(self.buffer.len()));
    }

    pub async fn read(&mut self, max_bytes: usize) -> Result<Bytes, BodyError> {
        let (mut deadline, mut progress_target) = (None, 0);
        loop {
            if self.min_size() > max_bytes {
                return Err(BodyError::TooLarge);
            }
            if self.body.is_end_stream() {
                break;
            }
            if self.received_bytes() >= progress_target {
                (deadline, progress_target) = (None, self.received_bytes() + MIN_PROGRESS_BYTES);
            }
            self.has_started = true;
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.timeout);
            match timeout_at(deadline, self.body.frame()).await.map_err(|_| BodyError::Timeout)? {
                Some(frame) => self
                    .append_chunk(frame.map_err(|_| BodyError::Incomplete)?.into_data().unwrap_or_default()),
                None => break,
            }
        }
        Ok(if self.buffer.is_empty() {
            std::mem::take(&mut self.first_chunk)
        } else {
            std::mem::take(&mut self.buffer).into()
        })
    }

    fn received_bytes(&self) -> usize {
        self.first_chunk.len() + self.buffer.len()
    }

    fn append_chunk(&mut self, chunk: Bytes) {
        if self.received_bytes() == 0 {
            self.first_chunk = chunk;
        } else if !chunk.is_empty() {
            self.buffer.reserve(self.min_size() - self.buffer.len() + chunk.len());
            self.buffer.extend_from_slice(&std::mem::take(&mut self.first_chunk));
            self.buffer.extend_from_slice(&chunk);
        }
    }

    /// Reads the rest of the body in the background, while holding `guard`. Closing a socket with unread
    /// bytes resets the connection, so a client that is still sending would never see the error response.
    pub fn discard(self, expects_continue: bool, guard: impl Send + 'static) {
        let Self { mut body, timeout, has_started, .. } = self;
        // Reading would send `100 Continue` to a client that is waiting for it.
        if body.is_end_stream() || (expects_continue && !has_started) {
            return;
        }
        tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, async move {
            while let Ok(Some(Ok(_))) = tokio::time::timeout(timeout, body.frame()).await {}
            drop(guard);
        }));
    }
}
