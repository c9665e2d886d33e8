//! The control socket between the host and a launcher.
//!
//! The host sends a [`LaunchSpec`] as one line of JSON. The launcher responds with the program's stdin, its
//! stdout and any listeners, or with an error. Each further byte from the host requests a TCP socket in the
//! child's network namespace. When the host's end closes for any reason, the launcher kills the process tree.

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};

use crate::error::Context;
use crate::launch_spec::LaunchSpec;

pub(crate) const LAUNCHER_FLAG: &str = "--child-launcher";

/// Linux's limit for one message.
const MAX_DESCRIPTORS: usize = 253;
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);
const SUCCESS: u8 = b'+';
const FAILURE: u8 = b'-';

/// The host's end.
pub(crate) struct ControlSocket {
    socket: UnixStream,
    request_lock: Mutex<()>,
}

impl ControlSocket {
    /// Also returns the command that starts a launcher connected to the other end.
    pub fn new() -> io::Result<(Self, Command)> {
        let (socket, launcher_socket) = UnixStream::pair()?;
        socket.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
        // `/proc/self/exe` still refers to the running version after an upgrade has replaced the file.
        let binary =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(binary);
        command.arg0("a2a-host").arg(LAUNCHER_FLAG).env_clear();
        command.stdin(OwnedFd::from(launcher_socket)).stdout(Stdio::null()).stderr(Stdio::null());
        Ok((Self { socket, request_lock: Mutex::new(()) }, command))
    }

    /// Blocks until the program runs.
    pub fn launch(&self, spec: &LaunchSpec) -> io::Result<Vec<OwnedFd>> {
        let mut line = serde_json::to_vec(spec)?;
        line.push(b'\n');
        self.send_request(&line)
    }

    /// Blocks until the launcher has created an unconnected socket in the child's network namespace.
    pub fn create_child_socket(&self) -> io::Result<OwnedFd> {
        self.send_request(b"s")?.pop().ok_or_else(|| io::Error::other("the launcher sent no socket"))
    }

    pub fn terminate_tree(&self) {
        // Fails only if the launcher has already exited.
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    fn send_request(&self, request: &[u8]) -> io::Result<Vec<OwnedFd>> {
        let _guard = self.request_lock.lock();
        (&self.socket).write_all(request).context("the launcher has exited")?;

        let mut buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut buffer);
        let mut status = [0];
        #[cfg(target_os = "linux")]
        let flags = RecvFlags::CMSG_CLOEXEC;
        #[cfg(not(target_os = "linux"))]
        let flags = RecvFlags::empty();
        retry_on_intr(|| {
            rustix::net::recvmsg(&self.socket, &mut [IoSliceMut::new(&mut status)], &mut ancillary, flags)
        })
        .context("the launcher did not respond")?;

        match status {
            [SUCCESS] => Ok(match ancillary.drain().next() {
                Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
                _ => Vec::new(),
            }),
            [FAILURE] => {
                let mut reason = String::new();
                (&self.socket).read_to_string(&mut reason)?;
                Err(io::Error::new(io::ErrorKind::PermissionDenied, reason))
            }
            _ => Err(io::Error::other("the launcher exited without a response")),
        }
    }
}

/// The launcher's end.
pub(crate) struct HostSocket(pub UnixStream);

impl HostSocket {
    pub fn read_launch_spec(&self) -> io::Result<LaunchSpec> {
        let mut line = String::new();
        BufReader::new(&self.0).read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }

    pub fn send_success(&self, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        send_descriptors(&self.0, &descriptors)
    }

    /// The host receives `reason` as an error of kind `PermissionDenied`.
    pub fn send_error(&self, reason: &io::Error) {
        // Fails only if the host has exited.
        let _ = write!(&self.0, "{}{reason}", char::from(FAILURE));
    }
}

pub(crate) fn send_descriptors(socket: &UnixStream, descriptors: &[OwnedFd]) -> io::Result<()> {
    let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut buffer);
    if !ancillary.push(SendAncillaryMessage::ScmRights(&descriptors)) {
        return Err(io::Error::other("too many secrets and loopback origins are granted"));
    }
    rustix::net::sendmsg(socket, &[IoSlice::new(&[SUCCESS])], &mut ancillary, SendFlags::empty())?;
    Ok(())
}
