//! Messages and tasks are equivalent across every version and binding.

use a2a_host_domain::Timestamp;
use a2a_host_test_support::{Value, build_message, get_state, json};
use base64::{Engine, prelude::BASE64_STANDARD};
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::binding::{BINDINGS, Binding};
use super::start_echo_host;

const TEXT: &str = r#"([a-z ]{1,20}|[\x00-\x1f"\\é😀\u{2028}]|\PC){1,5}"#;

/// Generates only numbers that a double represents exactly, because gRPC has no other number type.
fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        TEXT.prop_map(Value::from),
        any::<Option<bool>>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        any::<i32>().prop_map(|eighths| Value::from(f64::from(eighths) / 8.0)),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(TEXT, inner, 0..3).prop_map(Value::from_iter)
        ]
    })
}

fn any_metadata() -> impl Strategy<Value = Option<Value>> {
    option::of(btree_map(TEXT, any_value(), 1..3).prop_map(Value::from_iter))
}

fn build_object<const N: usize>(members: [(&str, Option<Value>); N]) -> Value {
    members.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// Generates only parts that every dialect can represent: 0.3 has a media type and name only for files.
fn any_part() -> impl Strategy<Value = Value> {
    let source = prop_oneof![
        vec(any::<u8>(), 1..40).prop_map(|bytes| ("raw", BASE64_STANDARD.encode(bytes))),
        "https://files\\.example/[a-z]{1,8}".prop_map(|url| ("url", url)),
    ];
    let file = (source, option::of("image/[a-z]{1,5}"), option::of(TEXT)).prop_map(
        |((key, source), media, name)| {
            build_object([
                (key, Some(source.into())),
                ("mediaType", media.map(Into::into)),
                ("filename", name.map(Into::into)),
            ])
        },
    );
    let content = prop_oneof![
        TEXT.prop_map(|text| json!({"text": text})),
        // The test's protobuf library decodes a null here as absent data.
        any_value().prop_filter("not null", |data| !data.is_null()).prop_map(|data| json!({"data": data})),
        file,
    ];
    (content, any_metadata()).prop_map(|(mut part, metadata)| {
        if let Some(metadata) = metadata {
            part["metadata"] = metadata;
        }
        part
    })
}

fn any_message() -> impl Strategy<Value = Value> {
    let any_names = || option::of(vec("urn:[a-z]{1,8}", 1..3).prop_map(Value::from));
    (vec(any_part(), 1..4), "[a-zé\"]{1,12}", any_metadata(), any_names(), any_names()).prop_map(
        |(parts, context, metadata, extensions, references)| {
            build_object([
                ("parts", Some(parts.into())),
                ("contextId", Some(context.into())),
                ("metadata", metadata),
                ("extensions", extensions),
                ("referenceTaskIds", references),
            ])
        },
    )
}

/// Normalizes number and timestamp formats, and removes the one field that `binding` cannot represent.
fn normalize(binding: Binding, value: &Value) -> Value {
    match value {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(items) => items.iter().map(|item| normalize(binding, item)).collect(),
        Value::Object(members) => members
            .iter()
            .filter(|(key, _)| binding != Binding::LegacyRest || *key != "referenceTaskIds")
            .map(|(key, value)| match value.as_str() {
                Some(time) if key == "timestamp" => (key, time.parse::<Timestamp>().unwrap().0.into()),
                _ => (key, normalize(binding, value)),
            })
            .collect(),
        other => other.clone(),
    }
}

#[tokio::test]
async fn task_is_equivalent_across_bindings() {
    let host = start_echo_host(json!({"store": {"url": "memory"}})).await;
    let (client, mut runner) = (host.client(), TestRunner::deterministic());
    for sender in BINDINGS.into_iter().cycle().take(100) {
        let mut sent = build_message(any_message().new_tree(&mut runner).unwrap().current());
        let answered = sender.send(&client, sent.clone()).await;
        let stored = client.get_task(&answered).await;
        assert_eq!(get_state(&stored), "COMPLETED", "{stored}");
        sent["taskId"] = stored["id"].clone();
        assert_eq!(
            normalize(Binding::Rpc, &stored["history"][0]),
            normalize(Binding::Rpc, &sent),
            "sent by {sender:?}"
        );
        assert_eq!(normalize(sender, &answered), normalize(sender, &stored), "answered by {sender:?}");
        for reader in BINDINGS {
            let read = reader.call(&client, "GetTask", json!({"id": stored["id"]})).await;
            assert_eq!(normalize(reader, &read), normalize(reader, &stored), "read by {reader:?}");
        }
    }
}

#[tokio::test]
async fn non_protobuf_data_is_preserved() {
    let host = start_echo_host(json!({})).await;
    let data = r#"{"z":12345678901234567890123,"a":1e999}"#;
    let body = format!(r#"{{"message":{{"messageId":"m","role":"ROLE_USER","parts":[{{"data":{data}}}]}}}}"#);
    let response = host.client().request("POST", "/a2a/rest/message:send", body).await;
    assert!(response.text().contains(data), "{response:?}");
    let page = Binding::Grpc.call(&host.client(), "ListTasks", json!({})).await;
    assert_eq!(page["tasks"][0]["history"][0]["parts"][0]["data"], data);
}
