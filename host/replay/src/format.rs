//! The recording format: a header line, then one event on each line. docs/plugin-tests.md describes it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use a2a_host_contract::{Environment, Interaction, Overrides, SpawnOptions, Trace, TurnInfo};
use a2a_host_domain::executor::{TurnError, TurnErrorKind, Usage};
use a2a_host_domain::{Json, Message, Part};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::diff::format_excerpt;
use super::frame::Frame;

pub const FORMAT_VERSION: u64 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Header {
    pub version: u64,
    pub settings: Map<String, Value>,
    pub environment: Environment,
    /// The backends that the plugin may delegate to.
    pub backends: Vec<String>,
    /// Determines all of the instance's random numbers.
    pub seed: String,
    /// The Unix time in seconds at which the instance started.
    pub time: u64,
}

/// Numbers an instance's children, requests and questions in order of creation.
pub type ResourceId = u32;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Event {
    Turn {
        message: Arc<Message>,
        #[serde(default)]
        info: Box<TurnInfo>,
    },
    /// Shorthand for a turn whose message is only this text.
    Say(String),
    Answer {
        id: ResourceId,
        accepted: bool,
        message: Arc<Message>,
    },
    Cancel,
    /// The host dropped the instance before the turn ended.
    Abandoned,
    /// A timer of this many milliseconds expired.
    Timer(u64),
    Response {
        id: ResourceId,
        status: u16,
        #[serde(default)]
        headers: Vec<(String, String)>,
    },
    #[serde(rename = "unreached")]
    RequestFailed(ResourceId, RequestError),
    Read(ResourceId, Frame),
    Eof(ResourceId),
    #[serde(rename = "cut")]
    ReadFailed(ResourceId, String),
    #[serde(rename = "broken")]
    BrokenPipe(ResourceId),
    Exit(ResourceId, i32),

    /// The name and result of a read-only call, such as `history`.
    #[serde(rename = "found")]
    Lookup(String, Json),
    /// The call on the previous line failed.
    #[serde(rename = "refused")]
    CallFailed(RecordedError),

    Spawn {
        id: ResourceId,
        program: String,
        #[serde(default)]
        args: Vec<String>,
        #[serde(default)]
        env: BTreeMap<String, String>,
        #[serde(default)]
        options: SpawnOptions,
    },
    Request {
        id: ResourceId,
        method: String,
        url: String,
        #[serde(default)]
        headers: BTreeMap<String, String>,
    },
    Write(ResourceId, Frame),
    Close(ResourceId),
    Kill(ResourceId),
    Text(String),
    Artifact {
        name: String,
        parts: Vec<Part>,
        last: bool,
    },
    Progress(String),
    Trace(Trace),
    Conclude {
        parts: Vec<Part>,
        metadata: Option<Json>,
    },
    Reply(Vec<Part>),
    Ask(ResourceId, Interaction),
    Withdraw(ResourceId),
    Delegate(String, Overrides),
    Usage(Usage),
    Save(String),
    Completed,
    Failed(RecordedError),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RequestError {
    Denied,
    Invalid,
    Refused,
    Timeout,
    Unresolved(Option<String>),
    Other(Option<String>),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RecordedError {
    kind: TurnErrorKind,
    #[serde(default)]
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Json>,
}

impl From<&TurnError> for RecordedError {
    fn from(error: &TurnError) -> Self {
        let TurnError { kind, message, retry_after, details } = error.clone();
        Self { kind, message, retry_after_ms: retry_after.map(to_millis), details }
    }
}

impl From<RecordedError> for TurnError {
    fn from(RecordedError { kind, message, retry_after_ms, details }: RecordedError) -> Self {
        Self { kind, message, retry_after: retry_after_ms.map(Duration::from_millis), details }
    }
}

pub fn to_millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// A plugin's outputs must be in order within a channel, and may interleave freely across channels.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Channel {
    Text,
    Output,
    Usage,
    State,
    /// The creation of children and requests.
    NewResources,
    /// The input of one child, or the body of one request.
    Resource(ResourceId),
}

impl Event {
    /// Omits the message of a `stopped` error, which comes from the host, and the details, which are for the log.
    pub fn from_turn_result(result: &Result<(), TurnError>) -> Self {
        let Err(error) = result else { return Self::Completed };
        let message = if error.kind == TurnErrorKind::Stopped { "" } else { &error.message };
        Self::Failed(RecordedError { message: message.into(), details: None, ..error.into() })
    }

    pub fn new_text_turn(text: &str) -> Self {
        let message = Message { id: "message".into(), parts: vec![Part::text(text)], ..Message::default() };
        let info = TurnInfo { task_id: "task".into(), context_id: "context".into(), ..TurnInfo::default() };
        Self::Turn { message: message.into(), info: info.into() }
    }

    /// None for an input to the plugin.
    pub fn get_channel(&self) -> Option<Channel> {
        use Event::*;
        match self {
            Spawn { .. } | Request { .. } => Some(Channel::NewResources),
            Write(id, _) | Close(id) | Kill(id) => Some(Channel::Resource(*id)),
            Usage(_) => Some(Channel::Usage),
            Save(_) => Some(Channel::State),
            Text(_) => Some(Channel::Text),
            Artifact { .. } | Progress(_) | Trace(_) | Conclude { .. } | Reply(_) => Some(Channel::Output),
            Ask(..) | Withdraw(_) | Delegate(..) | Completed | Failed(_) => Some(Channel::Output),
            Turn { .. } | Say(_) | Answer { .. } | Cancel | Abandoned | Timer(_) | Lookup(..) => None,
            Response { .. } | RequestFailed(..) | Read(..) | Eof(_) | ReadFailed(..) => None,
            CallFailed(_) | BrokenPipe(_) | Exit(..) => None,
        }
    }

    /// Whether this is a read from the child's output or the response body with this id.
    pub fn is_read_from(&self, id: ResourceId) -> bool {
        matches!(self, Self::Read(source, _) | Self::Eof(source) | Self::ReadFailed(source, _) if *source == id)
    }

    pub fn to_line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn to_excerpt(&self) -> String {
        format_excerpt(&self.to_line(), 0)
    }
}

/// A test case, recorded or written by hand.
pub struct Case {
    pub(crate) header: Header,
    /// Each event with its line number.
    pub(crate) events: Vec<(usize, Event)>,
}

impl Case {
    pub fn parse(text: &str) -> Result<Self, String> {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
        let mut lines = lines.filter(|(_, line)| !line.trim().is_empty());
        let first = lines.next().ok_or("it is empty")?;
        match parse_line::<Value>(first)?.get("version") {
            Some(version) if *version == FORMAT_VERSION => {}
            Some(other) => {
                return Err(format!(
                    "it has version {other}, and this host reads {FORMAT_VERSION}; record it again"
                ));
            }
            None => return Err("its first line is not a header with a `version`".into()),
        }
        let header = parse_line(first)?;
        let events: Vec<_> =
            lines.map(|line| Ok((line.0, parse_event(line)?))).collect::<Result<_, String>>()?;
        if !events.iter().any(|(_, event)| matches!(event, Event::Turn { .. })) {
            return Err("it has no `turn` or `say`".into());
        }
        match events.last() {
            Some((_, Event::Completed | Event::Failed(_) | Event::Abandoned)) => Ok(Self { header, events }),
            _ => Err("it is truncated: its last line is not `completed`, `failed` or `abandoned`".into()),
        }
    }
}

fn parse_event(line: (usize, &str)) -> Result<Event, String> {
    match parse_line(line)? {
        Event::Say(text) => Ok(Event::new_text_turn(&text)),
        Event::Read(_, Frame::Base64(text)) | Event::Write(_, Frame::Base64(text))
            if BASE64_STANDARD.decode(&text).is_err() =>
        {
            Err(format!("line {}: its `base64` is not valid", line.0))
        }
        event => Ok(event),
    }
}

fn parse_line<T: DeserializeOwned>((number, line): (usize, &str)) -> Result<T, String> {
    serde_json::from_str(line).map_err(|error| {
        format!("line {number}: {}", error.to_string().replace(" at line 1 column ", " at column "))
    })
}
