use std::os::unix::fs::PermissionsExt;

use a2a_host_test_support::wait_until;

use super::*;

#[tokio::test]
async fn key_is_valid_until_revoked() {
    let host = host!().start().await;
    let key = host.run(&["key", "new", "ci"]).await.expect_success();
    let send = async || host.run(&["send", "--key", key.trim(), "hi"]).await;
    assert_eq!(send().await.expect_success(), "hi\n");
    assert_contains(&host.run(&["key", "new", "ci"]).await.expect_failure(), "already");

    let created = parse_json(
        &host.run(&["key", "new", "ops", "--operator", "--agent", "a", "--json"]).await.expect_success(),
    );
    let listed = host.run(&["key", "list", "--json"]).await.expect_success();
    assert!(!listed.contains(created["key"].as_str().unwrap()));
    let ops = &parse_json(&listed)[2];
    assert_eq!([&ops["name"], &ops["operator"], &ops["agent"]], [&json!("ops"), &json!(true), &json!("a")]);
    assert_contains(&host.run(&["key", "list"]).await.expect_success(), "ci       caller");

    host.run(&["key", "revoke", "ci"]).await.expect_success();
    let rejection =
        wait_until("a refusal", async || Some(send().await).filter(|sent| !sent.status.success())).await;
    assert_contains(&rejection.stderr, "--key");
    assert_contains(&host.run(&["key", "revoke", "ci"]).await.expect_failure(), "no key named");
}

#[tokio::test]
async fn signing_key_is_private_and_signs_card() {
    let builder = host!(json!({"agentCard": {"signing": {"keyFile": "card.jwk"}}}));
    let created = parse_json(&builder.run(&["key", "signing", "card.jwk", "--json"]).await.expect_success());
    assert_eq!(builder.path("card.jwk").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_contains(&builder.run(&["key", "signing", "card.jwk"]).await.expect_failure(), "exists");

    let host = builder.start().await;
    assert_eq!(
        host.anonymous_client().get("/.well-known/jwks.json").await.json()["keys"][0]["kid"],
        created["keyId"]
    );
    assert!(host.anonymous_client().get_card().await["signatures"][0]["signature"].is_string());
}
