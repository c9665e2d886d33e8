//! Runs the binary under test in its own temporary directory.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::plugins::{get_target_directory, read_plugin};
use crate::{Client, wait_until, with_timeout};

/// The agent name and file stem that [`HostBuilder::config`] uses.
const DEFAULT_AGENT_NAME: &str = "agent";

/// The files, arguments and environment of a host. Create one with [`host!`](crate::host).
pub struct HostBuilder {
    binary: PathBuf,
    directory: TempDir,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    port: u16,
}

/// The exit status and captured output of a finished command.
#[derive(Debug)]
pub struct CommandOutput {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Asserts that the command succeeded and returns its stdout.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert!(self.status.success(), "{self:#?}");
        self.stdout
    }

    /// Asserts that the command failed and returns its stderr.
    #[track_caller]
    pub fn expect_failure(self) -> String {
        assert!(!self.status.success(), "{self:#?}");
        self.stderr
    }
}

impl HostBuilder {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let builder = Self {
            binary: binary.into(),
            directory,
            arguments: Vec::new(),
            environment: Vec::new(),
            port: 0,
        };
        fs::create_dir_all(builder.data_dir().join("plugins")).unwrap();
        fs::create_dir(builder.path("home")).unwrap();
        // A debug build compiles plugins slowly, so test hosts share one compiled-code cache.
        let cache = get_target_directory().join("test-cache");
        fs::create_dir_all(&cache).unwrap();
        std::os::unix::fs::symlink(cache, builder.data_dir().join("cache")).unwrap();
        builder
    }

    /// Gives this host an empty compiled-code cache, for a test that inspects or modifies the cache.
    pub fn with_private_cache(self) -> Self {
        fs::remove_file(self.data_dir().join("cache")).unwrap();
        self
    }

    /// Serves agent.json.
    pub fn config(self, config: Value) -> Self {
        self.agent(DEFAULT_AGENT_NAME, config)
    }

    /// Also serves `{name}.json`.
    pub fn agent(self, name: &str, config: Value) -> Self {
        let file = self.write_agent(name, config);
        self.arg("--config").arg(file)
    }

    /// Copies the fixture plugin `name` into the plugin directory before the host starts.
    pub fn plugin(self, name: &str) -> Self {
        self.copy_plugin(name);
        self
    }

    /// Appends an argument for `serve`.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().into());
        self
    }

    /// Sets a fixed port, which is stable across restarts.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Sets an environment variable. Only `HOME` is set by default.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().into()));
        self
    }

    /// Resolves `relative` in the temporary directory, which is the working directory of every command.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(relative)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    /// Atomically writes a file in the temporary directory.
    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let (path, temporary_path) = (self.path(relative), self.path(format!(".{}", uuid::Uuid::new_v4())));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&temporary_path, content).unwrap();
        fs::rename(temporary_path, &path).unwrap();
        path
    }

    pub fn write_executable(&self, relative: impl AsRef<Path>, script: &str) -> PathBuf {
        let path = self.write(relative, script);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub fn write_config(&self, config: Value) -> PathBuf {
        self.write_agent(DEFAULT_AGENT_NAME, config)
    }

    pub fn write_agent(&self, name: &str, config: Value) -> PathBuf {
        self.write(format!("{name}.json"), format!("{config:#}"))
    }

    /// Copies the component of `tests/plugins/{name}` to `data/plugins/{name}.wasm`.
    pub fn copy_plugin(&self, name: &str) -> PathBuf {
        self.write(format!("data/plugins/{name}.wasm"), read_plugin(name))
    }

    /// A command for the binary with this environment and working directory, and no arguments.
    pub fn build_command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().env("HOME", self.path("home")).envs(self.environment.iter().cloned());
        command
            .current_dir(&self.directory)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Runs the binary to completion with `arguments` and `--data-dir`.
    pub async fn run(&self, arguments: &[&str]) -> CommandOutput {
        self.run_with_input(arguments, "").await
    }

    pub async fn run_with_input(&self, arguments: &[&str], input: &str) -> CommandOutput {
        let mut command = self.build_command();
        command.args(arguments).arg("--data-dir").arg(self.data_dir());
        run_to_completion(command, input).await
    }

    pub async fn start(self) -> Host {
        let process = Process::start(self.build_serve_command()).await;
        Host { process, builder: self }
    }

    /// Runs `serve`, asserts that it fails to start, and returns its stderr.
    pub async fn expect_start_failure(&self) -> String {
        run_to_completion(self.build_serve_command(), "").await.expect_failure()
    }

    fn build_serve_command(&self) -> Command {
        let mut command = self.build_command();
        command.args(["serve", "--port", &self.port.to_string(), "--data-dir"]).arg(self.data_dir());
        command.args(&self.arguments);
        command
    }
}

async fn run_to_completion(command: Command, input: &str) -> CommandOutput {
    let mut command = tokio::process::Command::from(command);
    let mut child = command.stdin(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // The command may exit without reading stdin, so a write error is ignored.
    let write_input = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let (_, output) =
        with_timeout("a command to end", async { tokio::join!(write_input, child.wait_with_output()) }).await;
    let output = output.unwrap();
    let decode = |bytes| String::from_utf8_lossy(bytes).into_owned();
    CommandOutput { status: output.status, stdout: decode(&output.stdout), stderr: decode(&output.stderr) }
}

/// A running `serve` process. Dropping it kills the process, and prints its log if the test failed.
pub struct Host {
    process: Process,
    builder: HostBuilder,
}

impl std::ops::Deref for Host {
    type Target = HostBuilder;

    fn deref(&self) -> &HostBuilder {
        &self.builder
    }
}

impl Host {
    /// For example `http://127.0.0.1:40123`. A restart changes the port.
    pub fn url(&self) -> &str {
        &self.process.url
    }

    /// For example `127.0.0.1:40123`.
    pub fn address(&self) -> &str {
        self.url().split_once("://").unwrap().1
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// Linux only.
    pub fn count_descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    /// Reads a `field` of /proc/PID/status, such as `VmRSS:`. Linux only.
    pub fn read_memory_kb(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        value.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// A client with the key in `default.key`, or an anonymous client if that file does not exist.
    pub fn client(&self) -> Client {
        match fs::read_to_string(self.data_dir().join("default.key")) {
            Ok(key) => self.client_with_key(key.trim()),
            Err(_) => self.anonymous_client(),
        }
    }

    /// A client with this bearer key, such as a value of `auth.keys`.
    pub fn client_with_key(&self, key: &str) -> Client {
        self.anonymous_client().header("authorization", &format!("Bearer {key}"))
    }

    /// Creates a key for the caller `name` with `key new`, and returns a client that uses the key.
    pub async fn create_caller(&self, name: &str) -> Client {
        self.client_with_key(&self.create_key(&[name]).await)
    }

    /// Runs `key new` with these arguments, and returns the key.
    pub async fn create_key(&self, arguments: &[&str]) -> String {
        let stdout = self.run(&[&["key", "new"], arguments].concat()).await.expect_success();
        stdout.split_whitespace().find(|word| word.starts_with("a2a_")).expect("a key").into()
    }

    pub fn anonymous_client(&self) -> Client {
        Client::new(self.url())
    }

    /// Standard error since the last start.
    pub fn log(&self) -> String {
        self.process.stderr.text()
    }

    pub fn stdout(&self) -> String {
        self.process.stdout.text()
    }

    /// Waits for a log line that contains `substring`, and returns the line.
    pub async fn wait_for_log(&self, substring: &str) -> String {
        self.wait_for_log_count(substring, 1).await
    }

    /// Waits until `count` log lines contain `substring`, and returns the last of those lines.
    pub async fn wait_for_log_count(&self, substring: &str, count: usize) -> String {
        let find_line =
            || self.log().lines().filter(|line| line.contains(substring)).nth(count - 1).map(Into::into);
        wait_until(&format!("{substring:?} in the log"), async || find_line()).await
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.child), signal).unwrap();
    }

    /// Waits for the process to exit and for its output to be fully captured.
    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("the host to end", async || self.process.poll_exit_status()).await
    }

    /// Sends SIGTERM and waits for the process to exit.
    pub async fn stop(&mut self) -> ExitStatus {
        self.send_signal(Signal::TERM);
        self.wait_for_exit().await
    }

    /// Sends SIGKILL, unless the process has exited, and waits for it to exit.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Kills the process, unless it has exited, and starts a new one on the same files. Existing clients
    /// still use the old port.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = Process::start(self.builder.build_serve_command()).await;
    }
}

struct Process {
    child: Child,
    stdout: OutputCapture,
    stderr: OutputCapture,
    url: String,
}

impl Process {
    async fn start(mut command: Command) -> Self {
        let mut child = command.spawn().unwrap();
        let stdout = OutputCapture::from_pipe(child.stdout.take().unwrap());
        let stderr = OutputCapture::from_pipe(child.stderr.take().unwrap());
        let mut process = Self { child, stdout, stderr, url: String::new() };
        process.url = wait_until("the host to listen", async || {
            assert_eq!(process.poll_exit_status(), None, "the host did not start");
            let stdout = process.stdout.text();
            stdout.lines().find_map(|line| line.strip_prefix("Listening on ")).map(Into::into)
        })
        .await;
        process
    }

    fn poll_exit_status(&mut self) -> Option<ExitStatus> {
        let is_output_drained = self.stdout.reader.is_finished() && self.stderr.reader.is_finished();
        self.child.try_wait().unwrap().filter(|_| is_output_drained)
    }

    fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("The host's log:\n{}", self.stderr.text());
        }
    }
}

struct OutputCapture {
    lines: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl OutputCapture {
    fn from_pipe(pipe: impl Read + Send + 'static) -> Self {
        let lines = Arc::new(Mutex::new(String::new()));
        let shared_lines = lines.clone();
        let reader = std::thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                shared_lines.lock().extend([&*String::from_utf8_lossy(&line), "\n"]);
            }
        });
        Self { lines, reader }
    }

    fn text(&self) -> String {
        self.lines.lock().clone()
    }
}
