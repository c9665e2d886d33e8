//! The format of a JSON response: a dialect, within the envelope of a binding.

use a2a_host_domain::Text;
use bytes::Bytes;
use http::{HeaderValue, Response};

use super::{A2A_JSON, JSON, Writer};
use crate::body::Body;
use crate::error::ProtocolError;
use crate::names::Dialect;
use crate::operation::OperationResult;

#[derive(Clone)]
pub struct JsonFormat {
    pub envelope: Envelope,
    pub dialect: Dialect,
}

#[derive(Clone)]
pub enum Envelope {
    /// Holds the request's id, as JSON.
    JsonRpc(Text),
    Rest {
        use_a2a_json: bool,
    },
}

impl JsonFormat {
    /// For a JSON-RPC request whose id is not known yet.
    pub fn json_rpc(dialect: Dialect) -> Self {
        Self { envelope: Envelope::JsonRpc(Text::new_static("null")), dialect }
    }

    pub fn id(&self) -> &str {
        if let Envelope::JsonRpc(id) = &self.envelope { id } else { "null" }
    }

    pub fn encode_result(&self, result: &OperationResult, capacity: usize) -> Response<Body> {
        let mut response = self.encode_with(capacity, |writer| writer.write_result(result));
        // A task list in this dialect is a bare array, so the page token is sent in a header.
        if let (Dialect::LegacyRest, OperationResult::Page(page)) = (self.dialect, result)
            && let Some(Ok(token)) = page.next_page_token.as_deref().map(HeaderValue::from_str)
        {
            response.headers_mut().insert("next-page-token", token);
        }
        response
    }

    /// A response with the output of `write_result` in the envelope.
    pub fn encode_with(&self, capacity: usize, write_result: impl FnOnce(&mut Writer)) -> Response<Body> {
        let mut writer = Writer::new(self.dialect, capacity);
        self.open_envelope(&mut writer);
        write_result(&mut writer);
        self.close_envelope(&mut writer);
        self.create_response(writer.into_bytes())
    }

    pub fn encode_error(&self, error: ProtocolError) -> Response<Body> {
        let mut writer = Writer::new(self.dialect, 512);
        self.write_error(&mut writer, &error);
        let mut response = self.create_response(writer.into_bytes());
        *response.status_mut() = match self.envelope {
            Envelope::JsonRpc(_) => error.kind.rpc_status(),
            Envelope::Rest { .. } => error.kind.rest_status(),
        };
        error.insert_header(response.headers_mut());
        response
    }

    pub fn open_envelope(&self, writer: &mut Writer) {
        if let Envelope::JsonRpc(id) = &self.envelope {
            writer.raw(r#"{"jsonrpc":"2.0","id":"#).raw(id).raw(r#","result":"#);
        }
    }

    pub fn close_envelope(&self, writer: &mut Writer) {
        if let Envelope::JsonRpc(_) = self.envelope {
            writer.raw("}");
        }
    }

    pub fn write_error(&self, writer: &mut Writer, error: &ProtocolError) {
        match &self.envelope {
            Envelope::JsonRpc(id) => writer.write_rpc_error(id, error),
            Envelope::Rest { .. } => writer.write_rest_error(error),
        }
    }

    pub fn create_response(&self, json: Bytes) -> Response<Body> {
        Body::from(json).into_response(match self.envelope {
            Envelope::Rest { use_a2a_json: true } => const { HeaderValue::from_static(A2A_JSON) },
            _ => const { HeaderValue::from_static(JSON) },
        })
    }
}
