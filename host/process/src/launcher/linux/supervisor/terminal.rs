//! Opens the slave side of a pseudo-terminal whose master the child holds.
//!
//! Landlock permits only `/dev/ptmx`, because `/dev/pts` also contains the user's other terminals.

use std::fs;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq};

use super::super::seccomp::Rule;
use super::notification::{Notification, Response};
use super::process::list_ancestors;
use crate::procfs::find_field;

pub(super) fn list_rules() -> Vec<Rule> {
    let opens_existing_file =
        |index| vec![(index, MaskedEq((libc::O_ACCMODE | libc::O_CREAT) as u64), libc::O_RDWR)];
    vec![
        (libc::SYS_ioctl, vec![(1, Eq, libc::TIOCGPTPEER as libc::c_int)]),
        (libc::SYS_openat, opens_existing_file(2)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, opens_existing_file(1)),
    ]
}

/// Handles `ioctl(master, TIOCGPTPEER, flags)`.
pub(super) fn open_peer(call: &Notification) -> Result<Response> {
    let master_info = format!("/proc/{}/fdinfo/{}", call.thread_id(), call.get_int_argument(0));
    match read_terminal_index(master_info.as_ref()) {
        Some(index) => open_slave(call, master_info.as_ref(), index, call.get_int_argument(2)),
        None => Ok(Response::Continue),
    }
}

/// Handles `open` and `openat`, whose path is the argument at `path_index`.
pub(super) fn open_path(call: &Notification, path_index: usize) -> Result<Response> {
    let path = call.read_string(path_index).ok();
    let index = path.and_then(|path| path.to_str().ok()?.strip_prefix("/dev/pts/")?.parse::<u32>().ok());
    let Some(index) = index else { return Ok(Response::Continue) };
    // After `fork`, often only the parent still holds the master.
    let holder_pids = list_ancestors(call.thread_id()).unwrap_or_default();
    let descriptors =
        holder_pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fdinfo"))).flatten();
    match descriptors
        .flatten()
        .map(|entry| entry.path())
        .find(|info| read_terminal_index(info) == Some(index))
    {
        Some(master_info) => open_slave(call, &master_info, index, call.get_int_argument(path_index + 1)),
        None => Ok(Response::Continue),
    }
}

fn open_slave(call: &Notification, master_info: &Path, index: u32, flags: i32) -> Result<Response> {
    let flags = OFlags::from_bits_retain(flags.cast_unsigned());
    let open_flags = (flags & (OFlags::ACCMODE | OFlags::NONBLOCK)) | OFlags::NOCTTY | OFlags::CLOEXEC;
    let descriptor = rustix::fs::open(format!("/dev/pts/{index}"), open_flags, Mode::empty())?;
    // An index is not reused while its slave is open, so this second check cannot race.
    if read_terminal_index(master_info) != Some(index) {
        return Err(Errno::ACCESS);
    }
    call.check_pending()?;
    Ok(Response::Descriptor { descriptor, close_on_exec: flags.contains(OFlags::CLOEXEC) })
}

/// Only a master's `fdinfo` has this field.
fn read_terminal_index(info_path: &Path) -> Option<u32> {
    find_field(&fs::read_to_string(info_path).ok()?, "tty-index")?.parse().ok()
}
