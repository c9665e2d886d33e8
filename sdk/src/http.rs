//! HTTP to granted origins, with streamed response bodies. Redirects are not followed.

use std::task::Poll;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;

use crate::json::parse_foreign;
pub use crate::provider_error::{ProviderError, provider_message};
pub use crate::request::Request;
use crate::write_buffer::WriteBuffer;
use crate::{Error, Result, Signals, Timer, Turn, Waitable, sys, wait_ignoring_cancel};

const MAX_ERROR_BODY_BYTES: usize = 16 << 10;

impl Request {
    /// Sends the request and waits for the response headers. Any status is a success.
    pub fn send(self, turn: &Turn) -> Result<Response> {
        self.send_with(|waitables| turn.wait(&waitables))
    }

    /// Like [`send`](Self::send), but ignores cancellation and fails when `deadline` expires.
    pub fn send_until(self, deadline: &Timer) -> Result<Response> {
        self.send_with(|[body, head]| {
            wait_ignoring_cancel(&[body, head, deadline]);
            if deadline.is_over() {
                Err(Error::unavailable("the provider did not answer in time"))
            } else {
                Ok(())
            }
        })
    }

    fn send_with(self, wait: impl Fn([&dyn Waitable; 2]) -> Result<()>) -> Result<Response> {
        let (mut exchange, writer) = sys::Exchange::start(&self)?;
        let mut body_buffer = WriteBuffer::new(writer);
        body_buffer.push(&self.body);
        // Frees the original body, so that only one copy stays in memory during the wait.
        drop(self);
        // A server may respond before it has read the whole body.
        loop {
            if body_buffer.write_pending() {
                body_buffer.close();
                exchange.finish_request();
            }
            if let Some(head) = exchange.poll_response() {
                let (status, headers, body) = head?;
                return Ok(Response { status, headers, body, _exchange: exchange });
            }
            wait([&body_buffer, &exchange.ready])?;
        }
    }
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    // Fields drop in declaration order, and `_exchange` owns the resource that `body` reads.
    body: sys::Reader,
    _exchange: sys::Exchange,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Returns a 2xx response unchanged. Converts any other into an error that is classified by the status
    /// and body, with the provider's message and `Retry-After`.
    pub fn successful(mut self, turn: &Turn) -> Result<Self> {
        match self.read_error(turn) {
            Some(error) => Err(error.to_error(&format!("the provider answered HTTP {}", self.status))),
            None => Ok(self),
        }
    }

    /// Reads and parses the body if the status is not 2xx.
    pub fn read_error(&mut self, turn: &Turn) -> Option<ProviderError> {
        if (200..300).contains(&self.status) {
            return None;
        }
        let mut body = Vec::new();
        // A read error is ignored, because the status already identifies the failure.
        while let Ok(Some(chunk)) = self.read_chunk(turn)
            && body.len() < MAX_ERROR_BODY_BYTES
        {
            body.extend(chunk);
        }
        let mut error = ProviderError::from_body(self.status, &body);
        error.retry_after = self.parse_retry_after().or(error.retry_after);
        Some(error)
    }

    fn parse_retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?.trim();
        match value.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok(),
        }
    }

    /// Waits for the next chunk of the body. None at the end of the body.
    pub fn read_chunk(&mut self, turn: &Turn) -> Result<Option<Vec<u8>>> {
        turn.block_on(self, Self::poll_chunk)
    }

    /// Like [`read_chunk`](Self::read_chunk), without waiting.
    pub fn poll_chunk(&mut self) -> Result<Poll<Option<Vec<u8>>>> {
        self.body.read().map_err(|cause| {
            Error::unavailable("the provider's response was cut short").with_details(cause.into())
        })
    }

    pub fn bytes(mut self, turn: &Turn) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = self.read_chunk(turn)? {
            body.extend(chunk);
        }
        Ok(body)
    }

    pub fn json<T: DeserializeOwned>(self, turn: &Turn) -> Result<T> {
        parse_foreign(&self.bytes(turn)?)
    }
}

impl Waitable for Response {
    fn watch<'a>(&'a self, signals: &mut Signals<'a>) {
        signals.add(&self.body.ready);
    }
}
