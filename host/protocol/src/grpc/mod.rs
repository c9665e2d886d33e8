//! The gRPC binding, for 1.0. Every method has one request message, so the body is read whole.

mod decode;
mod encode;
mod structs;
mod wire;

use a2a_host_domain::{Error, Text};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response, request::Parts};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prost::Message;
use prost_types::Any;
use tonic_types::pb::{BadRequest, ErrorInfo, Status, bad_request::FieldViolation};

pub use self::decode::decode_operation;
pub use self::encode::encode_updates;
use self::wire::Writer;
use crate::body::Body;
use crate::error::{
    BAD_REQUEST_TYPE, ERROR_DOMAIN, ERROR_INFO_TYPE, ErrorKind, ProtocolError, truncate_middle,
};
use crate::names::Method;
use crate::negotiation::{create_version_mismatch, get_requested_version};
use crate::operation::OperationResult;
use crate::version::Version;

const GRPC_CONTENT_TYPE: &str = "application/grpc";
/// The compression flag and the message length.
const PREFIX_BYTES: usize = 5;
static STATUS_HEADER: HeaderName = HeaderName::from_static("grpc-status");

/// Returns the method and its encoded message. Sets `tenant` as far as it can be determined, even on an
/// error.
pub fn parse_request(
    head: &Parts,
    body: Bytes,
    tenant: &mut Option<Text>,
) -> Result<(Method, Bytes), ProtocolError> {
    let method = parse_method(head)?;
    let message = strip_frame_prefix(body)?;
    *tenant = Some(decode::decode_tenant(method, message.clone())?.into());
    match get_requested_version(head)? {
        Version::Current => Ok((method, message)),
        Version::Legacy => Err(create_version_mismatch("This gRPC service", Version::Current)),
    }
}

fn parse_method(head: &Parts) -> Result<Method, ProtocolError> {
    if head.method != http::Method::POST {
        return Err(ProtocolError::method_not_allowed("POST"));
    }
    let content_type = head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    if !matches!(content_type, Some(b"application/grpc" | b"application/grpc+proto")) {
        return Err(
            Error::ContentTypeNotSupported(format!("Content-Type must be {GRPC_CONTENT_TYPE}")).into()
        );
    }
    let name = head.uri.path().rsplit('/').next().unwrap_or_default();
    match Method::parse(name) {
        Some((method, Version::Current)) => Ok(method),
        _ => Err(ProtocolError::unknown_method(name)),
    }
}

fn strip_frame_prefix(body: Bytes) -> Result<Bytes, ProtocolError> {
    match body.split_first_chunk::<PREFIX_BYTES>() {
        Some((&[0, length @ ..], message)) if u32::from_be_bytes(length) as usize == message.len() => {
            Ok(body.slice(PREFIX_BYTES..))
        }
        Some(([1, ..], _)) => {
            Err(ProtocolError::new(ErrorKind::COMPRESSED, "Compressed messages are not supported"))
        }
        _ => {
            Err(ProtocolError::new(ErrorKind::PARSE, "The body must be exactly one length-prefixed message"))
        }
    }
}

fn write_prost_frame(message: &impl Message, output: &mut Vec<u8>) {
    write_frame(output, |writer| message.encode_raw(writer.0));
}

fn write_frame(output: &mut Vec<u8>, write_fields: impl FnOnce(&mut Writer<'_>)) {
    output.extend_from_slice(&[0; PREFIX_BYTES]);
    let start = output.len();
    write_fields(&mut Writer(output));
    let length = (output.len() - start) as u32;
    output[start - size_of::<u32>()..start].copy_from_slice(&length.to_be_bytes());
}

pub fn encode_result(result: &OperationResult, capacity: usize) -> Response<Body> {
    match encode::encode_result(result, capacity) {
        Ok(message) => create_response(Body::with_trailers(message.into(), build_ok_status())),
        Err(error) => encode_error(error.into()),
    }
}

/// A response without a message has its status in the headers.
pub fn encode_error(error: ProtocolError) -> Response<Body> {
    let mut response = create_response(Bytes::new().into());
    let headers = response.headers_mut();
    headers.extend(build_error_status(&error));
    headers.insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    error.insert_header(headers);
    response
}

pub fn create_response(body: Body) -> Response<Body> {
    body.into_response(const { HeaderValue::from_static(GRPC_CONTENT_TYPE) })
}

pub fn build_ok_status() -> HeaderMap {
    HeaderMap::from_iter([(STATUS_HEADER.clone(), HeaderValue::from_static("0"))])
}

pub fn build_error_status(error: &ProtocolError) -> HeaderMap {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    // Clients reject a response whose metadata exceeds a few kilobytes.
    let message =
        if error.message.len() > 512 { truncate_middle(&error.message) } else { error.message.clone() };
    let info =
        ErrorInfo { reason: error.kind.reason.into(), domain: ERROR_DOMAIN.into(), ..Default::default() };
    let mut details = vec![Any { type_url: ERROR_INFO_TYPE.into(), value: info.encode_to_vec() }];
    if let Some(field) = error.invalid_field() {
        let violation =
            FieldViolation { field: field.into(), description: message.clone(), ..Default::default() };
        let value = BadRequest { field_violations: vec![violation] }.encode_to_vec();
        details.push(Any { type_url: BAD_REQUEST_TYPE.into(), value });
    }
    let status = Status { code: error.kind.grpc.0, message, details };
    let headers = [
        ("grpc-message", utf8_percent_encode(&status.message, ESCAPED).to_string()),
        ("grpc-status-details-bin", BASE64_STANDARD_NO_PAD.encode(status.encode_to_vec())),
    ];
    let headers = headers
        .into_iter()
        .filter_map(|(name, text)| Some((HeaderName::from_static(name), text.try_into().ok()?)));
    headers.chain([(STATUS_HEADER.clone(), status.code.into())]).collect()
}
