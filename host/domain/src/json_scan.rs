//! Reads a [`Json`] value in place. A `serde_json::Value` can take 80 times the size of its text, so JSON
//! from callers and plugins is inspected and merged with these functions instead.

use std::borrow::Cow;
use std::collections::HashSet;
use std::iter::from_fn;

use crate::json::skip_string;
use crate::{Json, JsonError};

/// A number without an exponent needs at least this many digits to overflow a double.
const MIN_OVERFLOW_DIGITS: usize = 309;

/// The tokens of valid JSON: each of `{}[],:`, and each string (with its quotes), number and literal.
pub struct JsonTokens<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Iterator for JsonTokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let bytes = self.text.as_bytes();
        while self.offset < bytes.len() && bytes[self.offset] <= b' ' {
            self.offset += 1;
        }
        let start = self.offset;
        if start == bytes.len() {
            return None;
        }
        self.offset += 1;
        match bytes[start] {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => {}
            b'"' => self.offset = bytes.len() - skip_string(&bytes[start + 1..]).len(),
            _ => {
                while self.offset < bytes.len() && !matches!(bytes[self.offset], b',' | b'}' | b']' | ..=b' ')
                {
                    self.offset += 1;
                }
            }
        }
        Some(&self.text[start..self.offset])
    }
}

impl<'a> JsonTokens<'a> {
    /// The text of the next whole value.
    fn read_value(&mut self) -> Option<&'a str> {
        let mut token = self.next()?;
        let (start, mut depth) = (self.offset - token.len(), 0usize);
        loop {
            match token.as_bytes() {
                [b'{' | b'['] => depth += 1,
                [b'}' | b']'] => depth = depth.checked_sub(1)?,
                _ => {}
            }
            if depth == 0 {
                return Some(&self.text[start..self.offset]);
            }
            token = self.next()?;
        }
    }
}

/// The content of a string token. None for any other token, and for a string with an unpaired surrogate.
pub fn decode_json_string(token: &str) -> Option<Cow<'_, str>> {
    match token.strip_circumfix('"', '"')? {
        content if content.contains('\\') => serde_json::from_str(token).ok().map(Cow::Owned),
        content => Some(Cow::Borrowed(content)),
    }
}

impl Json {
    pub fn tokens(&self) -> JsonTokens<'_> {
        JsonTokens { text: self.as_str(), offset: 0 }
    }

    /// The key token and the value's text of each member. Empty unless this is an object.
    fn members(&self) -> impl Iterator<Item = (&str, &str)> {
        let (mut tokens, is_object) = (self.tokens(), self.is_object());
        from_fn(move || {
            tokens.next().filter(|separator| is_object && *separator != "}")?;
            let key = tokens.next().filter(|key| *key != "}")?;
            tokens.next();
            Some((key, tokens.read_value()?))
        })
    }

    /// The JSON text of the last member with this name.
    pub fn get_member(&self, name: &str) -> Option<&str> {
        if !self.as_str().contains(name) && !self.as_str().contains('\\') {
            return None;
        }
        let named = self.members().filter(|(key, _)| decode_json_string(key).is_some_and(|key| key == name));
        named.last().map(|(_, value)| value)
    }

    /// This object without the members of this name.
    pub fn without_member(&self, name: &str) -> Result<Self, JsonError> {
        let retained =
            self.members().filter(|(key, _)| decode_json_string(key).is_none_or(|key| key != name));
        Self::parse(encode_object(retained))
    }

    /// This object with the members of `overrides` added, each replacing any member of the same name.
    pub fn merge(&self, overrides: &Self) -> Result<Self, JsonError> {
        let names: HashSet<_> = overrides.members().filter_map(|(key, _)| decode_json_string(key)).collect();
        let retained =
            self.members().filter(|(key, _)| decode_json_string(key).is_none_or(|key| !names.contains(&key)));
        Self::parse(encode_object(retained.chain(overrides.members())))
    }

    /// The text of this object with the member `name` set to `value`. It may be deeper than a [`Json`] can be.
    pub fn encode_with_member(&self, name: &str, value: &Self) -> String {
        let key = serde_json::Value::from(name).to_string();
        encode_object(self.members().filter(|member| member.0 != key).chain([(&*key, value.as_str())]))
    }

    /// Describes the first value that JSON's grammar allows but Unicode strings or doubles cannot represent.
    pub fn find_unrepresentable(&self) -> Option<&'static str> {
        self.tokens().find_map(|token| match token.as_bytes() {
            [b'"', _, _, _, _, _, _, _, ..] if decode_json_string(token).is_none() => {
                Some("a string with an unpaired UTF-16 surrogate")
            }
            [b'-' | b'0'..=b'9', _, _, _, _, ..] if overflows_double(token) => {
                Some("a number outside the range of a double")
            }
            _ => None,
        })
    }
}

fn overflows_double(number: &str) -> bool {
    (number.len() >= MIN_OVERFLOW_DIGITS || number.contains(['e', 'E']))
        && !number.parse().is_ok_and(f64::is_finite)
}

fn encode_object<'a>(members: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut text = String::from("{");
    for (key, value) in members {
        text.reserve(key.len() + value.len() + ",:}".len());
        text.extend([if text.len() > 1 { "," } else { "" }, key, ":", value]);
    }
    text + "}"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Json {
        Json::parse(text.into()).unwrap()
    }

    #[test]
    fn last_top_level_member_is_found() {
        let json = parse(r#"{ "a" : 1, "b": {"a": [2, "}"], "c": 3}, "\ud83d": 1e999, "\u0061": [ ] }"#);
        assert_eq!(json.get_member("a"), Some("[ ]"));
        assert_eq!(json.get_member("b"), Some(r#"{"a": [2, "}"], "c": 3}"#));
        assert_eq!(json.get_member("c"), None);
        assert_eq!(parse(r#"["a", 1]"#).get_member("a"), None);
    }

    #[test]
    fn merge_retains_values_that_a_tree_cannot_hold() {
        let json = parse(r#"{"a": 1e999, "b": "\ud83d", "code": 1}"#);
        let merged = json.merge(&parse(r#"{"code": 2}"#)).unwrap();
        assert_eq!(merged.as_str(), r#"{"a":1e999,"b":"\ud83d","code":2}"#);
        assert_eq!(merged.without_member("a").unwrap().as_str(), r#"{"b":"\ud83d","code":2}"#);
        assert_eq!(parse("{ }").merge(&parse("{}")).unwrap().as_str(), "{}");
    }
}
