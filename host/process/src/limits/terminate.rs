//! Kills a command, after writing the reason to its output so that the agent's model reads it.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::procfs::{Process, find_field};

const WRITE_ATTEMPT_COUNT: usize = 20;
const WRITE_RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// `processes[0]` is the command's root. `protected_group_ids` are the agent's process groups.
pub(super) fn terminate_processes(processes: &[Process], protected_group_ids: &[i32], reason: &str) {
    // Stopping comes first, so that the reason is the last output and is written before the agent's `wait` returns.
    send_signal(processes, protected_group_ids, Signal::STOP);
    if let Some(root) = processes.first() {
        write_reason(root.pid, format!("\na2a-host: {reason}\n").as_bytes());
    }
    send_signal(processes, protected_group_ids, Signal::KILL);
}

fn send_signal(processes: &[Process], protected_group_ids: &[i32], signal: Signal) {
    let mut signaled_group_ids = protected_group_ids.to_vec();
    for process in processes {
        // A different start time means that the PID was reused. Signaling an exited process fails harmlessly.
        if Process::read(process.pid).is_none_or(|current| current.start_time != process.start_time) {
            continue;
        }
        // Signaling the group also reaches processes that were forked after the sample.
        if !signaled_group_ids.contains(&process.group_id) {
            signaled_group_ids.push(process.group_id);
            let _ = Pid::from_raw(process.group_id).map(|group_id| kill_process_group(group_id, signal));
        }
        let _ = Pid::from_raw(process.pid).map(|pid| kill_process(pid, signal));
    }
}

/// Uses stderr, or stdout if stderr is discarded and stdout is not a regular file.
fn write_reason(pid: i32, reason: &[u8]) {
    let null_device = fs::metadata("/dev/null").map(|metadata| metadata.rdev()).ok();
    for descriptor in [libc::STDERR_FILENO, libc::STDOUT_FILENO] {
        let Ok(metadata) = fs::metadata(format!("/proc/{pid}/fd/{descriptor}")) else { continue };
        let is_discarded = metadata.file_type().is_char_device() && Some(metadata.rdev()) == null_device;
        if is_discarded || (descriptor == libc::STDOUT_FILENO && metadata.is_file()) {
            continue;
        }
        // A full pipe drains, because its writers are stopped.
        for _ in 0..WRITE_ATTEMPT_COUNT {
            match write_without_blocking(pid, descriptor, reason) {
                Some(Ok(_)) => return,
                Some(Err(error)) if error.kind() == std::io::ErrorKind::WouldBlock => {
                    std::thread::sleep(WRITE_RETRY_INTERVAL);
                }
                _ => break,
            }
        }
    }
}

fn write_without_blocking(pid: i32, descriptor: i32, bytes: &[u8]) -> Option<std::io::Result<usize>> {
    // A socket cannot be reopened, and a reopened file would not share the command's offset.
    if let Some(mut file) = duplicate_descriptor(pid, descriptor) {
        let file_type = file.metadata().ok()?.file_type();
        if file_type.is_socket() {
            return Some(
                rustix::net::send(&file, bytes, rustix::net::SendFlags::DONTWAIT).map_err(Into::into),
            );
        } else if file_type.is_file() {
            return Some(file.write(bytes));
        }
    }
    Some(reopen_descriptor(pid, descriptor)?.write(bytes))
}

/// Docker's default seccomp profile denies `pidfd_getfd`.
#[cfg(target_os = "linux")]
fn duplicate_descriptor(pid: i32, descriptor: i32) -> Option<File> {
    use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
    let pidfd = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
    pidfd_getfd(pidfd, descriptor, PidfdGetfdFlags::empty()).ok().map(File::from)
}

#[cfg(not(target_os = "linux"))]
fn duplicate_descriptor(_: i32, _: i32) -> Option<File> {
    None
}

/// Opens only a file that the process has open for writing, since the host has more permissions than it.
fn reopen_descriptor(pid: i32, descriptor: i32) -> Option<File> {
    let open_path = |path: String, flags| {
        rustix::fs::open(path, flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())
            .ok()
    };
    #[cfg(target_os = "linux")]
    let handle_flags = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    let handle_flags = OFlags::RDONLY;
    let handle = open_path(format!("/proc/{pid}/fd/{descriptor}"), handle_flags)?;
    let own_info = fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd())).ok()?;
    let target_info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{descriptor}")).ok()?;
    let is_same_file = ["mnt_id", "ino"].iter().all(|key| {
        find_field(&own_info, key).is_some_and(|value| find_field(&target_info, key) == Some(value))
    });
    let access_mode = i32::from_str_radix(find_field(&target_info, "flags")?, 8).ok()? & libc::O_ACCMODE;
    if !is_same_file || ![libc::O_WRONLY, libc::O_RDWR].contains(&access_mode) {
        return None;
    }
    open_path(format!("/proc/self/fd/{}", handle.as_raw_fd()), OFlags::WRONLY | OFlags::APPEND)
        .map(File::from)
}
