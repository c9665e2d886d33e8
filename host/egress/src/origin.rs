use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use http::Uri;
use url::{Host, Url};

use crate::address::is_local_name;
use crate::{AddressClass, InvalidInput};

/// A scheme, host and port in canonical form: `http://0x7f.1` equals `http://127.0.0.1:80`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    pub(crate) host: Host,
    port: u16,
    https: bool,
}

impl Origin {
    pub fn from_uri(uri: &Uri) -> Result<Self, InvalidInput> {
        match (uri.scheme_str(), uri.authority()) {
            (Some(scheme), Some(authority)) => format!("{scheme}://{authority}").parse(),
            _ => Err(InvalidInput("the URL must begin with http:// or https://".into())),
        }
    }

    pub fn is_https(&self) -> bool {
        self.https
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The host, if it is an IP address literal.
    pub fn address(&self) -> Option<IpAddr> {
        get_ip_address(&self.host)
    }

    pub(crate) fn has_local_name(&self) -> bool {
        matches!(&self.host, Host::Domain(name) if is_local_name(name))
    }

    /// Whether the host is a public address, or a name in the public DNS. Such a name may resolve to any address.
    pub fn is_public(&self) -> bool {
        let is_public_address = |address| AddressClass::from_address(address) == AddressClass::Public;
        !self.has_local_name() && self.address().is_none_or(is_public_address)
    }

    /// The URL of a path and query at this origin.
    pub fn join(&self, path_and_query: &str) -> Result<Uri, InvalidInput> {
        let rest = path_and_query.trim_prefix('/');
        format!("{self}/{rest}").parse().map_err(|error| InvalidInput(format!("not a valid URL: {error}")))
    }

    /// The same host and port over the other scheme.
    pub(crate) fn with_other_scheme(&self) -> Self {
        Self { https: !self.https, ..self.clone() }
    }
}

pub(crate) fn get_ip_address(host: &Host) -> Option<IpAddr> {
    match *host {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
    }
}

/// False for characters such as `*`, which the URL standard allows but which could be mistaken for a
/// wildcard.
pub(crate) fn is_literal_host(host: &Host) -> bool {
    let Host::Domain(name) = host else { return true };
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl FromStr for Origin {
    type Err = InvalidInput;

    /// Ignores the path, query and fragment.
    fn from_str(text: &str) -> Result<Self, InvalidInput> {
        let build_error = |reason: &dyn fmt::Display| {
            InvalidInput(format!("not an origin such as https://api.example.com: {reason}"))
        };
        let url = Url::parse(text).map_err(|error| build_error(&error))?;
        let (scheme @ ("http" | "https"), Some(host), Some(port)) =
            (url.scheme(), url.host(), url.port_or_known_default())
        else {
            return Err(build_error(&"it must begin with http:// or https://"));
        };
        let host = host.to_owned();
        if !is_literal_host(&host) {
            return Err(build_error(&format_args!("{host} is not a single host name")));
        }
        Ok(Self { host, port, https: scheme == "https" })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, default_port) = if self.https { ("https", 443) } else { ("http", 80) };
        write!(formatter, "{scheme}://{}", self.host)?;
        if self.port != default_port {
            write!(formatter, ":{}", self.port)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn equivalent_origins_are_canonicalized() {
        for (text, canonical) in [
            ("HTTPS://API.Example.com:443/v1?q#f", "https://api.example.com"),
            ("http://example.com:443", "http://example.com:443"),
            ("https://trusted.example@other.example", "https://other.example"),
            ("http://0x7f.1:80", "http://127.0.0.1"),
            ("http://2130706433", "http://127.0.0.1"),
            ("http://0177.0.0.1", "http://127.0.0.1"),
            ("http://[0:0::1]:8080/", "http://[::1]:8080"),
        ] {
            assert_eq!(text.parse::<Origin>().unwrap().to_string(), canonical);
            assert_eq!(Origin::from_uri(&text.parse().unwrap()).unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn only_public_names_and_addresses_are_public() {
        for (hosts, expected) in [
            ("registry.example.com 1.1.1.1 [2606:4700::1]", true),
            (
                "localhost a.localhost nas gpu.lan a.internal 127.0.0.1 0x7f.1 10.0.0.1 169.254.0.1 [::1]",
                false,
            ),
        ] {
            for host in hosts.split(' ') {
                assert_eq!(
                    format!("https://{host}").parse::<Origin>().unwrap().is_public(),
                    expected,
                    "{host}"
                );
            }
        }
    }

    #[test]
    fn invalid_origin_error_names_the_cause() {
        for (text, reason) in [
            ("example.com", "such as https://"),
            ("localhost:8080", "must begin with http://"),
            ("ftp://example.com", "must begin with http://"),
            ("https://*.example.com", "not a single host name"),
            ("http://example.com:99999", "port"),
        ] {
            let error = text.parse::<Origin>().unwrap_err().to_string();
            assert!(error.contains(reason), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn joined_path_cannot_change_origin(text in "https?://[a-c0-9.:@-]{1,12}", path in "[/@.:a-c?#\\\\]{0,12}") {
            if let Ok(origin) = text.parse::<Origin>() && let Ok(uri) = origin.join(&path) {
                prop_assert_eq!(Origin::from_uri(&uri), Ok(origin));
            }
        }
    }
}
