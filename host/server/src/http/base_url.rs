//! The base URL that an agent card advertises.

use std::net::Ipv6Addr;

use a2a_host_config::{Scheme, ServerSettings};
use http::request::Parts;
use url::Url;

use super::forwarded::Forwarded;
use super::host_policy::{get_host_header, parse_public_url, split_port};
use crate::error::ServerError;

pub struct BaseUrlResolver {
    public_url: Option<Url>,
    advertised_url: String,
}

impl BaseUrlResolver {
    pub fn new(settings: &ServerSettings, listener_url: &str) -> Result<Self, ServerError> {
        Ok(Self {
            public_url: parse_public_url(settings)?,
            advertised_url: build_advertised_url(listener_url, settings),
        })
    }

    /// The URL that does not depend on a request. It has no trailing slash.
    pub fn get_fixed_url(&self) -> &str {
        self.public_url.as_ref().map_or(&self.advertised_url, |url| url.as_str().trim_end_matches('/'))
    }

    /// The URL at which the client reaches the host, for a request that the host policy has allowed. It has
    /// no trailing slash.
    pub fn resolve(&self, head: &Parts, forwarded: Option<Forwarded<'_>>) -> String {
        let forwarded = forwarded.unwrap_or_default();
        let authority = forwarded.host.or(get_host_header(head)).and_then(split_port);
        let Some((name, port)) = authority.filter(|_| self.public_url.is_none()) else {
            return self.get_fixed_url().into();
        };
        let default_scheme = if self.advertised_url.starts_with("https:") { "https" } else { "http" };
        let (scheme, prefix) = (forwarded.scheme.unwrap_or(default_scheme), forwarded.prefix);
        match (scheme, port.or(forwarded.port)) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{name}{prefix}"),
            (_, Some(port)) => format!("{scheme}://{name}:{port}{prefix}"),
        }
    }
}

/// Applies `server.advertiseProtocol` and `server.advertiseHost` to the listener's URL.
fn build_advertised_url(listener_url: &str, settings: &ServerSettings) -> String {
    let (scheme, authority) = listener_url.split_once("://").unwrap_or_default();
    let (name, port) = authority.rsplit_once(':').unwrap_or_default();
    let scheme = settings
        .advertise_protocol
        .map_or(scheme, |protocol| if protocol == Scheme::Https { "https" } else { "http" });
    match settings.advertise_host.as_deref().unwrap_or(name) {
        name if name.parse::<Ipv6Addr>().is_ok() => format!("{scheme}://[{name}]:{port}"),
        name => format!("{scheme}://{name}:{port}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::http::host_policy::tests::{PEER, build_head, build_policy};

    fn resolve_behind_proxy(headers: &[(&str, &str)]) -> String {
        let (policy, head) =
            (build_policy(json!({"trustProxy": ["192.0.2.7"]}), true, false), build_head(headers));
        let resolver = BaseUrlResolver::new(&ServerSettings::default(), "http://127.0.0.1:3000").unwrap();
        resolver.resolve(&head, policy.parse_forwarded(&head, PEER))
    }

    #[test]
    fn url_comes_from_the_last_proxy() {
        let standard = r#"host=forged.example, for=x;Proto=https;host="a.example:8443""#;
        assert_eq!(resolve_behind_proxy(&[("forwarded", standard)]), "https://a.example:8443");
        assert_eq!(
            resolve_behind_proxy(&[("x-forwarded-host", "forged.example, a.example")]),
            "http://a.example"
        );
        let tls = [("host", "a.example"), ("x-forwarded-proto", "https"), ("x-forwarded-port", "443")];
        assert_eq!(resolve_behind_proxy(&tls), "https://a.example");
        assert_eq!(
            resolve_behind_proxy(&[("host", "a.example"), ("x-forwarded-port", "81")]),
            "http://a.example:81"
        );
        assert_eq!(resolve_behind_proxy(&[]), "http://127.0.0.1:3000");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn headers_cannot_inject_userinfo_query_or_fragment(
            host in "[a-c@:/?#.\\[\\] 1]{0,8}", proto in "https?|[a-z:/]{0,6}", prefix in "[a/?#@\" <]{0,6}",
        ) {
            let headers = [("x-forwarded-host", &*host), ("x-forwarded-proto", &proto), ("x-forwarded-prefix", &prefix)];
            let url = resolve_behind_proxy(&headers);
            let uri: http::Uri = url.parse().unwrap();
            prop_assert!(matches!(uri.scheme_str(), Some("http" | "https")));
            prop_assert!(!uri.authority().unwrap().as_str().contains('@') && !url.contains(['?', '#']));
            prop_assert!(!url.ends_with('/'));
        }
    }
}
