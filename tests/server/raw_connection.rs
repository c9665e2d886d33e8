//! A raw TCP connection, for sending malformed or incomplete requests.

use a2a_host_test_support::{Host, with_timeout};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const HEALTH_REQUEST: &str = "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n";

/// The head of a JSON-RPC call. Each of `headers` ends in CRLF.
pub fn build_call_head(headers: &str) -> String {
    format!(
        "POST /a2a HTTP/1.1\r\nHost: localhost\r\nA2A-Version: 1.0\r\nContent-Type: application/json\r\n{headers}\r\n"
    )
}

pub struct RawConnection(pub TcpStream);

impl RawConnection {
    pub async fn open(host: &Host, initial_bytes: impl AsRef<[u8]>) -> Self {
        let mut connection = Self(TcpStream::connect(host.address()).await.unwrap());
        connection.send(initial_bytes).await;
        connection
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        with_timeout("the host to read", self.0.write_all(bytes.as_ref())).await.unwrap();
    }

    /// Reads one response, whose body must be a JSON object.
    pub async fn read_response(&mut self) -> String {
        let is_complete = |text: &str| {
            text.split_once("\r\n\r\n").is_some_and(|(_, body)| body.parse::<serde_json::Value>().is_ok())
        };
        let mut text = String::new();
        while !is_complete(&text) {
            text.push(with_timeout("a response", self.0.read_u8()).await.unwrap().into());
        }
        text
    }

    /// Waits for the host to close or reset the connection.
    pub async fn wait_for_close(&mut self) {
        with_timeout("the connection to close", self.0.read_to_end(&mut Vec::new())).await.ok();
    }
}
