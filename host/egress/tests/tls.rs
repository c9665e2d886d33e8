//! This test has its own binary, because the trusted roots are loaded once from the environment.

use std::sync::Arc;

use a2a_host_egress::{Client, EgressError, Origin, Policy, full_body};
use http::{Request, Response, Version};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

#[tokio::test]
#[allow(unsafe_code)]
async fn https_verifies_certificate_and_negotiates_http2() {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let roots = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&roots, identity.cert.pem()).unwrap();
    // SAFETY: no other thread of this process is running.
    unsafe { std::env::set_var("SSL_CERT_FILE", roots.path()) };

    let mut config =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], identity.signing_key.into())
            .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            if let Ok(stream) = acceptor.accept(listener.accept().await.unwrap().0).await {
                let service = service_fn(async |_| Ok::<_, !>(Response::new(String::new())));
                tokio::spawn(
                    http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service),
                );
            }
        }
    });

    let send_request = async |host: &str| {
        let origin: Origin = format!("https://{host}:{port}").parse().unwrap();
        let request = Request::get(origin.to_string()).body(full_body(Default::default())).unwrap();
        Client::new(Policy::from_origins([origin])).send(request).await
    };
    assert_eq!(send_request("localhost").await.unwrap().version(), Version::HTTP_2);
    let error = send_request("127.0.0.1").await.unwrap_err();
    assert!(matches!(&error, EgressError::Tls { cause, .. } if cause.contains("certificate")), "{error}");
}
