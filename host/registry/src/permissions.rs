//! Computes a plugin's effective permissions, and tells an operator how to grant the missing ones.

use std::path::PathBuf;

use a2a_host_runtime::permission::{Permission, PermissionSet, find_uncovered, intersect_permissions};

use crate::digest::shorten_digest;
use crate::plugin::PluginOrigin;

/// What one version of a plugin may do under one configuration entry.
#[derive(Default)]
pub struct Authorization {
    pub requested: PermissionSet,
    pub effective: PermissionSet,
    /// Requested, and granted by neither the configuration nor `grants.json`.
    pub missing: PermissionSet,
    /// The backends that the plugin requests by name and the operator has granted only as `*`.
    pub wildcard_backends: Vec<String>,
    pub is_approved: bool,
}

impl Authorization {
    /// `configured` comes from the entry's `grants` block. `approval` comes from `grants.json`, and is None if
    /// this version is not approved.
    pub fn compute(
        origin: PluginOrigin,
        requested: PermissionSet,
        configured: PermissionSet,
        approval: Option<PermissionSet>,
    ) -> Self {
        match (origin, approval) {
            (PluginOrigin::Bundled, _) => {
                Self { effective: &requested | &configured, requested, is_approved: true, ..Self::default() }
            }
            (PluginOrigin::ThirdParty, None) => {
                Self { missing: find_uncovered(&requested, &configured), requested, ..Self::default() }
            }
            (PluginOrigin::ThirdParty, Some(approved)) => {
                let granted = &configured | &approved;
                let effective = intersect_permissions(&requested, &granted);
                let wildcard_backends =
                    effective.difference(&granted).filter_map(|permission| match permission {
                        Permission::Backend(name) => Some(name.clone()),
                        _ => None,
                    });
                let (wildcard_backends, missing) =
                    (wildcard_backends.collect(), find_uncovered(&requested, &granted));
                Self { requested, effective, missing, wildcard_backends, is_approved: true }
            }
        }
    }

    /// Whether the plugin cannot run until an operator approves it.
    pub fn requires_approval(&self) -> bool {
        !self.is_approved && !self.requested.is_empty()
    }
}

/// The command that grants permissions to one version of an installed plugin.
#[derive(Clone, PartialEq)]
pub struct GrantCommand {
    pub name: String,
    pub digest: String,
    /// Always included, because a service and its operator's shell may have different defaults.
    pub data_dir: PathBuf,
}

impl GrantCommand {
    pub fn format<'a>(&self, permissions: impl IntoIterator<Item = &'a Permission>) -> String {
        let arguments: String = permissions
            .into_iter()
            .map(|permission| format!(" {}", quote_for_shell(&permission.to_string())))
            .collect();
        let (digest, data_dir) =
            (shorten_digest(&self.digest), quote_for_shell(&self.data_dir.to_string_lossy()));
        format!("a2a-host plugin grant {}{arguments} --digest {digest} --data-dir {data_dir}", self.name)
    }
}

/// The plugin controls `word`, and the operator will paste it into a shell.
fn quote_for_shell(word: &str) -> String {
    if word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"=:/@._-".contains(&byte)) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// How an operator grants a denied permission. It affects only the wording of messages.
#[derive(Clone, PartialEq)]
pub enum DenialHint {
    /// Edit the `grants` block of the entry with this key.
    EditConfig {
        key: String,
    },
    RunCommand {
        command: GrantCommand,
        requested: PermissionSet,
    },
}

impl DenialHint {
    pub fn format_for_log(&self, permission: &Permission) -> String {
        match self {
            Self::EditConfig { key } => format!("To allow it, add it to {key}.grants in the configuration."),
            Self::RunCommand { command, requested } => {
                let first_step =
                    if permission.is_covered_by(requested) { "" } else { "make the plugin ask for it, and " };
                format!("To allow it, {first_step}run: {}", command.format([permission]))
            }
        }
    }

    /// The hint for a denied origin. It omits the command, which contains the path of the data directory.
    pub fn format_for_caller(&self) -> String {
        match self {
            Self::EditConfig { key } => {
                format!("To grant it, an operator adds it to {key}.grants.http in the configuration.")
            }
            Self::RunCommand { .. } => {
                "To grant it, an operator runs the `a2a-host plugin grant` command in the host's log.".into()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn effective_permissions_depend_on_origin_and_approval() {
        let parse =
            |text: &str| text.split_whitespace().map(|word| word.parse().unwrap()).collect::<PermissionSet>();
        for (origin, approval, effective, missing) in [
            (PluginOrigin::Bundled, None, "read=/a read=/b read=/c", ""),
            (PluginOrigin::ThirdParty, None, "", "read=/b"),
            (PluginOrigin::ThirdParty, Some(""), "read=/a", "read=/b"),
            (PluginOrigin::ThirdParty, Some("write=/b"), "read=/a read=/b", ""),
        ] {
            let (requested, configured) = (parse("read=/a read=/b"), parse("read=/a read=/c"));
            let actual = Authorization::compute(origin, requested, configured, approval.map(parse));
            assert_eq!((actual.effective, actual.missing), (parse(effective), parse(missing)));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn quoted_permission_round_trips_through_the_shell(kind in "read|write|program|backend", path in "/[ -~é]{0,24}") {
            let permission: Permission = format!("{kind}={path}").parse().unwrap();
            let script = format!("printf %s {}", quote_for_shell(&permission.to_string()));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
            prop_assert_eq!(String::from_utf8(output).unwrap().parse(), Ok(permission));
        }
    }
}
