//! Encodes results, errors and event streams in the format of the request.

use std::sync::Arc;

use a2a_host_domain::{Error, StreamUpdate, TaskHeader, Text};
use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::Frame;
use serde_json::Value;

use crate::body::Body;
use crate::card::CardSource;
use crate::compat::omniroute::{OmniRouteFormat, OmniRouteStreamEncoder};
use crate::error::ProtocolError;
use crate::json::{Envelope, JsonFormat};
use crate::names::Dialect;
use crate::operation::OperationResult;
use crate::sse::SseEncoder;
use crate::version::Version;
use crate::{grpc, headers, rest, sse};

pub enum ResponseFormat {
    Json(JsonFormat),
    Grpc,
    OmniRoute(OmniRouteFormat),
}

impl ResponseFormat {
    /// HTTP+JSON in the current version.
    pub const REST: Self = Self::Json(JsonFormat {
        envelope: Envelope::Rest { use_a2a_json: false },
        dialect: Dialect::Current,
    });

    pub fn is_omniroute(&self) -> bool {
        matches!(self, Self::OmniRoute(_))
    }

    pub(crate) fn version(&self) -> Version {
        match self {
            Self::Json(json) | Self::OmniRoute(OmniRouteFormat { json, .. }) => json.dialect.version(),
            Self::Grpc => Version::Current,
        }
    }

    /// `capacity` is the buffer size to allocate, from [`OperationResult::estimate_size`].
    pub fn encode_result(&self, result: &OperationResult, capacity: usize) -> Response<Body> {
        match self {
            Self::Json(format) => format.encode_result(result, capacity),
            Self::Grpc => grpc::encode_result(result, capacity),
            Self::OmniRoute(format) => format.encode_result(result, capacity),
        }
    }

    pub fn encode_error(&self, error: ProtocolError) -> Response<Body> {
        match self {
            Self::Json(format) => format.encode_error(error),
            Self::Grpc => grpc::encode_error(error),
            Self::OmniRoute(format) => format.encode_error(error),
        }
    }

    /// For an error in selecting the agent or authenticating the caller. `subpath` is that of the request.
    pub fn encode_authorization_error(&self, error: Error, subpath: &str) -> Response<Body> {
        self.encode_error(rest::explain_tenant_error(error, self.version(), subpath).into())
    }

    pub fn build_extended_card(&self, source: CardSource<'_>) -> Result<Value, Error> {
        source.build_extended(self.version())
    }

    /// Lists the `active` extensions in the response's headers. OmniRoute's dialect does not.
    pub fn echo_extensions(&self, active: &[Text], request: &HeaderMap, response: &mut HeaderMap) {
        if !self.is_omniroute() {
            headers::echo_extensions(active, request, response);
        }
    }

    pub fn create_stream_encoder(&self, header: &Arc<TaskHeader>) -> StreamEncoder {
        match self {
            Self::Grpc => StreamEncoder::Grpc(header.clone()),
            Self::OmniRoute(format) if !format.has_standard_responses() => {
                StreamEncoder::OmniRoute(OmniRouteStreamEncoder::new(header.clone()))
            }
            Self::Json(json) | Self::OmniRoute(OmniRouteFormat { json, .. }) => {
                StreamEncoder::Sse(SseEncoder::new(json.clone(), header.clone()))
            }
        }
    }
}

/// Encodes the updates of one task as the frames of a response body.
pub enum StreamEncoder {
    Sse(SseEncoder),
    Grpc(Arc<TaskHeader>),
    OmniRoute(OmniRouteStreamEncoder),
}

impl StreamEncoder {
    /// Server-sent events have heartbeats, and end with the last update. gRPC uses HTTP/2 pings, and ends
    /// with trailers.
    pub fn is_sse(&self) -> bool {
        !matches!(self, Self::Grpc(_))
    }

    /// The response's status and headers, with an empty body.
    pub fn create_response(&self) -> Response<Body> {
        match self {
            Self::Sse(_) => sse::create_response(SseEncoder::CACHE_CONTROL),
            Self::Grpc(_) => grpc::create_response(Bytes::new().into()),
            Self::OmniRoute(_) => sse::create_response(OmniRouteStreamEncoder::CACHE_CONTROL),
        }
    }

    pub fn encode_updates(&mut self, updates: &[StreamUpdate]) -> Bytes {
        match self {
            Self::Sse(encoder) => encoder.encode_updates(updates),
            Self::Grpc(header) => grpc::encode_updates(header, updates),
            Self::OmniRoute(encoder) => encoder.encode_updates(updates),
        }
    }

    pub fn encode_heartbeat(&self) -> Bytes {
        match self {
            Self::Sse(_) => Bytes::from_static(sse::HEARTBEAT),
            Self::Grpc(_) => Bytes::new(),
            Self::OmniRoute(_) => OmniRouteStreamEncoder::encode_heartbeat(),
        }
    }

    /// The last frame of a stream that failed.
    pub fn encode_error(&self, error: &ProtocolError) -> Frame<Bytes> {
        match self {
            Self::Sse(encoder) => Frame::data(encoder.encode_error(error)),
            Self::Grpc(_) => Frame::trailers(grpc::build_error_status(error)),
            Self::OmniRoute(encoder) => Frame::data(encoder.encode_error(error)),
        }
    }

    /// The last frame of a stream that completed, if the format has one.
    pub fn encode_end(&self) -> Option<Frame<Bytes>> {
        (!self.is_sse()).then(|| Frame::trailers(grpc::build_ok_status()))
    }
}
