//! The bytes that a card's signatures cover.
//!
//! Verifiers derive the payload from the card in different ways. A card may have several signatures, and one
//! valid signature is sufficient, so each distinct payload is signed.

use std::fmt::Write;

use a2a_host_domain::Error;
use serde_json::Value;

pub fn build_signing_payloads(current: &Value, legacy: Option<&Value>) -> Result<Vec<String>, Error> {
    let mut payloads = vec![
        // The official 1.0 SDKs.
        canonicalize(&remove_empty_values(current).unwrap_or_default())?,
        // The specification, which retains an empty value that is required or explicitly set.
        canonicalize(current)?,
    ];
    payloads.dedup();
    if let Some(legacy) = legacy {
        payloads.push(canonicalize_for_python_0_3(legacy)?);
    }
    Ok(payloads)
}

/// RFC 8785.
fn canonicalize(card: &Value) -> Result<String, Error> {
    serde_json_canonicalizer::to_string(card)
        .map_err(|error| Error::Internal(format!("The card has no canonical form: {error}")))
}

fn remove_empty_values(value: &Value) -> Option<Value> {
    let (retained, is_empty) = match value {
        Value::Array(items) => {
            let items: Vec<_> = items.iter().filter_map(remove_empty_values).collect();
            let is_empty = items.is_empty();
            (items.into(), is_empty)
        }
        Value::Object(members) => {
            let retained =
                members.iter().filter_map(|(key, value)| Some((key.clone(), remove_empty_values(value)?)));
            let members: serde_json::Map<_, _> = retained.collect();
            let is_empty = members.is_empty();
            (members.into(), is_empty)
        }
        other => (other.clone(), other.is_null() || other == ""),
    };
    (!is_empty).then_some(retained)
}

/// 0.3 defines no canonical form. Its one official verifier drops defaults too, and escapes non-ASCII.
fn canonicalize_for_python_0_3(legacy: &Value) -> Result<String, Error> {
    let mut card = legacy.clone();
    card["protocolVersion"] = Value::Null;
    card["preferredTransport"] = Value::Null;
    for scheme in card["securitySchemes"].as_object_mut().into_iter().flat_map(|schemes| schemes.values_mut())
    {
        scheme["type"] = Value::Null;
    }
    let mut ascii = String::new();
    for unit in canonicalize(&remove_empty_values(&card).unwrap_or_default())?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => _ = write!(ascii, "\\u{unit:04x}"),
        }
    }
    Ok(ascii)
}
