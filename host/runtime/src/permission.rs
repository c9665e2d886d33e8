//! The permissions that a plugin requests and an operator grants. Commands, logs and `grants.json` share one syntax.
//!
//! | Permission | Allows |
//! |---|---|
//! | `http=ORIGIN` | requests to the origin |
//! | `program=NAME`, `program=PATH` | running the program |
//! | `read=DIRECTORY`, `write=DIRECTORY` | access to everything in the directory |
//! | `secret=NAME@ORIGIN` | requests to the origin that carry the secret |
//! | `variable=NAME` | reading a secret's value from the host's environment |
//! | `backend=NAME`, `backend=*` | reading the backend's statistics and delegating to it; `*` cannot delegate to a backend that runs programs |

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use a2a_host_contract::Access;
use a2a_host_domain::routing::BackendAllowlist;
use a2a_host_egress::Origin;
use serde::{Deserialize, Serialize};

use crate::text::{escape_untrusted, is_printable};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Permission {
    Http(Origin),
    Program(String),
    Directory(PathBuf, Access),
    Secret { name: String, origin: Origin },
    Variable(String),
    Backend(String),
}

pub type PermissionSet = BTreeSet<Permission>;

impl Permission {
    /// The part of this requested permission that `granted` allows.
    fn intersect(&self, granted: &Self) -> Option<Self> {
        match (self, granted) {
            (Self::Directory(path, access), Self::Directory(granted_path, granted_access)) => {
                let pairs = [(path, granted_path), (granted_path, path)];
                let (inner, _) = pairs.into_iter().find(|(inner, outer)| inner.starts_with(outer))?;
                Some(Self::Directory(inner.clone(), *access.min(granted_access)))
            }
            (Self::Program(name), Self::Program(path))
                if Path::new(path).file_name() == Some(name.as_ref()) =>
            {
                Some(granted.clone())
            }
            (Self::Backend(name), Self::Backend(_)) if name == BackendAllowlist::WILDCARD => {
                Some(granted.clone())
            }
            (Self::Backend(_), Self::Backend(name)) if name == BackendAllowlist::WILDCARD => {
                Some(self.clone())
            }
            _ => (self == granted).then(|| self.clone()),
        }
    }

    /// Whether `granted` allows all of this permission.
    pub fn is_covered_by(&self, granted: &PermissionSet) -> bool {
        let mut intersections = granted.iter().filter_map(|grant| self.intersect(grant));
        intersections.any(|allowed| allowed == *self || matches!(allowed, Self::Program(_)))
    }
}

pub fn intersect_permissions(requested: &PermissionSet, granted: &PermissionSet) -> PermissionSet {
    requested.iter().flat_map(|request| granted.iter().filter_map(|grant| request.intersect(grant))).collect()
}

/// The members of `requested` that `granted` does not allow in full.
pub fn find_uncovered(requested: &PermissionSet, granted: &PermissionSet) -> PermissionSet {
    requested.iter().filter(|permission| !permission.is_covered_by(granted)).cloned().collect()
}

impl fmt::Display for Permission {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(origin) => write!(formatter, "http={origin}"),
            Self::Program(program) => write!(formatter, "program={program}"),
            Self::Directory(path, Access::Read) => write!(formatter, "read={}", path.display()),
            Self::Directory(path, Access::Write) => write!(formatter, "write={}", path.display()),
            Self::Secret { name, origin } => write!(formatter, "secret={name}@{origin}"),
            Self::Variable(name) => write!(formatter, "variable={name}"),
            Self::Backend(name) => write!(formatter, "backend={name}"),
        }
    }
}

impl FromStr for Permission {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid =
            |reason: &dyn fmt::Display| format!("`{}` is not a permission: {reason}", escape_untrusted(text));
        let parse_origin = |text: &str| text.parse::<Origin>().map_err(|error| invalid(&error));
        let (kind, value) = text.split_once('=').unwrap_or((text, ""));
        let is_absolute = Path::new(value).is_absolute();
        match kind {
            _ if !text.chars().all(is_printable) => Err(invalid(&"it contains a control character")),
            _ if value.is_empty() => Err(invalid(&"write KIND=VALUE, such as http=https://api.example.com")),
            "http" => Ok(Self::Http(parse_origin(value)?)),
            "program" if is_absolute || !value.contains('/') => Ok(Self::Program(value.into())),
            "read" if is_absolute => Ok(Self::Directory(value.into(), Access::Read)),
            "write" if is_absolute => Ok(Self::Directory(value.into(), Access::Write)),
            "program" | "read" | "write" => Err(invalid(&"the path must be absolute")),
            "secret" => match value.split_once('@') {
                Some((name, origin)) if !name.is_empty() => {
                    Ok(Self::Secret { name: name.into(), origin: parse_origin(origin)? })
                }
                _ => Err(invalid(&"write secret=NAME@ORIGIN")),
            },
            "variable" => Ok(Self::Variable(value.into())),
            "backend" => Ok(Self::Backend(value.into())),
            _ => Err(invalid(&"the kinds are http, program, read, write, secret, variable and backend")),
        }
    }
}

impl From<Permission> for String {
    fn from(permission: Permission) -> Self {
        permission.to_string()
    }
}

impl TryFrom<String> for Permission {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse_set(text: &str) -> PermissionSet {
        text.split_whitespace().map(|word| word.parse().unwrap()).collect()
    }

    #[test]
    fn intersection_keeps_what_is_both_requested_and_granted() {
        for (requested, granted, expected) in [
            ("http=https://a.test http=https://b.test", "http=https://A.test:443/v1", "http=https://a.test"),
            ("http=https://a.test", "http=http://a.test http=https://a.test:444 secret=k@https://a.test", ""),
            ("write=/a", "read=/a/b", "read=/a/b"),
            ("read=/a/b", "write=/a", "read=/a/b"),
            ("read=/a/b", "read=/a/bc", ""),
            ("program=git", "program=/opt/git", "program=/opt/git"),
            ("program=/tmp/git", "program=git", ""),
            ("secret=key@https://a.test", "secret=key@https://b.test secret=other@https://a.test", ""),
            ("backend=*", "backend=main", "backend=main"),
            ("backend=main", "backend=*", "backend=main"),
            ("", "backend=* write=/ variable=HOME", ""),
        ] {
            let actual = intersect_permissions(&parse_set(requested), &parse_set(granted));
            assert_eq!(actual, parse_set(expected), "{requested} / {granted}");
        }
    }

    #[test]
    fn parse_error_gives_the_reason() {
        for (text, reason) in [
            ("http", "KIND=VALUE"),
            ("http=*.example.com", "not an origin"),
            ("read=docs", "absolute"),
            ("secret=key", "NAME@ORIGIN"),
            ("net=all", "the kinds are"),
            ("program=a\u{1b}[2K", "control character"),
        ] {
            assert!(text.parse::<Permission>().unwrap_err().contains(reason), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn intersection_exceeds_neither_operand(
            requested in "((read|write)=(/[ab]){1,3} |backend=[ab*] ){0,4}",
            granted in "((read|write)=(/[ab]){1,3} |backend=[ab*] ){0,4}",
        ) {
            let (requested, granted) = (parse_set(&requested), parse_set(&granted));
            for allowed in intersect_permissions(&requested, &granted) {
                prop_assert!(allowed.is_covered_by(&requested) && allowed.is_covered_by(&granted), "{allowed}");
            }
        }
    }
}
