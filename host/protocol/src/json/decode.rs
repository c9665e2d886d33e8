use a2a_host_domain::Error;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};

use super::{A2A_JSON, JSON, Object};
use crate::error::{ErrorKind, ProtocolError, truncate_middle};

/// Returns the body as text. Content-Type must be JSON or absent.
pub fn get_body_text<'a>(head: &Parts, body: &'a [u8]) -> Result<&'a str, ProtocolError> {
    if let Some(content_type) = head.headers.get(CONTENT_TYPE) {
        let essence =
            content_type.as_bytes().split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
        if ![JSON, A2A_JSON].iter().any(|known| essence.eq_ignore_ascii_case(known.as_bytes())) {
            let content_type = truncate_middle(&String::from_utf8_lossy(essence));
            return Err(Error::ContentTypeNotSupported(format!(
                "Content-Type must be {JSON}, not {content_type}"
            ))
            .into());
        }
    }
    match str::from_utf8(body) {
        Ok(text) => Ok(text.trim_prefix('\u{feff}')),
        Err(_) if head.headers.contains_key(CONTENT_ENCODING) => {
            Err(ProtocolError::new(ErrorKind::COMPRESSED, "Compressed requests are not supported"))
        }
        Err(error) => Err(ProtocolError::new(ErrorKind::PARSE, format!("The body is not UTF-8: {error}"))),
    }
}

pub fn check_syntax(text: &str) -> Result<(), ProtocolError> {
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => Ok(()),
        Err(error) => {
            Err(ProtocolError::new(ErrorKind::PARSE, format!("The body is not valid JSON: {error}")))
        }
    }
}

pub fn decode_params<P: DeserializeOwned>(text: &str) -> Result<P, ProtocolError> {
    // Tracking the field path is slow, so it is done only after a failure.
    serde_json::from_str(text).map(|Object(params)| params).or_else(|_| {
        check_syntax(text)?;
        decode_with_field_path(&mut serde_json::Deserializer::from_str(text))
    })
}

pub fn decode_with_field_path<'de, P: Deserialize<'de>>(
    deserializer: impl Deserializer<'de>,
) -> Result<P, ProtocolError> {
    let mut track = serde_path_to_error::Track::new();
    match Object::deserialize(serde_path_to_error::Deserializer::new(deserializer, &mut track)) {
        Ok(Object(params)) => Ok(params),
        Err(error) => {
            let (path, error) = (track.path().to_string(), error.to_string());
            // The line and column are relative to the parameters, not to the body, so they are removed.
            let reason = error.rsplit_once(" at line ").map_or(error.as_str(), |(reason, _)| reason);
            Err(ProtocolError::invalid_param(
                if path == "." { "params".into() } else { truncate_middle(&path) },
                truncate_middle(reason),
            ))
        }
    }
}
