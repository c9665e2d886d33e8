//! Parses JSON from a provider or a child process.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result};

/// Parses external JSON. A syntax error has the kind `Unavailable`, because the sender caused it. An unpaired
/// surrogate, which JavaScript writes when it truncates a string, is read as U+FFFD.
pub fn parse_foreign<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .or_else(|_| serde_json::from_slice(&replace_unpaired_surrogates(json)))
        .map_err(|error| Error::unavailable(format!("the backend sent unexpected JSON: {error}")))
}

fn replace_unpaired_surrogates(json: &[u8]) -> Vec<u8> {
    let parse_code_unit = |offset: usize| {
        let digits = json.get(offset..offset + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut repaired, mut offset) = (json.to_vec(), 0);
    while let Some(byte) = json.get(offset) {
        offset += match parse_code_unit(offset) {
            Some(0xd800..=0xdbff) if matches!(parse_code_unit(offset + 6), Some(0xdc00..=0xdfff)) => 12,
            Some(0xd800..=0xdfff) => {
                repaired[offset..offset + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ if *byte == b'\\' => 2,
            _ => 1,
        };
    }
    repaired
}

/// Removes an object's null fields, for a program that distinguishes null from absent.
pub fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Accessors with defaults, for vendor messages whose fields differ between versions.
pub trait Lenient {
    /// Returns the string, or "" for any other type.
    fn text(&self) -> &str;
    /// Returns the non-negative integer, or 0 for any other value.
    fn count(&self) -> u64;
    /// Returns the elements, or an empty slice for any other type.
    fn items(&self) -> &[Value];
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unpaired_surrogates_are_replaced() {
        let json = br#""\ud83d\ude00 \\ud83d \ude00 \ud83d""#;
        assert_eq!(parse_foreign::<String>(json).unwrap(), "😀 \\ud83d \u{fffd} \u{fffd}");
        assert!(parse_foreign::<Value>(b"{\"a\\").unwrap_err().message.contains("unexpected JSON"));
    }
}
