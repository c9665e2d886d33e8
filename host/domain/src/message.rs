use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Json, Text};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    User,
    Agent,
    System,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Text(Text),
    Raw(#[serde(with = "base64_text")] Bytes),
    Url(Text),
    Data(Json),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Part {
    pub content: Content,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub media_type: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filename: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Json>,
}

impl Part {
    pub fn new(content: Content) -> Self {
        Self { content, media_type: None, filename: None, metadata: None }
    }

    pub fn text(text: impl Into<Text>) -> Self {
        Self::new(Content::Text(text.into()))
    }

    pub fn as_text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The approximate size in bytes.
    pub fn size(&self) -> usize {
        let content = match &self.content {
            Content::Text(text) | Content::Url(text) => text.len(),
            Content::Raw(bytes) => bytes.len(),
            Content::Data(data) => data.as_str().len(),
        };
        let labels: usize = self.media_type.iter().chain(&self.filename).map(Text::len).sum();
        size_of::<Self>() + content + labels + Json::size_of(&self.metadata)
    }
}

/// A message without its task id and context id, which are stored in the task header.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Message {
    pub id: Text,
    pub role: Role,
    pub parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Json>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<Text>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reference_task_ids: Vec<Text>,
}

impl Message {
    pub fn from_agent(parts: Vec<Part>) -> Self {
        Self { id: crate::new_id(), role: Role::Agent, parts, ..Self::default() }
    }

    /// Joins the text parts with newlines.
    pub fn to_text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n")
    }

    /// The approximate size in bytes.
    pub fn size(&self) -> usize {
        let parts: usize = self.parts.iter().map(Part::size).sum();
        let references: usize = self
            .extensions
            .iter()
            .chain(&self.reference_task_ids)
            .map(|text| size_of::<Text>() + text.len())
            .sum();
        size_of::<Self>() + self.id.len() + parts + references + Json::size_of(&self.metadata)
    }
}

mod base64_text {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Bytes::from).map_err(D::Error::custom)
    }
}
