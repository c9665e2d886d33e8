use std::sync::{Arc, Mutex};

use a2a_host_test_support::{
    Host, MockResponse, MockServer, Value, build_text_message, get_answer, get_state, host, json, wait_until,
};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp as now};

use super::get_call_status;

/// The bytes that precede the seed in an RFC 8410 private key.
const ED25519_PKCS8_HEAD: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

struct SigningKey {
    header: Header,
    private: EncodingKey,
}

impl SigningKey {
    fn with_algorithm(id: &str, algorithm: Algorithm, private: EncodingKey) -> Self {
        Self { header: Header { kid: Some(id.into()), ..Header::new(algorithm) }, private }
    }

    fn new(id: &str) -> Self {
        Self::with_algorithm(
            id,
            Algorithm::ES256,
            EncodingKey::from_ec_der(&generate_pkcs8(&rcgen::PKCS_ECDSA_P256_SHA256)),
        )
    }

    fn to_public_jwk(&self) -> Value {
        let mut jwk = json!(Jwk::from_encoding_key(&self.private, self.header.alg).unwrap());
        jwk["kid"] = json!(self.header.kid);
        jwk
    }

    /// Signs a valid token for `ada`, with `changes` applied to its claims. A null value removes the claim.
    fn sign_token(&self, changes: Value) -> String {
        let mut claims = json!({
            "iss": "https://issuer.example", "aud": "agent", "sub": "ada", "exp": now() + 3600, "scope": "read a2a",
        });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        jsonwebtoken::encode(&self.header, &claims, &self.private).unwrap()
    }
}

fn generate_pkcs8(kind: &'static rcgen::SignatureAlgorithm) -> Vec<u8> {
    rcgen::KeyPair::generate_for(kind).unwrap().serialize_der()
}

fn build_config(jwks_url: &str) -> Value {
    let jwt = json!({"jwksUrl": jwks_url, "issuer": "https://issuer.example", "audience": "agent", "scopes": ["a2a"]});
    json!({"auth": {"jwt": jwt, "keys": {"ada": "key-of-ada"}, "operators": ["jwt:https://issuer.example#ops"]}})
}

async fn start_with_jwks(keys: Value) -> (Host, MockServer) {
    let issuer = MockServer::start_with([MockResponse::from_json(&json!({"keys": keys}))]).await;
    (host!(build_config(&issuer.url())).start().await, issuer)
}

#[tokio::test]
async fn subject_is_distinct_caller() {
    let key = SigningKey::new("one");
    let (host, issuer) = start_with_jwks(json!([{"kty": "future"}, 7, key.to_public_jwk()])).await;
    let create_client = |changes| host.client_with_key(&key.sign_token(changes));
    let task = create_client(json!({})).send(build_text_message("mine")).await;
    let renewed = create_client(json!({"aud": ["other", "agent"], "scope": null, "scp": ["a2a"]}));
    assert_eq!(get_answer(&renewed.get_task(&task).await), "mine");
    for other in [create_client(json!({"sub": "bob"})), host.client_with_key("key-of-ada")] {
        assert_eq!(other.expect_error("GetTask", json!({"id": task["id"]})).await["code"], -32001);
    }
    assert_eq!(renewed.get("/status").await.status, 403);
    assert_eq!(create_client(json!({"sub": "ops"})).get("/status").await.status, 200);
    assert_eq!(issuer.list_requests().len(), 1);
}

#[tokio::test]
async fn caller_identity_includes_issuer() {
    let key = SigningKey::new("one");
    let issuer =
        MockServer::start_with([MockResponse::from_json(&json!({"keys": [key.to_public_jwk()]}))]).await;
    let mut config = build_config(&issuer.url());
    config["backends"] = json!({"echo": {"config": {"delayMs": 500_000}}});
    let host = host!(config.clone()).start().await;
    let first = host.client_with_key(&key.sign_token(json!({})));
    let task = first.submit(build_text_message("mine")).await;
    let mut stream = first.subscribe(&task).await;

    config["auth"]["jwt"]["issuer"] = "https://other.example".into();
    host.write_config(config.clone());
    host.wait_for_log("as jwt:ISSUER#SUBJECT").await;
    config["auth"]["operators"] = json!([]);
    host.write_config(config);
    assert!(stream.read_remaining().await.pop().unwrap().data.to_string().contains("no longer valid"));
    let second = host.client_with_key(&key.sign_token(json!({"iss": "https://other.example"})));
    assert_eq!(second.expect_error("GetTask", json!({"id": task["id"]})).await["code"], -32001);
}

#[tokio::test]
async fn jwk_without_alg_uses_default() {
    // `jsonwebtoken` needs PKCS #1, which follows the 26-byte PKCS #8 header.
    let rsa = EncodingKey::from_rsa_der(&generate_pkcs8(&rcgen::PKCS_RSA_SHA256)[26..]);
    let keys = [
        SigningKey::with_algorithm("rsa", Algorithm::RS256, rsa.clone()),
        SigningKey::with_algorithm(
            "ec",
            Algorithm::ES384,
            EncodingKey::from_ec_der(&generate_pkcs8(&rcgen::PKCS_ECDSA_P384_SHA384)),
        ),
        SigningKey::with_algorithm(
            "ed",
            Algorithm::EdDSA,
            EncodingKey::from_ed_der(&[ED25519_PKCS8_HEAD, &[7; 32]].concat()),
        ),
    ];
    let mut published = keys.each_ref().map(SigningKey::to_public_jwk);
    for jwk in &mut published {
        jwk.as_object_mut().unwrap().remove("alg");
    }
    let (host, _issuer) = start_with_jwks(json!(published)).await;
    for mut key in keys {
        assert_eq!(
            get_call_status(&host.client_with_key(&key.sign_token(json!({})))).await,
            200,
            "{:?}",
            key.header
        );
        key.header.kid = None;
        assert_eq!(
            get_call_status(&host.client_with_key(&key.sign_token(json!({})))).await,
            200,
            "{:?}",
            key.header
        );
    }
    let unusual = SigningKey::with_algorithm("rsa", Algorithm::PS256, rsa);
    assert_eq!(get_call_status(&host.client_with_key(&unusual.sign_token(json!({})))).await, 401);
}

#[tokio::test]
async fn invalid_token_error_names_cause() {
    let key = SigningKey::new("one");
    let build_symmetric_key =
        |id| SigningKey::with_algorithm(id, Algorithm::HS256, EncodingKey::from_secret(&[7; 32]).unwrap());
    let (host, _issuer) =
        start_with_jwks(json!([key.to_public_jwk(), build_symmetric_key("shared").to_public_jwk()])).await;
    let claims = key.sign_token(json!({})).split('.').nth(1).unwrap().to_owned();
    for (token, status, reason) in [
        (key.sign_token(json!({"exp": now() - 600})), 401, "expired"),
        (key.sign_token(json!({"nbf": now() + 600})), 401, "nbf claim is in the future"),
        (key.sign_token(json!({"iss": "https://other.example"})), 401, "another issuer"),
        (key.sign_token(json!({"aud": "other"})), 401, "another audience"),
        (key.sign_token(json!({"exp": null})), 401, "no exp"),
        (key.sign_token(json!({"aud": null})), 401, "no aud"),
        (key.sign_token(json!({"iss": null})), 401, "no iss"),
        (key.sign_token(json!({"sub": null})), 401, "no sub"),
        (key.sign_token(json!({"sub": ""})), 401, "subject is empty"),
        (key.sign_token(json!({"scope": "a2a.read"})), 403, "lacks the scope a2a"),
        (SigningKey::new("one").sign_token(json!({})), 401, "signature is wrong"),
        (build_symmetric_key("one").sign_token(json!({})), 401, "algorithm"),
        (build_symmetric_key("shared").sign_token(json!({})), 401, "not signed by a key of the issuer"),
        // The header is {"alg":"none"}.
        (format!("eyJhbGciOiJub25lIn0.{claims}."), 401, "malformed"),
    ] {
        let response = host.client_with_key(&token).send_rpc("ListTasks", json!({})).await;
        assert!(response.status == status && response.text().contains(reason), "{reason}: {response:?}");
    }
}

#[tokio::test]
async fn cached_token_expires() {
    let key = SigningKey::new("one");
    let (host, _issuer) = start_with_jwks(json!([key.to_public_jwk()])).await;
    // Expired, but just within the 30-second clock skew leeway.
    let client = wait_until("a token to be accepted", async || {
        let client = host.client_with_key(&key.sign_token(json!({"exp": now() - 29})));
        (get_call_status(&client).await == 200).then_some(client)
    })
    .await;
    wait_until("the token to expire", async || (get_call_status(&client).await == 401).then_some(())).await;
}

#[tokio::test]
async fn jwks_refresh_is_rate_limited() {
    let (old, new) = (SigningKey::new("old"), SigningKey::new("new"));
    let published = Arc::new(Mutex::new(old.to_public_jwk()));
    let shared_jwk = published.clone();
    let issuer =
        MockServer::start(move |_| MockResponse::from_json(&json!({"keys": [*shared_jwk.lock().unwrap()]})))
            .await;
    let host = host!(build_config(&issuer.url())).start().await;
    let [before, after] = [&old, &new].map(|key| host.client_with_key(&key.sign_token(json!({}))));
    let start_time = std::time::Instant::now();
    assert_eq!(get_call_status(&before).await, 200);
    for _ in 0..50 {
        assert_eq!(get_call_status(&after).await, 401);
    }
    assert!(issuer.list_requests().len() as u64 <= 1 + start_time.elapsed().as_secs() / 5);

    *published.lock().unwrap() = new.to_public_jwk();
    wait_until("the new key", async || (get_call_status(&after).await == 200).then_some(())).await;
    assert_eq!(get_call_status(&before).await, 401);
}

#[tokio::test]
async fn issuer_outage_returns_503() {
    let issuer = MockServer::start_with([MockResponse::from_status(500)]).await;
    let host = host!(build_config(&issuer.url())).start().await;
    assert_eq!(
        get_call_status(&host.client_with_key(&SigningKey::new("one").sign_token(json!({})))).await,
        503
    );
    host.wait_for_log("Cannot fetch auth.jwt.jwksUrl: the issuer responded with status 500").await;
    assert_eq!(get_call_status(&host.client_with_key("key-of-ada")).await, 200);
}

#[tokio::test]
async fn jwks_url_requires_https() {
    assert!(
        host!(build_config("http://issuer.example/keys"))
            .expect_start_failure()
            .await
            .contains("must be https")
    );
}

/// A host that trusts `key`, with `changes` applied to `auth.jwt` and a 500-second echo delay.
async fn start_with_jwt_settings(key: &SigningKey, changes: Value) -> (Host, MockServer, Value) {
    let issuer =
        MockServer::start_with([MockResponse::from_json(&json!({"keys": [key.to_public_jwk()]}))]).await;
    let mut config = build_config(&issuer.url());
    config["backends"] = json!({"echo": {"config": {"delayMs": 500_000}}});
    config["auth"]["jwt"].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    (host!(config.clone()).start().await, issuer, config)
}

#[tokio::test]
async fn unrestricted_settings_are_rejected() {
    for (changes, expected) in [
        (json!({}), "set `subjects`, `scopes`, `roles` or `claims`"),
        (json!({"scopes": [""]}), "`scopes` has an empty entry"),
        (json!({"claims": {"hd": []}}), "non-empty list"),
        (json!({"subjects": ["ada"], "tokenUrl": "login"}), "auth.jwt.tokenUrl"),
    ] {
        let mut config = build_config("https://issuer.example/keys");
        config["auth"]["jwt"]["scopes"] = json!([]);
        config["auth"]["jwt"].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let stderr = host!(config).expect_start_failure().await;
        assert!(stderr.contains(expected), "{stderr}");
    }
}

#[tokio::test]
async fn subjects_roles_and_claims_restrict_callers() {
    let key = SigningKey::new("one");
    let claims = json!({"email": ["ada@example.com", "bob@example.com"], "/org/id": 7});
    let settings = json!({"scopes": [], "subjects": ["ada"], "roles": ["Agent.Call"], "claims": claims});
    let (host, _issuer, _) = start_with_jwt_settings(&key, settings).await;
    for (changes, expected_status) in [
        (json!({}), 200),
        (json!({"roles": null, "cognito:groups": ["Agent.Call"]}), 200),
        (json!({"roles": null, "realm_access": {"roles": ["Agent.Call"]}}), 200),
        (json!({"sub": "bob"}), 403),
        (json!({"roles": ["Agent"], "scope": "Agent.Call"}), 403),
        (json!({"email": "eve@example.com"}), 403),
        (json!({"email_verified": false}), 403),
        (json!({"org": {"id": 8}}), 403),
        (json!({"org": null}), 403),
    ] {
        let mut claims =
            json!({"scope": null, "roles": ["Agent.Call"], "email": "ada@example.com", "org": {"id": 7}});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        assert_eq!(
            get_call_status(&host.client_with_key(&key.sign_token(claims))).await,
            expected_status,
            "{changes}"
        );
    }
}

#[tokio::test]
async fn client_id_substitutes_for_missing_aud() {
    let key = SigningKey::new("one");
    let (host, _issuer) = start_with_jwks(json!([key.to_public_jwk()])).await;
    for (claims, expected_status) in [
        (json!({"aud": null, "client_id": "agent", "token_use": "access"}), 200),
        (json!({"aud": null, "client_id": "other", "token_use": "access"}), 401),
        (json!({"aud": "other", "client_id": "agent"}), 401),
    ] {
        assert_eq!(
            get_call_status(&host.client_with_key(&key.sign_token(claims.clone()))).await,
            expected_status,
            "{claims}"
        );
    }
}

#[tokio::test]
async fn es512_signature_is_verified() {
    use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED_SIGNING, EcdsaKeyPair, KeyPair};

    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let [trusted, untrusted] =
        [(); 2].map(|()| EcdsaKeyPair::generate(&ECDSA_P521_SHA512_FIXED_SIGNING).unwrap());
    let (x, y) = trusted.public_key().as_ref()[1..].split_at(66);
    let jwk = json!({"kty": "EC", "crv": "P-521", "alg": "ES512", "x": encode(x), "y": encode(y)});
    let (host, _issuer) = start_with_jwks(json!([jwk])).await;
    let claims = SigningKey::new("unused").sign_token(json!({})).split('.').nth(1).unwrap().to_owned();
    for (key, header, expected_status) in [
        (&trusted, r#"{"alg":"ES512"}"#, 200),
        (&untrusted, r#"{"alg":"ES512"}"#, 401),
        (&trusted, r#"{"alg":"ES256"}"#, 401),
        (&trusted, r#"{"alg":"ES512","crit":["b64"],"b64":false}"#, 401),
    ] {
        let signing_input = format!("{}.{claims}", encode(header.as_bytes()));
        let signature = key.sign(&aws_lc_rs::rand::SystemRandom::new(), signing_input.as_bytes()).unwrap();
        let client = host.client_with_key(&format!("{signing_input}.{}", encode(signature.as_ref())));
        assert_eq!(get_call_status(&client).await, expected_status, "{header}");
    }
}

#[tokio::test]
async fn stream_ends_when_token_expires() {
    let key = SigningKey::new("one");
    let (host, _issuer, _) = start_with_jwt_settings(&key, json!({})).await;
    let long_lived = host.client_with_key(&key.sign_token(json!({})));
    let task = long_lived.submit(build_text_message("wait")).await;
    let mut long_stream = long_lived.subscribe(&task).await;
    let expiry = now() + 3;
    let mut stream = host.client_with_key(&key.sign_token(json!({"exp": expiry}))).subscribe(&task).await;

    assert!(stream.read_remaining().await.pop().unwrap().data.to_string().contains("it has expired"));
    assert!(now() >= expiry);
    assert_eq!(get_state(&long_lived.cancel(&task).await), "CANCELED");
    long_stream.read_until("CANCELED").await;
}

#[tokio::test]
async fn stream_ends_when_settings_reject_token() {
    let key = SigningKey::new("one");
    let (host, _issuer, mut config) = start_with_jwt_settings(&key, json!({})).await;
    let ada = host.client_with_key(&key.sign_token(json!({})));
    let bob = host.client_with_key(&key.sign_token(json!({"sub": "bob", "scope": "a2a write"})));
    let (ada_task, bob_task) =
        (ada.submit(build_text_message("wait")).await, bob.submit(build_text_message("wait")).await);
    let (mut ada_stream, mut bob_stream) = (ada.subscribe(&ada_task).await, bob.subscribe(&bob_task).await);

    config["auth"]["jwt"]["scopes"] = json!(["a2a", "write"]);
    host.write_config(config);
    assert!(
        ada_stream.read_remaining().await.pop().unwrap().data.to_string().contains("lacks the scope write")
    );
    bob.cancel(&bob_task).await;
    bob_stream.read_until("CANCELED").await;
}

#[tokio::test]
async fn stream_ends_when_signing_key_is_untrusted() {
    let key = SigningKey::new("one");
    let (host, _issuer, mut config) = start_with_jwt_settings(&key, json!({})).await;
    let client = host.client_with_key(&key.sign_token(json!({})));
    let mut stream = client.subscribe(&client.submit(build_text_message("wait")).await).await;

    let rotated = MockServer::start_with([MockResponse::from_json(
        &json!({"keys": [SigningKey::new("two").to_public_jwk()]}),
    )])
    .await;
    config["auth"]["jwt"]["jwksUrl"] = rotated.url().into();
    host.write_config(config);
    assert!(stream.read_remaining().await.pop().unwrap().data.to_string().contains("not signed by a key"));
}

#[tokio::test]
async fn blocking_result_needs_unexpired_token() {
    let key = SigningKey::new("one");
    let issuer =
        MockServer::start_with([MockResponse::from_json(&json!({"keys": [key.to_public_jwk()]}))]).await;
    let mut config = build_config(&issuer.url());
    config["backends"] = json!({"echo": {"config": {"delayMs": 3000}}});
    let host = host!(config).start().await;
    let message = build_text_message("slow");
    // The leeway of 30 seconds ends before the echo answers.
    let expiring = host.client_with_key(&key.sign_token(json!({"exp": now() - 28})));
    let response = expiring.send_rpc("SendMessage", json!({"message": message})).await;
    assert!(response.status == 401 && response.text().contains("it has expired"), "{response:?}");

    let renewed = host.client_with_key(&key.sign_token(json!({})));
    assert_eq!(get_answer(&renewed.send(message).await), "slow");
    assert_eq!(renewed.call("ListTasks", json!({})).await["totalSize"], 1);
}
