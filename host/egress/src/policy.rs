//! The egress policy, as pure functions of names and addresses.
//!
//! | A granted origin whose host is | may resolve to |
//! |---|---|
//! | an address | that address |
//! | a local name: `localhost`, one label, `*.local`, `*.internal`, `*.lan` and the like | any address |
//! | any other name, given to [`Policy::with_trusted_origins`] | any address |
//! | any other name | public addresses, and addresses that are granted with the same port |
//!
//! The last row prevents DNS rebinding of a name to this machine or its network.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use url::Host;

use crate::address::is_in_domain;
use crate::origin::{get_ip_address, is_literal_host};
use crate::{AddressClass, EgressError, InvalidInput, Origin};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    allows_any_origin: bool,
    granted: BTreeSet<Origin>,
    /// Origins that may resolve to non-public addresses.
    trusted: BTreeSet<Origin>,
    trusted_hosts: Vec<Host>,
    allowed_ranges: Vec<IpNet>,
    pub(crate) own_port: Option<u16>,
}

impl Policy {
    /// Allows any origin, but only at public addresses.
    pub fn public_only() -> Self {
        Self { allows_any_origin: true, ..Self::default() }
    }

    /// Allows any public address, plus the listed host names, addresses, ranges (`10.0.0.0/8`) and origins.
    pub fn public_with_allowlist(allowlist: &[String]) -> Result<Self, InvalidInput> {
        let mut policy = Self::public_only();
        for entry in allowlist {
            if entry.contains("://") {
                policy.trusted.insert(entry.parse()?);
            } else if let Ok(range) = entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
                policy.allowed_ranges.push(range);
            } else {
                let host = Host::parse(entry).ok().filter(is_literal_host).ok_or_else(|| {
                    InvalidInput(format!(
                        "`{entry}` is not a host name, an address, a range such as 10.0.0.0/8, \
                         or an origin such as http://localhost:8080"
                    ))
                })?;
                match get_ip_address(&host) {
                    Some(address) => policy.allowed_ranges.push(address.into()),
                    None => policy.trusted_hosts.push(host),
                }
            }
        }
        Ok(policy)
    }

    /// Allows only the `granted` origins.
    pub fn from_origins(granted: impl IntoIterator<Item = Origin>) -> Self {
        Self { granted: granted.into_iter().collect(), ..Self::default() }
    }

    /// Also grants `origins`, which the operator chose, at any address that they resolve to.
    pub fn with_trusted_origins(mut self, origins: impl IntoIterator<Item = Origin>) -> Self {
        self.trusted.extend(origins);
        self
    }

    /// Denies `port` at every address of this machine, regardless of grants.
    pub fn with_own_port_denied(self, port: u16) -> Self {
        Self { own_port: Some(port), ..self }
    }

    /// The granted origins that name this machine's loopback, each with its address.
    pub fn loopback_origins(&self) -> impl Iterator<Item = (&Origin, IpAddr)> {
        let origins = self.granted.union(&self.trusted);
        origins.filter_map(|origin| Some((origin, get_fixed_address(origin).filter(IpAddr::is_loopback)?)))
    }

    /// Applies the rules that need no DNS lookup. For a plugin, this enforces the `http=ORIGIN` permission.
    pub fn check_origin(&self, origin: &Origin) -> Result<(), EgressError> {
        if !(self.allows_any_origin || self.granted.contains(origin) || self.trusted.contains(origin)) {
            return Err(EgressError::NotGranted(origin.clone()));
        }
        get_fixed_address(origin).map_or(Ok(()), |address| self.check_address(origin, address))
    }

    pub(crate) fn allows_any_address(&self, origin: &Origin) -> bool {
        (origin.has_local_name() && self.granted.contains(origin))
            || self.trusted.contains(origin)
            || self.trusted_hosts.contains(&origin.host)
    }

    /// Checks one resolved address of an origin that passed [`Policy::check_origin`].
    pub fn check_address(&self, origin: &Origin, address: IpAddr) -> Result<(), EgressError> {
        let class = AddressClass::from_address(address);
        let allowed = class == AddressClass::Public
            || self.allows_any_address(origin)
            || self.allowed_ranges.iter().any(|range| range.contains(&address.to_canonical()))
            || self
                .granted
                .iter()
                .any(|other| other.address() == Some(address) && other.port() == origin.port());
        allowed.ok_or_else(|| EgressError::Address { origin: origin.clone(), address, class })
    }
}

/// Returns the address of an origin that does not depend on the DNS.
pub(crate) fn get_fixed_address(origin: &Origin) -> Option<IpAddr> {
    match &origin.host {
        Host::Domain(name) => is_in_domain(name, "localhost").then_some(Ipv4Addr::LOCALHOST.into()),
        host => get_ip_address(host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_origin(text: &str) -> Origin {
        text.parse().unwrap()
    }

    fn is_allowed(policy: &Policy, url: &str, address: &str) -> bool {
        let origin = parse_origin(url);
        policy.check_origin(&origin).and(policy.check_address(&origin, address.parse().unwrap())).is_ok()
    }

    #[test]
    fn public_policy_denies_local_targets() {
        let policy = Policy::public_with_allowlist(&[]).unwrap();
        for url in ["http://localhost", "http://a.localhost.", "http://0x7f.1", "http://[::ffff:10.0.0.1]"] {
            assert!(policy.check_origin(&parse_origin(url)).unwrap_err().is_denial(), "{url}");
        }
        assert!(is_allowed(&policy, "https://example.com", "1.1.1.1"));
        assert!(!is_allowed(&policy, "https://example.com", "10.0.0.1"));
        assert!(!is_allowed(&policy, "http://printer.lan", "192.168.0.2"));
    }

    #[test]
    fn allowlist_permits_only_its_entries() {
        let allowlist = ["Hooks.lan", "10.1.0.0/16", "::1", "http://localhost:9000"].map(String::from);
        let policy = Policy::public_with_allowlist(&allowlist).unwrap();
        assert!(is_allowed(&policy, "http://hooks.lan:81", "192.168.0.2"));
        assert!(is_allowed(&policy, "http://example.com", "10.1.2.3"));
        assert!(is_allowed(&policy, "http://[::1]", "::1"));
        assert!(is_allowed(&policy, "http://localhost:9000", "127.0.0.1"));
        assert!(!is_allowed(&policy, "http://localhost:9001", "127.0.0.1"));
        assert!(!is_allowed(&policy, "http://example.com", "10.2.0.1"));
    }

    #[test]
    fn invalid_allowlist_entry_is_named_in_error() {
        for entry in ["*.lan", "10.0.0.0/33", "host:80", ""] {
            let error = Policy::public_with_allowlist(&[entry.into()]).unwrap_err().to_string();
            assert!(error.contains(&format!("`{entry}`")), "{error}");
        }
    }

    #[test]
    fn grant_covers_one_scheme_host_and_port() {
        let policy = Policy::from_origins([parse_origin("https://api.example.com")]);
        assert!(is_allowed(&policy, "https://api.example.com/v1", "1.1.1.1"));
        for url in ["http://api.example.com:443", "https://api.example.com:444", "https://a.api.example.com"]
        {
            assert_eq!(
                policy.check_origin(&parse_origin(url)),
                Err(EgressError::NotGranted(parse_origin(url)))
            );
        }
    }

    #[test]
    fn granted_public_name_cannot_rebind_to_private_address() {
        let url = "http://api.example.com";
        let policy = Policy::from_origins([url, "http://10.0.0.7", "http://127.0.0.1:81"].map(parse_origin));
        for address in ["127.0.0.1", "::1", "0.0.0.0", "169.254.0.1", "10.0.0.1", "::ffff:127.0.0.1"] {
            assert!(!is_allowed(&policy, url, address), "{address}");
        }
        assert!(is_allowed(&policy, url, "10.0.0.7"));
        assert!(is_allowed(&policy.with_trusted_origins([parse_origin(url)]), url, "10.0.0.1"));
    }

    #[test]
    fn granted_local_origins_are_allowed() {
        for (url, address) in [
            ("http://127.0.0.1:8089", "127.0.0.1"),
            ("http://localhost:11434", "::1"),
            ("http://ollama:11434", "172.18.0.2"),
            ("http://gpu.local", "192.168.1.9"),
        ] {
            assert!(is_allowed(&Policy::from_origins([parse_origin(url)]), url, address), "{url}");
        }
    }
}
