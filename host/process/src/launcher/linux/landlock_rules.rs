//! The Landlock rules.

use std::error::Error;
use std::path::Path;

use a2a_host_contract::Access as Grant;
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreatedAttr, Scope,
};

use super::root::TMPFS_PATHS;
use super::{list_devices, open_without_symlinks};
use crate::launch_spec::IsolationSpec;

/// The kernel's Landlock ABI version, or 0 if Landlock is unavailable or disabled.
#[allow(unsafe_code)]
pub(crate) fn query_landlock_abi() -> i32 {
    const LANDLOCK_CREATE_RULESET_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory.
    let version = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, LANDLOCK_CREATE_RULESET_VERSION)
    };
    version.max(0) as i32
}

/// Whether Landlock can restrict the Unix socket files that a child connects to.
pub(super) fn can_restrict_socket_files(isolation: &IsolationSpec) -> bool {
    AccessFs::from_all(isolation.landlock_abi.into()).contains(AccessFs::ResolveUnix)
}

/// Whether Landlock can restrict signals to the child's own processes.
pub(super) fn can_restrict_signals(isolation: &IsolationSpec) -> bool {
    Scope::from_all(isolation.landlock_abi.into()).contains(Scope::Signal)
}

/// A listening child's port, if Landlock can deny it to the child's own commands. Those commands can read the
/// server's password, and could otherwise approve the server's permission requests.
pub(super) fn get_denied_port(isolation: &IsolationSpec) -> Option<u16> {
    isolation
        .listen_port
        .filter(|_| AccessNet::from_all(isolation.landlock_abi.into()).contains(AccessNet::ConnectTcp))
}

pub(super) fn apply_rules(isolation: &IsolationSpec) -> Result<(), Box<dyn Error>> {
    let abi = ABI::from(isolation.landlock_abi);
    // By default, the library reports success even when it has enforced nothing.
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
    if !Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    if !isolation.has_namespaces {
        ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
    } else if get_denied_port(isolation).is_some() {
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
    }
    let mut ruleset = ruleset.create()?;

    for (path, access) in list_file_rules(isolation, abi) {
        let applicable = if path.is_dir() { AccessFs::from_all(abi) } else { AccessFs::from_file(abi) };
        ruleset = ruleset.add_rule(PathBeneath::new(open_without_symlinks(path)?, access & applicable))?;
    }
    if !isolation.has_namespaces {
        for address in &isolation.proxy_addresses {
            ruleset = ruleset.add_rule(NetPort::new(address.port(), AccessNet::ConnectTcp))?;
        }
    } else if let Some(denied_port) = get_denied_port(isolation) {
        // Landlock has no deny rules, so every other port is allowed.
        for port in (1..=u16::MAX).filter(|port| *port != denied_port) {
            ruleset = ruleset.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
        }
    }
    ruleset.restrict_self()?;
    Ok(())
}

fn list_file_rules(isolation: &IsolationSpec, abi: ABI) -> Vec<(&Path, BitFlags<AccessFs>)> {
    let read = AccessFs::from_read(abi);
    let device = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
    let private = AccessFs::from_all(abi) & !(AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::IoctlDev);
    // A socket in a shared directory may belong to a process outside the sandbox.
    let write = private & !AccessFs::ResolveUnix;

    let mut rules = vec![(Path::new("/proc"), read)];
    rules.extend(list_devices(isolation).map(|path| (path, device)));
    rules.extend(
        isolation
            .mounts
            .rules
            .iter()
            .map(|(path, grant)| (&**path, if *grant == Grant::Write { write } else { read })),
    );
    if !isolation.has_namespaces {
        rules.extend(
            isolation.mounts.listable_directories.iter().map(|path| (&**path, AccessFs::ReadDir.into())),
        );
    }
    rules.extend(isolation.mounts.private_directories.iter().map(|path| (&**path, private)));
    // Without namespaces, `/dev/pts` contains the user's terminals, so the supervisor opens the slaves.
    let terminal_paths =
        ["/dev/ptmx", if isolation.has_namespaces { "/dev/pts" } else { "/dev/pts/ptmx" }].map(Path::new);
    rules.extend(
        terminal_paths
            .into_iter()
            .filter(|path| path.exists() && !path.is_symlink())
            .map(|path| (path, device)),
    );
    if isolation.has_namespaces {
        rules.push((Path::new("/"), AccessFs::ReadDir.into()));
        rules.extend(TMPFS_PATHS.map(|path| (Path::new(path), write)));
    }
    rules
}
