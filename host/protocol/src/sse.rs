//! A task's updates as server-sent events.

use std::sync::Arc;

use a2a_host_domain::{Event, StreamUpdate, TaskHeader};
use bytes::Bytes;
use http::header::CACHE_CONTROL;
use http::{HeaderName, HeaderValue, Response};

use crate::body::Body;
use crate::error::ProtocolError;
use crate::json::{Envelope, JsonFormat, Writer, estimate_update_size};

/// No blank line follows the comment. After an `id:` line, httpx-sse turns a blank line into an empty event,
/// which the 0.3 Python client fails to parse.
pub const HEARTBEAT: &[u8] = b": heartbeat\n";

pub fn create_response(cache_control: &'static str) -> Response<Body> {
    let mut response = Body::from(Bytes::new()).into_response(HeaderValue::from_static("text/event-stream"));
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static(cache_control));
    // Disables response buffering in nginx.
    headers.insert(HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no"));
    response
}

pub struct SseEncoder {
    format: JsonFormat,
    header: Arc<TaskHeader>,
    /// The part of a text chunk's event that precedes the text. It is constant for a stream.
    text_prefix: String,
}

impl SseEncoder {
    pub const CACHE_CONTROL: &str = "no-cache";

    pub fn new(format: JsonFormat, header: Arc<TaskHeader>) -> Self {
        let mut writer = Writer::new(format.dialect, 320);
        format.open_envelope(&mut writer);
        writer.write_text_prefix(&header);
        Self { format, header, text_prefix: writer.into_string() }
    }

    pub fn encode_updates(&mut self, updates: &[StreamUpdate]) -> Bytes {
        let size = updates.iter().map(|update| self.text_prefix.len() + estimate_update_size(update)).sum();
        let mut writer = Writer::new(self.format.dialect, size);
        for update in updates {
            if let StreamUpdate::Initial { number: Some(number), .. } | StreamUpdate::Event { number, .. } =
                update
            {
                writer.raw("id: ").number(*number).raw("\n");
            }
            writer.raw("data: ");
            match update {
                StreamUpdate::Event { event: Event::Text(chunk), .. } => {
                    writer.raw(&self.text_prefix).write_text_suffix(chunk);
                }
                StreamUpdate::Event { event, ends_stream, .. } => {
                    self.format.open_envelope(&mut writer);
                    writer.write_event(&self.header, event, *ends_stream);
                }
                StreamUpdate::Initial { result, .. } => {
                    self.format.open_envelope(&mut writer);
                    writer.write_send_result(result);
                }
            }
            self.format.close_envelope(&mut writer);
            writer.raw("\n\n");
        }
        writer.into_bytes()
    }

    pub fn encode_error(&self, error: &ProtocolError) -> Bytes {
        let mut writer = Writer::new(self.format.dialect, 512);
        if let Envelope::Rest { .. } = self.format.envelope {
            writer.raw("event: error\n");
        }
        self.format.write_error(writer.raw("data: "), error);
        writer.raw("\n\n");
        writer.into_bytes()
    }
}
