//! Simulates systems with fewer kernel features, and tests which system calls a child may make.

use a2a_host_process::{IsolationLevel, ProcessError};

use crate::fixture::{Fixture, has_namespaces};
use crate::{Case, cases};

pub const NAMES: &[&str] = &[
    "native",
    #[cfg(target_os = "linux")]
    "no namespaces",
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    UBUNTU_24_04,
    #[cfg(target_os = "linux")]
    "no Landlock",
];

const UBUNTU_24_04: &str = "no namespaces, Landlock ABI 4";

pub const UNSUPPORTED_CASES: &[Case] = cases![spawn_fails_and_names_the_confinement_setting];
pub const CASES: &[Case] =
    cases![child_has_no_privileges_or_access_to_other_processes, seccomp_denies_calls_that_bypass_landlock,];

/// Makes a trapped query of the Landlock ABI return 4, as on Linux 6.8.
#[allow(unsafe_code)]
pub fn install_abi_handler() {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    {
        extern "C" fn set_result(_: libc::c_int, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
            // SAFETY: the kernel passes a valid context to an `SA_SIGINFO` handler.
            unsafe { (*context).uc_mcontext.gregs[libc::REG_RAX as usize] = 4 };
        }
        // SAFETY: all zeroes is a valid `sigaction`, and the handler has the `SA_SIGINFO` signature.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (set_result as *const () as usize, libc::SA_SIGINFO);
            libc::sigaction(libc::SIGSYS, &action, std::ptr::null_mut());
        }
    }
}

/// Makes system calls fail for this process and its descendants, as a container's seccomp profile or an old
/// kernel does.
pub fn simulate_system(name: &str) {
    #[cfg(target_os = "linux")]
    {
        use seccompiler::{
            BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
            SeccompRule,
        };
        if name == UBUNTU_24_04 {
            let is_version_query =
                SeccompCondition::new(2, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, 1).unwrap();
            let rules = [(
                libc::SYS_landlock_create_ruleset,
                vec![SeccompRule::new(vec![is_version_query]).unwrap()],
            )];
            let architecture = std::env::consts::ARCH.try_into().unwrap();
            let filter =
                SeccompFilter::new(rules.into(), SeccompAction::Allow, SeccompAction::Trap, architecture);
            seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
            simulate_system("no namespaces");
            return assert!(matches!(
                IsolationLevel::probe(),
                IsolationLevel::PortRules { landlock_abi: 4, .. }
            ));
        }
        let (calls, errno): (&[_], _) = match name {
            // Docker's default profile denies both.
            "no namespaces" => (&[libc::SYS_unshare, libc::SYS_pidfd_getfd], libc::EPERM),
            "no Landlock" => (&[libc::SYS_landlock_create_ruleset], libc::ENOSYS),
            _ => return,
        };
        let (denial, architecture) =
            (SeccompAction::Errno(errno as u32), std::env::consts::ARCH.try_into().unwrap());
        let filter = SeccompFilter::new(
            calls.iter().map(|call| (*call, Vec::new())).collect(),
            SeccompAction::Allow,
            denial,
            architecture,
        );
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
    }
    assert!(!has_namespaces(), "{name}");
    assert!(name == "no namespaces" || matches!(IsolationLevel::probe(), IsolationLevel::Unavailable(_)));
}

async fn spawn_fails_and_names_the_confinement_setting() {
    let fixture = Fixture::new();
    let error = fixture.spawn("echo ran > file").await.err().unwrap();
    assert!(
        matches!(error, ProcessError::Unsupported(_)) && error.to_string().contains("`children.confinement`")
    );
    assert_eq!(fixture.read("work/file").unwrap(), "original");
}

async fn child_has_no_privileges_or_access_to_other_processes() {
    let fixture = Fixture::new();
    let status = fixture.assert_succeeds("cat /proc/self/status").await;
    for line in ["CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{status}");
    }
    let host_pid = std::process::id();
    fixture.assert_fails(&format!("cat /proc/{host_pid}/environ")).await;
    fixture.assert_fails("cat /proc/$PPID/environ").await;
    fixture.assert_fails("chmod u+s file").await;

    let limitations = IsolationLevel::probe().list_limitations().join("\n");
    let is_permitted = async |script: String| fixture.run_script(&script).await.code == 0;
    assert_eq!(
        is_permitted(format!("cat /proc/{host_pid}/cmdline")).await,
        limitations.contains("command lines")
    );
    assert!(!is_permitted(format!("kill -0 {host_pid}")).await);
}

async fn seccomp_denies_calls_that_bypass_landlock() {
    let fixture = Fixture::new();
    fixture.assert_succeeds("attempt stream-pair && attempt socket 2 1 0 && attempt socket 2 1 6").await;
    #[cfg(target_os = "linux")]
    {
        use libc::*;
        let mut denied = vec![
            ("datagram-pair".into(), EPERM),
            (format!("socket {AF_VSOCK} {SOCK_STREAM} 0"), EPERM),
            (format!("socket {AF_NETLINK} {SOCK_RAW} {NETLINK_KOBJECT_UEVENT}"), EPERM),
            (format!("call {SYS_io_uring_setup} 1 0"), ENOSYS),
            (format!("call {SYS_ioctl} 0 {TIOCSTI}"), EPERM),
            (format!("call {SYS_unshare} {CLONE_NEWUSER} 0"), EPERM),
        ];
        if !has_namespaces() {
            denied.push((format!("socket {AF_INET} {SOCK_DGRAM} 0"), EPERM));
            denied.push((format!("socket {AF_INET} {SOCK_STREAM} {IPPROTO_MPTCP}"), EPERM));
            denied.push((format!("socket {AF_UNIX} {SOCK_DGRAM} 0"), EPERM));
            denied.push((format!("call {SYS_seccomp} 1 {SECCOMP_FILTER_FLAG_NEW_LISTENER}"), EPERM));
            denied.push((format!("call {SYS_sendto} 0 0 0 {MSG_FASTOPEN}"), EPERM));
        }
        for (attempt, errno) in denied {
            let stderr = fixture.assert_fails(&format!("attempt {attempt}")).await;
            assert!(stderr.contains(&format!("(os error {errno})")), "{attempt}: {stderr}");
        }
    }
}
