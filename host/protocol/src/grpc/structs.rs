//! JSON text to and from encoded `google.protobuf.Struct` and `Value`, without a tree in between.

use a2a_host_domain::{Json, JsonError, JsonTokens, MAX_JSON_DEPTH, decode_json_string};
use serde::Serialize;

use super::wire::{Field, Malformed, Reader, Writer};

/// The largest magnitude up to which a double represents every integer.
const MAX_EXACT_INTEGER: f64 = (1u64 << 53) as f64;

// The fields of `Value`.
const NULL: u64 = 1;
const NUMBER: u64 = 2;
const STRING: u64 = 3;
const BOOL: u64 = 4;
const STRUCT: u64 = 5;
const LIST: u64 = 6;
/// The one field of `Struct` and of `ListValue`.
const ENTRY: u64 = 1;
// The fields of a `Struct`'s entry.
const KEY: u64 = 1;
const VALUE: u64 = 2;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Json(#[from] JsonError),
    #[error("holds a number that is not finite")]
    NotFinite,
}

pub fn struct_to_json(encoded: &[u8]) -> Result<Json, DecodeError> {
    decode(encoded, decode_struct)
}

pub fn value_to_json(encoded: &[u8]) -> Result<Json, DecodeError> {
    decode(encoded, decode_value)
}

type Decoded = Result<(), DecodeError>;

fn decode(
    encoded: &[u8],
    decode_root: fn(&[u8], usize, &mut Vec<u8>) -> Decoded,
) -> Result<Json, DecodeError> {
    let mut text = Vec::with_capacity(encoded.len() + encoded.len() / 8);
    decode_root(encoded, 0, &mut text)?;
    Ok(Json::parse(String::from_utf8(text).or(Err(Malformed))?)?)
}

fn write_scalar(value: impl Serialize, text: &mut Vec<u8>) -> Decoded {
    Ok(serde_json::to_writer(text, &value).map_err(JsonError::from)?)
}

fn decode_string(bytes: &[u8], text: &mut Vec<u8>) -> Decoded {
    write_scalar(str::from_utf8(bytes).or(Err(Malformed))?, text)
}

fn decode_value(encoded: &[u8], depth: usize, text: &mut Vec<u8>) -> Decoded {
    let (mut reader, mut kind) = (Reader(encoded), (NULL, Field::Integer(0)));
    while let Some(field) = reader.read_field()? {
        if (NULL..=LIST).contains(&field.0) {
            kind = field;
        }
    }
    match kind {
        (NULL, Field::Integer(_)) => write_scalar((), text),
        (BOOL, Field::Integer(flag)) => write_scalar(flag != 0, text),
        (NUMBER, Field::Double(number)) if !number.is_finite() => Err(DecodeError::NotFinite),
        // A plugin that expects a count must see 3, not 3.0.
        (NUMBER, Field::Double(number)) if number.fract() == 0.0 && number.abs() <= MAX_EXACT_INTEGER => {
            write_scalar(number as i64, text)
        }
        (NUMBER, Field::Double(number)) => write_scalar(number, text),
        (STRING, Field::Bytes(bytes)) => decode_string(bytes, text),
        (STRUCT, Field::Bytes(bytes)) => decode_struct(bytes, depth, text),
        (LIST, Field::Bytes(bytes)) => decode_entries(bytes, depth, *b"[]", decode_value, text),
        _ => Err(Malformed.into()),
    }
}

fn decode_struct(encoded: &[u8], depth: usize, text: &mut Vec<u8>) -> Decoded {
    decode_entries(encoded, depth, *b"{}", decode_member, text)
}

fn decode_member(encoded: &[u8], depth: usize, text: &mut Vec<u8>) -> Decoded {
    let (mut reader, mut key, mut value) = (Reader(encoded), &[][..], &[][..]);
    while let Some(field) = reader.read_field()? {
        match field {
            (KEY, Field::Bytes(bytes)) => key = bytes,
            (VALUE, Field::Bytes(bytes)) => value = bytes,
            (KEY | VALUE, _) => return Err(Malformed.into()),
            _ => {}
        }
    }
    decode_string(key, text)?;
    text.push(b':');
    decode_value(value, depth, text)
}

fn decode_entries(
    encoded: &[u8],
    depth: usize,
    [open, close]: [u8; 2],
    decode_entry: fn(&[u8], usize, &mut Vec<u8>) -> Decoded,
    text: &mut Vec<u8>,
) -> Decoded {
    if depth == MAX_JSON_DEPTH {
        return Err(JsonError::TooDeep.into());
    }
    text.push(open);
    let (mut reader, start) = (Reader(encoded), text.len());
    while let Some(field) = reader.read_field()? {
        match field {
            (ENTRY, Field::Bytes(entry)) => {
                if text.len() > start {
                    text.push(b',');
                }
                decode_entry(entry, depth + 1, text)?;
            }
            (ENTRY, _) => return Err(Malformed.into()),
            _ => {}
        }
    }
    text.push(close);
    Ok(())
}

impl Writer<'_> {
    /// JSON that protobuf cannot represent, such as 1e999 or a lone surrogate, is written as a string.
    pub fn write_json_value(&mut self, tag: u64, json: &Json) {
        let mut tokens = json.tokens();
        self.write_message(tag, |writer| match tokens.next() {
            Some(first) if json.find_unrepresentable().is_none() => writer.write_kind(first, &mut tokens),
            _ => writer.write_bytes(STRING, json.as_str().as_bytes()),
        });
    }

    /// Metadata that a `Struct` cannot represent is written as the member `value`.
    pub fn write_metadata(&mut self, tag: u64, metadata: &Option<Json>) {
        let Some(json) = metadata else { return };
        let mut tokens = json.tokens();
        self.write_message(tag, |writer| {
            if tokens.next() == Some("{") && json.find_unrepresentable().is_none() {
                return writer.write_members(&mut tokens);
            }
            writer.write_message(ENTRY, |writer| {
                writer.write_string(KEY, "value");
                writer.write_json_value(VALUE, json);
            });
        });
    }

    /// Writes the fields of the `Value` that begins with the token `first`.
    fn write_kind(&mut self, first: &str, tokens: &mut JsonTokens<'_>) {
        match first.as_bytes() {
            b"{" => self.write_message(STRUCT, |writer| writer.write_members(tokens)),
            b"[" => self.write_message(LIST, |writer| {
                while let Some(first) = read_entry_start(tokens) {
                    writer.write_message(ENTRY, |writer| writer.write_kind(first, tokens));
                }
            }),
            b"null" => self.write_integer(NULL, 0),
            b"false" => self.write_integer(BOOL, 0),
            b"true" => self.write_integer(BOOL, 1),
            [b'"', ..] => self.write_bytes(STRING, decode_json_string(first).unwrap_or_default().as_bytes()),
            _ => self.write_double(NUMBER, first.parse().unwrap_or_default()),
        }
    }

    fn write_members(&mut self, tokens: &mut JsonTokens<'_>) {
        while let Some(key) = read_entry_start(tokens)
            && let Some(first) = tokens.nth(1)
        {
            self.write_message(ENTRY, |writer| {
                writer.write_string(KEY, &decode_json_string(key).unwrap_or_default());
                writer.write_message(VALUE, |writer| writer.write_kind(first, tokens));
            });
        }
    }
}

/// The first token of the next element or member. None at the end of the array or object.
fn read_entry_start<'a>(tokens: &mut JsonTokens<'a>) -> Option<&'a str> {
    let token = tokens.next()?;
    match token.as_bytes() {
        b"]" | b"}" => None,
        b"," => tokens.next(),
        _ => Some(token),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use prost::Message;
    use prost_types::{ListValue, Struct, value::Kind};
    use serde_json::Value;

    use super::*;

    fn generate_json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<Option<bool>>().prop_map(Value::from),
            any::<i32>().prop_map(Value::from),
            any::<i32>().prop_map(|number| Value::from(f64::from(number) + 0.25)),
            r#"[a\x00"\\é😀,\]]{0,200}"#.prop_map(Value::from),
        ];
        leaf.prop_recursive(4, 48, 6, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
                prop::collection::vec((r#"[a"}:é]{0,3}"#, inner), 0..6).prop_map(Value::from_iter),
            ]
        })
    }

    fn build_tree(value: &Value) -> prost_types::Value {
        prost_types::Value::from(match value {
            Value::Null => Kind::NullValue(0),
            Value::Bool(flag) => Kind::BoolValue(*flag),
            Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap()),
            Value::String(text) => Kind::StringValue(text.clone()),
            Value::Array(values) => {
                Kind::ListValue(ListValue { values: values.iter().map(build_tree).collect() })
            }
            Value::Object(members) => Kind::StructValue(Struct {
                fields: members.iter().map(|(key, value)| (key.clone(), build_tree(value))).collect(),
            }),
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn conversion_agrees_with_prost(value in generate_json(), (index, byte) in any::<(prop::sample::Index, u8)>()) {
            let (tree, mut written) = (build_tree(&value), Vec::new());
            Writer(&mut written).write_json_value(ENTRY, &Json::parse(format!("{value:#}")).unwrap());
            prop_assert_eq!(&ListValue::decode(&*written).unwrap().values, std::slice::from_ref(&tree));
            let mut encoded = tree.encode_to_vec();
            prop_assert_eq!(value_to_json(&encoded).unwrap().decode::<Value>().unwrap(), value);
            *index.get_mut(&mut encoded) = byte;
            if let Ok(json) = value_to_json(&encoded) {
                prop_assert_eq!(json.find_unrepresentable(), None);
            }
        }
    }
}
