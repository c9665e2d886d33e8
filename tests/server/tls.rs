use std::io;
use std::sync::Arc;

use a2a_host_test_support::{
    Host, HostBuilder, HttpResponse, Signal, build_text_message, get_answer, host, json, wait_until,
};
use http::{Request, Version};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::raw_connection::{HEALTH_REQUEST, RawConnection};

fn build_tls_host() -> HostBuilder {
    let server = json!({"tls": {"certificate": "cert.pem", "key": "key.pem"}, "headerTimeoutMs": 3000});
    host!(json!({"server": server, "auth": {"keys": {"ada": "key-of-ada"}}}))
}

fn issue_certificate(builder: &HostBuilder) -> CertificateDer<'static> {
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    builder.write("cert.pem", issued.cert.pem());
    builder.write("key.pem", issued.signing_key.serialize_pem());
    issued.cert.der().clone()
}

async fn connect(
    host: &Host,
    trusted: &CertificateDer<'static>,
    alpn_protocols: &[&str],
) -> io::Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.clone()).unwrap();
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let mut config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = alpn_protocols.iter().map(|name| name.as_bytes().into()).collect();
    let socket = TcpStream::connect(host.address()).await?;
    TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), socket).await
}

#[tokio::test]
async fn serves_http1_and_http2() {
    let builder = build_tls_host();
    let certificate = issue_certificate(&builder);
    let host = builder.start().await;
    assert!(host.url().starts_with("https://"));

    let stream = connect(&host, &certificate, &["http/1.1"]).await.unwrap();
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let request = Request::get("/.well-known/agent-card.json").header("host", "localhost:8443");
    let card =
        HttpResponse::read(sender.send_request(request.body(String::new()).unwrap()).await.unwrap()).await;
    assert_eq!(card.json()["url"], "https://localhost:8443/a2a/jsonrpc");

    let stream = connect(&host, &certificate, &["http/1.1", "h2"]).await.unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    let (mut sender, connection) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let request = Request::post("https://localhost/a2a/rest/message:send")
        .header("authorization", "Bearer key-of-ada")
        .header("a2a-version", "1.0")
        .header("content-type", "application/json")
        .body(json!({"message": build_text_message("sealed")}).to_string());
    let response = sender.send_request(request.unwrap()).await.unwrap();
    assert_eq!(response.version(), Version::HTTP_2);
    assert_eq!(get_answer(&HttpResponse::read(response).await.json()["task"]), "sealed");
}

#[tokio::test]
async fn failed_handshake_closes_and_certificate_reloads() {
    let builder = build_tls_host();
    let old = issue_certificate(&builder);
    let host = builder.start().await;
    // Plain HTTP, then an incomplete TLS handshake.
    for initial_bytes in [HEALTH_REQUEST.as_bytes(), &[22, 3, 1]] {
        RawConnection::open(&host, initial_bytes).await.wait_for_close().await;
    }
    connect(&host, &old, &[]).await.unwrap();

    let new = issue_certificate(&host);
    host.send_signal(Signal::HUP);
    wait_until("the new certificate", async || connect(&host, &new, &[]).await.ok()).await;
}

#[tokio::test]
async fn invalid_files_are_named() {
    let builder = build_tls_host();
    assert!(builder.expect_start_failure().await.contains("server.tls.certificate: cannot read"));
    issue_certificate(&builder);
    builder.write("key.pem", "not a key");
    assert!(builder.expect_start_failure().await.contains("key.pem is not the PEM file"));
    builder.write("key.pem", rcgen::KeyPair::generate().unwrap().serialize_pem());
    assert!(builder.expect_start_failure().await.contains("not a usable pair"));
}
