//! Deserializes a JSON tree into typed settings. Errors contain the full key and never a value.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, Deserializer, Expected, IntoDeserializer, Unexpected, Visitor};
use serde_json::Value;

use crate::error::KeyError;
use crate::expand::UntypedKeys;
use crate::key_path::join_key;
use crate::settings::Settings;
use crate::suggestion::find_closest_match;

pub(crate) fn decode_settings(tree: &Value, untyped_keys: &UntypedKeys) -> Result<Settings, KeyError> {
    Settings::deserialize(ValueDeserializer { value: tree, key: String::new(), untyped_keys })
        .map_err(|error| error.key_error)
}

#[derive(Debug)]
struct DecodeError {
    key_error: KeyError,
    has_full_key: bool,
}

impl DecodeError {
    fn new(name: &str, reason: impl Into<String>) -> Self {
        Self { key_error: KeyError::new(name, reason), has_full_key: false }
    }

    fn with_parent_key(mut self, key: &str) -> Self {
        if !std::mem::replace(&mut self.has_full_key, true) {
            self.key_error.key =
                if self.key_error.key.is_empty() { key.into() } else { join_key(key, &self.key_error.key) };
        }
        self
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key_error.reason)
    }
}

impl std::error::Error for DecodeError {}

impl de::Error for DecodeError {
    fn custom<T: fmt::Display>(reason: T) -> Self {
        Self::new("", reason.to_string())
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Unsigned(_) | Unexpected::Signed(_) => "a number",
            Unexpected::Float(_) => "a number with a point or exponent",
            Unexpected::Str(_) | Unexpected::UnitVariant => "a string",
            Unexpected::Unit => "null",
            Unexpected::Seq => "a list",
            _ => "an object",
        };
        Self::custom(format!("expected {}, found {found}", describe_expected(expected)))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format!("out of range: expected {}", describe_expected(expected)))
    }

    fn unknown_variant(input: &str, choices: &'static [&'static str]) -> Self {
        let hint = find_closest_match(input, choices.iter().copied())
            .map(|suggestion| format!("; did you mean `{suggestion}`?"));
        Self::custom(format!("expected one of {}{}", choices.join(", "), hint.unwrap_or_default()))
    }

    fn unknown_field(input: &str, choices: &'static [&'static str]) -> Self {
        let suggestion = find_closest_match(input, choices.iter().copied());
        let reason = match suggestion.map(String::from).or_else(|| find_misplaced_key(input)) {
            Some(suggestion) => format!("unknown key; did you mean `{suggestion}`?"),
            None => format!("unknown key; the keys here are {}", choices.join(", ")),
        };
        Self::new(input, reason)
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(name, "this key is required")
    }
}

/// The full key of a setting that is spelled correctly but is in the wrong block, if only one block has that name.
fn find_misplaced_key(name: &str) -> Option<String> {
    let defaults = serde_json::to_value(Settings::default()).ok()?;
    let mut blocks = defaults.as_object()?.iter().filter(|(_, block)| block.get(name).is_some());
    blocks.next().filter(|_| blocks.next().is_none()).map(|(block, _)| join_key(block, name))
}

fn describe_expected(expected: &dyn Expected) -> String {
    match expected.to_string().as_str() {
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "path string" => "a path",
        "a map" => "an object",
        other if other.starts_with("struct ") => "an object",
        other if other.starts_with("enum ") => "a string",
        other => other,
    }
    .into()
}

struct ValueDeserializer<'a> {
    value: &'a Value,
    key: String,
    untyped_keys: &'a UntypedKeys,
}

impl<'a> ValueDeserializer<'a> {
    fn deserialize_entries(
        &self,
        entries: &'a serde_json::Map<String, Value>,
    ) -> MapDeserializer<'a, impl Iterator<Item = (&'a str, ValueDeserializer<'a>)>, DecodeError> {
        MapDeserializer::new(entries.iter().map(|(name, value)| {
            (
                name.as_str(),
                ValueDeserializer { value, key: join_key(&self.key, name), untyped_keys: self.untyped_keys },
            )
        }))
    }

    fn attach_key<T>(&self, result: Result<T, DecodeError>) -> Result<T, DecodeError> {
        result.map_err(|error| error.with_parent_key(&self.key))
    }

    /// Deserializes a number or a boolean, which may be a string if the key is in `untyped_keys`.
    fn deserialize_scalar<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        let text = self.value.as_str().filter(|_| self.untyped_keys.contains(&self.key));
        match text.and_then(|text| text.parse().ok()) {
            Some(Value::Bool(flag)) => self.attach_key(visitor.visit_bool(flag)),
            Some(Value::Number(number)) => self.attach_key(visit_number(&number, visitor)),
            _ => self.deserialize_any(visitor),
        }
    }
}

fn visit_number<'a, V: Visitor<'a>>(
    number: &serde_json::Number,
    visitor: V,
) -> Result<V::Value, DecodeError> {
    match (number.as_u64(), number.as_i64()) {
        (Some(number), _) => visitor.visit_u64(number),
        (_, Some(number)) => visitor.visit_i64(number),
        _ => visitor.visit_f64(number.as_f64().unwrap_or(f64::NAN)),
    }
}

impl<'a> IntoDeserializer<'a, DecodeError> for ValueDeserializer<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! forward_to_deserialize_scalar {
    ($($method:ident)*) => {
        $(fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, DecodeError> { self.deserialize_scalar(visitor) })*
    };
}

impl<'a> Deserializer<'a> for ValueDeserializer<'a> {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        self.attach_key(match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => visit_number(number, visitor),
            Value::String(text) => visitor.visit_str(text),
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().enumerate().map(|(index, value)| {
                    ValueDeserializer {
                        value,
                        key: format!("{}[{index}]", self.key),
                        untyped_keys: self.untyped_keys,
                    }
                })))
            }
            Value::Object(entries) => visitor.visit_map(self.deserialize_entries(entries)),
        })
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        // serde would fill the fields from a list, by position.
        if self.value.is_array() {
            return self.attach_key(Err(de::Error::invalid_type(Unexpected::Seq, &visitor)));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        self.attach_key(match self.value {
            Value::String(text) => visitor.visit_enum(text.as_str().into_deserializer()),
            Value::Object(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(self.deserialize_entries(entries)))
            }
            _ => Err(de::Error::unknown_variant("", variants)),
        })
    }

    forward_to_deserialize_scalar!(deserialize_bool deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_f64);

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i8 i16 i32 i64 f32 char str string bytes byte_buf unit unit_struct newtype_struct seq tuple
        tuple_struct map identifier ignored_any
    }
}
