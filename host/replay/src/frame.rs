//! Splits byte streams into whole messages, so that a recording is readable and independent of chunking.

use a2a_host_domain::Json;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::diff::find_differences;

const LENGTH_PREFIX: &str = "Content-Length: ";
const SSE_PREFIX: &str = "data: ";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Frame {
    /// JSON followed by a line break.
    Line(Json),
    /// JSON after a `Content-Length` header.
    #[serde(rename = "frame")]
    LengthPrefixed(Json),
    /// JSON as the data of a server-sent event.
    Sse(Json),
    Json(Json),
    Text(String),
    Base64(String),
}

#[derive(Debug)]
pub enum FrameMatch {
    /// The frame matches a prefix of this many bytes.
    Complete(usize),
    NeedsMoreBytes,
    Mismatch,
}

impl Frame {
    pub fn from_raw_bytes(bytes: &[u8]) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Base64(BASE64_STANDARD.encode(bytes)), |text| Self::Text(text.into()))
    }

    /// Returns the complete JSON message at the start of `bytes`, and its length.
    pub fn parse_message(bytes: &[u8]) -> Option<(Self, usize)> {
        let parse_json = |bytes: &[u8]| {
            let text = str::from_utf8(bytes).ok().filter(|text| text.starts_with(['{', '[']))?;
            Json::parse(text.into()).ok()
        };
        if ![LENGTH_PREFIX, SSE_PREFIX, "{", "["].iter().any(|prefix| bytes.starts_with(prefix.as_bytes())) {
            return None;
        }
        let line = bytes.split(|byte| *byte == b'\n').next()?;
        if let Some(length) = line.strip_prefix(LENGTH_PREFIX.as_bytes()) {
            let length: usize = str::from_utf8(length).ok()?.trim_end().parse().ok()?;
            let body = bytes[line.len()..].strip_prefix(b"\n\r\n")?.get(..length)?;
            return Some((Self::LengthPrefixed(parse_json(body)?), line.len() + 3 + length));
        }
        let frame = match line.strip_prefix(SSE_PREFIX.as_bytes()) {
            Some(data) => Self::Sse(parse_json(data)?),
            None if line.len() < bytes.len() => Self::Line(parse_json(line)?),
            None => Self::Json(parse_json(line)?),
        };
        let encoded = frame.to_bytes();
        bytes.starts_with(&encoded).then_some((frame, encoded.len()))
    }

    pub fn as_json_mut(&mut self) -> Option<&mut Json> {
        match self {
            Self::Line(json) | Self::LengthPrefixed(json) | Self::Sse(json) | Self::Json(json) => Some(json),
            Self::Text(_) | Self::Base64(_) => None,
        }
    }

    pub fn to_bytes(&self) -> Bytes {
        match self {
            Self::Line(json) => format!("{}\n", json.as_str()).into(),
            Self::LengthPrefixed(json) => {
                format!("{LENGTH_PREFIX}{}\r\n\r\n{}", json.as_str().len(), json.as_str()).into()
            }
            Self::Sse(json) => format!("{SSE_PREFIX}{}\n\n", json.as_str()).into(),
            Self::Json(json) => json.as_str().to_owned().into(),
            Self::Text(text) => text.clone().into(),
            Self::Base64(text) => BASE64_STANDARD.decode(text).unwrap_or_default().into(),
        }
    }

    /// Whether `written` starts with this frame. JSON may differ in whitespace and key order.
    pub fn match_prefix(&self, written: &[u8]) -> FrameMatch {
        let encoded = self.to_bytes();
        if written.starts_with(&encoded) {
            return FrameMatch::Complete(encoded.len());
        }
        match (self, Self::parse_message(written)) {
            _ if encoded.starts_with(written) => FrameMatch::NeedsMoreBytes,
            (Self::Text(_) | Self::Base64(_), _) => FrameMatch::Mismatch,
            (_, Some((frame, length))) if find_differences(self, &frame).is_empty() => {
                FrameMatch::Complete(length)
            }
            (_, None) | (Self::Line(_), Some((Self::Json(_), _))) => FrameMatch::NeedsMoreBytes,
            _ => FrameMatch::Mismatch,
        }
    }
}

/// One direction of a pipe or an HTTP body, with its chunk boundaries.
#[derive(Default)]
pub struct ChunkBuffer {
    bytes: Vec<u8>,
    /// For each chunk, its end offset and its sequence number among all events.
    chunk_ends: Vec<(usize, usize)>,
}

/// The sequence numbers of the chunks that contain a frame's first and last bytes.
pub struct Span {
    pub first: usize,
    pub last: usize,
}

impl ChunkBuffer {
    pub fn push(&mut self, sequence: usize, chunk: &[u8]) {
        self.bytes.extend_from_slice(chunk);
        self.chunk_ends.push((self.bytes.len(), sequence));
    }

    /// Bytes that are not a JSON message are split at the line ends and chunk ends that `can_split_after` accepts.
    pub fn split_frames(
        &self,
        has_messages: bool,
        can_split_after: impl Fn(&[u8]) -> bool,
        build_raw_frame: impl Fn(&[u8]) -> Frame,
    ) -> Vec<(Span, Frame)> {
        let find_chunk = |offset| self.chunk_ends.partition_point(|(end, _)| *end <= offset);
        let (mut frames, mut offset, mut is_at_boundary) = (Vec::new(), 0, true);
        while offset < self.bytes.len() {
            let rest = &self.bytes[offset..];
            let message = (has_messages && is_at_boundary).then(|| Frame::parse_message(rest)).flatten();
            let is_message = message.is_some();
            let (frame, length) = message.unwrap_or_else(|| {
                let mut ends = self.chunk_ends[find_chunk(offset)..].iter().map(|(end, _)| end - offset);
                let mut scanned = 0;
                let length = ends.find_map(|end| {
                    let start = std::mem::replace(&mut scanned, end);
                    let newline = rest[start..end].iter().position(|byte| has_messages && *byte == b'\n');
                    let line_end =
                        newline.map(|index| start + index + 1).filter(|end| can_split_after(&rest[..*end]));
                    line_end.or(can_split_after(&rest[..end]).then_some(end))
                });
                let length = length.unwrap_or(rest.len());
                (build_raw_frame(&rest[..length]), length)
            });
            is_at_boundary = is_message || rest[length - 1] == b'\n';
            let [first, last] =
                [offset, offset + length - 1].map(|offset| self.chunk_ends[find_chunk(offset)].1);
            frames.push((Span { first, last }, frame));
            offset += length;
        }
        frames
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SAMPLES: [&[u8]; 9] = [
        b"{\"a\": 1}\n",
        b"Content-Length: 7\r\n\r\n{\"b\":2}",
        b"data: [3]\n\n",
        b"event: x\n",
        b"{ \"cut\n",
        b"{\"c\":1}\r\n",
        b"Content-Length: 99999999999999999999\r\n\r\n",
        b"\xff\xfe\n",
        "é\n".as_bytes(),
    ];

    fn split_frames(bytes: &[u8], chunk_size: usize) -> Vec<Frame> {
        let mut buffer = ChunkBuffer::default();
        bytes.chunks(chunk_size).enumerate().for_each(|(sequence, chunk)| buffer.push(sequence, chunk));
        buffer
            .split_frames(true, |_| true, Frame::from_raw_bytes)
            .into_iter()
            .map(|(_, frame)| frame)
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn any_chunking_gives_the_same_bytes_and_messages(
            samples in prop::collection::vec(prop::sample::select(&SAMPLES[..]), 0..8),
            size in 1..40usize,
        ) {
            let bytes = samples.concat();
            let list_messages = |size| -> Vec<_> {
                let frames = split_frames(&bytes, size).into_iter();
                frames.filter(|frame| !matches!(frame, Frame::Text(_) | Frame::Base64(_))).collect()
            };
            let message_count = samples.iter().filter(|sample| SAMPLES[..3].contains(sample)).count();
            prop_assert_eq!(&split_frames(&bytes, size).iter().flat_map(Frame::to_bytes).collect::<Vec<_>>(), &bytes);
            prop_assert_eq!(list_messages(size), list_messages(1000));
            prop_assert_eq!(list_messages(size).len(), message_count);
        }
    }

    #[test]
    fn complete_json_is_compared_by_value() {
        let (expected, _) = Frame::parse_message(b"{\"a\":1,\"b\":2}\n").unwrap();
        let reordered = b"{\"b\": 2, \"a\": 1}\n";
        for end in 1..reordered.len() {
            std::assert_matches!(expected.match_prefix(&reordered[..end]), FrameMatch::NeedsMoreBytes);
        }
        std::assert_matches!(expected.match_prefix(reordered), FrameMatch::Complete(17));
        std::assert_matches!(expected.match_prefix(b"{\"a\":1}\n"), FrameMatch::Mismatch);
    }
}
