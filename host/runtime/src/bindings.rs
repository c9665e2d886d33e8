//! Rust bindings for the WIT package, and conversions between its types and the domain types.

use std::time::Duration;

use a2a_host_contract::SpawnOptions;
use a2a_host_domain::executor::{PendingInput, TurnError, TurnErrorKind};
use a2a_host_domain::{Content, Json, Message, Part, Role, Text};
use serde::de::DeserializeOwned;

mod generated {
    wasmtime::component::bindgen!({
        path: "wit",
        world: "plugin",
        imports: {
            "a2a-host:plugin/streaming.[method]turn.history": async | trappable,
            "a2a-host:plugin/streaming.[method]turn.saved-state": async | trappable,
            "a2a-host:plugin/streaming.[method]turn.ask": async | trappable,
            "a2a-host:plugin/process.[static]child.spawn": async | trappable,
            "a2a-host:plugin/process.[drop]child": async | trappable,
            "a2a-host:plugin/backends.delegate": async | trappable,
            "a2a-host:plugin/backends.get-lineup": async | trappable,
            "a2a-host:plugin/backends.query": async | trappable,
            default: trappable,
        },
        exports: { default: async },
        with: {
            "wasi:io": wasmtime_wasi::p2::bindings::io,
            "a2a-host:plugin/streaming.question": crate::bindings::QuestionResource,
            "a2a-host:plugin/process.child": crate::bindings::ChildResource,
        },
    });
}

pub use generated::a2a_host::plugin::{backends, process, streaming, types};
pub use generated::{Plugin as PluginExports, PluginPre};

pub const PACKAGE: &str = "a2a-host:plugin";
pub const VERSION: &str = "0.1.0";
/// The version that wasmtime-wasi defines. It serves guests that import any 0.2 version.
pub const WASI_VERSION: &str = "0.2.12";

const MAX_ERROR_BYTES: usize = 16 << 10;
/// A parsed document takes up to 170 bytes for each token, outside the guest's memory limit.
pub const MAX_DOCUMENT_TOKENS: usize = 500_000;

/// The outer error traps the guest. The inner result is returned to the guest.
pub type HostResult<T> = wasmtime::Result<Result<T, types::Error>>;

pub struct QuestionResource(pub Box<dyn PendingInput>);

pub struct ChildResource;

pub fn lower_message(message: &Message) -> types::Message {
    types::Message {
        id: message.id.as_str().into(),
        role: match message.role {
            Role::User => types::Role::User,
            Role::Agent => types::Role::Agent,
            Role::System => types::Role::System,
        },
        parts: message.parts.iter().map(lower_part).collect(),
        metadata: message.metadata.as_ref().map(lower_json),
    }
}

fn lower_part(part: &Part) -> types::Part {
    types::Part {
        content: match &part.content {
            Content::Text(text) => types::Content::Text(text.as_str().into()),
            Content::Raw(bytes) => types::Content::Raw(bytes.to_vec()),
            Content::Url(url) => types::Content::Url(url.as_str().into()),
            Content::Data(data) => types::Content::Data(lower_json(data)),
        },
        media_type: part.media_type.as_deref().map(String::from),
        filename: part.filename.as_deref().map(String::from),
        metadata: part.metadata.as_ref().map(lower_json),
    }
}

fn lower_json(json: &Json) -> String {
    json.as_str().into()
}

pub fn lift_parts(parts: Vec<types::Part>) -> Result<Vec<Part>, TurnError> {
    parts.into_iter().map(lift_part).collect()
}

fn lift_part(part: types::Part) -> Result<Part, TurnError> {
    Ok(Part {
        content: match part.content {
            types::Content::Text(text) => Content::Text(text.into()),
            types::Content::Raw(bytes) => Content::Raw(bytes.into()),
            types::Content::Url(url) => Content::Url(url.into()),
            types::Content::Data(data) => Content::Data(lift_json("a data part", data)?),
        },
        media_type: part.media_type.map(Text::from),
        filename: part.filename.map(Text::from),
        metadata: lift_metadata(part.metadata)?,
    })
}

pub fn lift_metadata(metadata: Option<String>) -> Result<Option<Json>, TurnError> {
    match metadata.map(|text| lift_json("metadata", text)).transpose()? {
        Some(json) if !json.is_object() => Err(build_malformed_error("metadata", "it is not an object")),
        metadata => Ok(metadata),
    }
}

fn lift_json(label: &str, text: String) -> Result<Json, TurnError> {
    Json::parse(text).map_err(|error| build_malformed_error(label, error))
}

/// Parses one of the contract's JSON documents. `label` names the document in errors.
pub fn lift_document<T: DeserializeOwned>(label: &str, text: String) -> Result<T, TurnError> {
    let json = lift_json(label, text)?;
    if json.tokens().nth(MAX_DOCUMENT_TOKENS).is_some() {
        let message = format!("{label} has more than {MAX_DOCUMENT_TOKENS} JSON tokens");
        return Err(TurnError::new(TurnErrorKind::Limit, message));
    }
    json.decode().map_err(|error| build_malformed_error(label, error))
}

pub fn parse_spawn_options(command: &process::Command) -> Result<SpawnOptions, TurnError> {
    lift_document("the spawn options", command.options.clone())
}

fn build_malformed_error(label: &str, reason: impl std::fmt::Display) -> TurnError {
    TurnError::new(TurnErrorKind::Internal, format!("{label} is malformed: {reason}"))
}

impl From<TurnError> for types::Error {
    fn from(error: TurnError) -> Self {
        use types::ErrorKind as Kind;
        Self {
            kind: match error.kind {
                TurnErrorKind::Rejected => Kind::Rejected,
                TurnErrorKind::InvalidConfig => Kind::InvalidConfig,
                TurnErrorKind::Denied => Kind::Denied,
                TurnErrorKind::Auth => Kind::Auth,
                TurnErrorKind::RateLimit => Kind::RateLimit,
                TurnErrorKind::Unavailable | TurnErrorKind::Crashed => Kind::Unavailable,
                TurnErrorKind::Stopped | TurnErrorKind::Limit | TurnErrorKind::Timeout => Kind::Stopped,
                TurnErrorKind::Internal => Kind::Internal,
            },
            message: error.message,
            retry_after_ms: error.retry_after.map(|delay| delay.as_millis().try_into().unwrap_or(u32::MAX)),
            details: error.details.as_ref().map(lower_json),
        }
    }
}

impl From<types::Error> for TurnError {
    fn from(error: types::Error) -> Self {
        use types::ErrorKind as Kind;
        Self {
            kind: match error.kind {
                Kind::Rejected => TurnErrorKind::Rejected,
                Kind::InvalidConfig => TurnErrorKind::InvalidConfig,
                Kind::Denied => TurnErrorKind::Denied,
                Kind::Auth => TurnErrorKind::Auth,
                Kind::RateLimit => TurnErrorKind::RateLimit,
                Kind::Unavailable => TurnErrorKind::Unavailable,
                Kind::Stopped => TurnErrorKind::Stopped,
                Kind::Internal => TurnErrorKind::Internal,
            },
            message: error.message[..error.message.floor_char_boundary(MAX_ERROR_BYTES)].into(),
            retry_after: error.retry_after_ms.map(|delay| Duration::from_millis(delay.into())),
            details: error
                .details
                .filter(|details| details.len() <= MAX_ERROR_BYTES)
                .and_then(|details| Json::parse(details).ok()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn document_with_too_many_tokens_is_rejected() {
        let lift =
            |value: serde_json::Value| lift_document::<serde_json::Value>("the trace", value.to_string());
        assert!(lift(vec![0; 1000].into()).is_ok());
        assert!(lift("x".repeat(2 * MAX_DOCUMENT_TOKENS).into()).is_ok());
        assert_eq!(lift(vec![0; MAX_DOCUMENT_TOKENS].into()).unwrap_err().kind, TurnErrorKind::Limit);
    }
}
