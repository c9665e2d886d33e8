//! The JSON-RPC binding.

use a2a_host_domain::Text;
use http::request::Parts;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::error::{ErrorKind, ProtocolError};
use crate::json::{self, Envelope, JsonFormat, Object};
use crate::names::{Dialect, Method};
use crate::negotiation::{create_version_mismatch, get_requested_version};
use crate::operation::Operation;
use crate::params::Params;
use crate::version::Version;

/// The id is limited because every event of a stream repeats it.
const MAX_ID_BYTES: usize = 1024;

/// The members stay unparsed, so that the id is available for the error response if another is invalid.
#[derive(Deserialize)]
struct RpcRequest<'a, P> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    params: Option<P>,
}

#[derive(Deserialize)]
struct TenantParams {
    tenant: Option<Text>,
}

/// The format for a request whose id is not known.
pub fn get_format(head: &Parts) -> JsonFormat {
    JsonFormat::json_rpc(match get_requested_version(head) {
        Ok(Version::Legacy) => Dialect::LegacyRpc,
        _ => Dialect::Current,
    })
}

/// Sets `format` and `tenant` as far as they can be determined, even on an error.
pub fn parse_request(
    head: &Parts,
    body: &[u8],
    format: &mut JsonFormat,
    tenant: &mut Option<Text>,
) -> Result<Operation, ProtocolError> {
    if head.method != http::Method::POST {
        return Err(ProtocolError::method_not_allowed("POST"));
    }
    let text = json::get_body_text(head, body)?;
    // A valid request is parsed in one pass. An invalid one is parsed again, envelope first, to locate the
    // error.
    let (method, params) = match serde_json::from_str::<Object<RpcRequest<Object<Params>>>>(text) {
        Ok(Object(rpc)) => {
            *tenant = rpc.params.as_ref().and_then(|params| params.0.tenant.clone());
            (rpc.resolve_method(head, format)?, rpc.params.unwrap_or_default().0)
        }
        Err(_) => {
            let rpc = parse_envelope(text)?;
            let params = rpc.params.map_or("{}", RawValue::get);
            *tenant = serde_json::from_str::<TenantParams>(params).ok().and_then(|params| params.tenant);
            (rpc.resolve_method(head, format)?, json::decode_params(params)?)
        }
    };
    params.into_operation(method, format.dialect)
}

fn parse_envelope(text: &str) -> Result<RpcRequest<'_, &RawValue>, ProtocolError> {
    serde_json::from_str(text).map(|Object(rpc)| rpc).or_else(|_| {
        json::check_syntax(text)?;
        Err(create_invalid_request("The body must be one JSON-RPC request object; batches are not supported"))
    })
}

/// Returns the method name and the unparsed parameters.
pub fn split_request<'a>(text: &'a str, format: &mut JsonFormat) -> Result<(Text, &'a str), ProtocolError> {
    let rpc = parse_envelope(text)?;
    Ok((rpc.validate_envelope(format)?, rpc.params.map_or("{}", RawValue::get)))
}

impl<P> RpcRequest<'_, P> {
    /// Returns the method name, and stores the id in `format`.
    fn validate_envelope(&self, format: &mut JsonFormat) -> Result<Text, ProtocolError> {
        if let Some(id) = self.id.map(RawValue::get) {
            if !id.starts_with(|first| matches!(first, '"' | '-' | '0'..='9')) || id.len() > MAX_ID_BYTES {
                return Err(create_invalid_request(format!(
                    "id: must be a number, or a string of at most {MAX_ID_BYTES} bytes"
                )));
            }
            format.envelope = Envelope::JsonRpc(Text::new(id));
        }
        if parse_string(self.jsonrpc).as_deref() != Some("2.0") {
            return Err(create_invalid_request(r#"jsonrpc: must be "2.0""#));
        }
        parse_string(self.method).ok_or_else(|| create_invalid_request("method: must be a string"))
    }

    fn resolve_method(&self, head: &Parts, format: &mut JsonFormat) -> Result<Method, ProtocolError> {
        let name = self.validate_envelope(format)?;
        let requested = get_requested_version(head)?;
        let (method, version) = Method::parse(&name).ok_or_else(|| ProtocolError::unknown_method(&name))?;
        match (version, requested) {
            (Version::Current, Version::Legacy) => {
                format.dialect = Dialect::Current;
                Err(create_version_mismatch(&name, version))
            }
            (Version::Legacy, Version::Current) => Err(ProtocolError {
                kind: ErrorKind::METHOD_NOT_FOUND,
                ..create_version_mismatch(&name, version)
            }),
            _ => Ok(method),
        }
    }
}

fn parse_string(raw: Option<&RawValue>) -> Option<Text> {
    serde_json::from_str(raw?.get()).ok()
}

fn create_invalid_request(message: impl Into<String>) -> ProtocolError {
    ProtocolError::new(ErrorKind::INVALID_REQUEST, message)
}
