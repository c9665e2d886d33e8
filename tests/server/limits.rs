use a2a_host_test_support::{Host, Value, build_text_message, get_answer, get_state, host, json, wait_until};

use super::get_call_status;
use super::raw_connection::{HEALTH_REQUEST, RawConnection, build_call_head};

const MB: usize = 1 << 20;
const AUTHORIZATION_HEADER: &str = "Authorization: Bearer key-of-ada\r\n";

async fn start_host(mut config: Value) -> Host {
    config["auth"] = json!({"keys": {"ada": "key-of-ada", "bob": "key-of-bob"}});
    host!(config).start().await
}

/// An echo backend whose delay is longer than the test.
fn build_slow_echo_config(limits: Value) -> Value {
    json!({"limits": limits, "backend": "echo", "backends": {"echo": {"config": {"delayMs": 500_000}}}})
}

#[tokio::test]
async fn body_limit_applies_to_each_binding() {
    let host = start_host(json!({"server": {"maxBodyMb": 1}})).await;
    let ada = host.client_with_key("key-of-ada");
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": build_text_message("fits")}});
    let build_padded = |size: usize| format!("{call}{}", " ".repeat(size - call.to_string().len()));
    assert_eq!(
        get_answer(&ada.request("POST", "/a2a", build_padded(MB)).await.json()["result"]["task"]),
        "fits"
    );

    let response = ada.request("POST", "/a2a", build_padded(MB + 1)).await;
    assert_eq!((response.status, &response.json()["jsonrpc"]), (413, &json!("2.0")));
    assert!(response.text().contains("larger than 1 MB (server.maxBodyMb)"));
    let response = ada.http2().request("POST", "/a2a/rest/message:send", build_padded(8 * MB)).await;
    assert_eq!((response.status, &response.json()["error"]["code"]), (413, &json!(413)));
    let grpc = ada.http2().header("content-type", "application/grpc");
    let response = grpc.request("POST", "/lf.a2a.v1.A2AService/SendMessage", vec![0; 8 * MB]).await;
    assert_eq!(response.header("grpc-status"), "8");
}

#[tokio::test]
async fn oversized_content_length_is_rejected_early() {
    let host = start_host(json!({})).await;
    let size = format!("{AUTHORIZATION_HEADER}Content-Length: {}\r\n", 32 * MB + 1);
    for expectation in ["", "Expect: 100-continue\r\n"] {
        let rejection = RawConnection::open(&host, build_call_head(&format!("{size}{expectation}")))
            .await
            .read_response()
            .await;
        assert!(rejection.starts_with("HTTP/1.1 413") && rejection.contains("32 MB"), "{rejection}");
    }
    let mut connection = RawConnection::open(&host, build_call_head(&size)).await;
    connection.send(vec![b' '; 32 * MB + 1]).await;
    assert!(connection.read_response().await.starts_with("HTTP/1.1 413"));
    connection.send(HEALTH_REQUEST).await;
    assert!(connection.read_response().await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn oversized_chunked_body_is_rejected() {
    let host = start_host(json!({"server": {"maxBodyMb": 1}})).await;
    let mut connection = RawConnection::open(
        &host,
        build_call_head(&format!("{AUTHORIZATION_HEADER}Transfer-Encoding: chunked\r\n")),
    )
    .await;
    for _ in 0..17 {
        connection.send(format!("10000\r\n{}\r\n", " ".repeat(0x10000))).await;
    }
    assert!(connection.read_response().await.starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn authentication_precedes_large_body() {
    let host = start_host(json!({})).await;
    let declared = build_call_head(&format!("Content-Length: {MB}\r\n"));
    let chunked =
        format!("{}100000\r\n{}", build_call_head("Transfer-Encoding: chunked\r\n"), " ".repeat(20_000));
    for unfinished in [declared, chunked] {
        assert!(
            RawConnection::open(&host, unfinished).await.read_response().await.starts_with("HTTP/1.1 401")
        );
    }
}

#[tokio::test]
async fn rate_limit_is_per_caller_and_reloads() {
    let host = start_host(json!({"limits": {"requestsPerSecond": 1}})).await;
    let ada = host.client_with_key("key-of-ada");
    let probe =
        async || Some(ada.send_rpc("ListTasks", json!({})).await).filter(|response| response.status != 200);
    let rejection = wait_until("a refusal", probe).await;
    assert_eq!((rejection.status, rejection.header("retry-after")), (429, "1"));
    assert_eq!(get_call_status(&host.client_with_key("key-of-bob")).await, 200);
    wait_until("the rate limit to refill", async || (get_call_status(&ada).await == 200).then_some(())).await;

    host.write_config(json!({"auth": {"keys": {"ada": "key-of-ada"}}}));
    host.wait_for_log("Reloaded").await;
    for _ in 0..20 {
        assert_eq!(get_call_status(&ada).await, 200);
    }
}

#[tokio::test]
async fn keyless_rate_limit_does_not_affect_callers() {
    let host = start_host(json!({"server": {"keylessRequestsPerSecond": 1}})).await;
    let unauthenticated = host.client_with_key("no-such-key");
    for path in ["/a2a/rest/tasks", "/.well-known/agent-card.json", "/status", "/context"] {
        let probe = async || Some(unauthenticated.get(path).await).filter(|response| response.status == 429);
        let rejection = wait_until("a refusal", probe).await;
        assert!(rejection.header("retry-after") == "1" && rejection.text().contains("without a valid key"));
        assert_eq!(get_call_status(&host.client_with_key("key-of-ada")).await, 200);
        assert_eq!(unauthenticated.get("/health").await.status, 200);
    }
}

#[tokio::test]
async fn connection_limit_returns_503() {
    let host = start_host(json!({"server": {"maxConnections": 4, "headerTimeoutMs": 500_000}})).await;
    let mut connections = Vec::new();
    for _ in 0..3 {
        connections.push(RawConnection::open(&host, "").await);
    }
    let rejection = RawConnection::open(&host, "").await.read_response().await;
    assert!(
        rejection.starts_with("HTTP/1.1 503") && rejection.contains("server.maxConnections"),
        "{rejection}"
    );
    host.wait_for_log("Refusing connections").await;
    connections[0].send(HEALTH_REQUEST).await;
    assert!(connections[0].read_response().await.starts_with("HTTP/1.1 200"));

    connections.pop();
    let is_served = async || {
        RawConnection::open(&host, HEALTH_REQUEST).await.read_response().await.starts_with("HTTP/1.1 200")
    };
    wait_until("a connection permit", async || is_served().await.then_some(())).await;
}

#[tokio::test]
async fn running_task_limit_is_per_caller() {
    let host = start_host(build_slow_echo_config(json!({"runningTasks": 1}))).await;
    let ada = host.client_with_key("key-of-ada");
    let task = ada.submit(build_text_message("first")).await;
    assert_eq!(
        ada.send_rpc("SendMessage", json!({"message": build_text_message("second")})).await.status,
        429
    );
    host.client_with_key("key-of-bob").submit(build_text_message("first")).await;
    assert_eq!(get_state(&ada.cancel(&task).await), "CANCELED");
    ada.submit(build_text_message("third")).await;
}

#[tokio::test]
async fn disconnect_releases_stream_permit() {
    let host = start_host(build_slow_echo_config(json!({"openStreams": 1}))).await;
    let ada = host.client_with_key("key-of-ada");
    let task = ada.submit(build_text_message("first")).await;
    let stream = ada.subscribe(&task).await;
    let path = format!("/a2a/rest/tasks/{}:subscribe", task["id"].as_str().unwrap());
    assert_eq!(ada.get(&path).await.status, 429);
    drop(stream);
    wait_until("a stream permit", async || (ada.open("GET", &path, "").await.status() == 200).then_some(()))
        .await;
}
