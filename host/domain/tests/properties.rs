#![cfg(test)]

use std::sync::Arc;

use a2a_host_domain::secrets::{MASK, SecretMasker};
use a2a_host_domain::{Event, Json, Part, Task, TaskProjection, TextChunk, Timestamp, measure_json_depth};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn create_masker(values: &[&str]) -> SecretMasker {
    let masker = SecretMasker::default();
    values.iter().for_each(|value| masker.add(value));
    masker
}

/// Returns the output for each chunk, followed by the output at the end of the stream.
fn mask_stream(masker: &SecretMasker, chunks: &[&str]) -> Vec<String> {
    let mut pending = Vec::new();
    let mut outputs: Vec<_> =
        chunks.iter().map(|chunk| masker.mask_chunk(&mut pending, chunk.as_bytes()).to_vec()).collect();
    outputs.push(masker.mask_bytes(&pending).to_vec());
    outputs.into_iter().map(|bytes| String::from_utf8(bytes).unwrap()).collect()
}

fn json_strategy() -> impl Strategy<Value = Value> {
    let leaf =
        prop_oneof![any::<i64>().prop_map(Value::from), r#"[\[\]{}"\\\né]{0,6}"#.prop_map(Value::from)];
    leaf.prop_recursive(6, 40, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map(r#"[a{"]{1,3}"#, inner, 0..4).prop_map(|map| json!(map)),
        ]
    })
}

fn measure_tree_depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(measure_tree_depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(measure_tree_depth).max().unwrap_or(0),
        _ => 0,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn chunked_masking_equals_whole_text_masking(
        words in prop::collection::vec(prop::sample::select(&["sk-abcdef", "sk-abc", "cdef 12é4", "a1a1a1a1", "a1", " ", "é", "s"][..]), 0..12),
        chunk_lengths in prop::collection::vec(1..6usize, 100),
    ) {
        let secrets = ["sk-abcdef", "cdef 12é4", "a1a1a1a1"];
        let (masker, text) = (create_masker(&secrets), words.concat());
        let mut rest = text.as_str();
        let chunks: Vec<_> = chunk_lengths.iter().map(|length| {
            let chunk;
            (chunk, rest) = rest.split_at(rest.ceil_char_boundary(*length));
            chunk
        }).collect();
        let joined = mask_stream(&masker, &chunks).concat();
        prop_assert_eq!(&joined, &masker.mask(&chunks.concat()).into_owned());
        prop_assert!(secrets.iter().all(|secret| !joined.contains(secret)));

        // A large set is searched with the automaton.
        (0..20).for_each(|index| masker.add(&format!("unrelated-{index}")));
        prop_assert_eq!(&joined, &mask_stream(&masker, &chunks).concat());
    }

    #[test]
    fn json_is_single_line_and_preserves_value(value in json_strategy()) {
        let pretty = format!("{value:#}");
        prop_assert_eq!(measure_json_depth(pretty.as_bytes()), measure_tree_depth(&value));
        let json = Json::parse(pretty).unwrap();
        prop_assert!(!json.as_str().contains('\n'));
        prop_assert_eq!(json.decode::<Value>().unwrap(), value);
    }

    #[test]
    fn timestamp_round_trips_through_text(millis in 0..4_000_000_000_000i64) {
        prop_assert_eq!(Timestamp(millis).to_string().parse::<Timestamp>().unwrap(), Timestamp(millis));
    }

    #[test]
    fn text_chunks_merge_into_one_part(chunks in prop::collection::vec(".{0,30}", 1..20)) {
        let chunk = |text: &String| Event::Text(TextChunk { text: text.into(), append: true, last: false });
        let task = Task::from_events(Arc::default(), &chunks.iter().map(chunk).collect::<Vec<_>>(), TaskProjection::FULL);
        prop_assert_eq!(task.artifacts.len(), 1);
        prop_assert_eq!(&task.artifacts[0].parts, &[Part::text(chunks.concat())]);
    }
}

#[test]
fn pattern_is_masked_at_every_chunk_boundary() {
    let masker = SecretMasker::default();
    masker.add_pattern("a2a_", 8);
    let text = "a2a_host a2a_0123abcd, a2a_0123abcx a2a_a2a_ffffffff a2a_01";
    for index in 0..=text.len() {
        let masked = mask_stream(&masker, &[&text[..index], &text[index..]]).concat();
        assert_eq!(masked, "a2a_host <redacted>, a2a_0123abcx a2a_<redacted> a2a_01", "{index}");
    }
}

#[test]
fn chunk_boundaries_do_not_reveal_correct_prefix() {
    let masker = create_masker(&["sk-abcdefgh"]);
    assert_eq!(mask_stream(&masker, &["try sk-abc", " now"]), ["try ", "sk-abc now", ""]);
    assert_eq!(mask_stream(&masker, &["try sk-xyz", " now"]), ["try ", "sk-xyz now", ""]);
}

#[test]
fn json_escaped_secret_is_masked() {
    let masked = create_masker(&["pass\"word\\1"]).mask(&json!(["pass\"word\\1"]).to_string()).into_owned();
    assert_eq!(masked, json!([MASK]).to_string());
}

#[test]
fn json_preserves_big_numbers_and_rejects_deep_nesting() {
    let big = "123456789012345678901234567890";
    assert_eq!(Json::parse(big.into()).unwrap().as_str(), big);
    let nested = |depth| Json::parse("[".repeat(depth) + &"]".repeat(depth));
    assert!(nested(64).is_ok());
    assert!(nested(65).unwrap_err().to_string().contains("64 levels"));
}
