use std::collections::VecDeque;

use crate::{Signals, Waitable, sys};

/// Buffers bytes for an output stream. Writing never blocks, so the plugin can read the opposite direction
/// concurrently.
pub(crate) struct WriteBuffer {
    /// None once the peer has closed the stream. That is not reported as an error, because the peer's exit
    /// code or response gives the cause.
    writer: Option<sys::Writer>,
    queue: VecDeque<u8>,
    is_flushing: bool,
}

impl WriteBuffer {
    pub fn new(writer: sys::Writer) -> Self {
        Self { writer: Some(writer), queue: VecDeque::new(), is_flushing: false }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.queue.extend(bytes);
    }

    /// Writes as many bytes as the stream accepts. Returns whether all bytes are written and flushed.
    pub fn write_pending(&mut self) -> bool {
        while !self.is_idle() {
            let Some((writer, capacity)) =
                self.writer.as_ref().and_then(|writer| Some((writer, writer.get_capacity()?)))
            else {
                self.close();
                break;
            };
            if capacity == 0 {
                return false;
            }
            let (front, _) = self.queue.as_slices();
            let length = front.len().min(capacity);
            self.is_flushing = length > 0;
            if self.is_flushing {
                writer.write(&front[..length]);
                self.queue.drain(..length);
            }
        }
        true
    }

    pub fn close(&mut self) {
        *self = Self { writer: None, queue: VecDeque::new(), is_flushing: false };
    }

    fn is_idle(&self) -> bool {
        self.queue.is_empty() && !self.is_flushing
    }
}

impl Waitable for WriteBuffer {
    fn watch<'a>(&'a self, signals: &mut Signals<'a>) {
        if let Some(writer) = self.writer.as_ref().filter(|_| !self.is_idle()) {
            signals.add(&writer.ready);
        }
    }
}
