use std::net::SocketAddr;
use std::sync::Arc;

use a2a_host_egress::{Origin, Policy, ScopedKey, generate_placeholder};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::fixture::{Fixture, read_next_line, run_command};
use crate::{Case, cases};

pub const CASES: &[Case] = cases![
    ungranted_ports_and_socket_files_are_unreachable,
    proxy_forwards_granted_origins_and_reports_denials,
    relay_injects_the_key_and_masks_it,
    relay_streams_the_response,
    relay_serves_only_its_own_instance,
    host_port_is_denied_even_when_granted,
    listening_child_is_reachable_on_its_port,
    commands_of_a_listening_child_cannot_reach_its_port,
];

const KEY: &str = "sk-test-0123456789";

/// Responds with the request's head, and completes each response after acquiring a permit.
struct EchoServer {
    address: SocketAddr,
    request_heads: Arc<Mutex<Vec<String>>>,
    permits: Arc<Semaphore>,
}

impl EchoServer {
    async fn start(permits: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let server =
            Self { address, request_heads: Arc::default(), permits: Arc::new(Semaphore::new(permits)) };
        let (request_heads, permits) = (server.request_heads.clone(), server.permits.clone());
        tokio::spawn(async move {
            loop {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let mut head = String::new();
                while stream.read_line(&mut head).await.unwrap() > 2 {}
                request_heads.lock().push(head.clone());
                stream.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{head}first\n").as_bytes()).await.unwrap();
                permits.acquire().await.unwrap().forget();
                stream.write_all(b"last\n").await.unwrap();
            }
        });
        server
    }

    fn origin(&self) -> Origin {
        format!("http://{}", self.address).parse().unwrap()
    }

    /// A fixture that is granted this origin and has a key for it, and the key's placeholder.
    fn create_fixture(&self) -> (Fixture, String) {
        let (mut fixture, placeholder) = (Fixture::new(), generate_placeholder());
        fixture.policy = Policy::from_origins([self.origin()]);
        fixture.keys.push(("api".into(), ScopedKey::new(&placeholder, KEY, self.origin()).unwrap()));
        (fixture, placeholder)
    }
}

fn format_get_script(endpoint: &str, target: &str, key: &str) -> String {
    format!(
        "attempt send {endpoint} 'GET {target} HTTP/1.1' 'host: x' 'x-api-key: {key}' 'connection: close'"
    )
}

fn format_connect_script(target: SocketAddr) -> String {
    format!("attempt send $HTTPS_PROXY 'CONNECT {target} HTTP/1.1' '' 'through the tunnel'")
}

async fn ungranted_ports_and_socket_files_are_unreachable() {
    let (fixture, server) = (Fixture::new(), EchoServer::start(9).await);
    fixture.assert_fails(&format!("attempt connect {}", server.address)).await;
    for path in ["outside/socket", "work/socket"] {
        let _listener = std::os::unix::net::UnixListener::bind(fixture.root.join(path)).unwrap();
        fixture.assert_fails(&format!("attempt unix ../{path}")).await;
    }
    assert!(server.request_heads.lock().is_empty());
}

async fn proxy_forwards_granted_origins_and_reports_denials() {
    let (granted, other) = (EchoServer::start(9).await, EchoServer::start(9).await);
    let (fixture, placeholder) = granted.create_fixture();
    let plain = fixture
        .assert_succeeds(&format_get_script(
            "$HTTP_PROXY",
            &format!("{}/a?b", granted.origin()),
            &placeholder,
        ))
        .await;
    assert!(plain.contains("GET /a?b HTTP/1.1") && plain.contains(&placeholder), "{plain}");
    assert!(
        fixture.assert_succeeds(&format_connect_script(granted.address)).await.contains("through the tunnel")
    );
    assert!(
        fixture
            .assert_succeeds(&format_get_script(&granted.address.to_string(), "/direct", ""))
            .await
            .contains("GET /direct")
    );
    assert!(fixture.denials.lock().is_empty());

    for script in [
        format_get_script("$HTTP_PROXY", &other.origin().to_string(), ""),
        format_connect_script(other.address),
    ] {
        assert!(fixture.assert_succeeds(&script).await.starts_with("HTTP/1.1 403"), "{script}");
    }
    let format_denial = |scheme| format!("{scheme}://{} is not a granted origin", other.address);
    assert_eq!(*fixture.denials.lock(), ["http", "https"].map(format_denial));
    assert!(other.request_heads.lock().is_empty());
}

async fn relay_injects_the_key_and_masks_it() {
    let (server, other) = (EchoServer::start(9).await, EchoServer::start(9).await);
    let (mut fixture, placeholder) = server.create_fixture();
    fixture.policy = Policy::from_origins([server.origin(), other.origin()]);
    let sandbox = fixture.create_sandbox().await.unwrap();
    let relay = &sandbox.list_relay_origins()["api"];

    for target in ["/v1".into(), format!("{}/v1", other.origin()), format!("//{}/v1", other.address)] {
        let response = run_command(
            &sandbox,
            fixture.build_shell_command(&format_get_script(relay, &target, &placeholder)),
        )
        .await
        .stdout;
        assert!(response.contains("x-api-key: <redacted>") && !response.contains(KEY), "{response}");
        let head = server.request_heads.lock().pop().unwrap();
        assert!(head.contains(KEY) && head.contains(&format!("host: {}", server.address)), "{head}");
    }
    assert!(other.request_heads.lock().is_empty());
}

async fn relay_streams_the_response() {
    let server = EchoServer::start(0).await;
    let (fixture, placeholder) = server.create_fixture();
    let sandbox = fixture.create_sandbox().await.unwrap();
    let mut child = sandbox
        .spawn(fixture.build_shell_command(&format_get_script(
            &sandbox.list_relay_origins()["api"],
            "/",
            &placeholder,
        )))
        .await
        .unwrap();
    for expected in ["first\n", "last\n"] {
        loop {
            let line = read_next_line(&mut child).await;
            assert_ne!(line, "", "{}", child.get_stderr_tail());
            if line == expected {
                break;
            }
        }
        server.permits.add_permits(1);
    }
}

async fn relay_serves_only_its_own_instance() {
    let server = EchoServer::start(9).await;
    let ((fixture, placeholder), (other_fixture, other_placeholder)) =
        (server.create_fixture(), server.create_fixture());
    let sandbox = fixture.create_sandbox().await.unwrap();
    let relay = &sandbox.list_relay_origins()["api"];

    let response = run_command(
        &sandbox,
        fixture.build_shell_command(&format_get_script(relay, "/", &other_placeholder)),
    )
    .await
    .stdout;
    assert!(response.starts_with("HTTP/1.1 401"), "{response}");
    assert!(
        !other_fixture
            .run_script(&format_get_script(relay, "/", &placeholder))
            .await
            .stdout
            .contains("200 OK")
    );
    assert!(server.request_heads.lock().is_empty());
}

async fn host_port_is_denied_even_when_granted() {
    let host = EchoServer::start(9).await;
    a2a_host_process::set_host_port(host.address.port());
    let (fixture, _) = host.create_fixture();
    fixture.assert_fails(&format!("attempt connect {}", host.address)).await;
    for script in [
        format_get_script("$HTTP_PROXY", &host.origin().to_string(), ""),
        format_connect_script(host.address),
    ] {
        assert!(fixture.assert_succeeds(&script).await.contains("this host's own endpoint"), "{script}");
    }
    assert!(host.request_heads.lock().is_empty());
}

async fn listening_child_is_reachable_on_its_port() {
    let mut fixture = Fixture::new();
    fixture.options.listen = true;
    let mut child = fixture.spawn("attempt serve 127.0.0.1:{port}").await.unwrap();
    assert_eq!(read_next_line(&mut child).await, "listening\n");
    for _ in 0..3 {
        let mut response = String::new();
        let mut stream = TcpStream::connect(("127.0.0.1", child.port().unwrap())).await.unwrap();
        stream.read_to_string(&mut response).await.unwrap();
        assert_eq!(response, "served");
    }
    Fixture::new().assert_fails(&format!("attempt connect 127.0.0.1:{}", child.port().unwrap())).await;
}

async fn commands_of_a_listening_child_cannot_reach_its_port() {
    let mut fixture = Fixture::new();
    fixture.options.listen = true;
    let format_script = |port: &str| {
        format!("attempt serve 127.0.0.1:{port} | (read up; attempt connect 127.0.0.1:{port} 2>&1; echo $?)")
    };
    let mut child = fixture.spawn(&format_script("{port}")).await.unwrap();
    assert!(read_next_line(&mut child).await.contains("Permission denied"));
    let other_port = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port().to_string();
    assert_eq!(read_next_line(&mut fixture.spawn(&format_script(&other_port)).await.unwrap()).await, "0\n");
}
