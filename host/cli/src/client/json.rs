//! Accessors for A2A JSON that treat a missing or mistyped field as empty.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub fn iter_array(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

pub fn get_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn join_text_parts(message: &Value) -> String {
    iter_array(&message["parts"]).filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n")
}

pub fn decode_raw_part(part: &Value) -> io::Result<Vec<u8>> {
    BASE64_STANDARD.decode(get_str(&part["raw"])).map_err(io::Error::other)
}
