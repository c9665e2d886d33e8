//! Changes a file's mode, owner, timestamps or extended attributes, if the child may write the file.
//!
//! Landlock does not restrict these calls.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::c_long;
use rustix::fs::{AtFlags, CWD, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::super::seccomp::{Rule, SYS_FCHMODAT2, match_always};
use super::notification::{Notification, Response};

const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// How the leading arguments identify the file.
#[derive(Clone, Copy)]
enum Target {
    Path,
    /// A path whose last component is not followed.
    Link,
    Descriptor,
    /// A directory descriptor and a path, with the index of the flags if there are any.
    Relative(Option<usize>),
}

/// What the remaining arguments describe.
#[derive(Clone, Copy)]
enum Change {
    Mode,
    Owner,
    /// Two timestamps, with the nanoseconds in a unit of their fractional field, if they have one.
    Times(Option<i64>),
    SetAttribute,
    RemoveAttribute,
}

const SYSCALLS: &[(c_long, Target, Change)] = &[
    (libc::SYS_fchmod, Target::Descriptor, Change::Mode),
    (libc::SYS_fchmodat, Target::Relative(None), Change::Mode),
    (SYS_FCHMODAT2, Target::Relative(Some(3)), Change::Mode),
    (libc::SYS_fchown, Target::Descriptor, Change::Owner),
    (libc::SYS_fchownat, Target::Relative(Some(4)), Change::Owner),
    (libc::SYS_utimensat, Target::Relative(Some(3)), Change::Times(Some(1))),
    (libc::SYS_setxattr, Target::Path, Change::SetAttribute),
    (libc::SYS_lsetxattr, Target::Link, Change::SetAttribute),
    (libc::SYS_fsetxattr, Target::Descriptor, Change::SetAttribute),
    (libc::SYS_removexattr, Target::Path, Change::RemoveAttribute),
    (libc::SYS_lremovexattr, Target::Link, Change::RemoveAttribute),
    (libc::SYS_fremovexattr, Target::Descriptor, Change::RemoveAttribute),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, Target::Path, Change::Mode),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, Target::Path, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, Target::Link, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utime, Target::Path, Change::Times(None)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utimes, Target::Path, Change::Times(Some(1000))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_futimesat, Target::Relative(None), Change::Times(Some(1000))),
];

pub(super) fn list_rules() -> Vec<Rule> {
    SYSCALLS.iter().map(|(syscall, ..)| match_always(*syscall)).collect()
}

/// Returns None for a call that does not change metadata.
pub(super) fn handle_call(call: &Notification, writable_paths: &[PathBuf]) -> Option<Result<Response>> {
    let (_, target, change) = *SYSCALLS.iter().find(|(syscall, ..)| *syscall == call.syscall_number())?;
    Some(change_metadata(call, target, change, writable_paths).map(|()| Response::Success))
}

fn change_metadata(
    call: &Notification,
    target: Target,
    change: Change,
    writable_paths: &[PathBuf],
) -> Result<()> {
    let handle = open_target(call, target, change)?;
    // This symlink refers to the opened file itself, even if the file has since been renamed or replaced.
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    let real_path = rustix::fs::readlink(&path, Vec::new())?;
    let real_path = Path::new(OsStr::from_bytes(real_path.as_bytes()));
    // A pipe, a socket or a memfd has no path. The child may change one that it holds.
    let is_anonymous = real_path.is_relative() || real_path.as_os_str().as_bytes().starts_with(b"/memfd:");
    let is_writable = writable_paths.iter().any(|writable| real_path.starts_with(writable));
    if !(is_writable || (is_anonymous && matches!(target, Target::Descriptor))) {
        return Err(Errno::PERM);
    }
    call.check_pending()?;

    let index = if matches!(target, Target::Relative(_)) { 2 } else { 1 };
    let get_unsigned = |offset| call.get_int_argument(index + offset).cast_unsigned();
    match change {
        Change::Mode => rustix::fs::chmod(path, Mode::from_raw_mode(get_unsigned(0))),
        Change::Owner => {
            let [user, group] = [0, 1].map(|offset| Some(get_unsigned(offset)).filter(|id| *id != u32::MAX));
            rustix::fs::chown(path, user.map(Uid::from_raw), group.map(Gid::from_raw))
        }
        Change::Times(unit) => {
            rustix::fs::utimensat(CWD, path, &read_timestamps(call, index, unit)?, AtFlags::empty())
        }
        Change::SetAttribute => {
            let length = usize::try_from(call.get_argument(3)).ok().filter(|it| *it <= MAX_ATTRIBUTE_BYTES);
            let value = call.read_bytes(2, length.ok_or(Errno::TOOBIG)?)?;
            rustix::fs::setxattr(
                path,
                call.read_string(1)?,
                &value,
                XattrFlags::from_bits_retain(get_unsigned(3)),
            )
        }
        Change::RemoveAttribute => rustix::fs::removexattr(path, call.read_string(1)?),
    }
}

/// Resolves the file as the calling thread would.
fn open_target(call: &Notification, target: Target, change: Change) -> Result<OwnedFd> {
    let process_directory = format!("/proc/{}/", call.thread_id());
    let open_base = |is_descriptor| {
        let path =
            if is_descriptor { call.get_descriptor_path(0) } else { format!("{process_directory}cwd") };
        let result = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        result.map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })
    };
    let (path, flags, has_base) = match target {
        Target::Descriptor => return open_base(true),
        // `futimens` is `utimensat` with a null path.
        Target::Relative(_) if matches!(change, Change::Times(_)) && call.get_argument(1) == 0 => {
            return open_base(true);
        }
        Target::Path => (call.read_string(0)?, 0, false),
        Target::Link => (call.read_string(0)?, libc::AT_SYMLINK_NOFOLLOW, false),
        Target::Relative(flags_index) => {
            let flags = flags_index.map_or(0, |index| call.get_int_argument(index));
            (call.read_string(1)?, flags, call.get_int_argument(0) != libc::AT_FDCWD)
        }
    };
    if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
        return open_base(has_base);
    }
    // In the supervisor, these prefixes would refer to the launcher.
    let aliases = [("/proc/self/", ""), ("/proc/thread-self/", ""), ("/dev/fd/", "fd/")];
    let translated = aliases.iter().find_map(|(prefix, directory)| {
        let suffix = path.as_bytes().strip_prefix(prefix.as_bytes())?;
        CString::new([process_directory.as_bytes(), directory.as_bytes(), suffix].concat()).ok()
    });
    let base = open_base(has_base && !path.as_bytes().starts_with(b"/"))?;
    let mut open_flags = OFlags::PATH | OFlags::CLOEXEC;
    open_flags.set(OFlags::NOFOLLOW, flags & libc::AT_SYMLINK_NOFOLLOW != 0);
    rustix::fs::openat(base, translated.unwrap_or(path), open_flags, Mode::empty())
}

fn read_timestamps(
    call: &Notification,
    index: usize,
    nanoseconds_per_unit: Option<i64>,
) -> Result<Timestamps> {
    let [last_access, last_modification] = if call.get_argument(index) == 0 {
        [Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }; 2]
    } else {
        let bytes = call.read_bytes(index, if nanoseconds_per_unit.is_some() { 32 } else { 16 })?;
        let fields: Vec<_> = bytes.as_chunks().0.iter().copied().map(i64::from_ne_bytes).collect();
        [0, 1].map(|time_index| match nanoseconds_per_unit {
            Some(unit) => Timespec {
                tv_sec: fields[time_index * 2],
                tv_nsec: fields[time_index * 2 + 1].saturating_mul(unit),
            },
            None => Timespec { tv_sec: fields[time_index], tv_nsec: 0 },
        })
    };
    Ok(Timestamps { last_access, last_modification })
}
