//! Request errors, with their codes on each binding.

use std::fmt::Display;

use a2a_host_domain::Error;
use http::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::version::Version;

pub const ERROR_DOMAIN: &str = "a2a-protocol.org";
pub const ERROR_INFO_TYPE: &str = "type.googleapis.com/google.rpc.ErrorInfo";
pub const BAD_REQUEST_TYPE: &str = "type.googleapis.com/google.rpc.BadRequest";
/// The parameter that an unknown-skill error names.
pub const SKILL_FIELD: &str = "metadata.skill";

/// A `google.rpc.Code`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GrpcCode(pub i32, pub &'static str);

const INVALID_ARGUMENT: GrpcCode = GrpcCode(3, "INVALID_ARGUMENT");
const NOT_FOUND: GrpcCode = GrpcCode(5, "NOT_FOUND");
const PERMISSION_DENIED: GrpcCode = GrpcCode(7, "PERMISSION_DENIED");
const RESOURCE_EXHAUSTED: GrpcCode = GrpcCode(8, "RESOURCE_EXHAUSTED");
const FAILED_PRECONDITION: GrpcCode = GrpcCode(9, "FAILED_PRECONDITION");
const UNIMPLEMENTED: GrpcCode = GrpcCode(12, "UNIMPLEMENTED");
const INTERNAL: GrpcCode = GrpcCode(13, "INTERNAL");
const UNAVAILABLE: GrpcCode = GrpcCode(14, "UNAVAILABLE");
const UNAUTHENTICATED: GrpcCode = GrpcCode(16, "UNAUTHENTICATED");

/// An error's codes on each binding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ErrorKind {
    /// For `ErrorInfo`.
    pub reason: &'static str,
    pub rpc_code: i32,
    pub grpc: GrpcCode,
    http_status: u16,
}

impl ErrorKind {
    pub const PARSE: Self = Self::new("PARSE_ERROR", -32700, INVALID_ARGUMENT, 400);
    pub const INVALID_REQUEST: Self = Self::new("INVALID_REQUEST", -32600, INVALID_ARGUMENT, 400);
    pub const METHOD_NOT_FOUND: Self = Self::new("METHOD_NOT_FOUND", -32601, UNIMPLEMENTED, 404);
    pub const COMPRESSED: Self = Self::new("COMPRESSION_NOT_SUPPORTED", -32600, UNIMPLEMENTED, 415);
    pub const TASK_NOT_FOUND: Self = Self::new("TASK_NOT_FOUND", -32001, NOT_FOUND, 404);
    pub const TASK_NOT_CANCELABLE: Self = Self::new("TASK_NOT_CANCELABLE", -32002, FAILED_PRECONDITION, 400);
    pub const UNAUTHENTICATED: Self = Self::new("UNAUTHENTICATED", -32000, UNAUTHENTICATED, 401);
    pub const INVALID_PARAMS: Self = Self::new("INVALID_PARAMS", -32602, INVALID_ARGUMENT, 400);
    const METHOD_NOT_ALLOWED: Self = Self::new("METHOD_NOT_ALLOWED", -32600, UNIMPLEMENTED, 405);

    const fn new(reason: &'static str, rpc_code: i32, grpc: GrpcCode, http_status: u16) -> Self {
        Self { reason, rpc_code, grpc, http_status }
    }

    fn from_error(error: &Error) -> Self {
        let failed_precondition = |reason, rpc_code| Self::new(reason, rpc_code, FAILED_PRECONDITION, 400);
        match error {
            Error::TaskNotFound => Self::TASK_NOT_FOUND,
            Error::TaskNotCancelable => Self::TASK_NOT_CANCELABLE,
            Error::PushNotSupported => failed_precondition("PUSH_NOTIFICATION_NOT_SUPPORTED", -32003),
            Error::UnsupportedOperation(_) => failed_precondition("UNSUPPORTED_OPERATION", -32004),
            Error::ContentTypeNotSupported(_) => {
                Self::new("CONTENT_TYPE_NOT_SUPPORTED", -32005, INVALID_ARGUMENT, 400)
            }
            Error::ExtendedCardNotConfigured => {
                failed_precondition("EXTENDED_AGENT_CARD_NOT_CONFIGURED", -32007)
            }
            Error::ExtensionRequired(_) => failed_precondition("EXTENSION_SUPPORT_REQUIRED", -32008),
            Error::VersionNotSupported(_) => failed_precondition("VERSION_NOT_SUPPORTED", -32009),
            Error::InvalidParams(_) | Error::UnknownSkill(_) => Self::INVALID_PARAMS,
            Error::Unauthenticated(_) => Self::UNAUTHENTICATED,
            Error::Forbidden(_) => Self::new("PERMISSION_DENIED", -32000, PERMISSION_DENIED, 403),
            Error::TooLarge(_) => Self::new("REQUEST_TOO_LARGE", -32600, RESOURCE_EXHAUSTED, 413),
            Error::Limited { .. } => Self::new("RATE_LIMITED", -32000, RESOURCE_EXHAUSTED, 429),
            Error::Unavailable(_) => Self::new("UNAVAILABLE", -32000, UNAVAILABLE, 503),
            Error::Internal(_) => Self::new("INTERNAL_ERROR", -32603, INTERNAL, 500),
        }
    }

    pub fn rest_status(self) -> StatusCode {
        StatusCode::from_u16(self.http_status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// JSON-RPC responds with 200, unless HTTP clients and proxies should handle the error themselves.
    pub fn rpc_status(self) -> StatusCode {
        if matches!(self.http_status, 400 | 404 | 500) { StatusCode::OK } else { self.rest_status() }
    }

    /// 0.3 names its errors like classes: `TaskNotFoundError`.
    pub fn legacy_name(self) -> String {
        let words = self.reason.trim_end_matches("_ERROR").split('_').chain(["ERROR"]);
        words.map(|word| word[..1].to_owned() + &word[1..].to_ascii_lowercase()).collect()
    }
}

#[derive(Debug)]
pub struct ProtocolError {
    pub kind: ErrorKind,
    pub message: String,
    pub detail: Option<Box<ErrorDetail>>,
}

#[derive(Debug)]
pub enum ErrorDetail {
    /// The path of the invalid parameter.
    Field(String),
    Header(HeaderName, HeaderValue),
    /// The request names the wrong version. Holds the version that its method or route belongs to, if known.
    Version(Option<Version>),
}

impl ProtocolError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), detail: None }
    }

    pub fn invalid_param(field: impl Into<String>, reason: impl Display) -> Self {
        let field = field.into();
        Self::new(ErrorKind::INVALID_PARAMS, format!("{field}: {reason}"))
            .with_detail(ErrorDetail::Field(field))
    }

    pub fn missing_param(field: &str) -> Self {
        Self::invalid_param(field, "is required")
    }

    pub fn unknown_method(name: &str) -> Self {
        Self::new(ErrorKind::METHOD_NOT_FOUND, format!("Method not found: {}", truncate_middle(name)))
    }

    pub fn route_not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::METHOD_NOT_FOUND, message)
    }

    pub fn method_not_allowed(allowed: &'static str) -> Self {
        Self::new(ErrorKind::METHOD_NOT_ALLOWED, format!("This route takes only {allowed}"))
            .with_detail(ErrorDetail::Header(ALLOW, HeaderValue::from_static(allowed)))
    }

    pub fn with_detail(self, detail: ErrorDetail) -> Self {
        Self { detail: Some(Box::new(detail)), ..self }
    }

    /// Adds the header that the error requires, such as `Retry-After`.
    pub(crate) fn insert_header(self, headers: &mut HeaderMap) {
        if let Some(ErrorDetail::Header(name, value)) = self.detail.map(|detail| *detail) {
            headers.insert(name, value);
        }
    }

    pub fn invalid_field(&self) -> Option<&str> {
        match self.detail.as_deref()? {
            ErrorDetail::Field(field) => Some(field),
            ErrorDetail::Header(..) | ErrorDetail::Version(_) => None,
        }
    }
}

impl From<Error> for ProtocolError {
    fn from(error: Error) -> Self {
        let converted = Self::new(ErrorKind::from_error(&error), error.to_string());
        match error {
            Error::Unauthenticated(_) => converted
                .with_detail(ErrorDetail::Header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            Error::Limited { retry_after, .. } => {
                let seconds = (retry_after.as_secs_f64().ceil() as u64).max(1);
                converted.with_detail(ErrorDetail::Header(RETRY_AFTER, seconds.into()))
            }
            Error::UnknownSkill(_) => converted.with_detail(ErrorDetail::Field(SKILL_FIELD.into())),
            _ => converted,
        }
    }
}

/// Truncates text that quotes a request, which may be megabytes long. Both ends are retained, because a
/// parser's message ends with what it expected.
pub fn truncate_middle(text: &str) -> String {
    const END_BYTES: usize = 120;
    if text.len() <= 2 * END_BYTES {
        return text.to_owned();
    }
    let (start, end) = (text.floor_char_boundary(END_BYTES), text.ceil_char_boundary(text.len() - END_BYTES));
    format!("{}...{}", &text[..start], &text[end..])
}
