//! Classifies IP addresses and host names, without DNS lookups.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressClass {
    Public,
    /// This machine. The unspecified address is included, because dialing it connects to loopback.
    Loopback,
    /// A private network, or the carrier-grade NAT range.
    Private,
    /// The local link, where cloud metadata services provide instance credentials.
    LinkLocal,
    /// Multicast, documentation and unassigned ranges.
    Reserved,
}

impl AddressClass {
    pub fn from_address(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::from_ipv4(address),
            IpAddr::V6(address) => {
                extract_embedded_ipv4(address).map_or_else(|| Self::from_ipv6(address), Self::from_ipv4)
            }
        }
    }

    fn from_ipv4(address: Ipv4Addr) -> Self {
        match address.octets() {
            [0 | 127, ..] => Self::Loopback,
            // Azure's platform address lies in public space, but is served on the local link.
            [169, 254, ..] | [168, 63, 129, 16] => Self::LinkLocal,
            [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => Self::Private,
            [192, 0, 0 | 2, _] | [192, 88, 99, _] | [198, 18 | 19, ..] => Self::Reserved,
            [198, 51, 100, _] | [203, 0, 113, _] | [224..=255, ..] => Self::Reserved,
            _ => Self::Public,
        }
    }

    fn from_ipv6(address: Ipv6Addr) -> Self {
        match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Self::Loopback,
            [0xfe80..=0xfebf, ..] => Self::LinkLocal,
            [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] | [0x64, 0xff9b, 1, ..] => Self::Private,
            // Protocol assignments, Teredo among them, and documentation.
            [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => Self::Reserved,
            [0x2000..=0x3fff, ..] => Self::Public,
            _ => Self::Reserved,
        }
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address is delivered to.
fn extract_embedded_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low))),
        _ => None,
    }
}

impl fmt::Display for AddressClass {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Public => "a public address",
            Self::Loopback => "a loopback address",
            Self::Private => "a private address",
            Self::LinkLocal => "a link-local address",
            Self::Reserved => "a reserved address",
        })
    }
}

/// Domain suffixes that cannot be registered in the public DNS.
const LOCAL_DOMAINS: [&str; 9] =
    ["localhost", "localdomain", "local", "internal", "lan", "home", "corp", "home.arpa", "svc"];

/// Whether only the operator's own network can resolve `name`.
pub(crate) fn is_local_name(name: &str) -> bool {
    !name.contains('.') || LOCAL_DOMAINS.iter().any(|domain| is_in_domain(name, domain))
}

pub(crate) fn is_in_domain(name: &str, domain: &str) -> bool {
    let rest = name.trim_end_matches('.').strip_suffix(domain);
    rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::AddressClass::*;
    use super::*;

    #[test]
    fn addresses_are_classified_by_range() {
        for (class, addresses) in [
            (Loopback, "127.0.0.1 127.255.0.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1 2002:7f00:1::"),
            (LinkLocal, "169.254.0.1 168.63.129.16 fe80::1 febf::1 64:ff9b::169.254.0.1"),
            (Private, "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.0 100.127.255.255"),
            (Private, "fc00::1 fd12::1 fec0::1 64:ff9b:1::1"),
            (Reserved, "224.0.0.1 255.255.255.255 192.0.0.8 192.0.2.1 198.19.0.1 203.0.113.1"),
            (Reserved, "ff02::1 2001::1 2001:db8::1 3fff::1 100::1 ::127.0.0.1 ::ffff:0:127.0.0.1"),
            (Public, "1.1.1.1 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 223.255.255.255"),
            (Public, "2606:4700::1 2001:4860::1 64:ff9b::1.1.1.1"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(AddressClass::from_address(address.parse().unwrap()), class, "{address}");
            }
        }
    }

    #[test]
    fn local_names_are_outside_public_dns() {
        for name in ["localhost", "localhost.", "ollama", "gpu.lan", "host.docker.internal", "a.home.arpa"] {
            assert!(is_local_name(name), "{name}");
        }
        for name in ["example.com", "localhost.example.com", "example.milan", "ai."] {
            assert!(!is_local_name(name), "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn embedded_ipv4_address_keeps_its_class(bits: u32) {
            let wide = u128::from(bits);
            for wrapped in [0xffff << 32 | wide, 0x64_ff9b << 96 | wide, 0x2002 << 112 | wide << 80] {
                let wrapped = Ipv6Addr::from_bits(wrapped);
                prop_assert_eq!(AddressClass::from_address(wrapped.into()), AddressClass::from_address(Ipv4Addr::from_bits(bits).into()));
            }
        }
    }
}
