//! Masks known secrets in a turn's input and output.

use std::borrow::Cow;
use std::sync::LazyLock;

use a2a_host_domain::secrets::{MASK, SecretMasker};
use a2a_host_domain::{Content, Json, Message, Part, Text};
use bytes::Bytes;
use regex::{Captures, Regex};
use serde_json::Value;

#[expect(clippy::expect_used, reason = "the pattern is constant, and tested")]
static JSON_STRING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*""#).expect("a valid pattern"));

fn mask_text(secrets: &SecretMasker, text: &mut Text) {
    if let Cow::Owned(masked) = secrets.mask(text) {
        *text = masked.into();
    }
}

pub(crate) fn mask_json(secrets: &SecretMasker, json: &mut Json) {
    let mut masked = secrets.mask(json.as_str());
    // An escape such as `\/` hides a secret until the string is decoded.
    if !secrets.is_empty() && (masked.contains("\\u") || masked.contains("\\/")) {
        masked = JSON_STRING
            .replace_all(&masked, |string: &Captures| mask_string(secrets, &string[0]))
            .into_owned()
            .into();
    }
    if let Cow::Owned(masked) = masked
        && masked != json.as_str()
    {
        // Masking a secret outside a string leaves invalid JSON, so the whole value is replaced.
        if let Ok(valid) =
            Json::parse(masked).or_else(|_| Json::encode(&serde_json::json!({ "value": MASK })))
        {
            *json = valid;
        }
    }
}

/// Each string is decoded alone. As a whole, JSON with a huge number or half a surrogate pair would not
/// decode, and a repeated key would hide its first value.
fn mask_string(secrets: &SecretMasker, quoted: &str) -> String {
    match secrets.mask_bytes(&serde_json::from_str::<Bytes>(quoted).unwrap_or_default()) {
        Cow::Owned(masked) => Value::from(String::from_utf8_lossy_owned(masked)).to_string(),
        Cow::Borrowed(_) => quoted.into(),
    }
}

pub(crate) fn mask_part(secrets: &SecretMasker, part: &mut Part) {
    match &mut part.content {
        Content::Text(text) | Content::Url(text) => mask_text(secrets, text),
        Content::Data(json) => mask_json(secrets, json),
        Content::Raw(bytes) => {
            if let Cow::Owned(masked) = secrets.mask_bytes(bytes) {
                *bytes = masked.into();
            }
        }
    }
    part.filename.iter_mut().chain(&mut part.media_type).for_each(|text| mask_text(secrets, text));
    part.metadata.iter_mut().for_each(|json| mask_json(secrets, json));
}

pub(crate) fn mask_message(secrets: &SecretMasker, message: &mut Message) {
    message.parts.iter_mut().for_each(|part| mask_part(secrets, part));
    message.metadata.iter_mut().for_each(|json| mask_json(secrets, json));
}

/// A stream of text, masked across its chunks.
#[derive(Default)]
pub(crate) struct TextStream {
    /// The end of the text, if it could be the start of a secret.
    tail: Vec<u8>,
}

impl TextStream {
    pub fn push(&mut self, secrets: &SecretMasker, delta: &str) -> Text {
        String::from_utf8_lossy(&secrets.mask_chunk(&mut self.tail, delta.as_bytes())).into()
    }

    pub fn flush(&mut self, secrets: &SecretMasker) -> Option<Text> {
        let tail = std::mem::take(&mut self.tail);
        (!tail.is_empty()).then(|| String::from_utf8_lossy(&secrets.mask_bytes(&tail)).into())
    }
}

/// An artifact's parts, masked across their boundaries. A part may be a whole file, so parts are
/// buffered whole, and joined only if a secret spans them.
#[derive(Default)]
pub(super) struct PartStream {
    buffered: Vec<Part>,
    masked: Vec<u8>,
    tail: Vec<u8>,
}

fn get_bytes(part: &Part) -> Option<&[u8]> {
    match &part.content {
        Content::Text(text) => Some(text.as_bytes()),
        Content::Raw(bytes) => Some(bytes),
        Content::Url(_) | Content::Data(_) => None,
    }
}

impl PartStream {
    pub fn push(&mut self, secrets: &SecretMasker, part: Part, released: &mut Vec<Part>) {
        let Some(bytes) = get_bytes(&part) else {
            self.flush(secrets, released);
            return released.push(part);
        };
        self.masked.extend_from_slice(&secrets.mask_chunk(&mut self.tail, bytes));
        self.buffered.push(part);
        if self.tail.is_empty() {
            self.flush(secrets, released);
        }
    }

    pub fn flush(&mut self, secrets: &SecretMasker, released: &mut Vec<Part>) {
        let Self { buffered, mut masked, tail } = std::mem::take(self);
        masked.extend_from_slice(&secrets.mask_bytes(&tail));
        if buffered.iter().filter_map(get_bytes).flatten().eq(&masked) {
            return released.extend(buffered);
        }
        released.extend(buffered.into_iter().next().map(|first| {
            let content = match (&first.content, str::from_utf8(&masked)) {
                (Content::Text(_), Ok(text)) => Content::Text(text.into()),
                _ => Content::Raw(masked.into()),
            };
            Part { content, ..first }
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_secret_is_masked_beside_undecodable_values() {
        let secrets = SecretMasker::default();
        secrets.add("sk-01/23456");
        for (text, expected) in [
            (r#"["\"", "\u0073k-01/23456", 1e999]"#, r#"["\"", "<redacted>", 1e999]"#),
            (r#"["sk-01\/23456", "\ud83d"]"#, r#"["<redacted>", "\ud83d"]"#),
            (r#"["sk-01\/23456\ud83d"]"#, "[\"<redacted>\u{fffd}\u{fffd}\u{fffd}\"]"),
            (r#"{"a": "sk-01\/23456", "a": 1}"#, r#"{"a": "<redacted>", "a": 1}"#),
        ] {
            let mut json = Json::parse(text.into()).unwrap();
            mask_json(&secrets, &mut json);
            assert_eq!(json.as_str(), expected);
        }
    }
}
