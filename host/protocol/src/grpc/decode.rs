//! Decodes request messages into the same [`Params`] as JSON, so that both bindings share their validation.

use a2a_host_domain::{Json, Text};
use a2a_pb as pb;
use bytes::Bytes;
use prost::Message;

use super::structs;
use super::wire::{Malformed, Reader};
use crate::error::{ErrorKind, ProtocolError};
use crate::json::{Base64, List, MAX_LIST_LENGTH, Object, Scalar};
use crate::names::{Dialect, Method};
use crate::operation::Operation;
use crate::params::{AuthParams, Configuration, MessageParams, Params, PartParams, PushParams};

/// Every request except the push config list has its tenant in field 1, as this message does.
type TenantMessage = pb::GetExtendedAgentCardRequest;

// A send request, as in a2a.proto, but with each `Struct` and `Value` left encoded.

#[derive(Message)]
struct SendRequest {
    #[prost(bytes = "bytes", optional, tag = "2")]
    message: Option<Bytes>,
    #[prost(message, optional, tag = "3")]
    configuration: Option<SendConfiguration>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    metadata: Option<Bytes>,
}

/// Without `accepted_output_modes`, which nothing reads.
#[derive(Message)]
struct SendConfiguration {
    #[prost(message, optional, tag = "2")]
    task_push_notification_config: Option<pb::TaskPushNotificationConfig>,
    #[prost(int32, optional, tag = "3")]
    history_length: Option<i32>,
    #[prost(bool, tag = "4")]
    return_immediately: bool,
}

#[derive(Message)]
struct SendMessage {
    #[prost(string, tag = "1")]
    message_id: String,
    #[prost(string, tag = "2")]
    context_id: String,
    #[prost(string, tag = "3")]
    task_id: String,
    #[prost(int32, tag = "4")]
    role: i32,
    #[prost(message, repeated, tag = "5")]
    parts: Vec<SendPart>,
    #[prost(bytes = "bytes", optional, tag = "6")]
    metadata: Option<Bytes>,
    #[prost(string, repeated, tag = "7")]
    extensions: Vec<String>,
    #[prost(string, repeated, tag = "8")]
    reference_task_ids: Vec<String>,
}

/// The repeated fields of [`SendMessage`], by tag.
const REPEATED_FIELDS: [(u64, &str); 3] =
    [(5, "message.parts"), (7, "message.extensions"), (8, "message.referenceTaskIds")];

#[derive(Message)]
struct SendPart {
    #[prost(oneof = "SendContent", tags = "1, 2, 3, 4")]
    content: Option<SendContent>,
    #[prost(bytes = "bytes", optional, tag = "5")]
    metadata: Option<Bytes>,
    #[prost(string, tag = "6")]
    filename: String,
    #[prost(string, tag = "7")]
    media_type: String,
}

#[derive(prost::Oneof)]
enum SendContent {
    #[prost(bytes = "bytes", tag = "1")]
    Text(Bytes),
    #[prost(bytes = "vec", tag = "2")]
    Raw(Vec<u8>),
    #[prost(string, tag = "3")]
    Url(String),
    #[prost(bytes = "bytes", tag = "4")]
    Data(Bytes),
}

pub fn decode_tenant(method: Method, message: Bytes) -> Result<String, ProtocolError> {
    match method {
        Method::ListPush => Ok(parse::<pb::ListTaskPushNotificationConfigsRequest>(message)?.tenant),
        _ => Ok(parse::<TenantMessage>(message)?.tenant),
    }
}

pub fn decode_operation(method: Method, message: Bytes) -> Result<Operation, ProtocolError> {
    let defaults = Params::default();
    let params = match method {
        Method::Send | Method::Stream => decode_send_request(message)?,
        Method::Get => {
            let request: pb::GetTaskRequest = parse(message)?;
            Params {
                id: to_text(request.id),
                history_length: request.history_length.map(Scalar::new),
                ..defaults
            }
        }
        Method::List => {
            let request: pb::ListTasksRequest = parse(message)?;
            Params {
                context_id: to_text(request.context_id),
                status: Some(Scalar::new(request.status)),
                page_size: request.page_size.map(Scalar::new),
                page_token: to_text(request.page_token),
                history_length: request.history_length.map(Scalar::new),
                status_timestamp_after: request.status_timestamp_after.map(|time| time.to_string().into()),
                include_artifacts: request.include_artifacts.map(Scalar::new),
                ..defaults
            }
        }
        // A cancel request adds only metadata, which nothing reads.
        Method::Cancel | Method::Subscribe => {
            Params { id: to_text(parse::<pb::SubscribeToTaskRequest>(message)?.id), ..defaults }
        }
        Method::CreatePush => {
            let request: pb::TaskPushNotificationConfig = parse(message)?;
            let task_id = to_text(request.task_id.clone());
            let PushParams { id, url, token, authentication } = convert_push_config(request);
            Params { task_id, id, url, token, authentication, ..defaults }
        }
        // The two requests have the same fields.
        Method::GetPush | Method::DeletePush => {
            let request: pb::GetTaskPushNotificationConfigRequest = parse(message)?;
            Params { task_id: to_text(request.task_id), id: to_text(request.id), ..defaults }
        }
        Method::ListPush => {
            let request: pb::ListTaskPushNotificationConfigsRequest = parse(message)?;
            Params {
                task_id: to_text(request.task_id),
                page_size: Some(Scalar::new(request.page_size)),
                page_token: to_text(request.page_token),
                ..defaults
            }
        }
        Method::ExtendedCard => defaults,
    };
    params.into_operation(method, Dialect::Current)
}

fn parse<M: Message + Default>(message: Bytes) -> Result<M, ProtocolError> {
    M::decode(message).map_err(|error| {
        ProtocolError::new(ErrorKind::PARSE, crate::error::truncate_middle(&error.to_string()))
    })
}

fn to_text(text: String) -> Option<Text> {
    Some(text.into())
}

fn decode_metadata(encoded: Option<Bytes>, field: &str) -> Result<Option<Json>, ProtocolError> {
    encoded
        .as_deref()
        .map(structs::struct_to_json)
        .transpose()
        .map_err(|error| ProtocolError::invalid_param(field, error))
}

/// Counts the entries before they are decoded, since each then takes far more than its bytes on the wire.
fn check_list_lengths(message: &[u8]) -> Result<(), ProtocolError> {
    let (mut reader, mut lengths) = (Reader(message), [0; REPEATED_FIELDS.len()]);
    while let Some((tag, _)) =
        reader.read_field().map_err(|error| ProtocolError::invalid_param("message", error))?
    {
        let Some(index) = REPEATED_FIELDS.iter().position(|list| list.0 == tag) else { continue };
        lengths[index] += 1;
        if lengths[index] > MAX_LIST_LENGTH {
            return Err(ProtocolError::invalid_param(
                REPEATED_FIELDS[index].1,
                format!("has more than {MAX_LIST_LENGTH} entries"),
            ));
        }
    }
    Ok(())
}

fn to_text_list(texts: Vec<String>) -> Option<List<Text>> {
    Some(List(texts.into_iter().map(Text::from).collect()))
}

fn decode_send_request(bytes: Bytes) -> Result<Params, ProtocolError> {
    let request: SendRequest = parse(bytes)?;
    let configuration = request.configuration.map(|proto| Configuration {
        history_length: proto.history_length.map(Scalar::new),
        return_immediately: Some(Scalar::new(proto.return_immediately)),
        blocking: None,
        task_push_notification_config: proto
            .task_push_notification_config
            .map(|proto| Box::new(Object(convert_push_config(proto)))),
    });
    Ok(Params {
        message: request.message.map(decode_message).transpose()?.map(Object),
        configuration: configuration.map(Object),
        metadata: decode_metadata(request.metadata, "metadata")?,
        ..Params::default()
    })
}

fn decode_message(encoded: Bytes) -> Result<MessageParams, ProtocolError> {
    check_list_lengths(&encoded)?;
    let message: SendMessage = parse(encoded)?;
    let parts = message.parts.into_iter().enumerate().map(|(index, proto)| {
        decode_part(proto)
            .map(Object)
            .map_err(|error| ProtocolError::invalid_param(format!("message.parts[{index}]"), error))
    });
    Ok(MessageParams {
        message_id: to_text(message.message_id),
        context_id: to_text(message.context_id),
        task_id: to_text(message.task_id),
        role: Some(Scalar::new(message.role)),
        parts: Some(List(parts.collect::<Result<_, _>>()?)),
        metadata: decode_metadata(message.metadata, "message.metadata")?,
        extensions: to_text_list(message.extensions),
        reference_task_ids: to_text_list(message.reference_task_ids),
    })
}

fn decode_part(proto: SendPart) -> Result<PartParams, structs::DecodeError> {
    let mut part = PartParams {
        media_type: to_text(proto.media_type),
        filename: to_text(proto.filename),
        metadata: proto.metadata.as_deref().map(structs::struct_to_json).transpose()?,
        ..PartParams::default()
    };
    match proto.content {
        Some(SendContent::Text(bytes)) => part.text = Some(str::from_utf8(&bytes).or(Err(Malformed))?.into()),
        Some(SendContent::Raw(bytes)) => part.raw = Some(Base64(bytes.into())),
        Some(SendContent::Url(url)) => part.url = to_text(url),
        Some(SendContent::Data(value)) => part.data = Some(structs::value_to_json(&value)?),
        None => {}
    }
    Ok(part)
}

fn convert_push_config(config: pb::TaskPushNotificationConfig) -> PushParams {
    let authentication = config.authentication.map(|proto| {
        Box::new(Object(AuthParams {
            scheme: to_text(proto.scheme),
            schemes: None,
            credentials: to_text(proto.credentials),
        }))
    });
    PushParams {
        id: to_text(config.id),
        url: to_text(config.url),
        token: to_text(config.token),
        authentication,
    }
}
