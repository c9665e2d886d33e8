//! Restricts signals and scheduling changes to the child's own process tree.
//!
//! The target is a register argument, which cannot change after the check.

use libc::c_long;
use rustix::io::{Errno, Result};
use seccompiler::SeccompCmpOp::{Eq, Ne};

use super::super::landlock_rules::can_restrict_signals;
use super::super::seccomp::Rule;
use super::notification::{Notification, Response};
use crate::launch_spec::IsolationSpec;
use crate::procfs::{Process, read_all_processes};

const IOPRIO_WHO_PROCESS: i32 = 1;
const IOPRIO_WHO_PGRP: i32 = 2;
const PRIO_PROCESS: i32 = 0;
const PRIO_PGRP: i32 = 1;

/// The first argument of each of these is a PID.
const SCHEDULING_SYSCALLS: [c_long; 5] = [
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
    libc::SYS_prlimit64,
];
const SIGNAL_SYSCALLS: [c_long; 5] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];

pub(super) fn list_rules(isolation: &IsolationSpec) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (syscall, process_kind) in
        [(libc::SYS_setpriority, PRIO_PROCESS), (libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS)]
    {
        rules.extend([(syscall, vec![(0, Ne, process_kind)]), (syscall, vec![(1, Ne, 0)])]);
    }
    rules.extend(SCHEDULING_SYSCALLS.map(|syscall| (syscall, vec![(0, Ne, 0)])));
    if !can_restrict_signals(isolation) {
        rules.extend(SIGNAL_SYSCALLS.map(|syscall| (syscall, vec![(0, Ne, 0)])));
        rules.push((libc::SYS_fcntl, vec![(1, Eq, libc::F_SETOWN)]));
    }
    rules
}

pub(super) fn check_target(call: &Notification) -> Result<Response> {
    let [first, second, third] = [0, 1, 2].map(|index| call.get_int_argument(index));
    // As for `kill`, a negative target is a process group and 0 is the caller or its group.
    let target = match (call.syscall_number(), first) {
        (libc::SYS_setpriority, PRIO_PROCESS) | (libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS) => second,
        (libc::SYS_setpriority, PRIO_PGRP) | (libc::SYS_ioprio_set, IOPRIO_WHO_PGRP) => second.wrapping_neg(),
        (libc::SYS_setpriority | libc::SYS_ioprio_set, _) => return Err(Errno::PERM),
        (libc::SYS_fcntl, _) => third,
        _ => first,
    };
    let pid = match target {
        0 => return Ok(Response::Continue),
        -1 => return Err(Errno::PERM),
        // A group belongs to one session, and the program has its own, so one member is sufficient.
        ..0 => read_all_processes().find(|it| it.group_id == target.wrapping_neg()).ok_or(Errno::SRCH)?.pid,
        pid => pid,
    };
    // A second attempt covers an ancestor that exits during the first.
    list_ancestors(pid).or_else(|_| list_ancestors(pid)).map(|_| Response::Continue)
}

/// Returns `pid` and its ancestors below the launcher. Fails with `EPERM` for a process outside the tree.
pub(super) fn list_ancestors(mut pid: i32) -> Result<Vec<i32>> {
    let launcher_pid = rustix::process::getpid().as_raw_pid();
    let mut ancestors = Vec::new();
    while pid > 0 && !ancestors.contains(&pid) {
        ancestors.push(pid);
        pid = Process::read(pid).ok_or(Errno::SRCH)?.parent_pid;
        if pid == launcher_pid {
            return Ok(ancestors);
        }
    }
    Err(Errno::PERM)
}
