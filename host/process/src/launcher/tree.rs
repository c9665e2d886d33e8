//! Waits for a program, and kills its process tree.

use std::io::{self, PipeReader, Read};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, kill_process_group, wait};

use crate::control::HostSocket;
use crate::procfs::read_all_processes;

const SIGKILL_EXIT_CODE: u8 = 128 + libc::SIGKILL as u8;

/// The launcher's descendants. Dropping it kills them, and blocks until all have exited.
pub(super) struct ProcessTree {
    root_pid: Pid,
    exit_code: Option<u8>,
}

impl ProcessTree {
    pub fn new(root_pid: Pid) -> Self {
        Self { root_pid, exit_code: None }
    }

    /// Waits until the program exits, the host closes the control socket, or the launcher receives a
    /// termination signal.
    pub fn wait_for_exit(mut self, host: &HostSocket) -> io::Result<u8> {
        let mut signals = install_signal_pipe()?;
        let mut byte = [0];
        while self.reap_children() && self.exit_code.is_none() {
            let mut events = [PollFd::new(&host.0, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
            retry_on_intr(|| poll(&mut events, None))?;
            let [has_request, has_signal] = events.map(|event| !event.revents().is_empty());
            if has_signal && signals.read(&mut byte)? == 1 && i32::from(byte[0]) != libc::SIGCHLD {
                break;
            }
            if has_request {
                if (&host.0).read_exact(&mut byte).is_err() {
                    break;
                }
                host.send_success(vec![rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)?])?;
            }
        }
        Ok(self.exit_code.unwrap_or(SIGKILL_EXIT_CODE))
    }

    /// Reaps the children that have exited, and returns whether any remain.
    fn reap_children(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.root_pid => {
                    self.exit_code = Some(get_exit_code(status))
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        // `kill` fails only if the process has already exited.
        if self.exit_code.is_none() {
            let _ = kill_process(self.root_pid, Signal::KILL);
        }
        // On Linux the launcher adopts each orphan. Elsewhere, only the process group can be found.
        if cfg!(not(target_os = "linux")) {
            let _ = kill_process_group(self.root_pid, Signal::KILL);
        }
        while self.reap_children() {
            for child in list_children() {
                // Until a child is reaped, its PID cannot be reused, not even as a process group ID.
                let _ = kill_process_group(child, Signal::KILL);
                let _ = kill_process(child, Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

pub(super) fn get_exit_code(status: WaitStatus) -> u8 {
    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(SIGKILL_EXIT_CODE)
}

/// Not every kernel lists a process's children, so this reads the parent PID of every process.
fn list_children() -> impl Iterator<Item = Pid> {
    let launcher_pid = rustix::process::getpid().as_raw_pid();
    read_all_processes()
        .filter(move |it| it.parent_pid == launcher_pid)
        .filter_map(|it| Pid::from_raw(it.pid))
}

/// Writes each signal's number to a pipe, so that one `poll` covers the signals and the control socket.
#[allow(unsafe_code)]
fn install_signal_pipe() -> io::Result<PipeReader> {
    static PIPE: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn forward_signal(signal: libc::c_int) {
        // SAFETY: `write` may be called in a signal handler, and the pipe is never closed.
        unsafe { libc::write(PIPE.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1) };
    }
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
    for signal in [libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        // SAFETY: the handler has the right signature, and is async-signal-safe.
        unsafe { libc::signal(signal, forward_signal as *const () as libc::sighandler_t) };
    }
    Ok(reader)
}
