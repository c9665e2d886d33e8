//! Mocks of a model API and a webhook receiver. They run on the load generator's core.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Path};
use axum::routing::post;
use axum::serve::ListenerExt;
use bytes::Bytes;
use futures::stream::{self, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;

pub const TOKEN: &str = "word ";
pub const PACED_TOKENS: usize = 50;
pub const TOKEN_INTERVAL: Duration = Duration::from_millis(2);
/// Precedes the timestamp in a paced token.
pub const TIMESTAMP_MARKER: char = '@';

const STREAM_END: &str = concat!(
    r#"data: {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":1}}"#,
    "\n\ndata: [DONE]\n\n"
);

/// The clock for the timestamps of paced tokens.
pub fn read_clock() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

pub async fn serve_without_delay(listener: TcpListener, routes: Router) -> std::io::Result<()> {
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).expect("a socket takes TCP_NODELAY"));
    axum::serve(listener, routes).await
}

/// Serves until it is dropped.
pub struct MockServer {
    pub address: SocketAddr,
    _serving: JoinSet<std::io::Result<()>>,
}

impl MockServer {
    async fn serve(routes: Router) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, mut serving) = (listener.local_addr()?, JoinSet::new());
        serving.spawn(serve_without_delay(listener, routes.layer(DefaultBodyLimit::disable())));
        Ok(Self { address, _serving: serving })
    }

    /// Sends each request body to the returned channel.
    pub async fn start_webhook() -> Result<(Self, UnboundedReceiver<Bytes>)> {
        let (sender, bodies) = unbounded_channel();
        let forward_body = async move |body: Bytes| drop(sender.send(body));
        Ok((Self::serve(Router::new().fallback(forward_body)).await?, bodies))
    }

    /// Mocks OpenAI's chat completions. The path selects the response:
    ///
    /// | Path | Answer |
    /// |---|---|
    /// | `/tokens/N` | N times [`TOKEN`], at once |
    /// | `/counting` | How many messages the request has |
    /// | `/paced` | A token each [`TOKEN_INTERVAL`], with the microseconds of [`read_clock`] when it is sent |
    pub async fn start_model() -> Result<Self> {
        let tokens = async |Path(count), _: Bytes| {
            build_sse_response(build_chat_delta(TOKEN).repeat(count) + STREAM_END)
        };
        let counting = async |request: Bytes| {
            build_sse_response(
                build_chat_delta(&memchr::memmem::find_iter(&request, r#""role""#).count().to_string())
                    + STREAM_END,
            )
        };
        let paced = async |_: Bytes| {
            let tokens = stream::iter(0..PACED_TOKENS).then(async |index| {
                if index > 0 {
                    tokio::time::sleep(TOKEN_INTERVAL).await;
                }
                build_chat_delta(&format!("{TIMESTAMP_MARKER}{} ", read_clock().as_micros()))
            });
            build_sse_response(Body::from_stream(
                tokens.chain(stream::iter([STREAM_END.into()])).map(Ok::<_, !>),
            ))
        };
        let routes = Router::new()
            .route(&build_completions_path("/tokens/{count}"), post(tokens))
            .route(&build_completions_path("/counting"), post(counting))
            .route(&build_completions_path("/paced"), post(paced));
        Self::serve(routes).await
    }

    /// An entry of `backends` for the `model` plugin at `path`.
    pub fn backend(&self, path: &str) -> Value {
        let config = json!({"baseUrl": format!("http://{}{path}", self.address), "model": "gpt-4o-mini"});
        json!({"plugin": "model", "config": config})
    }
}

pub fn build_completions_path(path: &str) -> String {
    format!("{path}/chat/completions")
}

fn build_chat_delta(text: &str) -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]}))
}

fn build_sse_response(body: impl Into<Body>) -> ([(&'static str, &'static str); 1], Body) {
    ([("content-type", "text/event-stream")], body.into())
}
