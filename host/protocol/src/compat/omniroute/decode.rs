//! Distinguishes OmniRoute's requests from standard ones, and decodes them.

use std::sync::Arc;

use a2a_host_domain::{Json, Message, Part, Role, SendRequest, Text, new_id};
use http::request::Parts;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::OmniRouteFormat;
use crate::error::ProtocolError;
use crate::json::{self, JsonFormat, List, Object};
use crate::jsonrpc;
use crate::names::{Dialect, Method};
use crate::negotiation::{find_version_name, set_requested_version};
use crate::operation::Operation;
use crate::params::{PartParams, non_empty, require_object, require_text};
use crate::version::Version;

/// The name of both a method and the skill that the method runs.
const LIST_CAPABILITIES: &str = "list-capabilities";

/// The limit for all messages of one request together.
const MAX_TOTAL_PARTS: usize = 100_000;

/// Returns None for a standard request. A request with a 1.0 method and no version is marked as 1.0 in
/// `head`.
pub fn parse_request(
    head: &mut Parts,
    body: &[u8],
) -> Option<(OmniRouteFormat, Result<Operation, ProtocolError>)> {
    let text = json::get_body_text(head, body).ok().filter(|_| head.method == http::Method::POST)?;
    let mut format = OmniRouteFormat { json: JsonFormat::json_rpc(Dialect::LegacyRpc), is_cancel: false };
    // OmniRoute's clients send no version, so an invalid request without a version gets OmniRoute's errors.
    let is_versioned = find_version_name(head).is_some();
    let (name, params) = match jsonrpc::split_request(text, &mut format.json) {
        Ok(request) => request,
        Err(error) => return (!is_versioned).then_some((format, Err(error))),
    };
    let decode_params = || json::decode_params::<Params>(params);
    let operation = match Method::parse(&name) {
        None if name == LIST_CAPABILITIES => {
            decode_params().and_then(Params::into_list_capabilities).map(Operation::Send)
        }
        None if is_versioned => return None,
        None => Err(ProtocolError::unknown_method(&name)),
        Some((method, version)) => {
            if version == Version::Current {
                format.json.dialect = Dialect::Current;
                if !is_versioned {
                    set_requested_version(head, version);
                }
            }
            let Object(markers) = serde_json::from_str::<Object<DialectMarkers>>(params).ok()?;
            let uses_task_id =
                version == Version::Legacy && markers.task_id.is_some() && markers.id.is_none();
            let decode_task_id = || require_text(decode_params()?.task_id, "taskId");
            let decode_send = || decode_params()?.into_send(version == Version::Legacy);
            format.is_cancel = method == Method::Cancel;
            match method {
                Method::Send if markers.has_dialect_message() => decode_send().map(Operation::Send),
                Method::Stream if markers.has_dialect_message() => {
                    decode_send().map(|request| Operation::Stream { request, last_event_id: None })
                }
                Method::Get if uses_task_id => {
                    decode_task_id().map(|task_id| Operation::GetRecord { task_id })
                }
                Method::Cancel if uses_task_id => {
                    decode_task_id().map(|task_id| Operation::Cancel { task_id })
                }
                _ => return None,
            }
        }
    };
    Some((format, operation))
}

/// The parameters that identify the dialect.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DialectMarkers<'a> {
    skill: Option<IgnoredAny>,
    messages: Option<IgnoredAny>,
    id: Option<IgnoredAny>,
    task_id: Option<IgnoredAny>,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
}

/// The members of a message or part that identify the dialect.
#[derive(Deserialize)]
struct ContentProbe<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    parts: Option<List<&'a RawValue>>,
}

impl DialectMarkers<'_> {
    fn has_dialect_message(&self) -> bool {
        let is_string = |raw: &RawValue| raw.get().starts_with('"');
        let has_plain_content = |probe: &ContentProbe| probe.content.is_some_and(is_string);
        let is_plain = |part: &&RawValue| {
            is_string(part) || ContentProbe::parse(part).as_ref().is_some_and(has_plain_content)
        };
        self.skill.is_some()
            || self.messages.is_some()
            || self.message.and_then(ContentProbe::parse).is_some_and(|message| {
                has_plain_content(&message) || message.parts.is_some_and(|parts| parts.0.iter().any(is_plain))
            })
    }
}

impl<'a> ContentProbe<'a> {
    fn parse(raw: &'a RawValue) -> Option<Self> {
        serde_json::from_str(raw.get()).ok().map(|Object(probe)| probe)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    skill: Option<Text>,
    messages: Option<List<Object<ChatMessage>>>,
    message: Option<Object<ChatMessage>>,
    metadata: Option<Json>,
    task_id: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ChatMessage {
    role: Option<Text>,
    content: Option<Text>,
    /// An array. It is decoded one message at a time, so that [`MAX_TOTAL_PARTS`] bounds the memory.
    parts: Option<Json>,
    context_id: Option<Text>,
}

impl Params {
    fn into_list_capabilities(mut self) -> Result<SendRequest, ProtocolError> {
        self.skill = Some(Text::new_static(LIST_CAPABILITIES));
        self.message
            .get_or_insert(Object(ChatMessage { content: self.skill.clone(), ..ChatMessage::default() }));
        self.into_send(true)
    }

    fn into_send(self, unattended: bool) -> Result<SendRequest, ProtocolError> {
        let (mut messages, mut context_id) = (Vec::new(), None);
        let mut part_count = 0;
        for (index, Object(entry)) in self.messages.into_iter().flat_map(|list| list.0).enumerate() {
            let message = entry.into_message(|| format!("messages[{index}]"))?;
            part_count += message.as_ref().map_or(0, |message| message.parts.len());
            if part_count > MAX_TOTAL_PARTS {
                return Err(ProtocolError::invalid_param(
                    "messages",
                    format!("has more than {MAX_TOTAL_PARTS} parts in all"),
                ));
            }
            messages.extend(message);
        }
        if let Some(Object(mut entry)) = self.message.filter(|_| messages.is_empty()) {
            context_id = non_empty(entry.context_id.take());
            messages.extend(entry.into_message(|| "message".into())?);
        }
        let message = messages
            .pop()
            .ok_or_else(|| ProtocolError::invalid_param("messages", "needs an entry with content"))?;
        Ok(SendRequest {
            message,
            earlier: messages.into_iter().map(Arc::new).collect(),
            context_id,
            skill: non_empty(self.skill),
            metadata: require_object(self.metadata, "metadata")?,
            unattended,
            ..SendRequest::default()
        })
    }
}

impl ChatMessage {
    /// None if the message has no content.
    fn into_message(self, field: impl Fn() -> String) -> Result<Option<Message>, ProtocolError> {
        let parts: Vec<Part> = match non_empty(self.content) {
            Some(text) => vec![Part::text(text)],
            None => (decode_parts(self.parts, &field)?.iter().enumerate())
                .map(|(index, json)| {
                    decode_part(json).map_err(|reason| {
                        ProtocolError::invalid_param(format!("{}.parts[{index}]", field()), reason)
                    })
                })
                .collect::<Result<_, _>>()?,
        };
        let role = match self.role.as_deref() {
            Some("system" | "developer") => Role::System,
            Some("assistant" | "agent" | "ROLE_AGENT") => Role::Agent,
            _ => Role::User,
        };
        Ok((!parts.is_empty()).then(|| Message { id: new_id(), role, parts, ..Message::default() }))
    }
}

fn decode_parts(list: Option<Json>, field: impl Fn() -> String) -> Result<Vec<Json>, ProtocolError> {
    let Some(list) = list else { return Ok(Vec::new()) };
    let create_error = |_| {
        let reason = format!("must be an array of at most {} entries", json::MAX_LIST_LENGTH);
        ProtocolError::invalid_param(format!("{}.parts", field()), reason)
    };
    list.decode().map(|List(parts)| parts).map_err(create_error)
}

fn decode_part(json: &Json) -> Result<Part, &'static str> {
    if let Some(text) =
        json.decode::<Text>().ok().or_else(|| json.decode::<Object<ChatMessage>>().ok()?.0.content)
    {
        return Ok(Part::text(text));
    }
    let Object(part) = json.decode::<Object<PartParams>>().map_err(|_| "must be a string or a part")?;
    part.into_part(Dialect::Current)
}
