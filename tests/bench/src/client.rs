//! A client that sends one timed request at a time, and the checks of its responses.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use serde_json::{Value, json};

use crate::connection::{Connection, Http1, Route};
use crate::load::Workload;
use crate::timing::measure_median;

pub const JSON_RPC: &str = "/a2a/jsonrpc";
pub const COMPLETED: &str = "TASK_STATE_COMPLETED";

/// A unique number for a message id, because the host treats a repeated message as a retry.
pub fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

pub fn build_rpc_request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

/// The `SendMessage` parameters for a new message with one part.
pub fn build_send_params(part: Value) -> Value {
    json!({"message": {"messageId": format!("m{}", next_serial()), "role": "ROLE_USER", "parts": [part]}})
}

pub fn build_text_params(text: &str) -> Value {
    build_send_params(json!({"text": text}))
}

pub struct Client {
    connection: Connection,
    response: Vec<u8>,
}

impl Client {
    pub async fn open(address: SocketAddr, route: &Route) -> Result<Self> {
        Ok(Self { connection: Connection::open(address, route).await?, response: Vec::new() })
    }

    /// Returns the response body and the latency.
    pub async fn exchange(&mut self, body: &[u8]) -> Result<(&[u8], Duration)> {
        let start_time = Instant::now();
        self.connection.exchange(body, &mut self.response).await?;
        Ok((&self.response, start_time.elapsed()))
    }

    pub async fn perform(&mut self, workload: &impl Workload) -> Result<(&[u8], Duration)> {
        let request = workload.request();
        let (response, elapsed) = self.exchange(&request).await?;
        workload.check(&request, response)?;
        Ok((response, elapsed))
    }

    /// Returns the JSON-RPC result, which may be the last event of a stream, and the latency.
    pub async fn call(&mut self, method: &str, params: Value) -> Result<(Value, Duration)> {
        let (response, elapsed) =
            self.exchange(build_rpc_request(method, params).to_string().as_bytes()).await?;
        let mut answer: Value = serde_json::from_slice(split_events(response).last().unwrap_or(response))?;
        ensure!(answer["result"].is_object(), "{method} failed: {}", format_tail(response));
        Ok((answer["result"].take(), elapsed))
    }

    /// Returns the task, which must be completed, and the latency.
    pub async fn send(&mut self, params: Value) -> Result<(Value, Duration)> {
        let (mut result, elapsed) = self.call("SendMessage", params).await?;
        let task = result["task"].take();
        ensure!(task["status"]["state"] == COMPLETED, "the task did not complete: {}", task["status"]);
        Ok((task, elapsed))
    }

    /// Returns the task id without waiting for the task to finish.
    pub async fn submit(&mut self, mut params: Value) -> Result<String> {
        params["configuration"]["returnImmediately"] = true.into();
        get_task_id(&self.call("SendMessage", params).await?.0["task"])
    }

    /// Times a stream, whose answer must be `expected`.
    pub async fn stream(&mut self, params: Value, expected: &str) -> Result<Duration> {
        let (response, elapsed) =
            self.exchange(build_rpc_request("SendStreamingMessage", params).to_string().as_bytes()).await?;
        check_updates(split_events(response), expected)?;
        Ok(elapsed)
    }
}

/// The median time of a workload's requests, on one connection.
pub async fn measure_median_latency(
    address: SocketAddr,
    workload: &impl Workload,
    samples: usize,
) -> Result<Duration> {
    let mut client = Client::open(address, &workload.route()).await?;
    measure_median(samples, async || Ok(client.perform(workload).await?.1)).await
}

/// A response that is read incrementally.
pub struct Stream {
    connection: Http1,
    pub received: Vec<u8>,
}

impl Stream {
    pub async fn open(address: SocketAddr, route: &Route, body: &[u8]) -> Result<Self> {
        let mut stream = Self { connection: Http1::open(address, route).await?, received: Vec::new() };
        stream.connection.send_request(body, &mut stream.received).await?;
        Ok(stream)
    }

    /// Returns once the host has sent the task snapshot.
    pub async fn subscribe(address: SocketAddr, task: &str) -> Result<Self> {
        let route = Route::get(&format!("/a2a/rest/tasks/{task}:subscribe"));
        let mut stream = Self::open(address, &route, b"").await?;
        stream.read_until("TASK_STATE_").await?;
        Ok(stream)
    }

    /// Returns whether more chunks may follow.
    pub async fn read_chunk(&mut self) -> Result<bool> {
        self.connection.read_chunk(&mut self.received).await
    }

    pub async fn read_remaining(&mut self) -> Result<()> {
        self.connection.read_remaining(&mut self.received).await
    }

    pub async fn read_until(&mut self, expected: &str) -> Result<()> {
        while !contains_text(&self.received, expected) {
            ensure!(
                self.read_chunk().await?,
                "the stream ended without {expected}: {}",
                format_tail(&self.received)
            );
        }
        Ok(())
    }
}

/// The data of each server-sent event.
pub fn split_events(stream: &[u8]) -> impl Iterator<Item = &[u8]> {
    stream.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"data:"))
}

/// Checks that the updates concatenate to `expected` and end with the completed status.
pub fn check_updates<'a>(updates: impl Iterator<Item = &'a [u8]>, expected: &str) -> Result<()> {
    let (mut answer, mut status) = (String::new(), Value::Null);
    for update in updates {
        let update: Value = serde_json::from_slice(update)?;
        let update = update.get("result").unwrap_or(&update);
        answer += &get_text(&update["artifactUpdate"]["artifact"]);
        status = update["statusUpdate"]["status"].clone();
    }
    ensure!(status["state"] == COMPLETED, "the task did not complete: {status}");
    check_answer(&answer, expected)
}

pub fn check_answer(answer: &str, expected: &str) -> Result<()> {
    let (actual, expected) = (answer.as_bytes(), expected.as_bytes());
    ensure!(
        actual == expected,
        "the answer ends in {:?}, but should end in {:?}",
        format_tail(actual),
        format_tail(expected)
    );
    Ok(())
}

pub fn get_answer(task: &Value) -> String {
    get_text(&task["artifacts"][0])
}

fn get_text(artifact: &Value) -> String {
    artifact["parts"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()).collect()
}

pub fn get_task_id(task: &Value) -> Result<String> {
    Ok(task["id"].as_str().with_context(|| format!("no id in {task}"))?.into())
}

pub fn contains_text(response: &[u8], text: &str) -> bool {
    memmem::find(response, text.as_bytes()).is_some()
}

pub fn check_contains(response: &[u8], text: &str) -> Result<()> {
    ensure!(
        contains_text(response, text),
        "no {} in: {}",
        format_tail(text.as_bytes()),
        format_tail(response)
    );
    Ok(())
}

/// The last 300 bytes of `response`, for an error message.
pub fn format_tail(response: &[u8]) -> String {
    String::from_utf8_lossy(&response[response.len().saturating_sub(300)..]).into_owned()
}
