//! Untrusted JSON: a sub-agent's response, and the payload of a card's signature.

use a2a_host_domain::Json;
use a2a_host_protocol::Dialect;
use a2a_host_protocol::client::TaskReport;
use a2a_host_sdk::json::parse_foreign;
use serde_json::{Value, json};

use crate::private::canonical::build_signing_payloads;

pub fn check_input(input: &[u8]) {
    let strict_result = serde_json::from_slice::<Value>(input);
    let Ok(value) = parse_foreign::<Value>(input) else { return assert!(strict_result.is_err()) };
    assert!(strict_result.ok().is_none_or(|strict_value| strict_value == value));
    if let Ok(json) = Json::parse(String::from_utf8_lossy(input).into()) {
        assert!(!json.as_str().contains(['\n', '\r']));
        assert_eq!(parse_foreign::<Value>(json.as_str().as_bytes()).unwrap(), value);
        assert_eq!(json.is_object(), value.is_object());
        check_canonical_forms(&value);
    }
    for dialect in [Dialect::Current, Dialect::LegacyRpc, Dialect::LegacyRest] {
        if let Ok(TaskReport { artifacts, .. }) = TaskReport::decode(value.clone(), dialect) {
            let encoded_artifacts: Value =
                serde_json::from_str(&TaskReport::encode_artifacts(&artifacts)).unwrap();
            let task = json!({ "id": "a", "status": {}, "artifacts": encoded_artifacts });
            assert_eq!(TaskReport::decode(task, Dialect::Current).unwrap().artifacts, artifacts);
        }
    }
}

/// A verifier parses and reserializes the card, so canonicalization must be idempotent.
fn check_canonical_forms(params: &Value) {
    let card = json!({ "name": "a", "params": params });
    let payloads = build_signing_payloads(&card, Some(&card)).unwrap();
    let (legacy, current) = payloads.split_last().unwrap();
    let parse_payload = |payload: &str| serde_json::from_str::<Value>(payload).unwrap();
    assert!(legacy.is_ascii());
    assert_eq!(parse_payload(legacy), parse_payload(&current[0]));
    for payload in current {
        assert_eq!(build_signing_payloads(&parse_payload(payload), None).unwrap().last(), Some(payload));
    }
}
