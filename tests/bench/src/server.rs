//! A server under test, on a core of its own.

use std::fmt::{self, Display};
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::{Client, JSON_RPC, next_serial};
use crate::connection::Route;

pub const KEY: &str = "bench-7c1d0f5a9e3b4862";
pub const OPERATOR_KEY: &str = "operator-2e8b64f0d1a97c35";
pub const PATH: &str = "/usr/bin:/bin";

#[derive(Clone, Copy)]
pub struct Cores {
    server: usize,
    load: usize,
}

impl Cores {
    pub fn reserve() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core));
        let (Some(server), Some(load)) = (cores.next(), cores.next()) else {
            bail!("the benchmark needs two cores")
        };
        pin_to_core(load)?;
        Ok(Self { server, load })
    }
}

fn pin_to_core(core: usize) -> Result<()> {
    let mut cpu_set = CpuSet::new();
    cpu_set.set(core);
    Ok(sched_setaffinity(None, &cpu_set)?)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Memory,
    Sqlite,
}

impl Store {
    pub const BOTH: [Self; 2] = [Self::Memory, Self::Sqlite];

    pub fn apply_to(self, mut config: Value) -> Value {
        if self == Self::Memory {
            config["store"] = json!({"url": "memory"});
        }
        config
    }
}

impl Display for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if *self == Self::Memory { "memory" } else { "SQLite" })
    }
}

/// A directory with a host's configuration and data. Successive hosts in one directory share compiled code.
#[derive(Clone)]
pub struct HostDirectory {
    binary: PathBuf,
    cores: Cores,
    directory: Rc<TempDir>,
}

impl HostDirectory {
    pub fn new(binary: &Path, cores: Cores) -> Result<Self> {
        // Next to the binary, because the system's temporary directory may be a tmpfs, where fsync costs
        // nothing.
        let directory = Rc::new(tempfile::tempdir_in(binary.with_file_name(""))?);
        Ok(Self { binary: binary.into(), cores, directory })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn copy_plugin(&self, plugin: &str, wasm: &[u8]) -> Result<()> {
        fs::create_dir_all(self.path("data/plugins"))?;
        Ok(fs::write(self.path(&format!("data/plugins/{plugin}.wasm")), wasm)?)
    }

    pub fn configure(&self, mut config: Value) -> Result<()> {
        config["server"] = json!({"port": 0});
        config["auth"] = json!({"keys": {"bench": KEY, "operator": OPERATOR_KEY}, "operators": ["operator"]});
        Ok(fs::write(self.path("agent.json"), config.to_string())?)
    }

    pub fn build_command<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).args(["--config", "agent.json", "--data-dir", "data"]);
        command.current_dir(self.directory.path()).env_clear().env("PATH", PATH).stdin(Stdio::null());
        command
    }

    /// Starts the host as users run it: with a key and default limits.
    pub fn start_host(&self, config: Value) -> Result<Server> {
        self.configure(config)?;
        self.start(&mut self.build_command(["serve"]))
    }

    pub fn start_peer(&self, chunk_bytes: Option<usize>, grpc: bool) -> Result<Server> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("peer").args(chunk_bytes.map(|bytes| format!("--chunk-bytes={bytes}")));
        self.start(command.args(grpc.then_some("--grpc")).env_clear().stdin(Stdio::null()))
    }

    fn start(&self, command: &mut Command) -> Result<Server> {
        let log = self.path(&format!("{}.log", next_serial()));
        command.stdout(Stdio::piped()).stderr(fs::File::create(&log)?);
        let start_time = Instant::now();
        pin_to_core(self.cores.server)?;
        let child = command.spawn();
        pin_to_core(self.cores.load)?;
        let address = ([127, 0, 0, 1], 0).into();
        let mut server = Server {
            child: child?,
            log,
            host_directory: self.clone(),
            address,
            startup_time: Duration::ZERO,
        };
        for line in BufReader::new(server.child.stdout.as_mut().context("no stdout")?).lines() {
            if let Some(address) = line?.strip_prefix("Listening on http://") {
                (server.address, server.startup_time) = (address.parse()?, start_time.elapsed());
                return Ok(server);
            }
        }
        bail!("the server did not start: {}", fs::read_to_string(&server.log)?)
    }
}

pub struct Server {
    child: Child,
    log: PathBuf,
    pub host_directory: HostDirectory,
    pub address: SocketAddr,
    pub startup_time: Duration,
}

#[derive(Clone, Copy)]
pub struct Memory {
    pub resident_mb: f64,
    /// The remaining resident memory is file-backed, such as the binary and compiled code.
    pub anonymous_mb: f64,
}

impl Server {
    pub async fn connect(&self) -> Result<Client> {
        Client::open(self.address, &Route::post(JSON_RPC)).await
    }

    pub fn read_cpu_time(&self) -> Result<Duration> {
        let stat = self.read_proc_file("stat")?;
        let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
        let user_and_system = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(Duration::from_secs_f64(user_and_system as f64 / rustix::param::clock_ticks_per_second() as f64))
    }

    pub fn read_memory(&self) -> Result<Memory> {
        let status = self.read_proc_file("status")?;
        let mb = |field: &str| {
            let kb = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next());
            anyhow::Ok(kb.with_context(|| format!("no {field}"))?.parse::<f64>()? / 1024.0)
        };
        Ok(Memory { resident_mb: mb("VmRSS:")?, anonymous_mb: mb("RssAnon:")? })
    }

    fn read_proc_file(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{name}", self.child.id()))?)
    }

    /// Stops the server and returns the task count that it logged.
    pub fn stop(mut self) -> Result<usize> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        self.child.wait()?;
        let log = fs::read_to_string(&self.log)?;
        let (_, count) =
            log.rsplit_once("tasks_run=").with_context(|| format!("no count of tasks in: {log}"))?;
        Ok(count.split_whitespace().next().unwrap_or_default().parse()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
