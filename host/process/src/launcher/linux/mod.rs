//! The steps that confine a program on Linux, in execution order.

mod landlock_rules;
mod overlay;
mod root;
mod seccomp;
mod supervisor;

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getegid, geteuid, getpid, getrlimit, setrlimit,
};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

pub(crate) use self::landlock_rules::query_landlock_abi;
pub(super) use self::root::build_root;
pub(super) use self::supervisor::start_supervisor;
use crate::control::send_descriptors;
use crate::error::Context;
use crate::launch_spec::IsolationSpec;

/// Runs in the launcher. Returns a listener for each proxy endpoint, if the child gets its own network
/// namespace.
pub(super) fn prepare_launcher(isolation: Option<&IsolationSpec>) -> io::Result<Vec<OwnedFd>> {
    rustix::process::set_child_subreaper(Some(getpid())).context("cannot become a child subreaper")?;
    // The host's allocator disables huge pages, and a program would inherit that. Not every kernel has the
    // call.
    rustix::thread::disable_transparent_huge_pages(false).ok();
    let Some(isolation) = isolation.filter(|isolation| isolation.has_namespaces) else {
        return Ok(Vec::new());
    };

    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWPID | UnshareFlags::NEWNET | UnshareFlags::NEWIPC)?;
    let maps = [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{user} {user} 1")),
        ("gid_map", format!("{group} {group} 1")),
    ];
    for (file, line) in maps {
        std::fs::write(Path::new("/proc/self").join(file), line).context(file)?;
    }
    if let Some(task_limit) = isolation.task_rlimit {
        let limit = Some(getrlimit(Resource::Nproc).maximum.map_or(task_limit, |it| it.min(task_limit)));
        setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit }).context("RLIMIT_NPROC")?;
    }
    bring_up_loopback().context("cannot bring up loopback")?;
    isolation
        .proxy_addresses
        .iter()
        .map(|address| Ok(TcpListener::bind(address).context(address)?.into()))
        .collect()
}

#[allow(unsafe_code)]
fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table is unsafe, and callers pass namespaces alone.
    unsafe { rustix::thread::unshare_unsafe(flags) }.context("unshare")
}

#[allow(unsafe_code)]
fn bring_up_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this call reads one `ifreq`.
    check_syscall_result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }.into())
}

/// Makes the kernel's OOM killer select a child before the host or a launcher.
pub(super) fn raise_oom_score() {
    const PATH: &str = "/proc/self/oom_score_adj";
    let inherited = std::fs::read_to_string(PATH).ok().and_then(|text| text.trim().parse::<i32>().ok());
    // Some container runtimes deny the write, and the sampled limit applies regardless.
    let _ = std::fs::write(PATH, (inherited.unwrap_or(0) + 500).min(1000).to_string());
}

/// Kills this process if the launcher is killed. In namespaces, that terminates the whole process tree.
pub(super) fn set_parent_death_signal() -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .context("cannot set the parent-death signal")
}

/// The main loop of the namespace's init process. Returns the exit code of `program`.
pub(super) fn reap_until_exit(program: Pid) -> u8 {
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == program => return super::tree::get_exit_code(status),
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return 1,
        }
    }
}

/// Runs in the process that executes the program. Every step is irreversible.
pub(super) fn confine_process(isolation: &IsolationSpec, supervisor_channel: &UnixStream) -> io::Result<()> {
    // This also prevents root from regaining its capabilities through `exec`.
    rustix::thread::set_no_new_privs(true).context("no_new_privs")?;
    landlock_rules::apply_rules(isolation).context("Landlock")?;
    drop_capabilities()?;
    match seccomp::apply_filters(isolation).context("seccomp")? {
        Some(listener) => send_descriptors(supervisor_channel, &[listener]),
        None => Ok(()),
    }
}

fn drop_capabilities() -> io::Result<()> {
    let empty_set = CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: empty_set, permitted: empty_set, inheritable: empty_set },
    )
    .context("cannot drop capabilities")
}

/// The host resolved every path, so a symlink in `path` was created afterwards and is untrusted.
fn open_without_symlinks(path: &Path) -> io::Result<OwnedFd> {
    rustix::fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        .context(path.display())
}

fn check_syscall_result(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The devices that every child may use.
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

fn list_devices(isolation: &IsolationSpec) -> impl Iterator<Item = &'static Path> {
    DEVICES
        .into_iter()
        .chain(isolation.has_terminal.then_some("/dev/tty"))
        .map(Path::new)
        .filter(|path| path.exists())
}
