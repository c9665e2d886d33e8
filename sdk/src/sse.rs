//! Server-sent events.

use std::task::Poll;

use crate::http::Response;
use crate::lines::{Lines, MAX_LINE_BYTES, create_size_error};
use crate::{Result, Signals, Turn, Waitable};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    /// Empty if the event has no name.
    pub name: String,
    pub data: String,
}

/// The events in a response body. An incomplete last event is discarded.
pub struct Events {
    response: Response,
    parser: Parser,
}

impl Events {
    pub fn new(response: Response) -> Self {
        Self { response, parser: Parser::default() }
    }

    /// Waits for the next event. None once the stream has ended.
    pub fn read(&mut self, turn: &Turn) -> Result<Option<Event>> {
        turn.block_on(self, Self::poll)
    }

    /// Like [`read`](Self::read), without waiting.
    pub fn poll(&mut self) -> Result<Poll<Option<Event>>> {
        loop {
            if let Some(event) = self.parser.next_event()? {
                return Ok(Poll::Ready(Some(event)));
            }
            match self.response.poll_chunk()? {
                Poll::Ready(Some(chunk)) => self.parser.lines.push(&chunk),
                pending_or_end => return Ok(pending_or_end.map(|_| None)),
            }
        }
    }
}

impl Waitable for Events {
    fn watch<'a>(&'a self, signals: &mut Signals<'a>) {
        self.response.watch(signals);
    }
}

#[derive(Default)]
struct Parser {
    lines: Lines,
    /// The event in progress. Each line of its `data` has a trailing newline.
    event: Event,
}

impl Parser {
    fn next_event(&mut self) -> Result<Option<Event>> {
        while let Some(line) = self.lines.next_line()? {
            if line.is_empty() {
                let mut event = std::mem::take(&mut self.event);
                if event.data.pop().is_some() {
                    return Ok(Some(event));
                }
            }
            let (field, value) = line.split_once(':').unwrap_or((&line, ""));
            let value = value.trim_prefix(' ');
            match field {
                "event" => self.event.name = value.into(),
                "data" if self.event.data.len() + value.len() > MAX_LINE_BYTES => {
                    return Err(create_size_error("event"));
                }
                "data" => self.event.data.extend([value, "\n"]),
                _ => {}
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::lines::tests::{create_seeded_config, generate_line_ending};

    fn parse_events(stream: &[u8], chunk_size: usize) -> Vec<Event> {
        let (mut parser, mut events) = (Parser::default(), Vec::new());
        for chunk in stream.chunks(chunk_size) {
            parser.lines.push(chunk);
            events.extend(std::iter::from_fn(|| parser.next_event().unwrap()));
        }
        events
    }

    fn generate_events() -> impl Strategy<Value = Vec<Event>> {
        let event = ("[a-z_]{0,6}", "[a-z :\né😀]{0,20}").prop_map(|(name, data)| Event { name, data });
        prop::collection::vec(event, 0..8)
    }

    fn encode_events(events: &[Event], ending: &str) -> String {
        let encode_event = |Event { name, data }: &Event| {
            format!(": ping\n\nid: 1\nevent: {name}\ndata: {}\n\n", data.replace('\n', "\ndata: "))
        };
        events.iter().map(encode_event).collect::<String>().replace('\n', ending)
    }

    proptest! {
        #![proptest_config(create_seeded_config())]

        #[test]
        fn events_round_trip_with_any_ending_and_chunk_size(sent in generate_events(), ending in generate_line_ending(), chunk_size in 1..40usize) {
            prop_assert_eq!(parse_events(encode_events(&sent, ending).as_bytes(), chunk_size), sent);
        }

        #[test]
        fn truncated_stream_yields_only_complete_events(sent in generate_events(), end in any::<prop::sample::Index>()) {
            let stream = encode_events(&sent, "\n").into_bytes();
            prop_assert!(sent.starts_with(&parse_events(&stream[..end.index(stream.len() + 1)], 7)));
        }
    }

    #[test]
    fn space_after_colon_is_optional_and_name_resets_between_events() {
        let events = parse_events(b"event: lost\n\ndata:a\ndata\ndata:  b\n\n", 64);
        assert_eq!(events, [Event { name: String::new(), data: "a\n\n b".into() }]);
    }
}
