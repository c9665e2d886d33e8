//! The seccomp filters, which deny the system calls that would bypass Landlock and the namespaces.

use std::collections::BTreeMap;
use std::error::Error;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{c_int, c_long};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

use super::landlock_rules::{can_restrict_signals, can_restrict_socket_files, get_denied_port};
use super::{check_syscall_result, supervisor};
use crate::launch_spec::IsolationSpec;

/// An argument's index, a comparison operator and a value.
type Condition = (u8, SeccompCmpOp, c_int);

/// Matches a call when all of its conditions hold.
pub(super) type Rule = (c_long, Vec<Condition>);

/// Seccomp cannot inspect the operations of these calls. On `ENOSYS`, programs fall back to the older calls.
const ENOSYS_SYSCALLS: [c_long; 4] =
    [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register, libc::SYS_clone3];

/// The user's key rings, and parts of the kernel that no agent needs.
const DENIED_SYSCALLS: [c_long; 9] = [
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_syslog,
    libc::SYS_setns,
    libc::SYS_open_by_handle_at,
];

/// Without namespaces, these calls access objects that the user's other processes share.
const SHARED_IPC_SYSCALLS: [c_long; 13] = [
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];

/// The same on every architecture, but not yet named by `libc` on all.
pub(super) const SYS_FCHMODAT2: c_long = 452;
/// `setxattrat`, `removexattrat` and `file_setattr`, which the supervisor does not implement.
const UNSUPERVISED_METADATA_SYSCALLS: [c_long; 3] = [463, 466, 469];
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
const SOCKET_TYPE_MASK: u64 = 0xf;

/// Without namespaces, returns the listener for the supervisor.
pub(super) fn apply_filters(isolation: &IsolationSpec) -> Result<Option<OwnedFd>, Box<dyn Error>> {
    let listener = (!isolation.has_namespaces)
        .then(|| install_notifier(supervisor::list_rules(isolation)))
        .transpose()?;
    let mut enosys_syscalls = ENOSYS_SYSCALLS.to_vec();
    if !isolation.has_namespaces {
        enosys_syscalls.extend(UNSUPERVISED_METADATA_SYSCALLS);
        enosys_syscalls.extend((!can_restrict_signals(isolation)).then_some(libc::SYS_pidfd_send_signal));
    }
    let mut deny_rules = list_common_rules();
    deny_rules.extend(deny_other_families(isolation));
    if !isolation.has_namespaces {
        deny_rules.extend(list_rules_without_namespaces(isolation));
    }
    if !isolation.has_namespaces || get_denied_port(isolation).is_some() {
        deny_rules.extend(deny_port_rule_bypasses());
    }
    // An error takes precedence over a notification.
    for (rules, errno) in
        [(enosys_syscalls.into_iter().map(match_always).collect(), libc::ENOSYS), (deny_rules, libc::EPERM)]
    {
        seccompiler::apply_filter(&compile_rules(rules, SeccompAction::Errno(errno as u32))?)?;
    }
    Ok(listener)
}

fn list_common_rules() -> Vec<Rule> {
    let set_user_id = libc::S_ISUID as c_int;
    let mut deny_rules = vec![
        (libc::SYS_unshare, vec![match_flag(0, libc::CLONE_NEWUSER)]),
        (libc::SYS_clone, vec![match_flag(0, libc::CLONE_NEWUSER)]),
        // Input injection into a terminal.
        (libc::SYS_ioctl, vec![(1, Eq, libc::TIOCSTI as c_int)]),
        (libc::SYS_ioctl, vec![(1, Eq, libc::TIOCLINUX as c_int)]),
        (libc::SYS_fchmod, vec![match_flag(1, set_user_id)]),
        (libc::SYS_fchmodat, vec![match_flag(2, set_user_id)]),
        (SYS_FCHMODAT2, vec![match_flag(2, set_user_id)]),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_chmod, vec![match_flag(1, set_user_id)]),
        (libc::SYS_socketpair, vec![(0, Ne, libc::AF_UNIX)]),
    ];
    // A datagram socket can send to any socket file, even when `socketpair` created it.
    deny_rules.extend(
        match_other_socket_types(&[libc::SOCK_STREAM, libc::SOCK_SEQPACKET])
            .map(|socket_type| (libc::SYS_socketpair, vec![socket_type])),
    );
    deny_rules.extend(DENIED_SYSCALLS.map(match_always));
    deny_rules
}

/// Allows IP, the listing of network interfaces, and socket files where Landlock can restrict them.
fn deny_other_families(isolation: &IsolationSpec) -> [Rule; 2] {
    let families = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].into_iter();
    let families = families.chain(can_restrict_socket_files(isolation).then_some(libc::AF_UNIX));
    [
        (libc::SYS_socket, families.map(|family| (0, Ne, family)).collect()),
        (libc::SYS_socket, vec![(0, Eq, libc::AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)]),
    ]
}

/// The ways of connecting to a TCP port that Landlock does not check.
fn deny_port_rule_bypasses() -> [Rule; 4] {
    [
        (
            libc::SYS_socket,
            vec![(1, MaskedEq(SOCKET_TYPE_MASK), libc::SOCK_STREAM), (2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)],
        ),
        // TCP Fast Open connects without `connect`.
        (libc::SYS_sendto, vec![match_flag(3, libc::MSG_FASTOPEN)]),
        (libc::SYS_sendmsg, vec![match_flag(2, libc::MSG_FASTOPEN)]),
        (libc::SYS_sendmmsg, vec![match_flag(3, libc::MSG_FASTOPEN)]),
    ]
}

/// Allows only TCP over IP, which is all that port rules and the supervisor cover.
fn list_rules_without_namespaces(isolation: &IsolationSpec) -> Vec<Rule> {
    // If the launcher died, a child could otherwise become its own supervisor.
    let new_listener = match_flag(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int);
    let mut deny_rules = vec![(libc::SYS_seccomp, vec![new_listener])];
    let other_types = match_other_socket_types(&[libc::SOCK_STREAM]);
    deny_rules.extend(
        other_types.map(|socket_type| (libc::SYS_socket, vec![(0, Ne, libc::AF_NETLINK), socket_type])),
    );
    deny_rules.extend(SHARED_IPC_SYSCALLS.map(match_always));
    if !can_restrict_signals(isolation) {
        // These name the receiver of `SIGIO` through a pointer, which the supervisor cannot check safely.
        deny_rules.push((libc::SYS_fcntl, vec![(1, Eq, F_SETOWN_EX)]));
        deny_rules.extend([FIOSETOWN, SIOCSPGRP].map(|request| (libc::SYS_ioctl, vec![(1, Eq, request)])));
    }
    deny_rules
}

pub(super) fn match_always(syscall: c_long) -> Rule {
    (syscall, Vec::new())
}

fn match_flag(argument_index: u8, flag: c_int) -> Condition {
    (argument_index, MaskedEq(flag as u64), flag)
}

fn match_other_socket_types(allowed: &[c_int]) -> impl Iterator<Item = Condition> {
    let others = (0..=SOCKET_TYPE_MASK as c_int).filter(|socket_type| !allowed.contains(socket_type));
    others.map(|socket_type| (1, MaskedEq(SOCKET_TYPE_MASK), socket_type))
}

#[allow(unsafe_code)]
fn install_notifier(rules: Vec<Rule>) -> Result<OwnedFd, Box<dyn Error>> {
    // `seccompiler` has no action for notifications, so a placeholder is replaced in its output.
    let mut program = compile_rules(rules, SeccompAction::Trap)?;
    for instruction in &mut program {
        if (u32::from(instruction.code), instruction.k)
            == (libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_TRAP)
        {
            instruction.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    let program = libc::sock_fprog { len: program.len().try_into()?, filter: program.as_mut_ptr().cast() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: both `sock_filter` types have the kernel's layout, and the instructions outlive the call.
    let descriptor =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    check_syscall_result(descriptor)
        .map_err(|error| format!("cannot create a notification listener: {error}"))?;
    // SAFETY: the call returned a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as c_int) })
}

fn compile_rules(matches: Vec<Rule>, action: SeccompAction) -> Result<BpfProgram, Box<dyn Error>> {
    let mut rules: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (syscall, conditions) in matches {
        // The kernel ignores the upper half of these arguments, so the filter must too.
        let conditions = conditions.into_iter().map(|(argument_index, comparison, value)| {
            SeccompCondition::new(argument_index, SeccompCmpArgLen::Dword, comparison, value as u64)
        });
        let conditions = conditions.collect::<Result<Vec<_>, BackendError>>()?;
        let rules = rules.entry(syscall).or_default();
        if !conditions.is_empty() {
            rules.push(SeccompRule::new(conditions)?);
        }
    }
    // The compiled filter kills a process that calls as another architecture, such as 32-bit x86.
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, architecture)?;
    Ok([deny_x32_syscalls(), filter.try_into()?].concat())
}

/// An x32 call reports the x86-64 architecture, but has a different number, which no rule would match.
fn deny_x32_syscalls() -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_BIT, 1),
        instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
    ]
}
