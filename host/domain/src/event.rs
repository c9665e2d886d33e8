use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::{Json, Message, Part, TaskState, Text, Timestamp};

/// The name and id of the artifact that contains the response.
pub const RESPONSE_ARTIFACT: &str = "response";

/// An entry of a task's event log. Events are numbered from 1, and [`crate::Task::from_events`] derives the
/// task from them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Status(Arc<StatusChange>),
    /// Text for [`RESPONSE_ARTIFACT`]. This is a separate variant because most streamed events are text.
    Text(TextChunk),
    Artifact(Arc<ArtifactChunk>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Status {
    pub state: TaskState,
    pub time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Arc<Message>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct StatusChange {
    pub status: Status,
    /// The caller's message that caused the change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received: Option<Arc<Message>>,
    /// A JSON object that becomes the task's metadata: usage, an error code, or a skill's own fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Json>,
    /// The status message is the complete response, and the sender receives that message instead of the task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bare_reply: bool,
}

impl StatusChange {
    pub fn new(state: TaskState) -> Self {
        let status = Status { state, time: Timestamp::now(), message: None };
        Self { status, received: None, metadata: None, bare_reply: false }
    }

    pub fn with_message(mut self, parts: Vec<Part>) -> Self {
        self.status.message = (!parts.is_empty()).then(|| Arc::new(Message::from_agent(parts)));
        self
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct TextChunk {
    pub text: Text,
    pub append: bool,
    pub last: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Artifact {
    pub id: Text,
    pub name: Text,
    pub parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Json>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<Text>,
}

impl Artifact {
    pub(crate) fn size(&self) -> usize {
        self.name.len() + self.parts.iter().map(Part::size).sum::<usize>() + Json::size_of(&self.metadata)
    }

    pub fn response(parts: Vec<Part>) -> Self {
        let name = Text::new_static(RESPONSE_ARTIFACT);
        Self { id: name.clone(), name, parts, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct ArtifactChunk {
    pub artifact: Artifact,
    pub append: bool,
    pub last: bool,
}

impl ArtifactChunk {
    /// Whether the chunk only closes the artifact. A2A requires at least one part, so such a chunk has an
    /// empty text part.
    pub fn is_end_marker(&self) -> bool {
        self.append && self.last && self.artifact.parts == [Part::text("")]
    }
}

impl Event {
    pub fn as_status(&self) -> Option<&Arc<StatusChange>> {
        match self {
            Self::Status(change) => Some(change),
            _ => None,
        }
    }

    /// The approximate size in bytes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(chunk) => chunk.text.len(),
                Self::Status(change) => {
                    let messages = change.status.message.iter().chain(&change.received);
                    size_of::<StatusChange>()
                        + messages.map(|message| message.size()).sum::<usize>()
                        + Json::size_of(&change.metadata)
                }
                Self::Artifact(chunk) => size_of::<ArtifactChunk>() + chunk.artifact.size(),
            }
    }
}

impl From<StatusChange> for Event {
    fn from(change: StatusChange) -> Self {
        Self::Status(Arc::new(change))
    }
}
