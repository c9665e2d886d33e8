//! Masking removes every secret, regardless of chunk boundaries and JSON escapes.
//!
//! The first line of an input lists the secrets, separated by commas.

use std::sync::LazyLock;

use a2a_host_domain::secrets::{MASK, SecretMasker, is_maskable};
use a2a_host_domain::{Content, Json, Part};
use a2a_host_sdk::json::parse_foreign;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use regex::Regex;
use serde_json::json;

use self::masking::{PartStream, TextStream, mask_json};
use crate::input::{contains_text, split_chunks, split_once, write_temp_file};
use crate::private::{keys, patch, redact};
use crate::{BoxError, Origin, box_body};

#[allow(dead_code, reason = "the engine uses the remaining items")]
#[path = "../../../host/engine/src/task/masking.rs"]
mod masking;

static JSON_STRING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*""#).unwrap());

struct SecretChecker<'a> {
    values: Vec<&'a str>,
    masker: SecretMasker,
}

pub fn check_input(input: &[u8]) {
    let Some((Ok(line), rest)) = split_once(input, "\n").map(|(line, rest)| (str::from_utf8(line), rest))
    else {
        return;
    };
    // Exclude values that overlap `MASK`, because they would match the masked output.
    let is_testable =
        |value: &&str| is_maskable(value) && !value.contains(['<', '>']) && !MASK.contains(value);
    let checker = SecretChecker {
        values: line.split(',').filter(is_testable).take(3).collect(),
        masker: SecretMasker::default(),
    };
    checker.values.iter().for_each(|value| checker.masker.add(value));
    let chunks = split_chunks(rest);
    let concatenated = chunks.concat();
    checker.check_streams(&chunks, &concatenated);
    checker.check_patch(&concatenated);
    checker.check_scoped_key(&chunks, &concatenated);
    if let Ok(Ok(json)) = String::from_utf8(concatenated).map(Json::parse) {
        checker.check_json(json);
    }
}

impl SecretChecker<'_> {
    #[track_caller]
    fn assert_absent(&self, bytes: &[u8]) {
        assert!(!self.values.iter().any(|value| contains_text(bytes, value)), "{}", bytes.escape_ascii());
    }

    fn check_streams(&self, chunks: &[&[u8]], concatenated: &[u8]) {
        let masker = &self.masker;
        let masked = masker.mask_bytes(concatenated);
        self.assert_absent(&masked);

        let (mut stream, mut parts) = (PartStream::default(), Vec::new());
        for chunk in chunks {
            let content = Content::Raw(Bytes::copy_from_slice(chunk));
            stream.push(masker, Part { content, ..Part::text("") }, &mut parts);
        }
        stream.flush(masker, &mut parts);
        let into_bytes = |part: Part| {
            if let Content::Raw(bytes) = part.content { bytes } else { panic!("expected Content::Raw") }
        };
        assert_eq!(parts.into_iter().flat_map(into_bytes).collect::<Vec<_>>(), *masked);

        if let Ok(texts) = chunks.iter().map(|chunk| str::from_utf8(chunk)).collect::<Result<Vec<_>, _>>() {
            let mut stream = TextStream::default();
            let mut outputs: Vec<_> = texts.iter().map(|text| stream.push(masker, text)).collect();
            outputs.extend(stream.flush(masker));
            assert_eq!(outputs.concat().as_bytes(), &*masked);
        }
    }

    fn check_patch(&self, patch: &[u8]) {
        let (filtered_patch, omissions) =
            patch::filter_patch(&write_temp_file("patch", patch), usize::MAX, &self.masker).unwrap();
        self.assert_absent(&filtered_patch);
        assert_eq!(omissions.is_empty(), filtered_patch == patch);
    }

    /// Uses `concatenated` as the `Authorization` header of a request, and `chunks` as the response body.
    fn check_scoped_key(&self, chunks: &[&[u8]], concatenated: &[u8]) {
        let [key_origin, other_origin] =
            ["https://a.test", "https://b.test"].map(|text| text.parse::<Origin>().unwrap());
        let Some(value) = self.values.first().filter(|value| value.trim() == **value) else { return };
        let Ok(scoped_keys) = keys::ScopedKey::new("PLACEHOLDER", value, key_origin.clone()).map(|key| [key])
        else {
            return;
        };
        let original_headers =
            HeaderMap::from_iter(HeaderValue::from_bytes(concatenated).map(|value| (AUTHORIZATION, value)));
        let mut headers = original_headers.clone();
        assert!(
            keys::substitute_keys(&scoped_keys, &other_origin, &mut headers).is_none()
                && headers == original_headers
        );
        let masker = keys::substitute_keys(&scoped_keys, &key_origin, &mut headers).unwrap();
        assert!(
            scoped_keys[0].is_referenced_in(&original_headers)
                || headers.get(AUTHORIZATION) == original_headers.get(AUTHORIZATION)
        );

        let frames = chunks.iter().map(|chunk| Ok::<_, BoxError>(Frame::data(Bytes::copy_from_slice(chunk))));
        let body = box_body(StreamBody::new(futures::stream::iter(frames.collect::<Vec<_>>())));
        let response = keys::mask_response(Response::new(body), masker.clone(), key_origin).unwrap();
        let body = futures::executor::block_on(response.into_body().collect()).unwrap().to_bytes();
        assert!(*body == *masker.mask_bytes(concatenated) && !contains_text(&body, value));
    }

    fn check_json(&self, json: Json) {
        if let Ok(value) = json.decode::<serde_json::Value>() {
            let mut trace = json!({ "input": value });
            redact::redact(&self.masker, &mut trace);
            Json::encode(&trace).into_iter().for_each(|trace| self.check_json_masking(trace));
        }
        self.check_json_masking(json);
    }

    fn check_json_masking(&self, mut json: Json) {
        mask_json(&self.masker, &mut json);
        for string in JSON_STRING.find_iter(json.as_str()) {
            let decoded = parse_foreign::<String>(string.as_str().as_bytes()).unwrap();
            // U+FFFD may replace an unpaired surrogate.
            decoded.split('\u{fffd}').for_each(|text| self.assert_absent(text.as_bytes()));
        }
    }
}
