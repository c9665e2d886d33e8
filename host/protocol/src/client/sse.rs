//! An incremental parser of server-sent events. The `sse-stream` crate is not used, because it has no size
//! limit, and fails on unknown fields and on lines without a colon, which the standard ignores.

use std::collections::VecDeque;
use std::mem::{replace, take};

pub const MAX_EVENT_BYTES: usize = 512 << 20;

#[derive(Default)]
pub struct SseParser {
    line: Vec<u8>,
    /// The previous line ended in CR, so a following LF is part of the same line break.
    is_after_cr: bool,
    is_past_first_line: bool,
    data: Vec<u8>,
    id: Option<String>,
    ready: VecDeque<(Option<String>, Vec<u8>)>,
    /// The id of the last event returned. An incomplete event does not change it.
    pub last_event_id: Option<String>,
}

impl SseParser {
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), String> {
        let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
        for segment in bytes.split_inclusive(is_break) {
            if replace(&mut self.is_after_cr, segment.ends_with(b"\r")) && segment == b"\n" {
                continue;
            }
            self.line.extend_from_slice(segment);
            if self.line.len() + self.data.len() > MAX_EVENT_BYTES {
                return Err(format!("an event is larger than {} MB", MAX_EVENT_BYTES >> 20));
            }
            if segment.last().is_some_and(is_break) {
                self.end_line();
            }
        }
        Ok(())
    }

    fn end_line(&mut self) {
        let line = take(&mut self.line);
        let is_first = !replace(&mut self.is_past_first_line, true);
        let line = line.strip_prefix("\u{feff}".as_bytes()).filter(|_| is_first).unwrap_or(&line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
        } else if let Some(id) = line.strip_prefix(b"id:") {
            self.id = Some(String::from_utf8_lossy(id.trim_ascii()).into());
        } else if matches!(line, b"\n" | b"\r") && !self.data.is_empty() {
            self.ready.push_back((self.id.clone(), take(&mut self.data)));
        }
    }

    /// Returns an event's data, with its surrounding whitespace, which JSON ignores.
    pub fn next_event(&mut self) -> Option<Vec<u8>> {
        let (id, data) = self.ready.pop_front()?;
        self.last_event_id = id;
        Some(data)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn bom_bare_cr_and_whitespace_line_are_accepted() {
        for stream in ["\u{feff}data: [1]\n\n", "data: [1]\r\r", "data: [\n \ndata: 1]\n\n"] {
            let mut parser = SseParser::default();
            stream.as_bytes().chunks(1).for_each(|byte| parser.feed(byte).unwrap());
            assert_eq!(
                serde_json::from_slice::<[u8; 1]>(&parser.next_event().unwrap()).unwrap(),
                [1],
                "{stream:?}"
            );
            assert_eq!(parser.next_event(), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

        #[test]
        fn chunk_boundaries_do_not_change_events(texts in prop::collection::vec("[a-zé:]{1,9}", 0..6), end in "\r?\n", size in 1..20usize) {
            let frame = |(id, text)| format!(": beat{end}{end}id: {id}{end}data: {text}{end}{end}");
            let stream = texts.iter().enumerate().map(frame).collect::<String>() + "id: 99\ndata: cut short\n";
            let mut parser = SseParser::default();
            stream.as_bytes().chunks(size).for_each(|chunk| parser.feed(chunk).unwrap());
            for (id, text) in texts.iter().enumerate() {
                let data = parser.next_event().unwrap();
                prop_assert_eq!((data.trim_ascii(), &parser.last_event_id), (text.as_bytes(), &Some(id.to_string())));
            }
            prop_assert_eq!(parser.next_event(), None);
        }
    }
}
