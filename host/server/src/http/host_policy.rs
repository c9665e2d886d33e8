//! Validates the Host and Origin headers of a request.
//!
//! With DNS rebinding, a web page points its own name at this machine, and so reaches a host that was meant
//! only for local programs. The browser still sends that name as Host, and the page's origin as Origin.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use a2a_host_config::ServerSettings;
use a2a_host_domain::Error;
use http::HeaderValue;
use http::header::{HOST, ORIGIN};
use http::request::Parts;
use ipnet::IpNet;
use url::Url;

use super::forwarded::Forwarded;
use crate::error::ServerError;

/// The properties that are fixed once the port is bound.
#[derive(Clone, Default)]
pub struct ListenerInfo {
    /// The listener's own URL.
    pub url: String,
    pub is_loopback: bool,
    pub no_auth: bool,
}

pub struct HostPolicy {
    is_loopback: bool,
    no_auth: bool,
    public_url: Option<Url>,
    trusted_proxies: Vec<IpNet>,
    /// The host names of the listener, the public URL and `server.advertiseHost`.
    own_names: Vec<String>,
    allowed_names: Vec<String>,
    cors_origins: Vec<String>,
}

impl HostPolicy {
    pub fn new(settings: &ServerSettings, listener: &ListenerInfo) -> Result<Self, ServerError> {
        let public_url = parse_public_url(settings)?;
        let public_name = public_url.as_ref().and_then(Url::host_str);
        Ok(Self {
            own_names: [settings.hostname.as_str()]
                .into_iter()
                .chain(public_name)
                .chain(settings.advertise_host.as_deref())
                .map(Into::into)
                .collect(),
            trusted_proxies: settings
                .trust_proxy
                .iter()
                .map(|text| parse_ip_range(text))
                .collect::<Result<_, _>>()?,
            allowed_names: settings.allowed_hosts.iter().map(|text| normalize_host_name(text)).collect(),
            cors_origins: settings
                .cors_origins
                .iter()
                .map(|text| normalize_origin(text))
                .collect::<Result<_, _>>()?,
            public_url,
            is_loopback: listener.is_loopback,
            no_auth: listener.no_auth,
        })
    }

    /// Rejects a Host or Origin that is not allowed. Returns the origin if CORS allows it.
    pub fn check_request(&self, head: &Parts, peer: IpAddr) -> Result<Option<HeaderValue>, Error> {
        let forwarded = self.parse_forwarded(head, peer);
        let hosts = [get_host_header(head), forwarded.as_ref().and_then(|forwarded| forwarded.host)];
        for host in hosts.into_iter().flatten() {
            let (name, _) =
                split_port(host).ok_or_else(|| Error::Forbidden("The host name is malformed".into()))?;
            if !self.is_name_allowed(name, forwarded.is_some()) {
                return Err(Error::Forbidden(format!(
                    "This host does not answer to the name {name}. Its operator can add it to server.allowedHosts"
                )));
            }
        }
        let Some(value) = head.headers.get(ORIGIN) else { return Ok(None) };
        let origin = value.to_str().unwrap_or_default();
        if self.cors_origins.iter().any(|allowed| allowed == "*" || allowed == origin) {
            return Ok(Some(value.clone()));
        }
        let is_same_origin =
            origin.split_once("://").is_some_and(|(_, authority)| hosts.contains(&Some(authority)))
                || self.public_url.as_ref().is_some_and(|url| url.origin().ascii_serialization() == origin);
        if is_same_origin {
            return Ok(None);
        }
        Err(Error::Forbidden(
            "Pages of this origin may not call this host. Its operator can add it to server.corsOrigins"
                .into(),
        ))
    }

    fn is_name_allowed(&self, name: &str, is_proxied: bool) -> bool {
        // A host on a network cannot know all of its names. There, the key requirement stops a rebinding
        // page.
        let allows_any_name =
            self.allowed_names.is_empty() && !self.no_auth && (is_proxied || !self.is_loopback);
        let mut listed = self.own_names.iter().chain(&self.allowed_names);
        allows_any_name
            || listed.any(|listed| listed.eq_ignore_ascii_case(name))
            || parse_ip_address(name).is_some()
            || is_loopback(name)
    }

    pub fn trusts_proxies(&self) -> bool {
        !self.trusted_proxies.is_empty()
    }

    pub fn has_cors(&self) -> bool {
        !self.cors_origins.is_empty()
    }

    /// None unless `peer` is in `server.trustProxy`.
    pub fn parse_forwarded<'a>(&self, head: &'a Parts, peer: IpAddr) -> Option<Forwarded<'a>> {
        self.trusted_proxies
            .iter()
            .any(|range| range.contains(&peer))
            .then(|| Forwarded::parse(&head.headers))
    }
}

pub fn is_loopback(name: &str) -> bool {
    let last_label = name.rsplit('.').next().unwrap_or_default();
    last_label.eq_ignore_ascii_case("localhost")
        || parse_ip_address(name).is_some_and(|address| address.is_loopback())
}

pub fn get_host_header(head: &Parts) -> Option<&str> {
    match head.uri.authority() {
        Some(authority) => Some(authority.as_str()),
        None => head.headers.get(HOST).map(|value| value.to_str().unwrap_or_default()),
    }
}

fn parse_ip_address(name: &str) -> Option<IpAddr> {
    match name.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']')?.parse::<Ipv6Addr>().ok().map(Into::into),
        None => name.parse::<Ipv4Addr>().ok().map(Into::into),
    }
}

/// Returns None unless `authority` is a host name or IP address, with an optional port.
pub fn split_port(authority: &str) -> Option<(&str, Option<u16>)> {
    let (name, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((name, port)) => (name, Some(port.parse().ok()?)),
        None => (authority, None),
    };
    let is_name = (1..=253).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_'));
    (is_name || parse_ip_address(name).is_some()).then_some((name, port))
}

pub fn parse_public_url(settings: &ServerSettings) -> Result<Option<Url>, ServerError> {
    settings.public_url.as_ref().map(|text| parse_url("server.publicUrl", text)).transpose()
}

fn parse_url(key: &'static str, text: &str) -> Result<Url, ServerError> {
    Url::parse(text).map_err(|cause| ServerError::invalid_setting(key, cause))
}

/// Returns the origin as a browser serializes it.
fn normalize_origin(text: &str) -> Result<String, ServerError> {
    if text == "*" {
        return Ok(text.into());
    }
    if text.contains('*') {
        return Err(ServerError::invalid_setting(
            "server.corsOrigins",
            "list each origin; \"*\" can only stand alone",
        ));
    }
    parse_url("server.corsOrigins", text).map(|url| format!("{}://{}", url.scheme(), url.authority()))
}

/// Returns the name in ASCII, as a client sends it.
fn normalize_host_name(text: &str) -> String {
    url::Host::parse(text).map_or_else(|_| text.into(), |host| host.to_string())
}

fn parse_ip_range(text: &str) -> Result<IpNet, ServerError> {
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
        ServerError::invalid_setting(
            "server.trustProxy",
            format!("{text:?} is not an address or a CIDR range"),
        )
    })
}

#[cfg(test)]
pub(super) mod tests {

    use serde_json::{Value, json};

    use super::*;

    pub const PEER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 7));

    pub fn build_policy(settings: Value, is_loopback: bool, no_auth: bool) -> HostPolicy {
        let listener = ListenerInfo { url: "http://127.0.0.1:3000".into(), is_loopback, no_auth };
        HostPolicy::new(&serde_json::from_value(settings).unwrap(), &listener).unwrap()
    }

    pub fn build_head(headers: &[(&str, &str)]) -> Parts {
        let request = headers
            .iter()
            .fold(http::Request::builder(), |request, (name, value)| request.header(*name, *value));
        request.body(()).unwrap().into_parts().0
    }

    fn is_allowed(policy: &HostPolicy, host: &str) -> bool {
        policy.check_request(&build_head(&[("host", host)]), PEER).is_ok()
    }

    #[test]
    fn any_host_name_is_allowed_only_on_a_network_with_keys_and_no_allowlist() {
        let listed = json!({"allowedHosts": ["Agent.example"]});
        assert!(is_allowed(&build_policy(json!({}), false, false), "other.example"));
        for strict in [
            build_policy(json!({}), true, false),
            build_policy(json!({}), false, true),
            build_policy(listed.clone(), false, false),
        ] {
            for foreign in
                ["other.example", "localhost.example", "127.0.0.1.example", "localhost@other.example"]
            {
                assert!(!is_allowed(&strict, foreign), "{foreign}");
            }
            for own in ["localhost:3000", "app.localhost", "192.0.2.1:80", "[::1]", "[::1]:3000"] {
                assert!(is_allowed(&strict, own), "{own}");
            }
        }
        assert!(is_allowed(&build_policy(listed, false, true), "agent.example:8443"));
    }

    #[test]
    fn host_and_forwarded_host_are_both_checked() {
        let policy = build_policy(json!({"trustProxy": ["192.0.2.0/24"]}), true, true);
        for (host, forwarded) in [("other.example", "localhost"), ("localhost", "other.example")] {
            assert!(
                policy
                    .check_request(&build_head(&[("host", host), ("x-forwarded-host", forwarded)]), PEER)
                    .is_err()
            );
        }
    }
}
