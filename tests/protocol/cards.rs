use a2a_host_protocol::Signer;
use a2a_host_test_support::{
    Host, MockResponse, MockServer, Value, build_text_message, get_answer, host, json,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, DecodingKey, jwk::JwkSet};

use super::binding::{BINDINGS, Binding, get_entries};
use super::start_echo_host;

async fn get_unversioned_card(host: &Host) -> Value {
    host.anonymous_client().without_header("a2a-version").get_card().await
}

#[tokio::test]
async fn advertised_interfaces_serve_their_version() {
    let host = start_echo_host(json!({})).await;
    let (card, mut tested_bindings) = (host.anonymous_client().get_card().await, Vec::new());
    let (rpc, rest) = (format!("{}/a2a/jsonrpc", host.url()), format!("{}/a2a/rest", host.url()));
    for interface in get_entries(&card["supportedInterfaces"]) {
        let (binding, url) =
            match ["protocolBinding", "protocolVersion"].map(|key| interface[key].as_str().unwrap()) {
                ["JSONRPC", "1.0"] => (Binding::Rpc, &*rpc),
                ["HTTP+JSON", "1.0"] => (Binding::Rest, &*rest),
                ["GRPC", "1.0"] => (Binding::Grpc, host.address()),
                ["JSONRPC", "0.3"] => (Binding::LegacyRpc, &*rpc),
                ["HTTP+JSON", "0.3"] => (Binding::LegacyRest, &*rest),
                other => panic!("{other:?}"),
            };
        assert_eq!(interface["url"], url);
        let task = binding.send(&host.client(), build_text_message("hi")).await;
        assert_eq!(
            (&task["status"]["state"], get_answer(&task)),
            (&json!("TASK_STATE_COMPLETED"), "hi".into())
        );
        assert_eq!((task.get("kind"), &task["history"][0]["parts"]), (None, &json!([{"text": "hi"}])));
        tested_bindings.push(binding);
    }
    assert_eq!(tested_bindings, BINDINGS);
}

#[tokio::test]
async fn legacy_card_has_url() {
    let host = start_echo_host(json!({})).await;
    let (card, url) = (get_unversioned_card(&host).await, format!("{}/a2a/jsonrpc", host.url()));
    assert_eq!(
        [&card["url"], &card["preferredTransport"], &card["protocolVersion"]],
        [&url, "JSONRPC", "0.3.0"]
    );
    assert_eq!(card["additionalInterfaces"][1]["transport"], "HTTP+JSON");
    let current = host.anonymous_client().get_card().await;
    assert_eq!((current.get("url"), &current["supportedInterfaces"]), (None, &card["supportedInterfaces"]));
}

#[tokio::test]
async fn card_is_pure_1_0_when_0_3_is_disabled() {
    let host = start_echo_host(json!({"server": {"protocolVersions": ["1.0"]}})).await;
    let card = get_unversioned_card(&host).await;
    let official: a2a_pb::protojson::AgentCard = serde_json::from_value(card.clone()).unwrap();
    assert_eq!(serde_json::to_value(official).unwrap(), card);
    assert!(
        get_entries(&card["supportedInterfaces"])
            .iter()
            .all(|interface| interface["protocolVersion"] == "1.0")
    );
}

#[tokio::test]
async fn security_fields_match_version() {
    let keys = MockServer::start_with([MockResponse::from_json(&json!({"keys": []}))]).await;
    let jwt = json!({"jwksUrl": keys.url(), "issuer": "issuer", "audience": "agent", "scopes": ["use"]});
    let host = start_echo_host(json!({"auth": {"jwt": jwt}})).await;
    let current = host.anonymous_client().get_card().await;
    let scheme = json!({"httpAuthSecurityScheme": {"scheme": "Bearer", "bearerFormat": "JWT"}});
    assert_eq!(current["securitySchemes"]["jwt"], scheme);
    assert_eq!(
        current["securityRequirements"],
        json!([{"schemes": {"bearer": {}}}, {"schemes": {"jwt": {"list": ["use"]}}}])
    );

    let legacy = get_unversioned_card(&host).await;
    let scheme = &legacy["securitySchemes"]["jwt"];
    assert_eq!([&scheme["type"], &scheme["scheme"], &scheme["bearerFormat"]], ["http", "Bearer", "JWT"]);
    assert_eq!(legacy["security"], json!([{"bearer": []}, {"jwt": ["use"]}]));
}

#[tokio::test]
async fn card_names_token_endpoints() {
    let issuer = "https://login.example/";
    let mut jwt = json!({"jwksUrl": "https://login.example/keys", "issuer": issuer, "audience": "agent", "roles": ["use"]});
    let card = start_echo_host(json!({"auth": {"jwt": jwt}})).await.anonymous_client().get_card().await;
    let discovery_url = "https://login.example/.well-known/openid-configuration";
    let discovery = json!({"openIdConnectSecurityScheme": {"openIdConnectUrl": discovery_url}});
    assert_eq!(card["securitySchemes"]["openIdConnect"], discovery);

    jwt["tokenUrl"] = "https://login.example/token".into();
    jwt["discoveryUrl"] = discovery_url.into();
    jwt["requestScopes"] = json!(["api://agent/.default"]);
    let mut config = build_extended_card_config();
    config["auth"] = json!({"jwt": jwt});
    let host = start_echo_host(config).await;
    let flow = json!({"tokenUrl": jwt["tokenUrl"], "scopes": {"api://agent/.default": "Call this agent"}});
    for binding in BINDINGS {
        let card = binding.call(&host.client(), "GetExtendedAgentCard", json!({})).await;
        let schemes = &card["securitySchemes"];
        assert_eq!(
            schemes["oauth2"]["oauth2SecurityScheme"]["flows"]["clientCredentials"], flow,
            "{binding:?}"
        );
        if binding.is_legacy() {
            assert_eq!(
                [&schemes["oauth2"]["type"], &schemes["openIdConnect"]["type"]],
                ["oauth2", "openIdConnect"]
            );
            assert_eq!(schemes["oauth2"]["flows"]["clientCredentials"], flow);
        }
    }
}

fn build_extended_card_config() -> Value {
    let skill = json!({"id": "private", "name": "Private", "description": "For members"});
    json!({"backend": "echo", "agentCard": {"extended": {"description": "More", "skills": [skill]}}})
}

#[tokio::test]
async fn extended_card_requires_authentication() {
    let host = start_echo_host(build_extended_card_config()).await;
    let public = get_unversioned_card(&host).await;
    assert!(
        public["capabilities"]["extendedAgentCard"] == true
            && public["supportsAuthenticatedExtendedCard"] == true
    );
    assert!(!public.to_string().contains("private"));
    for binding in BINDINGS {
        let card = binding.call(&host.client(), "GetExtendedAgentCard", json!({})).await;
        assert_eq!([&card["description"], &card["skills"][0]["id"]], ["More", "private"], "{binding:?}");
        assert_eq!(card.get("url").is_some(), binding.is_legacy());
        assert_eq!(
            binding.expect_error(&host.anonymous_client(), "GetExtendedAgentCard", json!({})).await.code,
            binding.select_code([-32000, 401, 16])
        );
    }
}

#[tokio::test]
async fn no_auth_card_omits_security_and_extended_card() {
    let host = host!(build_extended_card_config()).arg("--no-auth").start().await;
    let card = get_unversioned_card(&host).await.to_string();
    assert!(!card.contains("security") && !card.contains("xtended"), "{card}");
    for binding in BINDINGS {
        let rpc_code = if binding.is_legacy() { -32007 } else { -32004 };
        assert_eq!(
            binding.expect_error(&host.client(), "GetExtendedAgentCard", json!({})).await.code,
            binding.select_code([rpc_code, 400, 9])
        );
    }
}

#[tokio::test]
async fn signature_covers_canonical_card() {
    let card = json!({
        "name": "Café 😀",
        "description": "d",
        "defaultInputModes": ["text/plain"],
        "skills": [{"id": "s", "name": "S", "description": "d"}],
        "streaming": false,
        "extensions": [{"uri": "urn:x-a2a:trace:v1", "required": false, "params": {"n": 1.0, "big": 1e21}}],
        "signing": {"keyFile": "card.jwk"},
    });
    let server = json!({"publicUrl": "https://agent.example", "protocolVersions": ["1.0"]});
    let builder = host!(json!({"backend": "echo", "agentCard": card, "server": server}));
    builder.write("card.jwk", Signer::generate_jwk().unwrap());
    let host = builder.start().await;
    let card = host.anonymous_client().get_card().await;
    let keys: JwkSet =
        serde_json::from_value(host.anonymous_client().get("/.well-known/jwks.json").await.json()).unwrap();
    let is_signed = |payload: &str| {
        get_entries(&card["signatures"]).iter().any(|entry| {
            let [protected, signature] = ["protected", "signature"].map(|key| entry[key].as_str().unwrap());
            let header: Value =
                serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(protected).unwrap()).unwrap();
            assert_eq!(
                [&header["typ"], &header["jku"]],
                ["JOSE", "https://agent.example/.well-known/jwks.json"]
            );
            let key = DecodingKey::from_jwk(keys.find(header["kid"].as_str().unwrap()).unwrap()).unwrap();
            let signed = format!("{protected}.{}", BASE64_URL_SAFE_NO_PAD.encode(payload));
            jsonwebtoken::crypto::verify(signature, signed.as_bytes(), &key, Algorithm::ES256).unwrap()
        })
    };

    let requirements = r#""securityRequirements":[{"schemes":{"bearer":{}}}],"#;
    let schemes = r#""securitySchemes":{"bearer":{"httpAuthSecurityScheme":{"scheme":"Bearer"}}},"#;
    let spec_payload = [
        r#"{"capabilities":{"extensions":[{"params":{"big":1e+21,"n":1},"uri":"urn:x-a2a:trace:v1"}],"#,
        r#""pushNotifications":true,"streaming":false},"#,
        r#""defaultInputModes":["text/plain"],"defaultOutputModes":["text/plain"],"#,
        r#""description":"d","name":"Café 😀","#,
        requirements,
        schemes,
        r#""skills":[{"description":"d","id":"s","name":"S","tags":["s"]}],"supportedInterfaces":["#,
        r#"{"protocolBinding":"JSONRPC","protocolVersion":"1.0","url":"https://agent.example/a2a/jsonrpc"},"#,
        r#"{"protocolBinding":"HTTP+JSON","protocolVersion":"1.0","url":"https://agent.example/a2a/rest"},"#,
        r#"{"protocolBinding":"GRPC","protocolVersion":"1.0","url":"agent.example:443"}],"version":"1.0.0"}"#,
    ]
    .concat();
    let sdk_payload = spec_payload.replace(requirements, "");
    assert!(is_signed(&spec_payload) && is_signed(&sdk_payload), "{card}");
    assert!(!is_signed(&sdk_payload.replace(schemes, "")));
}
