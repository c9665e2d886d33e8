//! Compares each sample with the limits, and selects the command to terminate.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use super::command::{CommandId, ProcessSnapshot};
use super::disk::MeasuredDirectories;
use super::terminate::terminate_processes;
use super::{MB, ResourceLimits, Violation, ViolationCallback};
use crate::procfs::{Process, read_process_tree};

const ACTIVE_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_secs(2);
const MAX_ACTIVE_INTERVAL: Duration = Duration::from_secs(1);
/// The interval is at least this multiple of a sample's duration, which bounds the CPU overhead.
const INTERVAL_PER_SAMPLE_DURATION: u32 = 20;
/// Processes that use less than 10% of a CPU are idle. A tick is 10 ms.
const ACTIVE_TICKS_PER_SECOND: f64 = 10.0;
/// Periodic walks catch growth that neither the write counters nor the free space reveal.
const FIRST_WALK_DELAY: Duration = Duration::from_secs(10);
const MIN_WALK_INTERVAL: Duration = Duration::from_secs(1);
const INTERVAL_PER_WALK_DURATION: u32 = 100;
/// A longer walk continues in the background, so that memory sampling does not pause.
const WALK_TIMEOUT: Duration = Duration::from_millis(50);
/// After a violation, usage may grow by the limit divided by this, so that the agent can test and clean up.
const DISK_MARGIN_DIVISOR: u64 = 10;
/// This many violations with no return below `disk_mb` terminate the agent too.
const MAX_DISK_VIOLATION_COUNT: u32 = 5;

pub(super) struct Sampler {
    limits: ResourceLimits,
    report_violation: ViolationCallback,
    disk: DiskState,
    last_sample: Instant,
    sample_duration: Duration,
    cpu_ticks: u64,
    /// Changes when a process starts or exits.
    pid_sum: i64,
    is_active: bool,
    /// The PID and start time of each killed process that has not been reaped.
    killed_processes: Vec<(i32, u64)>,
}

struct DiskState {
    directories: MeasuredDirectories,
    usage_bytes: u64,
    /// `disk_mb`, or the usage after the latest violation plus the margin.
    threshold_bytes: u64,
    violation_count: u32,
    /// The walk after a violation measures what the killed command wrote after the previous walk.
    needs_new_threshold: bool,
    /// The sum of the write counters of the current processes.
    counter_bytes: u64,
    /// Monotonic, unlike `counter_bytes`.
    written_bytes: u64,
    /// The state at the start of the latest walk that has finished.
    checkpoint: DiskCheckpoint,
    walk_duration: Option<Duration>,
    walk: Option<(Receiver<(u64, Duration)>, DiskCheckpoint)>,
}

struct DiskCheckpoint {
    time: Instant,
    free_bytes: u64,
    written_bytes: u64,
    written_by_command: BTreeMap<CommandId, u64>,
}

impl Sampler {
    pub fn new(limits: ResourceLimits, shared: Vec<PathBuf>, report_violation: ViolationCallback) -> Self {
        let private = limits.private_directories.clone();
        // File timestamps come from a coarse clock, which lags behind `SystemTime::now`.
        let start_time = SystemTime::now() - Duration::from_millis(20);
        let directories = MeasuredDirectories { private, shared, start_time };
        let checkpoint = DiskCheckpoint {
            time: Instant::now(),
            free_bytes: directories.read_free_bytes(),
            written_bytes: 0,
            written_by_command: BTreeMap::new(),
        };
        let disk = DiskState {
            directories,
            usage_bytes: 0,
            threshold_bytes: limits.disk_mb.saturating_mul(MB),
            violation_count: 0,
            needs_new_threshold: false,
            counter_bytes: 0,
            written_bytes: 0,
            checkpoint,
            walk_duration: None,
            walk: None,
        };
        Self {
            limits,
            report_violation,
            disk,
            last_sample: Instant::now(),
            sample_duration: Duration::ZERO,
            cpu_ticks: 0,
            pid_sum: 0,
            is_active: true,
            killed_processes: Vec::new(),
        }
    }

    pub fn get_interval(&self, has_subscriber: bool) -> Duration {
        if has_subscriber || self.is_active || self.disk.walk.is_some() {
            (self.sample_duration * INTERVAL_PER_SAMPLE_DURATION).clamp(ACTIVE_INTERVAL, MAX_ACTIVE_INTERVAL)
        } else {
            IDLE_INTERVAL
        }
    }

    /// Takes one sample. Blocks.
    pub fn enforce_limits(&mut self, launcher_pids: &[i32]) {
        let start_cpu_time = read_thread_cpu_time();
        let mut snapshot = ProcessSnapshot::default();
        for &launcher_pid in launcher_pids {
            snapshot.add_tree(launcher_pid, read_process_tree(launcher_pid));
        }
        self.update_activity(&snapshot);
        self.exclude_killed_processes(&mut snapshot);
        self.enforce_process_limits(&mut snapshot);
        self.enforce_memory_limit(&mut snapshot);
        if self.limits.disk_mb > 0 {
            self.enforce_disk_limit(&mut snapshot);
        }
        self.sample_duration = read_thread_cpu_time().saturating_sub(start_cpu_time);
    }

    fn update_activity(&mut self, snapshot: &ProcessSnapshot) {
        let cpu_ticks = snapshot.iter_processes().chain(&snapshot.reapers).map(|it| it.cpu_ticks).sum();
        let pid_sum = snapshot.iter_processes().map(|process| i64::from(process.pid)).sum();
        let active_ticks = self.last_sample.elapsed().as_secs_f64() * ACTIVE_TICKS_PER_SECOND;
        self.is_active = pid_sum != self.pid_sum || self.cpu_ticks.abs_diff(cpu_ticks) as f64 >= active_ticks;
        (self.cpu_ticks, self.pid_sum, self.last_sample) = (cpu_ticks, pid_sum, Instant::now());
    }

    /// A killed process releases its resources gradually, and must not cause a second violation.
    fn exclude_killed_processes(&mut self, snapshot: &mut ProcessSnapshot) {
        let killed: HashMap<_, _> = self.killed_processes.drain(..).collect();
        let is_killed = |process: &mut Process| killed.get(&process.pid) == Some(&process.start_time);
        for processes in snapshot.commands.values_mut().chain([&mut snapshot.agent]) {
            for process in processes.extract_if(.., is_killed) {
                self.killed_processes.push((process.pid, process.start_time));
                // Its write counter passes to its parent, so it must stay in the total.
                snapshot.reapers.push(process);
            }
        }
        snapshot.commands.retain(|_, processes| !processes.is_empty());
    }

    fn enforce_process_limits(&mut self, snapshot: &mut ProcessSnapshot) {
        let (process_limit, thread_limit) = (self.limits.process_count, self.limits.get_thread_limit());
        self.enforce_sum_limit(
            snapshot,
            "processCount",
            process_limit,
            |_| 1,
            |count| format!("it had {count} processes, and limits.processCount is {process_limit}"),
        );
        self.enforce_sum_limit(
            snapshot,
            "processCount",
            thread_limit,
            |it| it.thread_count,
            |count| {
                format!(
                    "it had {count} threads, and limits.processCount ({process_limit}) allows {thread_limit}"
                )
            },
        );
    }

    fn enforce_memory_limit(&mut self, snapshot: &mut ProcessSnapshot) {
        let limit_mb = self.limits.memory_mb;
        let limit_bytes = limit_mb.saturating_mul(MB);
        if limit_mb == 0
            || snapshot.iter_processes().map(Process::get_resident_bytes).sum::<u64>() <= limit_bytes
        {
            return;
        }
        let usage: HashMap<_, _> =
            snapshot.iter_processes().map(|it| (it.pid, it.read_memory_bytes())).collect();
        let get_usage = |process: &Process| usage.get(&process.pid).copied().unwrap_or(0);
        self.enforce_sum_limit(snapshot, "processMemoryMb", limit_bytes, get_usage, |bytes| {
            format!("it used {} MB of memory, and limits.processMemoryMb is {limit_mb}", bytes.div_ceil(MB))
        });
    }

    /// Terminates commands, largest first, until the sum of `get_usage` is within `limit`.
    fn enforce_sum_limit(
        &mut self,
        snapshot: &mut ProcessSnapshot,
        key: &'static str,
        limit: u64,
        get_usage: impl Fn(&Process) -> u64,
        describe_usage: impl Fn(u64) -> String,
    ) {
        let sum_usage = |processes: &[Process]| processes.iter().map(&get_usage).sum::<u64>();
        loop {
            let total: u64 = snapshot.iter_processes().map(&get_usage).sum();
            if limit == 0 || total <= limit {
                return;
            }
            let largest_command = snapshot.commands.iter().max_by_key(|(_, processes)| sum_usage(processes));
            let target = match largest_command {
                Some((command_id, _)) if sum_usage(&snapshot.agent) <= limit => {
                    TerminationTarget::Command(*command_id)
                }
                // A helper, such as an MCP server, is terminated alone if that is sufficient.
                _ => (snapshot.agent.iter().max_by_key(|process| get_usage(process)))
                    .filter(|process| !snapshot.program_pids.contains(&process.pid))
                    .filter(|process| get_usage(process) > 1 && total - get_usage(process) <= limit)
                    .map_or(TerminationTarget::Agent, |process| TerminationTarget::Helper(process.pid)),
            };
            self.terminate_target(snapshot, target, key, &describe_usage(total));
        }
    }

    fn enforce_disk_limit(&mut self, snapshot: &mut ProcessSnapshot) {
        let limit_bytes = self.limits.disk_mb.saturating_mul(MB);
        let margin_bytes = (limit_bytes / DISK_MARGIN_DIVISOR).max(MB);
        let disk = &mut self.disk;
        let current = disk.read_checkpoint(snapshot);
        let written_by_command = current.written_by_command.clone();
        if disk.walk.is_none() && disk.is_walk_due(&current, self.is_active) {
            disk.start_walk(snapshot, current);
        }
        let Some((usage_bytes, checkpoint)) = disk.finish_walk() else { return };
        let previous = std::mem::replace(&mut disk.checkpoint, checkpoint);
        let growth_bytes = usage_bytes.saturating_sub(std::mem::replace(&mut disk.usage_bytes, usage_bytes));
        let needs_new_threshold = std::mem::take(&mut disk.needs_new_threshold);
        if usage_bytes <= limit_bytes {
            (disk.threshold_bytes, disk.violation_count) = (limit_bytes, 0);
            return;
        }
        if needs_new_threshold || usage_bytes <= disk.threshold_bytes {
            let lowered_bytes = if needs_new_threshold { u64::MAX } else { disk.threshold_bytes };
            disk.threshold_bytes = lowered_bytes.min(usage_bytes + margin_bytes);
            return;
        }
        disk.violation_count += 1;
        disk.needs_new_threshold = true;

        let recent_writes = written_by_command.iter().map(|(command_id, bytes)| {
            (
                bytes.saturating_sub(previous.written_by_command.get(command_id).copied().unwrap_or(0)),
                *command_id,
            )
        });
        // The writer may have exited, and a command that wrote little is not responsible. From the second
        // violation on, any command qualifies, because `fallocate` does not advance the write counter.
        let min_bytes =
            if disk.violation_count > 1 { 0 } else { (growth_bytes.min(margin_bytes) / 2).max(1) };
        let writer = recent_writes.max().filter(|(bytes, _)| *bytes >= min_bytes);
        let target = match writer {
            _ if disk.violation_count >= MAX_DISK_VIOLATION_COUNT => Some(TerminationTarget::Agent),
            writer => writer.map(|(_, command_id)| TerminationTarget::Command(command_id)),
        };
        let usage = format!(
            "its files used {} MB, and limits.diskMb is {}. Delete files before writing more",
            usage_bytes.div_ceil(MB),
            self.limits.disk_mb
        );
        match target {
            Some(target) => self.terminate_target(snapshot, target, "diskMb", &usage),
            None => (self.report_violation)(Violation {
                limit: "diskMb",
                message: format!("The conversation exceeded a resource limit: {usage}."),
            }),
        }
    }

    fn terminate_target(
        &mut self,
        snapshot: &mut ProcessSnapshot,
        target: TerminationTarget,
        limit: &'static str,
        usage: &str,
    ) {
        let agent_group_ids: Vec<_> = snapshot.agent.iter().map(|process| process.group_id).collect();
        let (kind, processes): (_, Vec<_>) = match target {
            TerminationTarget::Command(command_id) => {
                ("command", snapshot.commands.remove(&command_id).unwrap_or_default())
            }
            TerminationTarget::Helper(pid) => {
                ("process", snapshot.agent.extract_if(.., |it| it.pid == pid).collect())
            }
            TerminationTarget::Agent => {
                let commands = std::mem::take(&mut snapshot.commands).into_values().flatten();
                ("agent", snapshot.agent.drain(..).chain(commands).collect())
            }
        };
        let largest_process = processes.iter().max_by_key(|process| process.resident_pages);
        let name = largest_process.map(|process| process.name.as_str()).unwrap_or_default();
        let message = format!(
            "Killed the {kind} ({name:?}) because the conversation exceeded a resource limit: {usage}."
        );
        // The report precedes the kill, so that it reaches the task before the task can finish.
        (self.report_violation)(Violation { limit, message: message.clone() });
        terminate_processes(&processes, &agent_group_ids, &message);
        self.killed_processes.extend(processes.iter().map(|process| (process.pid, process.start_time)));
        snapshot.reapers.extend(processes);
    }
}

enum TerminationTarget {
    Command(CommandId),
    /// One of the agent's processes other than the program, by PID.
    Helper(i32),
    Agent,
}

impl DiskState {
    fn read_checkpoint(&mut self, snapshot: &ProcessSnapshot) -> DiskCheckpoint {
        let sum_written =
            |processes: &[Process]| processes.iter().map(Process::read_written_bytes).sum::<u64>();
        let written_by_command: BTreeMap<_, _> = snapshot
            .commands
            .iter()
            .map(|(command_id, processes)| (*command_id, sum_written(processes)))
            .collect();
        let counter_bytes = written_by_command.values().sum::<u64>()
            + sum_written(&snapshot.agent)
            + sum_written(&snapshot.reapers);
        self.written_bytes += counter_bytes.saturating_sub(self.counter_bytes);
        self.counter_bytes = counter_bytes;
        let free_bytes = self.directories.read_free_bytes();
        DiskCheckpoint {
            time: Instant::now(),
            free_bytes,
            written_bytes: self.written_bytes,
            written_by_command,
        }
    }

    /// A walk is expensive, so it waits until the threshold may have been reached.
    fn is_walk_due(&self, current: &DiskCheckpoint, is_active: bool) -> bool {
        let elapsed = current.time - self.checkpoint.time;
        let headroom_bytes = self.threshold_bytes.saturating_sub(self.usage_bytes);
        let written_bytes = current.written_bytes - self.checkpoint.written_bytes;
        // Other processes change the free space too, so it must not wake an idle conversation.
        let free_space_change = self.checkpoint.free_bytes.abs_diff(current.free_bytes);
        let get_interval =
            |duration: Duration| (duration * INTERVAL_PER_WALK_DURATION).max(MIN_WALK_INTERVAL);
        let is_periodic_walk_due = elapsed >= self.walk_duration.map_or(FIRST_WALK_DELAY, get_interval);
        let may_exceed_threshold = written_bytes > headroom_bytes / 2
            || (is_active && (free_space_change > headroom_bytes || is_periodic_walk_due));
        self.needs_new_threshold
            || (may_exceed_threshold && elapsed >= self.walk_duration.unwrap_or_default() * 2)
    }

    fn start_walk(&mut self, snapshot: &ProcessSnapshot, checkpoint: DiskCheckpoint) {
        let (sender, receiver) = mpsc::channel();
        let pids: Vec<_> = snapshot.iter_processes().map(|process| process.pid).collect();
        let (directories, written_bytes) = (self.directories.clone(), self.written_bytes);
        let exact_above_bytes = if self.violation_count > 0 { 0 } else { self.threshold_bytes / 2 };
        let spawned = std::thread::Builder::new().name("disk-usage".into()).spawn(move || {
            let start = Instant::now();
            let usage_bytes = directories.measure_usage(&pids, written_bytes, exact_above_bytes);
            sender.send((usage_bytes, start.elapsed()))
        });
        self.walk = spawned.is_ok().then_some((receiver, checkpoint));
    }

    fn finish_walk(&mut self) -> Option<(u64, DiskCheckpoint)> {
        let result = self.walk.as_ref()?.0.recv_timeout(WALK_TIMEOUT);
        let (_, checkpoint) = self.walk.take_if(|_| result != Err(RecvTimeoutError::Timeout))?;
        let (usage_bytes, duration) = result.ok()?;
        self.walk_duration = Some(duration);
        Some((usage_bytes, checkpoint))
    }
}

fn read_thread_cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}
