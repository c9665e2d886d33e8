//! Records and replays HTTP requests.

use std::collections::BTreeMap;
use std::convert::identity;
use std::sync::Arc;

use a2a_host_egress::Origin;
use a2a_host_runtime::ResponseFuture;
use a2a_host_runtime::permission::Permission;
use bytes::Bytes;
use futures::stream::{self, StreamExt};
use http::{HeaderMap, Request, Response};
use http_body::Frame as BodyFrame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use percent_encoding::percent_decode_str;
use wasmtime_wasi_http::{Error, WasiBody};

use crate::format::{Channel, Event, RequestError, ResourceId};
use crate::recorder::{ByteStream, Recorder};
use crate::replayer::Replayer;

type Field = (String, String);

/// These headers are redundant, or would be wrong once an alias has changed a body's length.
const OMITTED_HEADERS: [&str; 5] =
    ["host", "content-length", "transfer-encoding", "connection", "keep-alive"];

pub fn record_request(
    recorder: Arc<Recorder>,
    request: Request<WasiBody>,
    send: &dyn Fn(Request<WasiBody>) -> ResponseFuture,
) -> ResponseFuture {
    let id = recorder.allocate_id();
    recorder.record(build_request_event(id, &request, |field| recorder.redact_field(field)));
    let body_recorder = recorder.clone();
    let record_frame =
        move |frame: &BodyFrame<Bytes>| body_recorder.record_bytes(ByteStream::Write(id), get_data(frame));
    let response = send(request.map(|body| body.inspect_frame(record_frame).boxed_unsync()));
    Box::new(record_response(id, recorder, response))
}

pub fn replay_request(
    replayer: Arc<Replayer>,
    request: Request<WasiBody>,
    is_to_child: bool,
) -> ResponseFuture {
    let id = replayer.allocate_id();
    if let Some(origin) = Origin::from_uri(request.uri()).ok().filter(|_| !is_to_child) {
        replayer.mark_used(Permission::Http(origin));
    }
    // A mismatch ends the replay, so the response is then never awaited.
    replayer.check_event(&build_request_event(id, &request, identity)).ok();
    Box::new(replay_response(id, replayer, request.into_body()))
}

fn get_data(frame: &BodyFrame<Bytes>) -> &[u8] {
    frame.data_ref().map(|bytes| &bytes[..]).unwrap_or_default()
}

fn list_fields(headers: &HeaderMap) -> impl Iterator<Item = Field> {
    let retained = headers.iter().filter(|(name, _)| !OMITTED_HEADERS.contains(&name.as_str()));
    retained.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
}

/// The URL is percent-decoded, so that the sanitizer finds a path or a secret in it.
fn build_request_event(
    id: ResourceId,
    request: &Request<WasiBody>,
    redact: impl Fn(Field) -> Field,
) -> Event {
    let mut headers = BTreeMap::<String, String>::new();
    for (name, value) in list_fields(request.headers()).map(redact) {
        headers.entry(name).and_modify(|values| *values += &format!(", {value}")).or_insert(value);
    }
    let url = percent_decode_str(&request.uri().to_string()).decode_utf8_lossy().into();
    Event::Request { id, method: request.method().to_string(), url, headers }
}

async fn record_response(
    id: ResourceId,
    recorder: Arc<Recorder>,
    response: ResponseFuture,
) -> Result<Response<WasiBody>, Error> {
    let response = Box::into_pin(response)
        .await
        .inspect_err(|error| recorder.record(Event::RequestFailed(id, error.into())))?;
    let headers = list_fields(response.headers()).map(|field| recorder.redact_field(field)).collect();
    recorder.record(Event::Response { id, status: response.status().as_u16(), headers });
    Ok(response.map(|body| {
        let frames = BodyStream::new(body).map(Some).chain(stream::iter([None]));
        let recorded = frames.filter_map(move |frame| {
            match &frame {
                Some(Ok(frame)) => recorder.record_bytes(ByteStream::Read(id), get_data(frame)),
                Some(Err(error)) => recorder.record(Event::ReadFailed(id, error.to_string())),
                None => recorder.record(Event::Eof(id)),
            }
            std::future::ready(frame)
        });
        StreamBody::new(recorded).boxed_unsync()
    }))
}

async fn replay_response(
    id: ResourceId,
    replayer: Arc<Replayer>,
    mut request_body: WasiBody,
) -> Result<Response<WasiBody>, Error> {
    if replayer.is_contract_check {
        return Err(Error::ConnectionRefused);
    }
    // The request body was not recorded if no server read it.
    let has_recorded_body = replayer.with_state(|state| {
        state.contains(|event| matches!(event, Event::Response { id: other, .. } | Event::Write(other, _) if *other == id))
    });
    let body_checker = replayer.clone();
    tokio::spawn(async move {
        while let Some(Ok(frame)) = request_body.frame().await {
            if has_recorded_body {
                body_checker.check_bytes(Channel::Resource(id), get_data(&frame));
            }
        }
    });
    let is_head = |event: &Event| matches!(event, Event::Response { id: other, .. } | Event::RequestFailed(other, _) if *other == id);
    let head = match replayer.wait_until(|state| state.take_due(is_head)).await {
        Event::Response { status, headers, .. } => headers
            .into_iter()
            .fold(Response::builder().status(status), |head, (name, value)| head.header(name, value)),
        Event::RequestFailed(_, error) => return Err(error.into()),
        _ => return Err(Error::InternalError(None)),
    };
    let frames = stream::unfold(replayer, move |replayer| async move {
        match replayer.wait_until(|state| state.take_due(|event| event.is_read_from(id))).await {
            Event::Read(_, frame) => Some((Ok(BodyFrame::data(frame.to_bytes())), replayer)),
            Event::ReadFailed(_, cause) => Some((Err(Error::InternalError(Some(cause))), replayer)),
            _ => None,
        }
    });
    let body = StreamBody::new(frames.fuse()).boxed_unsync();
    head.body(body).map_err(|error| Error::InternalError(Some(error.to_string())))
}

impl From<&Error> for RequestError {
    fn from(error: &Error) -> Self {
        match error {
            Error::HttpRequestDenied => Self::Denied,
            Error::HttpRequestUriInvalid => Self::Invalid,
            Error::ConnectionRefused => Self::Refused,
            Error::HttpResponseTimeout => Self::Timeout,
            Error::DnsError { rcode, .. } => Self::Unresolved(rcode.clone()),
            Error::InternalError(cause) => Self::Other(cause.clone()),
            other => Self::Other(Some(other.to_string())),
        }
    }
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Denied => Self::HttpRequestDenied,
            RequestError::Invalid => Self::HttpRequestUriInvalid,
            RequestError::Refused => Self::ConnectionRefused,
            RequestError::Timeout => Self::HttpResponseTimeout,
            RequestError::Unresolved(rcode) => Self::DnsError { rcode, info_code: None },
            RequestError::Other(cause) => Self::InternalError(cause),
        }
    }
}
