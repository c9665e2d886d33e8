//! Masking of known secret values, in complete texts and in streams.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use aho_corasick::AhoCorasick;
use arc_swap::ArcSwap;
use memchr::memmem::Finder;

use crate::credentials::is_ordinary_text;

pub const MASK: &str = "<redacted>";

/// Shorter values occur in unrelated text by chance.
const MIN_SECRET_BYTES: usize = 8;

/// The length of the secret prefix that determines whether the tail of a stream is buffered. If the whole secret
/// were compared, a caller could learn it byte by byte from the chunk boundaries.
const MATCHED_PREFIX_BYTES: usize = 2;

/// Smaller sets are searched one pattern at a time, which is vectorized and needs no automaton. The egress
/// client creates such a set for each request.
const MIN_AUTOMATON_PATTERNS: usize = 8;

/// A set of secrets to mask. Clones share the set, which only grows.
#[derive(Clone, Default)]
pub struct SecretMasker(Arc<ArcSwap<PatternSet>>);

#[derive(Default)]
struct PatternSet {
    patterns: Vec<Pattern>,
    /// Built by the first search, so that adding many secrets builds it once.
    automaton: OnceLock<Option<AhoCorasick>>,
}

/// A literal, followed by `hex_digit_count` hexadecimal digits.
#[derive(Clone)]
struct Pattern {
    literal: Finder<'static>,
    hex_digit_count: usize,
}

/// False for a value that also occurs in ordinary text, such as the dummy key of a local server.
pub fn is_maskable(value: &str) -> bool {
    value.len() >= MIN_SECRET_BYTES && !is_ordinary_text(value)
}

impl SecretMasker {
    /// Ignores a `secret` that is not [maskable](is_maskable).
    pub fn add(&self, secret: &str) {
        if !is_maskable(secret) {
            return;
        }
        let quoted = serde_json::Value::from(secret).to_string();
        for form in [secret, &quoted[1..quoted.len() - 1]] {
            self.add_pattern(form, 0);
        }
    }

    /// Masks every `prefix` that is followed by `hex_digit_count` hexadecimal digits, for keys of which
    /// only the format is known. `prefix` has at least two bytes.
    pub fn add_pattern(&self, prefix: &str, hex_digit_count: usize) {
        let pattern = Pattern { literal: Finder::new(prefix).into_owned(), hex_digit_count };
        let is_duplicate = |other: &Pattern| {
            other.literal.needle() == prefix.as_bytes() && other.hex_digit_count == hex_digit_count
        };
        self.0.rcu(|set| {
            if set.patterns.iter().any(is_duplicate) {
                return set.clone();
            }
            let patterns = set.patterns.iter().chain([&pattern]).cloned().collect();
            Arc::new(PatternSet { patterns, automaton: OnceLock::new() })
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.load().patterns.is_empty()
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.mask_bytes(text.as_bytes()) {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(masked) => Cow::Owned(String::from_utf8_lossy_owned(masked)),
        }
    }

    pub fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        replace_ranges(bytes, &self.0.load().find_matches(bytes))
    }

    /// Masks the next chunk of a stream. `pending` buffers a tail that may be the start of a secret, and must be
    /// passed to [`Self::mask_bytes`] when the stream ends. UTF-8 is split only at character boundaries.
    pub fn mask_chunk<'a>(&self, pending: &mut Vec<u8>, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        let set = self.0.load();
        if pending.is_empty() {
            return set.mask_and_buffer_tail(pending, chunk);
        }
        let joined = [&std::mem::take(pending), chunk].concat();
        Cow::Owned(set.mask_and_buffer_tail(pending, &joined).into_owned())
    }
}

impl PatternSet {
    fn mask_and_buffer_tail<'a>(&self, pending: &mut Vec<u8>, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut ranges = self.find_matches(bytes);
        let partial_starts = self.patterns.iter().filter_map(|pattern| pattern.find_partial_match(bytes));
        let mut tail_start = partial_starts.min().unwrap_or(bytes.len());
        while let Some(range) = ranges.pop_if(|range| range.end > tail_start) {
            tail_start = tail_start.min(range.start);
        }
        pending.extend_from_slice(&bytes[tail_start..]);
        replace_ranges(&bytes[..tail_start], &ranges)
    }

    /// Returns the byte ranges of all secrets in ascending order, with overlapping ranges merged.
    fn find_matches(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        if let Some(automaton) = self.automaton.get_or_init(|| self.build_automaton()) {
            for literal in automaton.find_overlapping_iter(bytes) {
                ranges
                    .extend(self.patterns[literal.pattern().as_usize()].match_suffix(bytes, literal.start()));
            }
        } else {
            for pattern in &self.patterns {
                let mut start = 0;
                while let Some(offset) = pattern.literal.find(&bytes[start..]) {
                    ranges.extend(pattern.match_suffix(bytes, start + offset));
                    start += offset + 1;
                }
            }
        }
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, previous| {
            let overlaps = next.start < previous.end;
            if overlaps {
                previous.end = previous.end.max(next.end);
            }
            overlaps
        });
        ranges
    }

    fn build_automaton(&self) -> Option<AhoCorasick> {
        let literals = self.patterns.iter().map(|pattern| pattern.literal.needle());
        (literals.len() >= MIN_AUTOMATON_PATTERNS).then(|| AhoCorasick::new(literals).ok())?
    }
}

impl Pattern {
    fn match_length(&self) -> usize {
        self.literal.needle().len() + self.hex_digit_count
    }

    /// Returns the range of the whole match if the required digits follow the literal at `start`.
    fn match_suffix(&self, bytes: &[u8], start: usize) -> Option<Range<usize>> {
        let end = start + self.match_length();
        bytes.get(end - self.hex_digit_count..end)?.iter().all(u8::is_ascii_hexdigit).then_some(start..end)
    }

    /// Returns the lowest offset at which a match may start and continue past the end of `bytes`.
    fn find_partial_match(&self, bytes: &[u8]) -> Option<usize> {
        let literal = self.literal.needle();
        let mut start = bytes.len().saturating_sub(self.match_length() - 1);
        let is_separator = |byte: &u8| byte.is_ascii_whitespace() && !literal.contains(byte);
        if let Some(offset) = bytes[start..].iter().rposition(is_separator) {
            start += offset + 1;
        }
        let prefix = &literal[..MATCHED_PREFIX_BYTES];
        (start..bytes.len()).find(|&offset| bytes[offset..].iter().zip(prefix).all(|(a, b)| a == b))
    }
}

fn replace_ranges<'a>(bytes: &'a [u8], ranges: &[Range<usize>]) -> Cow<'a, [u8]> {
    if ranges.is_empty() {
        return Cow::Borrowed(bytes);
    }
    let mut masked = Vec::with_capacity(bytes.len());
    let mut offset = 0;
    for range in ranges {
        masked.extend_from_slice(&bytes[offset..range.start]);
        masked.extend_from_slice(MASK.as_bytes());
        offset = range.end;
    }
    masked.extend_from_slice(&bytes[offset..]);
    Cow::Owned(masked)
}
