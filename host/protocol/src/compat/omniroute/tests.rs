use a2a_host_domain::Role;
use bytes::Bytes;
use http::request::Parts;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::parse_request;
use crate::names::METHODS;
use crate::{Binding, Operation};

/// Names that identify the dialect when they are parameters.
const MARKER_NAMES: &[&str] =
    &["skill", "messages", "content", "taskId", "message", "parts", "list-capabilities"];

fn build_request(method: &str, params: &Value, version: Option<&str>) -> (Parts, Bytes) {
    let request = version
        .into_iter()
        .fold(http::Request::post("/a2a"), |request, name| request.header("a2a-version", name));
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    (request.body(()).unwrap().into_parts().0, body.to_string().into())
}

fn parse_dialect(method: &str, params: &Value) -> Result<Operation, String> {
    let (mut head, body) = build_request(method, params, None);
    parse_request(&mut head, &body).expect("the dialect").1.map_err(|error| error.message)
}

#[test]
fn every_message_shape_is_decoded() {
    let parts = json!(["a", {"content": "b"}, {"kind": "text", "text": "c"}]);
    let entries = json!([{"role": "system", "content": "s"}, {"content": ""}, {"role": "assistant", "content": "a"},
        {"content": "a\nb\nc"}, {"role": "user", "content": null}]);
    for (params, earlier) in [
        (json!({"messages": entries, "message": {"content": "unused"}}), vec![Role::System, Role::Agent]),
        (json!({"messages": [], "message": {"content": "a\nb\nc"}}), vec![]),
        (json!({"message": {"role": "user", "parts": parts}}), vec![]),
    ] {
        let Ok(Operation::Send(request)) = parse_dialect("message/send", &params) else { panic!("{params}") };
        assert_eq!((request.message.role, request.message.to_text().as_str()), (Role::User, "a\nb\nc"));
        assert_eq!(request.earlier.iter().map(|message| message.role).collect::<Vec<_>>(), earlier);
    }
}

#[test]
fn invalid_parameter_is_named_in_the_error() {
    for (params, field) in [
        (json!({"messages": [{"content": "a"}, {"content": [{"text": "b"}]}]}), "messages[1].content: "),
        (json!({"message": {"parts": ["a", 1]}}), "message.parts[1]: "),
        (json!({"skill": 1, "messages": [{"content": "a"}]}), "skill: "),
        (json!({"messages": [{"content": "a"}], "metadata": []}), "metadata: "),
    ] {
        let message = parse_dialect("message/stream", &params).unwrap_err();
        assert!(message.starts_with(field), "{message}");
    }
}

/// An object that has the marker names as nested keys and values.
fn generate_decoy() -> impl Strategy<Value = Value> {
    let object =
        |inner| prop::collection::vec((select(MARKER_NAMES), inner), 0..4).prop_map(Value::from_iter);
    let leaf = select(MARKER_NAMES).prop_map(Value::from).boxed();
    object(leaf.prop_recursive(2, 8, 3, object).boxed())
}

/// Every member is valid in both versions.
fn generate_standard_message() -> impl Strategy<Value = Value> {
    let part = prop_oneof![
        (select(MARKER_NAMES), generate_decoy())
            .prop_map(|(text, metadata)| json!({"text": text, "metadata": metadata})),
        generate_decoy().prop_map(|decoy| json!({"kind": "text", "text": decoy.to_string()})),
        generate_decoy().prop_map(|data| json!({"data": data})),
        select(MARKER_NAMES)
            .prop_map(|name| json!({"kind": "file", "file": {"name": name, "bytes": "AA=="}})),
        select(MARKER_NAMES).prop_map(|url| json!({"url": url})),
    ];
    (prop::collection::vec(part, 1..4), generate_decoy(), prop::option::of(select(MARKER_NAMES))).prop_map(
        |(parts, metadata, task)| {
            json!({"messageId": "m", "role": "user", "parts": parts, "metadata": metadata, "taskId": task})
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn standard_request_is_not_detected_as_omniroute(
        (_, current, legacy) in select(&METHODS[..]),
        is_current: bool,
        is_versioned: bool,
        message in generate_standard_message(),
        metadata in generate_decoy(),
    ) {
        let (method, version) = if is_current { (current, "1.0") } else { (legacy, "0.3") };
        let webhook = json!({"url": "https://example.com"});
        let params = match legacy {
            "message/send" | "message/stream" => json!({"message": message, "metadata": metadata}),
            "tasks/pushNotificationConfig/set" if is_current => json!({"taskId": "t", "url": webhook["url"]}),
            "tasks/pushNotificationConfig/set" => json!({"taskId": "t", "pushNotificationConfig": webhook}),
            _ if !legacy.contains("push") => json!({"id": "t", "metadata": metadata}),
            _ if is_current => json!({"taskId": "t", "id": "c"}),
            _ => json!({"id": "t", "pushNotificationConfigId": "c", "metadata": metadata}),
        };
        let (mut head, body) = build_request(method, &params, is_versioned.then_some(version));
        prop_assert!(parse_request(&mut head, &body).is_none());
        let standard = Binding::Shared.parse_request(&mut head, "", body);
        prop_assert_eq!(standard.payload.decode().err().map(|error| error.message), None);
        prop_assert_eq!(standard.format.version().name(), version);
    }

    #[test]
    fn skill_parameter_marks_any_message_as_omniroute(message in generate_standard_message(), metadata in generate_decoy()) {
        let params = json!({"skill": "s", "message": message, "metadata": metadata});
        let Ok(Operation::Send(request)) = parse_dialect("message/send", &params) else { panic!("{params}") };
        prop_assert_eq!(request.skill.as_deref(), Some("s"));
        prop_assert_eq!(request.message.parts.len(), message["parts"].as_array().unwrap().len());
    }
}
