//! A minimal HTTP client, so that the server is the bottleneck and not the load generator.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes, BytesMut};
use httparse::Status;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::server::KEY;

const WINDOW_BYTES: u32 = 16 << 20;
const GRPC: &str = "application/grpc";
/// A connection's reads start small, since there may be thousands of connections.
const READ_BYTES: std::ops::Range<usize> = 2 << 10..64 << 10;

/// The method, path and headers that all requests on one connection share.
pub struct Route {
    method: &'static str,
    path: String,
    headers: BTreeMap<&'static str, String>,
}

impl Route {
    pub fn get(path: &str) -> Self {
        let route = Self { method: "GET", path: path.into(), headers: BTreeMap::new() };
        route.with_key(KEY).with_header("a2a-version", "1.0")
    }

    pub fn post(path: &str) -> Self {
        Self { method: "POST", ..Self::get(path) }.with_header("content-type", "application/json")
    }

    pub fn grpc(self) -> Self {
        self.with_header("content-type", GRPC).with_header("te", "trailers")
    }

    pub fn with_key(self, key: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {key}"))
    }

    pub fn with_header(mut self, header: &'static str, value: &str) -> Self {
        self.headers.insert(header, value.into());
        self
    }
}

pub enum Connection {
    Http1(Http1),
    Http2 { sender: h2::client::SendRequest<Bytes>, head: Box<http::Request<()>> },
}

pub struct Http1 {
    stream: TcpStream,
    head: String,
    read_buffer: BytesMut,
    read_bytes: usize,
    /// The length of the response body, or `None` if the body is chunked.
    length: Option<usize>,
}

async fn connect(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

impl Connection {
    pub async fn open(address: SocketAddr, route: &Route) -> Result<Self> {
        if route.headers.get("content-type").is_none_or(|kind| kind != GRPC) {
            return Ok(Self::Http1(Http1::open(address, route).await?));
        }
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let (sender, driver) = builder.handshake(connect(address).await?).await?;
        tokio::spawn(driver);
        let head = http::Request::post(format!("http://{address}{}", route.path));
        let head = route.headers.iter().fold(head, |head, (name, value)| head.header(*name, value));
        Ok(Self::Http2 { sender, head: Box::new(head.body(())?) })
    }

    /// Sends `body`, and stores the response body in `response_body`.
    pub async fn exchange(&mut self, body: &[u8], response_body: &mut Vec<u8>) -> Result<()> {
        let (sender, head) = match self {
            Self::Http1(connection) => {
                connection.send_request(body, response_body).await?;
                return connection.read_remaining(response_body).await;
            }
            Self::Http2 { sender, head } => (sender, head),
        };
        response_body.clear();
        std::future::poll_fn(|context| sender.poll_ready(context)).await?;
        let (response, mut request) = sender.send_request(*head.clone(), false)?;
        request.send_data(Bytes::copy_from_slice(body), true)?;
        let mut response = response.await?.into_body();
        while let Some(data) = response.data().await.transpose()? {
            response.flow_control().release_capacity(data.len())?;
            response_body.extend_from_slice(&data);
        }
        response.trailers().await?;
        Ok(())
    }
}

impl Http1 {
    pub async fn open(address: SocketAddr, Route { method, path, headers }: &Route) -> Result<Self> {
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("{method} {path} HTTP/1.1\r\nhost: {address}\r\n{headers}");
        let stream = connect(address).await?;
        Ok(Self { stream, head, read_buffer: BytesMut::new(), read_bytes: READ_BYTES.start, length: None })
    }

    /// Sends `body` and reads the response headers. `buffer` is left empty.
    pub async fn send_request(&mut self, body: &[u8], buffer: &mut Vec<u8>) -> Result<()> {
        buffer.clear();
        write!(buffer, "{}content-length: {}\r\n\r\n", self.head, body.len())?;
        buffer.extend_from_slice(body);
        self.stream.write_all(buffer).await?;
        buffer.clear();
        self.length = self.read_head().await?;
        Ok(())
    }

    /// Appends the next chunk of the response body, and returns whether more may follow.
    pub async fn read_chunk(&mut self, response_body: &mut Vec<u8>) -> Result<bool> {
        if let Some(length) = self.length {
            return self.read_exactly(length, response_body).await.map(|()| false);
        }
        loop {
            if let Ok(Status::Complete((header_bytes, size))) = httparse::parse_chunk_size(&self.read_buffer)
            {
                self.read_buffer.advance(header_bytes);
                self.read_exactly(size as usize + "\r\n".len(), response_body).await?;
                response_body.truncate(response_body.len() - "\r\n".len());
                return Ok(size > 0);
            }
            self.fill_buffer().await?;
        }
    }

    pub async fn read_remaining(&mut self, response_body: &mut Vec<u8>) -> Result<()> {
        while self.read_chunk(response_body).await? {}
        Ok(())
    }

    /// Returns the body's length, or `None` if the body is chunked.
    async fn read_head(&mut self) -> Result<Option<usize>> {
        loop {
            let mut headers = [httparse::EMPTY_HEADER; 16];
            let mut response = httparse::Response::new(&mut headers);
            if let Status::Complete(header_bytes) = response.parse(&self.read_buffer)? {
                let header =
                    response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
                let length = header
                    .map(|header| str::from_utf8(header.value)?.parse().context("a bad length"))
                    .transpose()?;
                self.read_buffer.advance(header_bytes);
                return Ok(length);
            }
            self.fill_buffer().await?;
        }
    }

    async fn read_exactly(&mut self, length: usize, output: &mut Vec<u8>) -> Result<()> {
        while self.read_buffer.len() < length {
            self.fill_buffer().await?;
        }
        output.extend_from_slice(&self.read_buffer[..length]);
        self.read_buffer.advance(length);
        Ok(())
    }

    async fn fill_buffer(&mut self) -> Result<()> {
        self.read_buffer.reserve(self.read_bytes);
        let read = self.stream.read_buf(&mut self.read_buffer).await?;
        ensure!(read > 0, "the server closed the connection");
        self.read_bytes = (2 * read).clamp(self.read_bytes, READ_BYTES.end);
        Ok(())
    }
}
