use std::io;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

/// The maximum nesting depth of a value from a caller or a plugin.
pub const MAX_JSON_DEPTH: usize = 64;

/// A JSON value stored as text, so that numbers and key order are preserved. The text is a single line,
/// nested at most [`MAX_JSON_DEPTH`] levels deep.
#[derive(Clone, Debug, Serialize)]
pub struct Json(
    // `Arc<RawValue>` would copy the text once more.
    Arc<Box<RawValue>>,
);

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("JSON is nested more than {MAX_JSON_DEPTH} levels deep")]
    TooDeep,
}

impl Json {
    pub fn parse(text: String) -> Result<Self, JsonError> {
        Self::from_raw(RawValue::from_string(text)?)
    }

    pub fn encode(value: &impl Serialize) -> Result<Self, JsonError> {
        Self::from_raw(serde_json::value::to_raw_value(value)?)
    }

    fn from_raw(mut raw: Box<RawValue>) -> Result<Self, JsonError> {
        if measure_json_depth(raw.get().as_bytes()) > MAX_JSON_DEPTH {
            return Err(JsonError::TooDeep);
        }
        // Valid JSON has raw line breaks only between tokens. They would split an SSE frame.
        if memchr::memchr2(b'\n', b'\r', raw.get().as_bytes()).is_some() {
            raw = RawValue::from_string(raw.get().replace(['\n', '\r'], ""))?;
        }
        Ok(Self(Arc::new(raw)))
    }

    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    pub(crate) fn size_of(json: &Option<Self>) -> usize {
        json.as_ref().map_or(0, |json| json.as_str().len())
    }

    pub fn is_object(&self) -> bool {
        self.as_str().starts_with('{')
    }

    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.as_str())
    }
}

/// Equality ignores whitespace and key order.
impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
            || matches!((self.decode::<Value>(), other.decode::<Value>()), (Ok(a), Ok(b)) if a == b)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_raw(Deserialize::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl BorshSerialize for Json {
    fn serialize<W: io::Write>(&self, writer: &mut W) -> io::Result<()> {
        BorshSerialize::serialize(self.as_str(), writer)
    }
}

impl BorshDeserialize for Json {
    fn deserialize_reader<R: io::Read>(reader: &mut R) -> io::Result<Self> {
        Self::parse(String::deserialize_reader(reader)?).map_err(io::Error::other)
    }
}

/// Returns the maximum nesting depth of the arrays and objects in `text`.
pub fn measure_json_depth(text: &[u8]) -> usize {
    let (mut depth, mut max_depth) = (0usize, 0);
    let mut rest = text;
    while let Some((byte, tail)) = rest.split_first() {
        rest = tail;
        match byte {
            b'[' | b'{' => {
                depth += 1;
                max_depth = max_depth.max(depth);
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => rest = skip_string(rest),
            _ => {}
        }
    }
    max_depth
}

/// `rest` starts after the opening quote of a string. Returns the bytes after the closing quote.
pub(crate) fn skip_string(mut rest: &[u8]) -> &[u8] {
    while let Some(offset) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[offset] == b'"' {
            return &rest[offset + 1..];
        }
        rest = rest.get(offset + 2..).unwrap_or_default();
    }
    &[]
}
