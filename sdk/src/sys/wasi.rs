//! The host calls of a component, on WASI and the generated bindings.

use std::task::Poll;
use std::time::Duration;

use wasip2::http::outgoing_handler;
use wasip2::http::types::{
    ErrorCode, Fields, FutureIncomingResponse, IncomingBody, Method, OutgoingBody, OutgoingRequest, Scheme,
};
pub use wasip2::io::poll::{Pollable, poll};
use wasip2::io::streams::{InputStream, OutputStream, StreamError};

pub use crate::bindings::a2a_host::plugin::backends::{delegate, get_lineup, query};
pub use crate::bindings::a2a_host::plugin::process::Child;
use crate::bindings::a2a_host::plugin::process::Command;
pub use crate::bindings::a2a_host::plugin::streaming::{Question, Turn};
use crate::endpoint::split_url;
use crate::request::Request;
use crate::{Error, ErrorKind, Result};

const READ_BYTES: u64 = 64 << 10;

pub fn create_timer(duration: Duration) -> Pollable {
    wasip2::clocks::monotonic_clock::subscribe_duration(duration.as_nanos().try_into().unwrap_or(u64::MAX))
}

// Fields drop in declaration order, so each struct below declares a child resource before its parent.

pub struct Reader {
    pub ready: Pollable,
    stream: InputStream,
}

impl Reader {
    fn new(stream: InputStream) -> Self {
        Self { ready: stream.subscribe(), stream }
    }

    pub fn read(&self) -> Result<Poll<Option<Vec<u8>>>, String> {
        match self.stream.read(READ_BYTES) {
            Ok(bytes) if bytes.is_empty() => Ok(Poll::Pending),
            Ok(bytes) => Ok(Poll::Ready(Some(bytes))),
            Err(StreamError::Closed) => Ok(Poll::Ready(None)),
            Err(StreamError::LastOperationFailed(error)) => Err(error.to_debug_string()),
        }
    }
}

pub struct Writer {
    pub ready: Pollable,
    stream: OutputStream,
}

impl Writer {
    fn new(stream: OutputStream) -> Self {
        Self { ready: stream.subscribe(), stream }
    }

    /// Returns the number of bytes that `write` accepts: 0 until the previous write is flushed, and None once
    /// the stream is closed.
    pub fn get_capacity(&self) -> Option<usize> {
        self.stream.check_write().ok().map(|capacity| capacity.try_into().unwrap_or(usize::MAX))
    }

    pub fn write(&self, bytes: &[u8]) {
        // A failure closes the stream, which the next `get_capacity` reports.
        let _ = self.stream.write(bytes).and_then(|()| self.stream.flush());
    }
}

pub fn spawn(command: &Command) -> Result<(Child, Writer, Reader)> {
    let child = Child::spawn(command)?;
    let (stdin, stdout) =
        child.stdin().zip(child.stdout()).ok_or_else(|| create_taken_error("a child's pipe"))?;
    Ok((child, Writer::new(stdin), Reader::new(stdout)))
}

pub type ResponseParts = (u16, Vec<(String, String)>, Reader);

pub struct Exchange {
    pub ready: Pollable,
    response_body: Option<IncomingBody>,
    request_body: Option<OutgoingBody>,
    response: FutureIncomingResponse,
}

impl Exchange {
    pub fn start(request: &Request) -> Result<(Self, Writer)> {
        let outgoing = build_outgoing_request(request)
            .ok_or_else(|| Error::internal("a request's URL or header is malformed"))?;
        let body = outgoing.body().map_err(|()| create_taken_error("a request's body"))?;
        let writer = Writer::new(body.write().map_err(|()| create_taken_error("a request's body"))?);
        let response = outgoing_handler::handle(outgoing, None).map_err(convert_http_error)?;
        Ok((
            Self { ready: response.subscribe(), response_body: None, request_body: Some(body), response },
            writer,
        ))
    }

    /// The request's `Writer` must be dropped before this call.
    pub fn finish_request(&mut self) {
        if let Some(body) = self.request_body.take() {
            // `finish` fails if the server stopped reading, and then the response gives the cause.
            let _ = OutgoingBody::finish(body, None);
        }
    }

    pub fn poll_response(&mut self) -> Option<Result<ResponseParts>> {
        let response = self.response.get()?.map_err(|()| create_taken_error("a response"));
        Some(response.and_then(|response| {
            let response = response.map_err(convert_http_error)?;
            let headers = response.headers().entries().into_iter();
            let headers = headers.map(|(name, value)| (name, String::from_utf8_lossy_owned(value)));
            let body = self
                .response_body
                .insert(response.consume().map_err(|()| create_taken_error("a response's body"))?);
            let reader = Reader::new(body.stream().map_err(|()| create_taken_error("a response's body"))?);
            Ok((response.status(), headers.collect(), reader))
        }))
    }
}

fn build_outgoing_request(request: &Request) -> Option<OutgoingRequest> {
    let (origin, rest) = split_url(&request.url)?;
    let (scheme, authority) = origin.split_once("://")?;
    let headers = Fields::new();
    for (name, value) in &request.headers {
        headers.append(name, value.as_bytes()).ok()?;
    }
    if !request.body.is_empty() {
        headers.set("content-length", &[request.body.len().to_string().into_bytes()]).ok()?;
    }
    let outgoing = OutgoingRequest::new(headers);
    let scheme = if scheme.eq_ignore_ascii_case("https") { Scheme::Https } else { Scheme::Http };
    let path = rest.split('#').next()?;
    outgoing.set_method(&Method::Other(request.method.clone())).ok()?;
    outgoing.set_scheme(Some(&scheme)).ok()?;
    outgoing.set_authority(Some(authority)).ok()?;
    outgoing.set_path_with_query(Some(&format!("/{}", path.trim_prefix('/')))).ok()?;
    Some(outgoing)
}

fn create_taken_error(resource_name: &str) -> Error {
    Error::internal(format!("{resource_name} was already taken"))
}

fn convert_http_error(code: ErrorCode) -> Error {
    let cause = match &code {
        ErrorCode::HttpRequestDenied | ErrorCode::DestinationIpProhibited => {
            return Error::new(ErrorKind::Denied, "the plugin has no grant for this HTTP origin");
        }
        ErrorCode::ConnectionRefused => "connection refused",
        ErrorCode::DnsError(_) | ErrorCode::DnsTimeout => "its name does not resolve",
        ErrorCode::ConnectionTimeout | ErrorCode::ConnectionReadTimeout | ErrorCode::HttpResponseTimeout => {
            "timed out"
        }
        ErrorCode::TlsCertificateError | ErrorCode::TlsProtocolError => "TLS failed",
        _ => "the connection failed",
    };
    Error::unavailable(format!("cannot reach the provider: {cause}")).with_details(code.to_string().into())
}
