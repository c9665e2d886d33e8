use a2a_host_test_support::{Client, HostBuilder, Value, host, json, wait_until};

use super::get_advertised_url;

const CARD_PATH: &str = "/.well-known/agent-card.json";

/// Adds the headers of a TLS proxy that serves the host under /team.
fn with_proxy_headers(client: &Client) -> Client {
    let client = client.header("x-forwarded-proto", "https").header("x-forwarded-host", "agents.example");
    client.header("x-forwarded-prefix", "/team/")
}

async fn build_signing_host(server: Value) -> HostBuilder {
    let builder = host!();
    builder.run(&["key", "signing", "card.jwk"]).await.expect_success();
    builder.config(json!({"server": server, "agentCard": {"signing": {"keyFile": "card.jwk"}}}))
}

#[tokio::test]
async fn trusted_proxy_sets_public_url() {
    let card = json!({"extended": {"description": "More"}});
    let host = host!(json!({"server": {"trustProxy": ["127.0.0.0/8"]}, "agentCard": card})).start().await;
    let proxied = with_proxy_headers(&host.client());
    assert_eq!(get_advertised_url(&proxied).await, "https://agents.example/team/a2a/jsonrpc");
    let legacy_card = proxied.without_header("a2a-version").get_card().await;
    assert_eq!(legacy_card["url"], "https://agents.example/team/a2a/jsonrpc");
    for card in [proxied.get_card().await, legacy_card, proxied.call("GetExtendedAgentCard", json!({})).await]
    {
        let card = card.to_string();
        assert!(
            card.contains("agents.example") && !card.contains("127.0.0.1") && !card.contains("http://"),
            "{card}"
        );
    }
    let standard = host.client().header("forwarded", "for=192.0.2.1;proto=https;host=agents.example");
    assert_eq!(get_advertised_url(&standard).await, "https://agents.example/a2a/jsonrpc");
    assert_eq!(get_advertised_url(&host.client()).await, format!("{}/a2a/jsonrpc", host.url()));
    let vary =
        format!("{:?}", proxied.get(CARD_PATH).await.headers.get_all("vary").iter().collect::<Vec<_>>());
    assert!(vary.contains("X-Forwarded-Host"), "{vary}");
}

#[tokio::test]
async fn untrusted_forwarding_headers_are_ignored() {
    let host = host!(json!({"server": {"trustProxy": ["192.0.2.1"]}})).start().await;
    assert_eq!(
        get_advertised_url(&with_proxy_headers(&host.client())).await,
        format!("{}/a2a/jsonrpc", host.url())
    );
    let tunnelled = host.client().header("host", "localhost:8080");
    assert_eq!(get_advertised_url(&tunnelled).await, "http://localhost:8080/a2a/jsonrpc");
}

#[tokio::test]
async fn public_url_overrides_headers() {
    let server = json!({"publicUrl": "https://fixed.example/base/", "trustProxy": ["127.0.0.1"]});
    let host = host!(json!({"server": server})).start().await;
    for client in [host.client(), with_proxy_headers(&host.client())] {
        assert_eq!(get_advertised_url(&client).await, "https://fixed.example/base/a2a/jsonrpc");
    }
}

#[tokio::test]
async fn signed_card_ignores_host_header() {
    let host = build_signing_host(json!({})).await.start().await;
    let client = host.anonymous_client().header("host", "192.0.2.1:8080");
    assert_eq!(get_advertised_url(&client).await, format!("{}/a2a/jsonrpc", host.url()));
    assert!(client.get_card().await["signatures"][0]["signature"].is_string());
    let key = &client.get("/.well-known/jwks.json").await.json()["keys"][0];
    assert!(key["kid"].is_string() && key.get("d").is_none(), "{key}");

    let ambiguous = build_signing_host(json!({"trustProxy": ["127.0.0.1"]})).await;
    assert!(ambiguous.expect_start_failure().await.contains("server.publicUrl"));
}

#[tokio::test]
async fn conditional_get_tracks_card_changes() {
    let host = host!(json!({"agentCard": {"name": "Before"}})).start().await;
    let client = host.anonymous_client();
    let first = client.get(CARD_PATH).await;
    assert_eq!((first.header("cache-control"), first.header("vary")), ("public, max-age=60", "A2A-Version"));
    assert_ne!(
        client.without_header("a2a-version").get(CARD_PATH).await.header("etag"),
        first.header("etag")
    );

    let by_tag = client.header("if-none-match", &format!("\"other\", W/{}", first.header("etag")));
    let not_modified = by_tag.get(CARD_PATH).await;
    assert_eq!(
        (not_modified.status, not_modified.body.len(), not_modified.header("etag")),
        (304, 0, first.header("etag"))
    );
    let by_date = wait_until("the date to settle", async || {
        let by_date = client.header("if-modified-since", client.get(CARD_PATH).await.header("last-modified"));
        (by_date.get(CARD_PATH).await.status == 304).then_some(by_date)
    })
    .await;

    host.write_config(json!({"agentCard": {"name": "After"}}));
    wait_until("the new card", async || (client.get_card().await["name"] == "After").then_some(())).await;
    for stale in [by_tag, by_date] {
        assert_eq!(stale.get_card().await["name"], "After");
    }
}
