//! Reports where two events differ.

use std::collections::BTreeSet;

use a2a_host_domain::secrets::MASK;
use serde::Serialize;
use serde_json::Value;

/// Matches any text when it occurs in an expected string. [`MASK`] does too.
const WILDCARD: char = '…';
const MAX_EXCERPT_CHARS: usize = 300;
/// How many characters of a common prefix are shown before the first difference.
const CONTEXT_CHARS: usize = 30;
const MAX_DIFFERENCES: usize = 5;

/// `offset` counts characters.
pub fn format_excerpt(text: &str, offset: usize) -> String {
    let mut rest = text.chars().skip(offset);
    let excerpt: String = rest.by_ref().take(MAX_EXCERPT_CHARS).collect();
    format!("{}{excerpt}{}", if offset > 0 { "…" } else { "" }, rest.next().map_or("", |_| "…"))
}

/// Ignores whitespace, key order, and the text that a [`WILDCARD`] matches.
pub fn find_differences<T: Serialize>(expected: &T, actual: &T) -> Vec<String> {
    let mut differences = Vec::new();
    // A number may be valid JSON and too large for a `Value`.
    let to_value = |item: &T| {
        serde_json::to_value(item).unwrap_or_else(|_| serde_json::to_string(item).unwrap_or_default().into())
    };
    compare_values("", Some(&to_value(expected)), Some(&to_value(actual)), &mut differences);
    differences
}

fn matches_pattern(pattern: &str, actual: &str) -> bool {
    let pattern = pattern.replace(MASK, &WILDCARD.to_string());
    let mut literals = pattern.split(WILDCARD);
    let (Some(first), Some(last)) = (literals.next(), literals.next_back()) else { return false };
    let middle = actual.strip_circumfix(first, last);
    middle.and_then(|text| literals.try_fold(text, |text, next| Some(text.split_once(next)?.1))).is_some()
}

fn compare_values(
    pointer: &str,
    expected: Option<&Value>,
    actual: Option<&Value>,
    differences: &mut Vec<String>,
) {
    match (expected, actual) {
        _ if expected == actual || differences.len() == MAX_DIFFERENCES => {}
        (Some(Value::String(expected)), Some(Value::String(actual))) if matches_pattern(expected, actual) => {
        }
        (Some(Value::Object(expected)), Some(Value::Object(actual)))
            if !pointer.is_empty() || expected.keys().eq(actual.keys()) =>
        {
            for key in expected.keys().chain(actual.keys()).collect::<BTreeSet<_>>() {
                compare_values(&format!("{pointer}/{key}"), expected.get(key), actual.get(key), differences);
            }
        }
        (Some(Value::Array(expected)), Some(Value::Array(actual))) => {
            for index in 0..expected.len().max(actual.len()) {
                compare_values(
                    &format!("{pointer}/{index}"),
                    expected.get(index),
                    actual.get(index),
                    differences,
                );
            }
        }
        _ if pointer.is_empty() => differences.push("it is another kind of event".into()),
        _ => {
            let texts = [expected, actual].map(|value| value.map_or("nothing".into(), Value::to_string));
            let prefix_length = texts[0].chars().zip(texts[1].chars()).take_while(|(a, b)| a == b).count();
            let [expected, actual] =
                texts.map(|text| format_excerpt(&text, prefix_length.saturating_sub(CONTEXT_CHARS)));
            differences.push(format!("at {pointer}: expected {expected}, got {actual}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ellipsis_and_mask_match_any_text() {
        for (expected, actual, is_match) in [
            ("at …", "at noon", true),
            ("a…b…c", "a1b2c", true),
            ("--key=<redacted>", "--key=k", true),
            ("ab…bc", "abc", false),
            ("a…b…c", "a1c", false),
            ("at", "at noon", false),
            ("at noon", "at …", false),
        ] {
            assert_eq!(
                find_differences(&json!([expected]), &json!([actual])).is_empty(),
                is_match,
                "{expected}"
            );
        }
    }
}
