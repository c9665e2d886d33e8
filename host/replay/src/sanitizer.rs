//! Masks the secrets in a recording, and replaces machine-specific paths, ports and placeholders with aliases.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use a2a_host_domain::Json;
use a2a_host_domain::credentials::find_credential;
use a2a_host_domain::secrets::SecretMasker;
use serde_json::Value;

use crate::format::ResourceId;

const PLACEHOLDER_PREFIX: &str = "a2a-placeholder-";
const LOOPBACK_PREFIXES: [&str; 2] = ["127.0.0.1:", "localhost:"];
/// Lower ports are configured by hand, and may be a plugin's own defaults.
const FIRST_EPHEMERAL_PORT: u16 = 32768;
const FIRST_ALIAS_PORT: u16 = 1001;

pub struct Sanitizer {
    host_secrets: SecretMasker,
    /// The credentials that the plugin was observed to send.
    observed_secrets: SecretMasker,
    /// Pairs of original and alias, longest original first.
    aliases: Vec<(String, String)>,
    /// Used only to detect text that ends in a prefix of an original.
    originals: SecretMasker,
}

/// The port on which the child with this id listens in a recording.
pub fn get_child_port(id: ResourceId) -> u16 {
    2000 + (id % 20_000) as u16
}

/// Finds the secret in a header or variable whose name suggests one. A placeholder is not a secret.
pub fn find_field_credential<'a>(name: &str, value: &'a str) -> Option<&'a str> {
    // Only the last word counts: `AUTH_TYPE` and `remaining-tokens` have values that a replay needs.
    let word = name.rsplit(['-', '_']).next().filter(|word| !word.eq_ignore_ascii_case("tokens"))?;
    find_credential(word, value).filter(|secret| !secret.contains(PLACEHOLDER_PREFIX))
}

impl Sanitizer {
    pub fn new(host_secrets: SecretMasker) -> Self {
        let (observed_secrets, originals) = Default::default();
        Self { host_secrets, observed_secrets, aliases: Vec::new(), originals }
    }

    pub fn add_secret(&self, secret: &str) {
        self.observed_secrets.add(secret);
    }

    /// Returns false, and changes nothing, if `original` already has an alias.
    fn add_alias(&mut self, original: String, alias: String) -> bool {
        let is_new = self.aliases.iter().all(|(known, _)| *known != original);
        if is_new {
            self.originals.add(&original);
            self.aliases.push((original, alias));
            self.aliases.sort_by_key(|(original, _)| Reverse(original.len()));
        }
        is_new
    }

    /// Programs also write a path relative to the root, and flattened into a directory name.
    pub fn alias_path(&mut self, path: &Path, alias: &str) {
        let path = path.to_string_lossy();
        let Some(relative) = path.strip_prefix('/').filter(|relative| !relative.is_empty()) else { return };
        if relative.contains('/') {
            self.add_alias(relative.into(), alias.into());
            self.add_alias(
                relative.replace(|c: char| !c.is_ascii_alphanumeric(), "-"),
                alias.replace('/', "-"),
            );
        } else {
            self.add_alias(path.to_string(), format!("/{alias}"));
        }
    }

    pub fn alias_port(&mut self, port: u16, alias: u16) -> bool {
        LOOPBACK_PREFIXES.map(|host| self.add_alias(format!("{host}{port}"), format!("{host}{alias}")))[0]
    }

    /// Numbers the ephemeral ports and the placeholders that occur in `text`.
    pub fn alias_ports_and_placeholders(&mut self, text: &str) {
        let find_suffixes = |prefix: &'static str| {
            text.split(prefix).skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_hexdigit()).next())
        };
        let ports =
            LOOPBACK_PREFIXES.into_iter().flat_map(find_suffixes).filter_map(|port| port.parse().ok());
        let mut next_port = FIRST_ALIAS_PORT;
        for port in ports.filter(|port| *port >= FIRST_EPHEMERAL_PORT) {
            next_port += u16::from(self.alias_port(port, next_port));
        }
        let mut number = 1;
        for suffix in find_suffixes(PLACEHOLDER_PREFIX) {
            let alias = format!("{PLACEHOLDER_PREFIX}{number}");
            number += u32::from(self.add_alias(format!("{PLACEHOLDER_PREFIX}{suffix}"), alias));
        }
    }

    /// False if `bytes` ends inside a character, or in a prefix of a secret or an original.
    pub fn can_split_after(&self, bytes: &[u8]) -> bool {
        let has_no_partial_match = |masker: &SecretMasker| {
            let mut pending = Vec::new();
            masker.mask_chunk(&mut pending, bytes);
            pending.is_empty()
        };
        str::from_utf8(bytes).err().is_none_or(|error| error.error_len().is_some())
            && [&self.host_secrets, &self.observed_secrets, &self.originals]
                .into_iter()
                .all(has_no_partial_match)
    }

    /// A model streams a secret or a path as deltas, each in its own message. This moves such deltas into the
    /// first of their messages, where [`Sanitizer::sanitize_text`] finds them.
    pub fn join_deltas(&self, messages: Vec<&mut Json>) {
        let before: Vec<Value> = messages.iter().map(|json| json.decode().unwrap_or_default()).collect();
        let (mut after, mut fields) = (before.clone(), BTreeMap::new());
        after.iter_mut().for_each(|message| collect_strings(message, "", &mut fields));
        for deltas in fields.into_values() {
            let sanitized_separately: String = deltas.iter().map(|delta| self.sanitize_text(delta)).collect();
            if self.sanitize_text(&sanitized_separately) == sanitized_separately {
                continue;
            }
            let mut current: Option<&mut String> = None;
            for delta in deltas {
                match &mut current {
                    Some(text) if !self.can_split_after(text.as_bytes()) => {
                        text.push_str(&std::mem::take(delta))
                    }
                    _ => current = Some(delta),
                }
            }
        }
        for ((json, before), after) in messages.into_iter().zip(before).zip(after) {
            if let Some(Ok(joined)) = (before != after).then(|| Json::encode(&after)) {
                *json = joined;
            }
        }
    }

    pub fn mask_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.observed_secrets.mask_bytes(&self.host_secrets.mask_bytes(bytes)).into_owned()
    }

    pub fn sanitize_text(&self, text: &str) -> String {
        let masked = String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned();
        self.aliases.iter().fold(masked, |text, (original, alias)| {
            let mut segments = text.split(original.as_str());
            let mut replaced = String::from(segments.next().unwrap_or_default());
            for segment in segments {
                let is_partial_word = segment.starts_with(|c: char| c.is_ascii_alphanumeric());
                replaced.extend([if is_partial_word { original } else { alias }, segment]);
            }
            replaced
        })
    }
}

/// Groups the strings in `value` by their path, ignoring array indices.
fn collect_strings<'a>(value: &'a mut Value, path: &str, fields: &mut BTreeMap<String, Vec<&'a mut String>>) {
    match value {
        Value::String(text) => fields.entry(path.into()).or_default().push(text),
        Value::Array(items) => items.iter_mut().for_each(|item| collect_strings(item, path, fields)),
        Value::Object(entries) => {
            entries
                .iter_mut()
                .for_each(|(key, item)| collect_strings(item, &format!("{path}/{key}"), fields));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    const SECRET: &str = "sk-0123456789";
    const WORDS: [&str; 8] = [SECRET, "sk-01", "/srv/my_app/", "/srv/my", "127.0.0.1:40123 ", "é", "\"", " "];

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn sanitized_text_is_independent_of_delta_boundaries(
            words in prop::collection::vec(prop::sample::select(&WORDS[..]), 0..8),
            size in 1..20usize,
        ) {
            let mut sanitizer = Sanitizer::new(SecretMasker::default());
            sanitizer.add_secret(SECRET);
            sanitizer.alias_path(Path::new("/srv/my_app"), "workspace");
            sanitizer.alias_ports_and_placeholders("127.0.0.1:40123");
            let text = words.concat();
            let characters: Vec<_> = text.chars().collect();
            let build_message = |delta| Json::encode(&json!({"delta": String::from_iter(delta)})).unwrap();
            let mut messages: Vec<_> = characters.chunks(size).map(build_message).collect();

            sanitizer.join_deltas(messages.iter_mut().collect());
            let sanitize_delta = |message: &Json| {
                sanitizer.sanitize_text(message.decode::<Value>().unwrap()["delta"].as_str().unwrap())
            };
            prop_assert_eq!(messages.iter().map(sanitize_delta).collect::<String>(), sanitizer.sanitize_text(&text));
        }
    }

    #[test]
    fn only_whole_paths_ports_and_placeholders_are_aliased() {
        let mut sanitizer = Sanitizer::new(SecretMasker::default());
        sanitizer.alias_path(Path::new("/srv/my_app"), "workspace");
        sanitizer.alias_path(Path::new("/srv/my_app/in"), "inner");
        sanitizer.alias_path(Path::new("/"), "everything");
        sanitizer.alias_ports_and_placeholders(
            "127.0.0.1:8080 127.0.0.1:40123/v1 127.0.0.1:40123 localhost:50000 a2a-placeholder-f00d",
        );
        assert_eq!(
            sanitizer
                .sanitize_text("/srv/my_app/a /srv/my_app/in /srv/my_apps -srv-my-app a2a-placeholder-f00d"),
            "/workspace/a /inner /srv/my_apps -workspace a2a-placeholder-1"
        );
        assert_eq!(
            sanitizer.sanitize_text("127.0.0.1:8080 localhost:40123 127.0.0.1:50000"),
            "127.0.0.1:8080 localhost:1001 127.0.0.1:1002"
        );
    }

    #[test]
    fn credential_is_detected_by_name_unless_it_is_a_placeholder() {
        for (name, value, expected) in [
            ("Authorization", "Basic bWU6cHc=", Some("bWU6cHc=")),
            ("GH_TOKEN", "a b", Some("a b")),
            ("x-api-key", "a2a-placeholder-1", None),
            ("MAX_OUTPUT_TOKENS", "100", None),
        ] {
            assert_eq!(find_field_credential(name, value), expected);
        }
    }
}
