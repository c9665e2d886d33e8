//! Tests of the decoders and encoders. tests/protocol tests whole requests against the binary.

use std::time::Duration;

use a2a_host_domain::{Content, Error, Part, Role, SendRequest, TaskState};
use bytes::Bytes;
use http::request::Parts;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::json::Writer;
use crate::names::{Dialect, METHODS, get_state_number, parse_state};
use crate::{Binding, GRPC_PATH, Operation, ProtocolError, Signer};

fn build_head(uri: &str, headers: &[(&str, &str)]) -> Parts {
    let request =
        headers.iter().fold(http::Request::post(uri), |request, &(name, value)| request.header(name, value));
    request.body(()).unwrap().into_parts().0
}

fn parse_operation(
    binding: Binding,
    head: &Parts,
    path: &str,
    body: impl Into<Bytes>,
) -> Result<Operation, ProtocolError> {
    binding.parse_request(&mut head.clone(), path, body.into()).payload.decode()
}

fn parse_send(body: impl ToString) -> Result<SendRequest, ProtocolError> {
    match parse_operation(
        Binding::Rest,
        &build_head("/?a2a-version=1.0.1", &[]),
        "/message:send",
        body.to_string(),
    )? {
        Operation::Send(request) => Ok(request),
        other => panic!("{other:?}"),
    }
}

fn parse_part(part: Value) -> Result<Part, ProtocolError> {
    parse_send(json!({"message": {"messageId": "m", "role": 1, "parts": [part]}}))
        .map(|mut sent| sent.message.parts.remove(0))
}

#[test]
fn protojson_variants_are_decoded() {
    let body = json!({
        "message": {"message_id": "m", "context_id": "c", "task_id": null, "role": 1, "parts": [{"text": ""}]},
        "configuration": {"history_length": "2", "return_immediately": true, "unknown": [{}]},
    });
    let request = parse_send(format!("\u{feff}{body:#}").replace('\n', "\r\n")).unwrap();
    assert_eq!((request.context_id.as_deref(), request.task_id), (Some("c"), None));
    assert_eq!((request.history_length, request.return_immediately), (Some(2), true));
    assert_eq!((request.message.role, request.message.parts), (Role::User, vec![Part::text("")]));
}

#[test]
fn base64_accepts_both_alphabets_padding_and_line_breaks() {
    for text in ["+/8=", "+/8", "-_8=", "-_8", "+/\r\n8=\n"] {
        assert_eq!(
            parse_part(json!({"raw": text})).unwrap().content,
            Content::Raw(vec![0xfb, 0xff].into()),
            "{text}"
        );
    }
}

#[test]
fn null_is_data_only_when_the_part_has_nothing_else() {
    assert_eq!(parse_part(json!({"text": "a", "data": null, "url": null})).unwrap(), Part::text("a"));
    assert!(
        matches!(parse_part(json!({"data": null})).unwrap().content, Content::Data(data) if data.as_str() == "null")
    );
}

#[test]
fn invalid_part_is_named_in_the_error() {
    for (invalid, field) in [
        (json!({}), "message.parts[0]"),
        (json!(["text"]), "message.parts[0]"),
        (json!({"text": "a", "url": "b"}), "message.parts[0]"),
        (json!({"text": "a", "metadata": 1}), "message.parts[0]"),
        (json!({"text": 1}), "message.parts[0].text"),
        (json!({"raw": "*"}), "message.parts[0].raw"),
    ] {
        assert_eq!(parse_part(invalid).unwrap_err().invalid_field(), Some(field));
    }
}

#[test]
fn error_truncates_a_long_value() {
    let error = parse_send(json!({"message": "é".repeat(100_000)})).unwrap_err();
    assert!(error.message.len() < 300 && error.message.ends_with("expected an object"), "{}", error.message);
}

#[test]
fn states_have_the_official_names_and_numbers() {
    for state in TaskState::ALL {
        let official = a2a_pb::TaskState::try_from(get_state_number(state)).unwrap();
        assert_eq!(Dialect::Current.get_state_name(state), official.as_str_name());
        assert_eq!(parse_state(Dialect::LegacyRpc.get_state_name(state)), Some(state));
    }
}

#[test]
fn host_errors_have_http_status_and_headers() {
    let limited = Error::Limited { reason: "Slow down".into(), retry_after: Duration::from_millis(1200) };
    for (error, status, grpc, header) in [
        (Error::Unauthenticated("Who?".into()), 401, "16", Some(("www-authenticate", "Bearer"))),
        (Error::Forbidden("No".into()), 403, "7", None),
        (Error::TooLarge("Big".into()), 413, "8", None),
        (limited, 429, "8", Some(("retry-after", "2"))),
        (Error::Unavailable("Closing".into()), 503, "14", None),
    ] {
        for binding in [Binding::JsonRpc, Binding::Rest] {
            let response = binding.encode_error(&build_head("/", &[]), error.clone());
            assert_eq!(response.status(), status);
            assert!(header.is_none_or(|(name, value)| response.headers()[name] == value));
        }
        let response = Binding::Grpc.encode_error(&build_head("/", &[]), error);
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["grpc-status"], grpc);
    }
}

#[test]
fn signing_key_round_trips_and_invalid_keys_are_explained() {
    let text = Signer::generate_jwk().unwrap();
    let (jwk, signer) = (serde_json::from_str::<Value>(&text).unwrap(), Signer::from_jwk(&text).unwrap());
    assert_eq!(jwk["kid"], signer.key_id());
    let public = serde_json::from_slice::<Value>(&signer.encode_jwks()).unwrap()["keys"][0].take();
    assert_eq!((&public["x"], public.get("d")), (&jwk["x"], None));

    let mut mixed: Value = serde_json::from_str(&Signer::generate_jwk().unwrap()).unwrap();
    mixed["d"] = jwk["d"].clone();
    for (invalid, reason) in [
        (public.to_string(), r#"lacks "d""#),
        (mixed.to_string(), "not one P-256 key"),
        (r#"{"kty":"RSA"}"#.into(), "P-256"),
        ("-----BEGIN".into(), "not JSON"),
    ] {
        let error = Signer::from_jwk(&invalid).err().unwrap().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

/// JSON built from the protocol's field names, so that it passes the first validation.
fn generate_protocol_json() -> impl Strategy<Value = Value> {
    let words = "message parts content role messageId text raw data file bytes uri kind value metadata \
        data_part_compat configuration blocking historyLength id taskId status statusTimestampAfter url \
        pushNotificationConfig config authentication schemes credentials tenant user ROLE_USER";
    let word = select(words.split(' ').collect::<Vec<_>>());
    let leaf = prop_oneof![
        word.clone().prop_map(Value::from),
        ".{0,4}".prop_map(Value::from),
        any::<Option<bool>>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 48, 8, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::vec((word.clone(), inner), 0..8).prop_map(Value::from_iter),
        ]
    })
}

/// An invalid request must produce a client error that encodes as valid JSON.
fn assert_client_error_or_ok(result: Result<Operation, ProtocolError>) {
    if let Err(error) = result {
        assert!(error.kind.rest_status().is_client_error(), "{error:?}");
        let mut writer = Writer::new(Dialect::Current, 0);
        writer.write_rest_error(&error);
        assert_eq!(
            serde_json::from_str::<Value>(&writer.into_string()).unwrap()["error"]["message"],
            error.message
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Default::default() })]

    #[test]
    fn written_string_round_trips_through_serde(text in r#"([a-z]{0,40}|[\x00-\x20"\\é😀]|.){0,8}"#) {
        assert_client_error_or_ok(Err(Error::InvalidParams(text).into()));
    }

    #[test]
    fn json_rpc_is_decoded_or_rejected(
        (_, current, legacy) in select(&METHODS[..]),
        params in generate_protocol_json(),
        part in generate_protocol_json(),
        (index, byte) in any::<(prop::sample::Index, u8)>(),
    ) {
        let with_part = json!({"message": {"messageId": "m", "role": "user", "parts": [part]}});
        for (version, method) in [("1.0", current), ("0.3", legacy)] {
            let head = build_head("/", &[("a2a-version", version)]);
            for params in [&params, &with_part] {
                let mut body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string().into_bytes();
                assert_client_error_or_ok(parse_operation(Binding::JsonRpc, &head, "", body.clone()));
                *index.get_mut(&mut body) = byte;
                assert_client_error_or_ok(parse_operation(Binding::JsonRpc, &head, "", body));
            }
        }
    }

    #[test]
    fn rest_is_decoded_or_rejected(
        path in "(/(v1|tasks|message:send|pushNotificationConfigs|x:cancel|%ff|.{0,3})){0,7}",
        query in "((pageSize|status|statusTimestampAfter|message|metadata|A2A-Version)=[-%0-9a-f.]{0,4}&){0,3}",
        body in generate_protocol_json(),
    ) {
        let mut head = build_head(&format!("/?{query}"), &[]);
        assert_client_error_or_ok(parse_operation(Binding::Rest, &head, &path, body.to_string()));
        head.method = http::Method::GET;
        assert_client_error_or_ok(parse_operation(Binding::Rest, &head, &path, ""));
        assert_client_error_or_ok(parse_operation(Binding::Rest, &head, "/v1/tasks", ""));
    }

    #[test]
    fn grpc_is_decoded_or_rejected(
        (_, method, _) in select(&METHODS[..]),
        message in prop::collection::vec(prop_oneof![0..4u8, select(&[0x08, 0x0a, 0x12, 0x2a, 0x3a][..]), any::<u8>()], 0..16),
    ) {
        let head = build_head(&format!("{GRPC_PATH}{method}"), &[("a2a-version", "1.0"), ("content-type", "application/grpc")]);
        assert_client_error_or_ok(parse_operation(Binding::Grpc, &head, "", [&[0, 0, 0, 0, message.len() as u8], &message[..]].concat()));
        assert_client_error_or_ok(parse_operation(Binding::Grpc, &head, "", message));
    }
}
