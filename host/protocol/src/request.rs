//! Parses a request of any binding, and validates it against an agent's settings.

use a2a_host_config::Settings;
use a2a_host_domain::{Error, Text};
use bytes::Bytes;
use http::{Response, request::Parts};

use crate::body::Body;
use crate::compat::omniroute;
use crate::error::ProtocolError;
use crate::headers::{check_required_extensions, parse_last_event_id, parse_trace_context};
use crate::names::Method;
use crate::negotiation::{append_version_hint, check_enabled, check_version_served};
use crate::operation::Operation;
use crate::paths::{GRPC_PATH, JSONRPC_PATH, REST_PATH, SHARED_PATH};
use crate::response::ResponseFormat;
use crate::{grpc, jsonrpc, rest};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binding {
    JsonRpc,
    /// JSON-RPC, or OmniRoute's dialect of it.
    Shared,
    Rest,
    Grpc,
}

/// Even an invalid request has a response format. Its error is reported only after authentication.
pub struct ParsedRequest {
    pub format: ResponseFormat,
    pub tenant: Option<Text>,
    pub payload: Payload,
}

#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub enum Payload {
    Decoded(Operation),
    /// Decoding protobuf can take many times its size in memory, so it is deferred until after
    /// authentication.
    Protobuf(Method, Bytes),
    Invalid(ProtocolError),
}

impl Binding {
    /// Returns the binding that serves `path`. For HTTP+JSON, also the path below [`REST_PATH`].
    pub fn from_path(path: &str) -> Option<(Self, &str)> {
        match path {
            JSONRPC_PATH => Some((Self::JsonRpc, "")),
            SHARED_PATH => Some((Self::Shared, "")),
            _ if path.starts_with(GRPC_PATH) => Some((Self::Grpc, "")),
            _ => {
                let subpath = path.strip_prefix(REST_PATH)?;
                (subpath.is_empty() || subpath.starts_with('/')).then_some((Self::Rest, subpath))
            }
        }
    }

    /// `subpath` is from [`Self::from_path`], still percent-encoded.
    pub fn parse_request(self, head: &mut Parts, subpath: &str, body: Bytes) -> ParsedRequest {
        if self == Self::Shared
            && let Some((format, operation)) = omniroute::parse_request(head, &body)
        {
            let payload = operation.map_or_else(Payload::Invalid, Payload::Decoded);
            return ParsedRequest { format: ResponseFormat::OmniRoute(format), tenant: None, payload };
        }
        let mut tenant = None;
        let (format, payload) = match self {
            Self::JsonRpc | Self::Shared => {
                let mut format = jsonrpc::get_format(head);
                let operation = jsonrpc::parse_request(head, &body, &mut format, &mut tenant);
                (ResponseFormat::Json(format), operation.map(Payload::Decoded))
            }
            Self::Rest => {
                let format = rest::get_format(head, subpath);
                let operation = rest::parse_request(head, subpath, &body, format.dialect, &mut tenant);
                (ResponseFormat::Json(format), operation.map(Payload::Decoded))
            }
            Self::Grpc => {
                let message = grpc::parse_request(head, body, &mut tenant);
                (ResponseFormat::Grpc, message.map(|(method, message)| Payload::Protobuf(method, message)))
            }
        };
        let tenant = tenant.filter(|tenant| !tenant.is_empty());
        ParsedRequest { format, tenant, payload: payload.unwrap_or_else(Payload::Invalid) }
    }

    /// The error response to a request whose body has not been parsed.
    pub fn encode_error(self, head: &Parts, error: Error) -> Response<Body> {
        let format = match self {
            Self::JsonRpc | Self::Shared => ResponseFormat::Json(jsonrpc::get_format(head)),
            Self::Rest => ResponseFormat::Json(rest::get_format(head, head.uri.path())),
            Self::Grpc => ResponseFormat::Grpc,
        };
        format.encode_error(error.into())
    }
}

impl Payload {
    /// Checks the operation against the agent's `settings`, and adds the inputs that come from headers.
    pub fn validate(
        self,
        format: &ResponseFormat,
        head: &Parts,
        extensions: &[Text],
        settings: &Settings,
    ) -> Result<Operation, ProtocolError> {
        // OmniRoute's dialect has no version and cannot resume a stream.
        let is_standard = !format.is_omniroute();
        if !is_standard {
            check_enabled(settings)?;
        }
        let mut operation = self.decode().map_err(|error| append_version_hint(error, settings))?;
        if is_standard {
            check_enabled(settings)?;
            check_version_served(format.version(), settings)
                .map_err(|error| append_version_hint(error, settings))?;
        }
        if let Operation::Send(request) | Operation::Stream { request, .. } = &mut operation {
            check_required_extensions(extensions, &settings.agent_card)?;
            request.extensions = extensions.to_vec();
            request.trace = parse_trace_context(&head.headers, settings);
        }
        if is_standard
            && let Operation::Stream { last_event_id, .. } | Operation::Subscribe { last_event_id, .. } =
                &mut operation
        {
            *last_event_id = parse_last_event_id(&head.headers)?;
        }
        Ok(operation)
    }

    pub(crate) fn decode(self) -> Result<Operation, ProtocolError> {
        match self {
            Self::Decoded(operation) => Ok(operation),
            Self::Protobuf(method, message) => grpc::decode_operation(method, message),
            Self::Invalid(error) => Err(error),
        }
    }
}
