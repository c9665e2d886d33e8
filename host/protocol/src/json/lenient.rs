//! Field types that accept every ProtoJSON spelling, within size limits.

use std::fmt;
use std::marker::PhantomData;

use a2a_host_domain::Text;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use bytes::Bytes;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// A decoded entry takes far more memory than its encoding.
pub const MAX_LIST_LENGTH: usize = 10_000;

/// A struct that must be a JSON object. Serde would also accept an array.
#[derive(Default)]
pub struct Object<T>(pub T);

/// A number, boolean or enum value as text, because ProtoJSON allows each to be a string.
pub struct Scalar(pub Text);

/// Accepts the standard and URL-safe alphabets, with or without padding.
pub struct Base64(pub Bytes);

pub struct List<T>(pub Vec<T>);

struct TypeVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(TypeVisitor::<Self>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for TypeVisitor<Object<T>> {
    type Value = Object<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Object<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(Object)
    }
}

impl Scalar {
    pub fn new(value: impl ToString) -> Self {
        Self(value.to_string().into())
    }
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TypeVisitor::<Self>(PhantomData))
    }
}

impl Visitor<'_> for TypeVisitor<Scalar> {
    type Value = Scalar;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string, number or boolean")
    }

    fn visit_str<E>(self, text: &str) -> Result<Scalar, E> {
        Ok(Scalar(Text::new(text)))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Scalar, E> {
        Ok(Scalar::new(flag))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Scalar, E> {
        Ok(Scalar::new(number))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Scalar, E> {
        Ok(Scalar::new(number))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Scalar, E> {
        Ok(Scalar::new(number))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(TypeVisitor::<Self>(PhantomData))
    }
}

impl Visitor<'_> for TypeVisitor<Base64> {
    type Value = Base64;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("base64 text")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Base64, E> {
        let bytes = STANDARD_PAD_INDIFFERENT.decode(text).or_else(|_| {
            // The base64 command wraps its lines.
            let unwrapped = text.replace(['\r', '\n'], "");
            let is_url_safe = unwrapped.contains(['-', '_']);
            if is_url_safe { URL_SAFE_PAD_INDIFFERENT } else { STANDARD_PAD_INDIFFERENT }.decode(unwrapped)
        });
        bytes.map(|bytes| Base64(bytes.into())).map_err(|error| E::custom(format!("is not base64: {error}")))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(TypeVisitor::<Self>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for TypeVisitor<List<T>> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<List<T>, A::Error> {
        let mut list = Vec::new();
        while let Some(entry) = entries.next_element()? {
            if list.len() == MAX_LIST_LENGTH {
                return Err(A::Error::custom(format!("has more than {MAX_LIST_LENGTH} entries")));
            }
            list.push(entry);
        }
        Ok(List(list))
    }
}
