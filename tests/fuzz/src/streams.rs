//! Lines, server-sent events and JSON-RPC frames parse identically regardless of chunk boundaries.

use std::cell::RefCell;
use std::iter::from_fn;
use std::task::Poll;

use a2a_host_sdk::http::Request;
use a2a_host_sdk::process::Command;
use a2a_host_sdk::rpc::{Framing, Incoming, Rpc};
use a2a_host_sdk::testing::{Host, Reply, Script};
use a2a_host_sdk::{Environment, Manifest, Needs, NoSettings, Plugin, ProgramNeed, Result, Turn, sse};
use serde_json::json;

use crate::input::split_chunks;
use crate::private::client_sse;
use crate::private::lines::Lines;

const ORIGIN: &str = "http://provider.test";
const PROGRAM: &str = "program";

pub fn check_input(input: &[u8]) {
    let chunks = split_chunks(input);
    let concatenated = chunks.concat();
    assert_eq!(parse_lines(&chunks), parse_lines(&[&concatenated]));
    let events = parse_client_events(&[&concatenated]);
    assert_eq!(parse_client_events(&chunks), events);

    // The SDK's scripts carry only text.
    let Ok(texts) = chunks.into_iter().map(str::from_utf8).collect::<Result<Vec<_>, _>>() else { return };
    let concatenated = texts.concat();
    let output = parse_with_sdk(&[&concatenated], &[&concatenated]);
    assert_eq!(parse_with_sdk(&texts, &concatenated.split('\n').collect::<Vec<_>>()), output);
    // The host and SDK SSE parsers must agree, except that the host retains whitespace that JSON ignores.
    let host_tokens = tokenize_events(events.iter().map(|(_, data)| str::from_utf8(data).unwrap()));
    assert_eq!(host_tokens, tokenize_events(output.events.iter().map(|event| &*event.data)));
}

/// Splits the data of each event on whitespace, and skips events without tokens.
fn tokenize_events<'a>(events: impl Iterator<Item = &'a str>) -> Vec<Vec<&'a str>> {
    events
        .map(|data| Vec::from_iter(data.split_ascii_whitespace()))
        .filter(|tokens| !tokens.is_empty())
        .collect()
}

fn parse_lines(chunks: &[&[u8]]) -> Vec<Vec<u8>> {
    let (mut lines, mut records, mut body_length) = (Lines::default(), Vec::new(), None);
    for chunk in chunks {
        lines.push(chunk);
        // A numeric line gives the length of the body that follows, like a `Content-Length` header.
        records.extend(from_fn(|| match body_length {
            Some(length) => lines.next_bytes(length).unwrap().inspect(|_| body_length = None),
            None => {
                let line = lines.next_line().unwrap()?;
                body_length = line.parse::<u8>().ok().map(usize::from);
                Some(line.into())
            }
        }));
    }
    records.extend(lines.rest().map(Vec::from));
    records
}

fn parse_client_events(chunks: &[&[u8]]) -> Vec<(Option<String>, Vec<u8>)> {
    let mut events = client_sse::SseParser::default();
    chunks.iter().for_each(|chunk| events.feed(chunk).unwrap());
    from_fn(|| events.next_event().map(|data| (events.last_event_id.clone(), data))).collect()
}

#[derive(Debug, Default, PartialEq)]
struct ParserOutput {
    events: Vec<sse::Event>,
    messages: Vec<Result<Incoming>>,
}

thread_local! {
    static PARSER_OUTPUT: RefCell<ParserOutput> = RefCell::default();
}

/// Returns what a plugin parses from an HTTP response of `chunks` and from child processes that write `lines`.
fn parse_with_sdk(chunks: &[&str], lines: &[&str]) -> ParserOutput {
    let script = lines.iter().fold(Script::default(), Script::write_line).exit(0);
    let mut host = Host::<ParserPlugin>::start(json!({})).unwrap();
    host.reply(chunks.iter().fold(Reply::status(200), Reply::chunk)).child(script.clone()).child(script);
    assert_eq!(host.run("parse").error, None);
    PARSER_OUTPUT.take()
}

struct ParserPlugin;

impl Plugin for ParserPlugin {
    type Settings = NoSettings;

    fn manifest() -> Manifest {
        Manifest::default()
    }

    fn needs(_: &NoSettings) -> Result<Needs> {
        let program = ProgramNeed { name: PROGRAM.into(), ..ProgramNeed::default() };
        Ok(Needs { http: vec![ORIGIN.into()], programs: vec![program], ..Needs::default() })
    }

    fn new(_: NoSettings, _: Environment) -> Result<Self> {
        Ok(Self)
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        let mut output = ParserOutput::default();
        let mut events = sse::Events::new(Request::get(ORIGIN).send(turn)?);
        while let Some(event) = events.read(turn)? {
            output.events.push(event);
        }
        for framing in [Framing::Lines, Framing::ContentLength] {
            let mut rpc = Rpc::new(Command::new(PROGRAM).spawn()?, PROGRAM, framing);
            let final_error = loop {
                match rpc.poll() {
                    Ok(Poll::Ready(incoming)) => output.messages.push(Ok(incoming)),
                    Ok(Poll::Pending) => panic!("Rpc::poll returned Pending after the child process exited"),
                    Err(error) => break error,
                }
            };
            output.messages.push(Err(final_error));
        }
        PARSER_OUTPUT.set(output);
        Ok(())
    }
}
