//! Tests of the client against local mock servers.
#![allow(clippy::unwrap_used)]

use std::sync::{Arc, Mutex};

use a2a_host_egress::{
    Body, Client, EgressError, Origin, Policy, ScopedKey, full_body, generate_placeholder,
};
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

const KEY: &str = "sk-test-0123456789";

/// The request heads of each connection.
type RecordedRequests = Arc<Mutex<Vec<Vec<String>>>>;

/// Responds to every request with the status and headers in `head`, and with the key as the body.
async fn start_server(head: &str) -> (Origin, RecordedRequests) {
    let response = format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{KEY}", KEY.len());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    let requests = RecordedRequests::default();
    let connections = requests.clone();
    tokio::spawn(async move {
        for index in 0..usize::MAX {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            connections.lock().unwrap().push(Vec::new());
            let (connections, response) = (connections.clone(), response.clone());
            tokio::spawn(async move {
                let mut head = String::new();
                while let Ok(1..) = stream.read_line(&mut head).await {
                    if head.ends_with("\r\n\r\n") {
                        connections.lock().unwrap()[index].push(std::mem::take(&mut head));
                        stream.write_all(response.as_bytes()).await.unwrap();
                    }
                }
            });
        }
    });
    (origin, requests)
}

fn build_get(url: impl ToString, headers: &[(&str, &str)]) -> Request<Body> {
    let request = headers
        .iter()
        .fold(Request::get(url.to_string()), |request, (name, value)| request.header(*name, *value));
    request.body(full_body(Default::default())).unwrap()
}

async fn read_text(response: Response<Body>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

#[tokio::test]
async fn private_target_is_not_dialed_unless_allowed() {
    let (origin, requests) = start_server("200 OK").await;
    let strict = Client::new(Policy::public_with_allowlist(&[]).unwrap());
    for host in ["127.0.0.1", "localhost", "0x7f.1", "[::ffff:127.0.0.1]"] {
        let url = format!("http://{host}:{}/hook?token=hidden", origin.port());
        let error = strict.send(build_get(&url, &[])).await.unwrap_err();
        assert!(error.is_denial() && !error.to_string().contains("hidden"), "{error}");
        assert_eq!(strict.check_uri(&url.parse().unwrap()).await, Err(error));
    }
    assert!(requests.lock().unwrap().is_empty());

    let lenient = Client::new(Policy::public_with_allowlist(&["127.0.0.0/8".into()]).unwrap());
    assert_eq!(
        lenient.send(build_get(format!("http://localhost:{}", origin.port()), &[])).await.unwrap().status(),
        200
    );
}

#[tokio::test]
async fn redirect_is_not_followed_and_target_needs_grant() {
    let (target, requests) = start_server("200 OK").await;
    let (origin, _) = start_server(&format!("302 Found\r\nlocation: {target}")).await;
    let client = Client::new(Policy::from_origins([origin.clone()]));
    assert_eq!(client.send(build_get(origin, &[])).await.unwrap().status(), 302);
    assert_eq!(client.send(build_get(&target, &[])).await.unwrap_err(), EgressError::NotGranted(target));
    assert!(requests.lock().unwrap().is_empty());
}

#[tokio::test]
async fn connections_are_reused() {
    let (origin, requests) = start_server("200 OK").await;
    let client = Client::new(Policy::from_origins([origin.clone()]));
    for _ in 0..20 {
        read_text(client.send(build_get(&origin, &[])).await.unwrap()).await;
    }
    assert!(requests.lock().unwrap().len() < 20);
}

#[tokio::test]
async fn idle_plaintext_and_unpooled_connections_are_not_reused() {
    let (origin, requests) = start_server("200 OK").await;
    let policy = Policy::from_origins([origin.clone()]);
    for (client, pause_ms) in [(Client::new(policy.clone()), 1500), (Client::unpooled(policy), 50)] {
        read_text(client.send(build_get(&origin, &[])).await.unwrap()).await;
        tokio::time::sleep(std::time::Duration::from_millis(pause_ms)).await;
        read_text(client.send(build_get(&origin, &[])).await.unwrap()).await;
    }
    assert_eq!(requests.lock().unwrap().iter().map(Vec::len).collect::<Vec<_>>(), [1; 4]);
}

#[tokio::test]
async fn key_is_substituted_only_in_headers_for_its_origin_and_masked() {
    let (own, own_requests) = start_server(&format!("401 No\r\nx-echo: bad {KEY}")).await;
    let (other, other_requests) = start_server("200 OK").await;
    let client = Client::new(Policy::from_origins([own.clone(), other.clone()]));
    let placeholder = generate_placeholder();
    let keys = [ScopedKey::new(&placeholder, &format!("{KEY}\r\n"), own.clone()).unwrap()];
    let bearer = format!("Bearer {placeholder}");
    let headers = [("authorization", &*bearer), ("accept-encoding", "gzip"), ("host", "elsewhere.example")];

    let response =
        client.send_with_keys(build_get(format!("{own}/?{placeholder}"), &headers), &keys).await.unwrap();
    assert_eq!(response.headers()["x-echo"], "bad <redacted>");
    assert!(!response.headers().contains_key("content-length"));
    assert_eq!(read_text(response).await, "<redacted>");
    let head = own_requests.lock().unwrap()[0][0].clone();
    for expected in
        [&format!("/?{placeholder} "), &format!("Bearer {KEY}\r\n"), "identity", "host: 127.0.0.1"]
    {
        assert!(head.contains(expected), "{head}");
    }

    client.send_with_keys(build_get(other, &headers), &keys).await.unwrap();
    assert!(other_requests.lock().unwrap()[0][0].contains(&bearer));
}

#[tokio::test]
async fn compressed_response_from_key_origin_is_rejected() {
    let (origin, _) = start_server("200 OK\r\ncontent-encoding: gzip").await;
    let keys = [ScopedKey::new(&generate_placeholder(), KEY, origin.clone()).unwrap()];
    let error = Client::new(Policy::from_origins([origin.clone()]))
        .send_with_keys(build_get(origin, &[]), &keys)
        .await;
    assert!(error.unwrap_err().to_string().contains("compressed"));
}

#[tokio::test]
async fn connection_error_names_origin_and_cause() {
    let unlistened_socket = tokio::net::TcpSocket::new_v4().unwrap();
    unlistened_socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let origin: Origin = format!("http://{}", unlistened_socket.local_addr().unwrap()).parse().unwrap();
    let error =
        Client::new(Policy::from_origins([origin.clone()])).send(build_get(&origin, &[])).await.unwrap_err();
    assert!(
        error.to_string().starts_with(&format!("cannot connect to {origin}: Connection refused")),
        "{error}"
    );
}

#[tokio::test]
async fn user_agent_is_sent_unless_the_request_has_its_own() {
    let (origin, requests) = start_server("200 OK").await;
    let client = Client::new(Policy::from_origins([origin.clone()]));
    for (headers, expected) in [(&[][..], "a2a-host/"), (&[("user-agent", "custom/1")], "custom/1")] {
        client.send(build_get(&origin, headers)).await.unwrap();
        let head = requests.lock().unwrap().concat().pop().unwrap();
        assert_eq!(head.matches("user-agent").count(), 1, "{head}");
        assert!(head.contains(&format!("user-agent: {expected}")), "{head}");
    }
}
