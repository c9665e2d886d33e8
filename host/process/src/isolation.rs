//! Detects which confinement mechanisms the kernel provides.

use std::fmt;
use std::io;
use std::sync::OnceLock;

use a2a_host_config::Confinement;

use crate::control::ControlSocket;
use crate::error::ProcessError;
use crate::launch_spec::{IsolationSpec, LaunchSpec};

/// Before this ABI version, Landlock forbids moving a file to another directory.
const ABI_WITH_RENAMES: i32 = 2;
const ABI_WITH_PORTS: i32 = 4;

/// The strongest confinement that this system provides for children.
#[derive(Clone, Debug, PartialEq)]
pub enum IsolationLevel {
    /// Landlock and the seccomp filter, inside private mount, PID and network namespaces.
    Namespaces {
        landlock_abi: i32,
    },
    /// Landlock, the seccomp filter and the launcher's supervisor.
    PortRules {
        landlock_abi: i32,
        namespace_error: String,
    },
    Unavailable(String),
}

impl IsolationLevel {
    /// Starts a real launcher, so the first call blocks for a few milliseconds.
    pub fn probe() -> Self {
        static CACHED_LEVEL: OnceLock<IsolationLevel> = OnceLock::new();
        if let Some(level) = CACHED_LEVEL.get() {
            return level.clone();
        }
        #[cfg(target_os = "linux")]
        let level = Self::select_level(crate::launcher::linux::query_landlock_abi(), try_isolation);
        #[cfg(not(target_os = "linux"))]
        let level = Self::select_level(0, try_isolation);
        // A transient failure, such as descriptor exhaustion, must not cache a weaker level.
        match level {
            Ok(level) => CACHED_LEVEL.get_or_init(|| level).clone(),
            Err(error) => Self::Unavailable(format!("the launcher does not start: {error}")),
        }
    }

    fn select_level(
        landlock_abi: i32,
        try_isolation: impl Fn(IsolationSpec) -> io::Result<Option<String>>,
    ) -> io::Result<Self> {
        if landlock_abi < ABI_WITH_RENAMES {
            return Ok(Self::Unavailable("Linux 5.19 or later with Landlock enabled is required".into()));
        }
        let create_spec =
            |has_namespaces| IsolationSpec { landlock_abi, has_namespaces, ..IsolationSpec::default() };
        let Some(namespace_error) = try_isolation(create_spec(true))? else {
            return Ok(Self::Namespaces { landlock_abi });
        };
        if landlock_abi < ABI_WITH_PORTS {
            let reason =
                format!("namespaces are denied ({namespace_error}), and port rules require Linux 6.7");
            return Ok(Self::Unavailable(reason));
        }
        Ok(try_isolation(create_spec(false))?
            .map_or(Self::PortRules { landlock_abi, namespace_error }, Self::Unavailable))
    }

    /// Fails if children cannot run with `confinement` at this level.
    pub fn check_confinement(&self, confinement: &Confinement) -> Result<(), ProcessError> {
        match confinement {
            Confinement::Required => self.create_isolation_spec().map(drop),
            Confinement::None | Confinement::Wrapper(_) => Ok(()),
        }
    }

    /// Describes how this level differs from confinement in namespaces, and how to enable namespaces.
    pub fn list_limitations(&self) -> Vec<String> {
        let differences = "without user namespaces, a child can see other processes' command lines and which files \
                           exist, and cannot use /tmp, /dev/shm or UDP";
        let differences = matches!(self, Self::PortRules { .. }).then(|| differences.into());
        differences.into_iter().chain(self.get_namespace_advice()).collect()
    }

    /// Explains how to allow user namespaces, if the system denies them.
    fn get_namespace_advice(&self) -> Option<String> {
        let is_denied = match self {
            Self::Namespaces { .. } => false,
            Self::PortRules { .. } => true,
            Self::Unavailable(reason) => reason.contains("namespaces"),
        };
        let apparmor_setting =
            std::fs::read_to_string("/proc/sys/kernel/apparmor_restrict_unprivileged_userns");
        is_denied.then(|| format_namespace_advice(apparmor_setting.is_ok_and(|value| value.trim() == "1")))
    }

    pub(crate) fn create_isolation_spec(&self) -> Result<IsolationSpec, ProcessError> {
        match *self {
            Self::Namespaces { landlock_abi } => {
                Ok(IsolationSpec { landlock_abi, has_namespaces: true, ..IsolationSpec::default() })
            }
            Self::PortRules { landlock_abi, .. } => {
                Ok(IsolationSpec { landlock_abi, ..IsolationSpec::default() })
            }
            Self::Unavailable(ref reason) => Err(ProcessError::Unsupported(reason.clone())),
        }
    }
}

fn format_namespace_advice(is_restricted_by_apparmor: bool) -> String {
    let apparmor = "install the AppArmor profile packaging/a2a-host.apparmor";
    let seccomp = "in Docker, use the seccomp profile packaging/a2a-host.seccomp.json";
    let steps = match is_restricted_by_apparmor {
        true => format!("{apparmor} (kernel.apparmor_restrict_unprivileged_userns is 1); {seccomp}"),
        false => format!("{seccomp}; on Ubuntu 24.04 or later, {apparmor}"),
    };
    format!("to allow user namespaces: {steps}. See \"User namespaces\" in docs/install.md")
}

/// Applies `isolation` in a launcher that runs no program. Returns the kernel's error, if there is one.
fn try_isolation(isolation: IsolationSpec) -> io::Result<Option<String>> {
    let (control, mut command) = ControlSocket::new()?;
    let mut launcher = command.spawn()?;
    drop(command);
    let result = control.launch(&LaunchSpec {
        directory: "/".into(),
        isolation: Some(isolation),
        ..LaunchSpec::default()
    });
    drop(control);
    launcher.wait()?;
    match result {
        Ok(_) => Ok(None),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(Some(error.to_string())),
        Err(error) => Err(error),
    }
}

impl fmt::Display for IsolationLevel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespaces { landlock_abi } => {
                write!(formatter, "confined by Landlock (ABI {landlock_abi}), in private namespaces")
            }
            Self::PortRules { landlock_abi, namespace_error } => write!(
                formatter,
                "confined by Landlock (ABI {landlock_abi}) with port rules, without namespaces ({namespace_error})"
            ),
            Self::Unavailable(reason) => ProcessError::Unsupported(reason.clone()).fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn simulate_system(landlock_abi: i32, has_namespaces: bool) -> IsolationLevel {
        let try_isolation = |isolation: IsolationSpec| {
            Ok((isolation.has_namespaces && !has_namespaces).then(|| "not permitted".into()))
        };
        IsolationLevel::select_level(landlock_abi, try_isolation).unwrap()
    }

    #[test]
    fn system_without_network_isolation_rejects_required_confinement() {
        for level in [simulate_system(0, true), simulate_system(1, true), simulate_system(3, false)] {
            let error = level.check_confinement(&Confinement::Required).unwrap_err().to_string();
            assert!(error.contains("`children.confinement`"), "{error}");
            assert_eq!(level.check_confinement(&Confinement::None), Ok(()));
        }
        assert_eq!(simulate_system(2, true), IsolationLevel::Namespaces { landlock_abi: 2 });
    }

    #[test]
    fn profiles_are_named_only_when_namespaces_are_denied() {
        for level in [simulate_system(4, false), simulate_system(3, false)] {
            let advice = level.get_namespace_advice().unwrap();
            let paths: Vec<_> =
                advice.split([' ', ';']).filter(|word| word.starts_with("packaging/")).collect();
            assert_eq!(paths.len(), 2, "{advice}");
            for path in paths {
                let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
                assert!(root.join(path.trim_end_matches('.')).is_file(), "{path}");
            }
        }
        for level in [simulate_system(4, true), simulate_system(0, false)] {
            assert_eq!((level.get_namespace_advice(), level.list_limitations().len()), (None, 0));
        }
    }
}
