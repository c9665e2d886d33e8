//! Limits on the memory, process count and disk use of one sandbox's children.
//!
//! The host samples `/proc`, which needs no cgroup and no privilege. When a limit is exceeded, it
//! terminates the responsible command and not the agent that started the command.

mod command;
mod disk;
mod sampler;
mod terminate;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use a2a_host_config::PluginLimits;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::sampler::Sampler;
use crate::procfs::read_total_memory_bytes;

const MB: u64 = 1 << 20;
const MIN_DEFAULT_MEMORY_MB: u64 = 2048;
const THREADS_PER_PROCESS: u64 = 8;
/// A runtime starts threads in proportion to the CPU count, however low `process_count` is.
const MIN_THREAD_LIMIT: u64 = 1024;
const MAX_PENDING_VIOLATIONS: usize = 8;

/// A value of 0 disables a limit.
#[derive(Clone, Debug, Default)]
pub struct ResourceLimits {
    pub memory_mb: u64,
    pub process_count: u64,
    pub disk_mb: u64,
    /// The conversation's own directories. All of their content counts toward `disk_mb`.
    pub private_directories: Vec<PathBuf>,
}

impl ResourceLimits {
    pub fn new(settings: &PluginLimits, private_directories: Vec<PathBuf>) -> Self {
        let default_memory_mb = || (read_total_memory_bytes() / MB / 2).max(MIN_DEFAULT_MEMORY_MB);
        Self {
            memory_mb: settings.process_memory_mb.unwrap_or_else(default_memory_mb),
            process_count: settings.process_count,
            disk_mb: settings.disk_mb,
            private_directories,
        }
    }

    fn get_thread_limit(&self) -> u64 {
        match self.process_count {
            0 => 0,
            process_count => process_count.saturating_mul(THREADS_PER_PROCESS).max(MIN_THREAD_LIMIT),
        }
    }
}

/// An exceeded limit, and the action taken.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    /// The key in a backend's `limits`.
    pub limit: &'static str,
    pub message: String,
}

type ViolationCallback = Box<dyn Fn(Violation) + Send>;

#[derive(Default)]
struct ViolationReporter {
    callback: Option<ViolationCallback>,
    /// Violations that occurred with no callback registered.
    pending: Vec<Violation>,
}

#[derive(Clone, Default)]
struct SamplerTargets {
    launcher_pids: Vec<i32>,
    has_subscriber: bool,
}

/// Samples until it is dropped and its children have exited.
pub(crate) struct ResourceMonitor {
    targets: watch::Sender<SamplerTargets>,
    reporter: Arc<Mutex<ViolationReporter>>,
    thread_limit: u64,
}

/// While it exists, violations go to its callback and sampling runs at the full rate.
pub struct ViolationSubscription {
    targets: watch::Sender<SamplerTargets>,
    reporter: Arc<Mutex<ViolationReporter>>,
}

impl ResourceMonitor {
    /// `shared_directories` are writable, but other processes may also write there.
    pub fn start(label: String, limits: ResourceLimits, shared_directories: Vec<PathBuf>) -> Self {
        let (targets, receiver) = watch::channel(SamplerTargets::default());
        let monitor = Self { targets, reporter: Arc::default(), thread_limit: limits.get_thread_limit() };
        let reporter = monitor.reporter.clone();
        let report_violation = move |violation: Violation| {
            tracing::warn!(child = label, limit = violation.limit, "{}", violation.message);
            let reporter = &mut *reporter.lock();
            match &reporter.callback {
                Some(callback) => callback(violation),
                None if reporter.pending.len() < MAX_PENDING_VIOLATIONS => reporter.pending.push(violation),
                None => {}
            }
        };
        if [limits.memory_mb, limits.process_count, limits.disk_mb] != [0; 3] {
            let sampler = Sampler::new(limits, shared_directories, Box::new(report_violation));
            tokio::spawn(run_sampler(sampler, receiver));
        }
        monitor
    }

    /// The `RLIMIT_NPROC` that bounds a fork bomb between two samples. It exceeds both sampled limits.
    pub fn get_task_rlimit(&self) -> Option<u64> {
        (self.thread_limit > 0).then(|| self.thread_limit.saturating_add(MIN_THREAD_LIMIT))
    }

    /// Samples the process tree of `launcher_pid` until `exited` completes.
    pub fn add_launcher(&self, launcher_pid: i32, exited: impl Future<Output = i32> + Send + 'static) {
        self.targets.send_modify(|targets| targets.launcher_pids.push(launcher_pid));
        let targets = self.targets.clone();
        tokio::spawn(async move {
            exited.await;
            targets.send_modify(|targets| targets.launcher_pids.retain(|pid| *pid != launcher_pid));
        });
    }

    pub fn subscribe(&self, callback: ViolationCallback) -> ViolationSubscription {
        let mut reporter = self.reporter.lock();
        reporter.pending.drain(..).for_each(&callback);
        reporter.callback = Some(callback);
        self.targets.send_modify(|targets| targets.has_subscriber = true);
        ViolationSubscription { targets: self.targets.clone(), reporter: self.reporter.clone() }
    }
}

impl Drop for ViolationSubscription {
    fn drop(&mut self) {
        self.reporter.lock().callback = None;
        self.targets.send_modify(|targets| targets.has_subscriber = false);
    }
}

async fn run_sampler(mut sampler: Sampler, mut receiver: watch::Receiver<SamplerTargets>) -> Option<()> {
    let mut last_sample = Instant::now();
    loop {
        let targets = receiver.wait_for(|targets| !targets.launcher_pids.is_empty()).await.ok()?.clone();
        let deadline = last_sample + sampler.get_interval(targets.has_subscriber);
        if tokio::time::timeout_at(deadline.into(), receiver.changed()).await.is_ok() {
            continue;
        }
        sampler = tokio::task::spawn_blocking(move || {
            sampler.enforce_limits(&targets.launcher_pids);
            sampler
        })
        .await
        .ok()?;
        last_sample = Instant::now();
    }
}
