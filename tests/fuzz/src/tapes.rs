//! Recorded frames match the input bytes, and a parsed case round-trips through serialization.

use self::diff::find_differences;
use self::format::{Case, Event};
use self::frame::{ChunkBuffer, Frame, FrameMatch};
use crate::input::split_chunks;

#[allow(dead_code, reason = "the replay crate uses the remaining items")]
#[path = "../../../host/replay/src/diff.rs"]
mod diff;
#[allow(dead_code, reason = "the replay crate uses the remaining items")]
#[path = "../../../host/replay/src/format.rs"]
mod format;
#[allow(dead_code, reason = "the replay crate uses the remaining items")]
#[path = "../../../host/replay/src/frame.rs"]
mod frame;

pub fn check_input(input: &[u8]) {
    check_frames(&split_chunks(input));
    if let Ok(Ok(case)) = str::from_utf8(input).map(Case::parse) {
        check_case(&case);
    }
}

fn check_frames(chunks: &[&[u8]]) {
    let mut recorded = ChunkBuffer::default();
    chunks.iter().enumerate().for_each(|(sequence, chunk)| recorded.push(sequence, chunk));
    let concatenated = chunks.concat();
    let mut remaining = &concatenated[..];
    for (span, frame) in recorded.split_frames(true, |_| true, Frame::from_raw_bytes) {
        assert!(span.first <= span.last);
        let frame: Frame = serde_json::from_str(&serde_json::to_string(&frame).unwrap()).unwrap();
        let FrameMatch::Complete(length) = frame.match_prefix(remaining) else {
            panic!("{frame:?} does not match the recorded bytes")
        };
        remaining = &remaining[length..];
    }
    assert_eq!(remaining, b"");
}

fn check_case(case: &Case) {
    let events: Vec<&Event> = case.events.iter().map(|(_, event)| event).collect();
    let lines = events.iter().map(|event| event.to_line() + "\n");
    let header = serde_json::to_string(&case.header).unwrap();
    let reparsed_case = Case::parse(&format!("{header}\n{}", lines.collect::<String>())).unwrap();
    assert_eq!(events.len(), reparsed_case.events.len());
    for (event, (_, reparsed_event)) in events.iter().zip(&reparsed_case.events) {
        assert_eq!(find_differences(*event, reparsed_event), [""; 0], "{}", event.to_excerpt());
    }
    for pair in events.windows(2) {
        assert!(find_differences(pair[0], pair[1]).is_empty() || pair[0].to_line() != pair[1].to_line());
    }
}
