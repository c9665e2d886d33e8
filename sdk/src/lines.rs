use crate::{Error, Result};

/// Large enough for a line that contains an image, and well below the default memory limit.
pub(crate) const MAX_LINE_BYTES: usize = 32 << 20;

/// Splits a byte stream into lines that end in LF, CRLF or CR. Each byte is scanned once.
#[derive(Default)]
pub(crate) struct Lines {
    buffer: Vec<u8>,
    /// The offset of the next line in `buffer`.
    start: usize,
    /// `buffer[start..scanned]` contains no line ending.
    scanned: usize,
    /// The previous line ended in CR, so a following LF is part of that line ending.
    is_after_cr: bool,
    is_past_first_line: bool,
}

impl Lines {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.start);
        self.scanned -= self.start;
        self.start = 0;
        self.buffer.extend_from_slice(bytes);
    }

    fn skip_lf(&mut self) {
        if self.is_after_cr && self.start < self.buffer.len() {
            self.is_after_cr = false;
            self.start += usize::from(self.buffer[self.start] == b'\n');
            self.scanned = self.start;
        }
    }

    /// Returns the next `count` bytes, including any line endings.
    pub fn next_bytes(&mut self, count: usize) -> Result<Option<Vec<u8>>> {
        if count > MAX_LINE_BYTES {
            return Err(create_size_error("message"));
        }
        self.skip_lf();
        let end = self.start + count;
        let Some(bytes) = self.buffer.get(self.start..end).map(<[u8]>::to_vec) else { return Ok(None) };
        (self.start, self.scanned) = (end, end);
        Ok(Some(bytes))
    }

    pub fn next_line(&mut self) -> Result<Option<String>> {
        self.skip_lf();
        let line_length = self.buffer[self.scanned..].iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        let end = line_length.map_or(self.buffer.len(), |offset| self.scanned + offset);
        if end - self.start > MAX_LINE_BYTES {
            return Err(create_size_error("line"));
        }
        self.scanned = end;
        Ok(line_length.map(|_| {
            self.is_after_cr = self.buffer[end] == b'\r';
            self.take_line(end, end + 1)
        }))
    }

    /// Returns the unterminated last line. Call this method at the end of the stream.
    pub fn rest(&mut self) -> Option<String> {
        let end = self.buffer.len();
        (self.start < end).then(|| self.take_line(end, end))
    }

    fn take_line(&mut self, end: usize, next_start: usize) -> String {
        let mut line = &self.buffer[self.start..end];
        if !std::mem::replace(&mut self.is_past_first_line, true) {
            line = line.trim_prefix("\u{feff}".as_bytes());
        }
        (self.start, self.scanned) = (next_start, next_start);
        String::from_utf8_lossy(line).into_owned()
    }
}

pub(crate) fn create_size_error(item_name: &str) -> Error {
    Error::unavailable(format!("the backend sent one {item_name} of more than {} MB", MAX_LINE_BYTES >> 20))
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    pub fn create_seeded_config() -> ProptestConfig {
        ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() }
    }

    pub fn generate_line_ending() -> impl Strategy<Value = &'static str> {
        prop::sample::select(&["\n", "\r\n", "\r"][..])
    }

    fn read_lines(bytes: &[u8], chunk_size: usize) -> Vec<String> {
        let (mut lines, mut parsed) = (Lines::default(), Vec::new());
        for chunk in bytes.chunks(chunk_size) {
            lines.push(chunk);
            parsed.extend(std::iter::from_fn(|| lines.next_line().unwrap()));
        }
        parsed.extend(lines.rest());
        parsed
    }

    proptest! {
        #![proptest_config(create_seeded_config())]

        #[test]
        fn lines_round_trip_with_any_ending_and_chunk_size(
            lines in prop::collection::vec("[a-z é😀]{0,9}", 1..12),
            ending in generate_line_ending(),
            bom in prop::sample::select(&["", "\u{feff}"][..]),
            chunk_size in 1..20usize,
        ) {
            let stream = format!("{bom}{}{ending}", lines.join(ending));
            prop_assert_eq!(read_lines(stream.as_bytes(), chunk_size), lines);
        }

        #[test]
        fn chunk_size_does_not_affect_parsing(
            bytes in prop::collection::vec(prop_oneof![Just(b'\r'), Just(b'\n'), any::<u8>()], 0..80),
            chunk_size in 1..9usize,
        ) {
            prop_assert_eq!(read_lines(&bytes, chunk_size), read_lines(&bytes, 100));
        }
    }

    #[test]
    fn last_line_may_be_unterminated() {
        assert_eq!(read_lines(b"a\nb", 1), ["a", "b"]);
    }

    #[test]
    fn oversized_line_is_rejected() {
        let mut lines = Lines::default();
        lines.push(&vec![b'x'; MAX_LINE_BYTES]);
        assert_eq!(lines.next_line(), Ok(None));
        lines.push(b"x");
        assert!(lines.next_line().unwrap_err().message.contains("32 MB"));
    }
}
