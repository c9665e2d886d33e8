//! Checks that an MCP server starts, by sending it `initialize`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use a2a_host_contract::{McpServer, McpTransport, SpawnOptions};
use a2a_host_process::{Child, Command, ProcessSandbox};
use a2a_host_runtime::text::escape_untrusted;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

const DEFAULT_STARTUP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a local server's failure is reused for new instances. A success is reused until a reload.
const FAILURE_TTL: Duration = Duration::from_secs(60);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const MAX_STDERR_CHARS: usize = 500;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ProbeError {
    pub kind: ProbeErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProbeErrorKind {
    Exited,
    /// The server tried to write to a read-only directory.
    ReadOnlyFilesystem,
    Other,
}

impl ProbeError {
    pub(crate) fn new(kind: ProbeErrorKind, message: String) -> Self {
        // A child process reports `EROFS` only as text.
        let is_read_only = message.to_lowercase().contains("read-only file system");
        Self { kind: if is_read_only { ProbeErrorKind::ReadOnlyFilesystem } else { kind }, message }
    }

    pub(crate) fn other(message: impl ToString) -> Self {
        Self::new(ProbeErrorKind::Other, message.to_string())
    }
}

pub type ProbeResult = Result<(), ProbeError>;

/// The time and result of the latest probe of each local server of one backend.
#[derive(Default)]
pub struct ProbeCache(Mutex<BTreeMap<String, (Instant, ProbeResult)>>);

/// The cache is not part of a backend's configuration.
impl PartialEq for ProbeCache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl ProbeCache {
    pub async fn get_or_probe(&self, name: &str, probe: impl Future<Output = ProbeResult>) -> ProbeResult {
        let cached = self.0.lock().get(name).cloned();
        if let Some((_, result)) =
            cached.filter(|(time, result)| result.is_ok() || time.elapsed() < FAILURE_TTL)
        {
            return result;
        }
        let result = probe.await;
        self.0.lock().insert(name.into(), (Instant::now(), result.clone()));
        result
    }
}

pub fn build_initialize_request() -> String {
    let client = json!({ "name": "a2a-host", "version": env!("CARGO_PKG_VERSION") });
    let params = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
    json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params }).to_string()
}

pub async fn with_startup_timeout(
    server: &McpServer,
    probe: impl Future<Output = ProbeResult>,
) -> ProbeResult {
    let timeout = server.startup_timeout_ms.map_or(DEFAULT_STARTUP_TIMEOUT, Duration::from_millis);
    tokio::time::timeout(timeout, probe).await.map_err(|_| {
        ProbeError::other(format!(
            "it did not respond to `initialize` within {timeout:?} (startupTimeoutSec)"
        ))
    })?
}

/// Starts a local server as the agent would, waits for its first JSON-RPC message, and stops it.
pub async fn probe_local_server(
    sandbox: &ProcessSandbox,
    server: &McpServer,
    read_only: bool,
) -> ProbeResult {
    let McpTransport::Stdio { command, args, env } = &server.transport else { return Ok(()) };
    // A shell exports the variables, because the sandbox rejects some that an agent may set, such as `PYTHONPATH`.
    let is_shell_name = |name: &str| {
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && name.starts_with(|first: char| !first.is_ascii_digit())
    };
    let env: Vec<_> = (env.iter().filter(|(name, _)| is_shell_name(name)).enumerate())
        .map(|(index, (name, value))| (format!("MCP_VARIABLE_{index}"), format!("{name}={value}")))
        .collect();
    let exports: String = env.iter().map(|(name, _)| format!("export \"${name}\"; ")).collect();
    let shell_args = ["-c".into(), exports + "exec \"$@\"", "sh".into(), command.clone()];
    let command = Command {
        program: "/bin/sh".into(),
        args: [&shell_args[..], args].concat(),
        env,
        options: SpawnOptions { read_only, ..SpawnOptions::default() },
    };
    let mut child = sandbox.spawn(command).await.map_err(ProbeError::other)?;
    let result = with_startup_timeout(server, wait_for_message(&mut child)).await;
    child.stop().await;
    result.map_err(|error| {
        let stderr = child.get_stderr_tail();
        let start = stderr.char_indices().nth_back(MAX_STDERR_CHARS).map_or(0, |(offset, _)| offset);
        match stderr[start..].trim() {
            "" => error,
            stderr => ProbeError::new(error.kind, format!("{error}: {}", escape_untrusted(stderr))),
        }
    })
}

async fn wait_for_message(child: &mut Child) -> ProbeResult {
    if let (Some(stdin), Some(stdout)) = (&mut child.stdin, &mut child.stdout) {
        // If the child has already exited, its exit code is more informative than the write error.
        stdin.write_all((build_initialize_request() + "\n").as_bytes()).await.ok();
        let mut lines = BufReader::new(stdout.take(MAX_OUTPUT_BYTES)).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            if serde_json::from_slice::<Value>(&line).is_ok_and(|message| message["jsonrpc"] == "2.0") {
                return Ok(());
            }
        }
    }
    Err(ProbeError::new(
        ProbeErrorKind::Exited,
        format!("it exited with code {}", child.wait_for_exit().await),
    ))
}
