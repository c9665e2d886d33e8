use a2a_host_test_support::{build_text_message, host, json};

use super::get_call_status;

const PAGE_ORIGIN: &str = "https://app.example";

#[tokio::test]
async fn dns_rebinding_is_rejected() {
    let host = host!(json!({"server": {"allowedHosts": ["agent.example"]}})).arg("--no-auth").start().await;
    let rebound = host.anonymous_client().header("host", "page.example:3000");
    for response in
        [rebound.send_rpc("ListTasks", json!({})).await, rebound.get("/.well-known/agent-card.json").await]
    {
        assert_eq!(response.status, 403);
        assert!(response.text().contains("server.allowedHosts"));
    }
    for own in ["localhost:3000", "Agent.Example"] {
        assert_eq!(get_call_status(&host.anonymous_client().header("host", own)).await, 200);
    }
}

#[tokio::test]
async fn foreign_origin_is_rejected_by_default() {
    let host = host!(json!({})).arg("--no-auth").start().await;
    for foreign in [PAGE_ORIGIN, "null", "http://127.0.0.1:1"] {
        let page = host.anonymous_client().header("origin", foreign);
        let preflight =
            page.header("access-control-request-method", "POST").request("OPTIONS", "/a2a", "").await;
        for response in
            [preflight, page.send_rpc("SendMessage", json!({"message": build_text_message("hello")})).await]
        {
            assert_eq!((response.status, response.header("access-control-allow-origin")), (403, ""));
        }
    }
    let own = host.anonymous_client().header("origin", host.url());
    assert_eq!(own.call("ListTasks", json!({})).await["totalSize"], 0);
}

#[tokio::test]
async fn cors_origin_can_call_and_read_errors() {
    let host = host!(json!({"server": {"corsOrigins": ["https://App.example:443/"]}})).start().await;
    let page = host.client().header("origin", PAGE_ORIGIN);
    let keyless = page.without_header("authorization");
    let preflight_client = keyless.header("access-control-request-method", "POST");
    let preflight_client =
        preflight_client.header("access-control-request-headers", "authorization,a2a-version");
    let preflight = preflight_client.request("OPTIONS", "/a2a/jsonrpc", "").await;
    assert_eq!(preflight.header("access-control-allow-headers"), "authorization,a2a-version");

    for (response, status) in [
        (preflight, 204),
        (page.get("/a2a/rest/tasks").await, 200),
        (keyless.get("/a2a/rest/tasks").await, 401),
    ] {
        assert_eq!((response.status, response.header("access-control-allow-origin")), (status, PAGE_ORIGIN));
        assert_eq!(
            (response.header("vary"), response.header("access-control-allow-credentials")),
            ("Origin", "")
        );
    }
    assert_eq!(
        page.stream(build_text_message("hello")).await.headers["access-control-allow-origin"],
        PAGE_ORIGIN
    );
    assert_eq!(get_call_status(&page.header("origin", "https://app.example.other.example")).await, 403);
}
