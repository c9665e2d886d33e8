use a2a_host_domain::{Content, Json, Message, Part, Text};
use serde::{Deserialize, Deserializer};

use super::{non_empty, require_object, require_text};
use crate::error::ProtocolError;
use crate::json::{Base64, List, Object, Scalar};
use crate::names::{COMPAT_FLAG, Dialect, parse_role};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageParams {
    #[serde(alias = "message_id")]
    pub message_id: Option<Text>,
    #[serde(alias = "context_id")]
    pub context_id: Option<Text>,
    #[serde(alias = "task_id")]
    pub task_id: Option<Text>,
    pub role: Option<Scalar>,
    #[serde(alias = "content")]
    pub parts: Option<List<Object<PartParams>>>,
    pub metadata: Option<Json>,
    pub extensions: Option<List<Text>>,
    #[serde(alias = "reference_task_ids")]
    pub reference_task_ids: Option<List<Text>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartParams {
    pub kind: Option<Text>,
    pub text: Option<Text>,
    pub raw: Option<Base64>,
    pub url: Option<Text>,
    #[serde(default, deserialize_with = "deserialize_including_null")]
    pub data: Option<Json>,
    pub file: Option<Box<Object<FileParams>>>,
    #[serde(alias = "media_type")]
    pub media_type: Option<Text>,
    pub filename: Option<Text>,
    pub metadata: Option<Json>,
}

/// 0.3's file part.
#[derive(Deserialize)]
pub struct FileParams {
    #[serde(alias = "fileWithBytes", alias = "file_with_bytes")]
    bytes: Option<Base64>,
    #[serde(alias = "fileWithUri", alias = "file_with_uri")]
    uri: Option<Text>,
    #[serde(alias = "mimeType")]
    mime_type: Option<Text>,
    name: Option<Text>,
}

/// Null is a valid value of a data part.
fn deserialize_including_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

impl MessageParams {
    pub fn into_message(self, dialect: Dialect) -> Result<Message, ProtocolError> {
        let list = if dialect == Dialect::LegacyRest { "message.content" } else { "message.parts" };
        let Scalar(role) = self.role.ok_or_else(|| ProtocolError::missing_param("message.role"))?;
        let List(part_params) = self.parts.ok_or_else(|| ProtocolError::missing_param(list))?;
        // The task retains this vector, so it has no excess capacity.
        let mut parts = Vec::with_capacity(part_params.len());
        for (index, Object(part)) in part_params.into_iter().enumerate() {
            parts.push(
                part.into_part(dialect)
                    .map_err(|reason| ProtocolError::invalid_param(format!("{list}[{index}]"), reason))?,
            );
        }
        Ok(Message {
            id: require_text(self.message_id, "message.messageId")?,
            role: parse_role(&role).ok_or_else(|| {
                ProtocolError::invalid_param(
                    "message.role",
                    format!("must be {}", dialect.get_role_name(Default::default())),
                )
            })?,
            parts,
            metadata: require_object(self.metadata, "message.metadata")?,
            extensions: self.extensions.map(|list| list.0).unwrap_or_default(),
            reference_task_ids: self.reference_task_ids.map(|list| list.0).unwrap_or_default(),
        })
    }
}

impl PartParams {
    pub fn into_part(mut self, dialect: Dialect) -> Result<Part, &'static str> {
        if let Some(Object(file)) = self.file.map(|file| *file) {
            self.raw = self.raw.or(file.bytes);
            self.url = self.url.or(file.uri);
            self.media_type = self.media_type.or(file.mime_type);
            self.filename = self.filename.or(file.name);
        }
        // Some clients serialize every unset field as null.
        let data_is_unset = self.data.as_ref().is_none_or(|data| data.as_str() == "null");
        let (content, kind) = match (self.text, self.raw, non_empty(self.url), self.data) {
            (Some(text), None, None, _) if data_is_unset => (Content::Text(text), "text"),
            (None, Some(Base64(bytes)), None, _) if data_is_unset => (Content::Raw(bytes), "file"),
            (None, None, Some(url), _) if data_is_unset => (Content::Url(url), "file"),
            (None, None, None, Some(data)) => (Content::Data(data), "data"),
            _ if dialect == Dialect::Current => {
                return Err("must have exactly one of text, raw, url and data");
            }
            _ => return Err("must have exactly one of text, data, and a file with bytes or a URI"),
        };
        if dialect == Dialect::LegacyRpc && self.kind.is_some_and(|declared| declared != kind) {
            return Err("kind must be text, file or data, and match the content");
        }
        if self.metadata.as_ref().is_some_and(|metadata| !metadata.is_object()) {
            return Err("metadata must be an object");
        }
        let (content, metadata) = match content {
            Content::Data(data) if dialect != Dialect::Current => {
                let (data, metadata) = unwrap_legacy_data(data, self.metadata, dialect)?;
                (Content::Data(data), metadata)
            }
            content => (content, self.metadata),
        };
        Ok(Part {
            content,
            media_type: non_empty(self.media_type),
            filename: non_empty(self.filename),
            metadata,
        })
    }
}

fn unwrap_legacy_data(
    mut data: Json,
    metadata: Option<Json>,
    dialect: Dialect,
) -> Result<(Json, Option<Json>), &'static str> {
    #[derive(Deserialize)]
    struct DataPart {
        data: Json,
    }
    #[derive(Deserialize)]
    struct Wrapped {
        value: Json,
    }

    if dialect == Dialect::LegacyRest {
        data = data.decode::<Object<DataPart>>().map_err(|_| r#"data must be {"data": {...}}"#)?.0.data;
    }
    if !data.is_object() {
        return Err("data must be an object");
    }
    if let Some(flagged) =
        metadata.as_ref().filter(|metadata| metadata.get_member(COMPAT_FLAG) == Some("true"))
        && let Ok(Wrapped { value }) = data.decode()
        && let Ok(others) = flagged.without_member(COMPAT_FLAG)
    {
        return Ok((value, Some(others).filter(|others| others.as_str() != "{}")));
    }
    Ok((data, metadata))
}
