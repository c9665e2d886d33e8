use std::time::Duration;

use a2a_host_test_support::{Event, Signal, Value, build_text_message, host, json, wait_until, with_timeout};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::raw_connection::{HEALTH_REQUEST, RawConnection, build_call_head};

const HEADER_TIMEOUT: Duration = Duration::from_secs(2);

fn build_short_timeout_config(echo: Value) -> Value {
    let server = json!({"headerTimeoutMs": HEADER_TIMEOUT.as_millis()});
    json!({"server": server, "backend": "echo", "backends": {"echo": {"config": echo}}})
}

/// Sends one byte at a time until the host closes the connection.
async fn send_slowly(mut connection: RawConnection) {
    while connection.0.write_all(b"a").await.is_ok() {
        tokio::time::sleep(HEADER_TIMEOUT / 10).await;
    }
}

#[tokio::test]
async fn incomplete_request_times_out() {
    let host = host!(build_short_timeout_config(json!({}))).start().await;
    let mut connections = Vec::new();
    for initial_bytes in ["", "GET /health HTTP/1.1\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        connections.push(RawConnection::open(&host, initial_bytes).await);
    }
    let mut second_head = RawConnection::open(&host, HEALTH_REQUEST).await;
    second_head.read_response().await;
    second_head.send("GET /health HTTP/1.1\r\nX-Slow: ").await;
    let body = RawConnection::open(&host, build_call_head("Content-Length: 16000\r\n")).await;
    with_timeout("the slow connections to be closed", async {
        tokio::join!(send_slowly(second_head), send_slowly(body))
    })
    .await;
    for mut connection in connections {
        connection.wait_for_close().await;
    }
}

#[tokio::test]
async fn idle_http2_connection_is_pinged() {
    const PING_HEAD: &[u8] = b"\0\0\x08\x06\0\0\0\0\0";
    let host = host!(json!({"server": {"heartbeatMs": 100}})).start().await;
    let mut connection =
        RawConnection::open(&host, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await;
    let mut received = Vec::new();
    while !received.ends_with(PING_HEAD) {
        received.push(with_timeout("a ping", connection.0.read_u8()).await.unwrap());
    }
}

#[tokio::test]
async fn stalled_body_gets_408() {
    let host = host!(build_short_timeout_config(json!({}))).start().await;
    let mut connection = RawConnection::open(&host, build_call_head("Content-Length: 100\r\n") + "{").await;
    let response = connection.read_response().await;
    assert!(response.starts_with("HTTP/1.1 408") && response.contains("too slowly"), "{response}");
    connection.wait_for_close().await;
}

#[tokio::test]
async fn idle_streams_and_keep_alive_outlast_header_timeout() {
    let host =
        host!(build_short_timeout_config(json!({"delayMs": HEADER_TIMEOUT.as_millis() * 2}))).start().await;
    let mut keep_alive = RawConnection::open(&host, HEALTH_REQUEST).await;
    keep_alive.read_response().await;
    let mut streams = [
        host.client().stream(build_text_message("late")).await,
        host.client().http2().stream(build_text_message("late")).await,
    ];
    for stream in &mut streams {
        assert_eq!(stream.read_remaining().await.iter().map(Event::answer).collect::<String>(), "late");
    }
    keep_alive.send(HEALTH_REQUEST).await;
    assert!(keep_alive.read_response().await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn shutdown_drains_streams_and_ignores_idle_clients() {
    let echo = json!({"config": {"delayMs": 400, "chunkBytes": 1}});
    let config = json!({"backend": "echo", "backends": {"echo": echo}, "timeouts": {"shutdown": 100_000}});
    let mut host = host!(config).start().await;
    let (_idle, mut keep_alive) =
        (RawConnection::open(&host, "").await, RawConnection::open(&host, HEALTH_REQUEST).await);
    keep_alive.read_response().await;
    let client = host.client();
    let mut streams = [
        client.stream(build_text_message("drain")).await,
        client.http2().stream(build_text_message("drain")).await,
    ];
    let long_task = client.submit(build_text_message(&"long".repeat(100))).await;

    host.send_signal(Signal::TERM);
    let probe = async || Some(client.get("/ready").await).filter(|response| response.status == 503);
    assert_eq!(wait_until("the drain", probe).await.json(), json!({"status": "unavailable"}));
    assert!(client.get("/status").await.json()["agents"]["agent"]["problem"].is_string());
    assert_eq!(client.get("/health").await.status, 200);
    client.cancel(&long_task).await;

    for stream in &mut streams {
        let events = stream.read_remaining().await;
        assert_eq!(events.iter().map(Event::answer).collect::<String>(), "drain");
        assert_eq!(events.last().unwrap().state(), Some("COMPLETED"));
    }
    assert!(host.wait_for_exit().await.success());
    assert!(!host.log().contains("have not finished"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn host_survives_descriptor_exhaustion() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let host = host!(json!({})).start().await;
    let limit = Some(host.count_descriptors() as u64 + 8);
    let pid = Pid::from_raw(host.pid() as i32).unwrap();
    prlimit(Some(pid), Resource::Nofile, Rlimit { current: limit, maximum: limit }).unwrap();
    let mut connections = Vec::new();
    for _ in 0..32 {
        connections.push(RawConnection::open(&host, "").await);
    }
    host.wait_for_log("Cannot accept connections for now").await;
    drop(connections);
    assert_eq!(super::get_call_status(&host.client()).await, 200);
}
