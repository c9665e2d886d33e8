//! Handles the system calls that Landlock cannot restrict, for a child that has no namespaces.
//!
//! A seccomp filter suspends each such call and notifies a thread of the launcher. A child can change its
//! memory and descriptors after the check (TOCTOU), so a call continues only if that is safe for any content
//! of them. Otherwise the supervisor performs the call itself, on the checked copy.

mod listeners;
mod metadata;
mod notification;
mod process;
mod socket;
mod terminal;

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use a2a_host_contract::Access;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use self::notification::{Notification, Response};
use self::socket::Sockets;
use super::seccomp::Rule;
use crate::error::Context;
use crate::launch_spec::IsolationSpec;

/// The calls that the filter passes to the supervisor.
pub(super) fn list_rules(isolation: &IsolationSpec) -> Vec<Rule> {
    [socket::list_rules(), terminal::list_rules(), metadata::list_rules(), process::list_rules(isolation)]
        .concat()
}

/// Runs in the launcher, after its last `fork`. The program has sent its seccomp listener on `channel`.
pub(in crate::launcher) fn start_supervisor(
    isolation: &IsolationSpec,
    channel: &UnixStream,
) -> io::Result<()> {
    let ptrace_scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if let Ok(scope @ 2..) = ptrace_scope.trim().parse::<u8>() {
        let message =
            format!("without namespaces, kernel.yama.ptrace_scope must be 0 or 1, but it is {scope}");
        return Err(io::Error::other(message));
    }
    let listener = Arc::new(receive_descriptor(channel).context("cannot receive the seccomp listener")?);
    let writable_rules = isolation.mounts.rules.iter().filter(|(_, access)| *access == Access::Write);
    let supervisor = Supervisor {
        sockets: Sockets::new(isolation)?,
        writable_paths: writable_rules.map(|(path, _)| path.clone()).collect(),
    };
    // The supervisor acts for the child, so it must not have more capabilities.
    super::drop_capabilities()?;
    std::thread::Builder::new().name("supervisor".into()).spawn(move || supervisor.run(&listener)).map(drop)
}

fn receive_descriptor(channel: &UnixStream) -> io::Result<OwnedFd> {
    let mut buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut buffer);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    rustix::net::recvmsg(channel, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, flags)?;
    let descriptor = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    descriptor.ok_or(io::ErrorKind::UnexpectedEof.into())
}

struct Supervisor {
    sockets: Sockets,
    writable_paths: Vec<PathBuf>,
}

impl Supervisor {
    /// Returns when no process uses the filter. Once `listener` is closed, supervised calls fail.
    fn run(mut self, listener: &Arc<OwnedFd>) -> io::Result<()> {
        loop {
            let timeout = self.sockets.release_expired().and_then(|it| Timespec::try_from(it).ok());
            let mut events = [PollFd::new(listener, PollFlags::IN)];
            retry_on_intr(|| poll(&mut events, timeout.as_ref()))?;
            if events[0].revents().contains(PollFlags::IN) {
                // Receiving fails if the call was interrupted in the meantime.
                if let Ok(notification) = Notification::receive(listener) {
                    notification.respond(self.handle_call(&notification));
                }
            } else if !events[0].revents().is_empty() {
                return Ok(());
            }
        }
    }

    fn handle_call(&mut self, call: &Notification) -> rustix::io::Result<Response> {
        match call.syscall_number() {
            libc::SYS_socket => self.sockets.create_socket(call),
            libc::SYS_bind => self.sockets.bind_socket(call),
            libc::SYS_listen => Ok(self.sockets.register_listener(call)),
            libc::SYS_connect => self.sockets.connect_socket(call),
            libc::SYS_ioctl => terminal::open_peer(call),
            libc::SYS_openat => terminal::open_path(call, 1),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => terminal::open_path(call, 0),
            _ => metadata::handle_call(call, &self.writable_paths)
                .unwrap_or_else(|| process::check_target(call)),
        }
    }
}
