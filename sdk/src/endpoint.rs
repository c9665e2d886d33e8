use crate::{Environment, Error, Result, SecretNeed};

/// The base URL of a provider's API: the vendor's default, or the `baseUrl` setting.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    /// Such as `https://api.example.com`.
    pub origin: String,
    /// Empty, or such as `/v1`.
    pub path: String,
    /// Whether the origin is the vendor's default origin.
    pub is_vendor: bool,
}

impl Endpoint {
    pub fn new(base_url: Option<&str>, vendor_url: &str) -> Result<Self> {
        let url = base_url.unwrap_or(vendor_url);
        let Some((origin, path)) = split_url(url).filter(|_| !url.contains(['?', '#'])) else {
            return Err(Error::invalid_config(format!(
                "baseUrl must be an http or https URL such as {vendor_url}, with no user name or query"
            )));
        };
        let is_vendor = split_url(vendor_url).is_some_and(|(vendor, _)| vendor.eq_ignore_ascii_case(origin));
        Ok(Self { origin: origin.to_ascii_lowercase(), path: path.trim_end_matches('/').into(), is_vendor })
    }

    /// Whether the origin's host is a loopback name or address.
    pub fn is_local(&self) -> bool {
        let authority = self.origin.split_once("://").map_or("", |(_, authority)| authority);
        ["localhost", "127.0.0.1", "[::1]"].iter().any(|host| {
            authority.strip_prefix(host).is_some_and(|port| port.is_empty() || port.starts_with(':'))
        })
    }

    /// Requests the key in the secret setting `name`. The vendor's environment `variable` is the default only
    /// for the vendor's origin, so that the vendor's key is never sent to another `baseUrl`.
    pub fn key_need(&self, name: &str, variable: &str) -> SecretNeed {
        SecretNeed {
            name: name.into(),
            origin: self.origin.clone(),
            variable: self.is_vendor.then(|| variable.into()),
            optional: !self.is_vendor,
            hint: (!self.is_vendor)
                .then(|| format!("{variable} is not read when baseUrl names another origin")),
        }
    }

    /// Returns the base URL for a child process: the relay that injects the secret `name`, if one exists.
    pub fn url_for_child(&self, environment: &Environment, name: &str) -> String {
        format!("{}{}", environment.relays.get(name).unwrap_or(&self.origin), self.path)
    }
}

/// Splits an http or https URL into its origin and the rest.
pub(crate) fn split_url(url: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let authority = rest.split(['/', '?', '#']).next()?;
    let is_http = scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    let is_valid_authority = !authority.is_empty() && !authority.contains(['@', '\\', ' ']);
    (is_http && is_valid_authority).then(|| url.split_at(url.len() - rest.len() + authority.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VENDOR: &str = "https://api.example.com/v1";

    #[test]
    fn key_variable_applies_only_to_vendor_origin() {
        let variable = |url| Endpoint::new(url, VENDOR).unwrap().key_need("apiKey", "KEY").variable;
        assert_eq!(variable(None).as_deref(), Some("KEY"));
        assert_eq!(variable(Some("https://API.example.com/v2/")).as_deref(), Some("KEY"));
        for other in ["http://api.example.com", "https://api.example.com.test", "https://api.example.com:8"] {
            assert_eq!(variable(Some(other)), None, "{other}");
        }
    }

    #[test]
    fn hostname_with_loopback_prefix_is_not_local() {
        let is_local = |url| Endpoint::new(Some(url), VENDOR).unwrap().is_local();
        assert_eq!(
            ["http://LOCALHOST/v1", "http://127.0.0.1:80", "http://[::1]:80"].map(is_local),
            [true; 3]
        );
        assert_eq!(["http://localhost.test", "http://127.0.0.1.test:80", VENDOR].map(is_local), [false; 3]);
    }

    #[test]
    fn invalid_base_url_is_rejected() {
        for invalid_url in
            ["localhost:80", "file:///x", "https://", "https://a@b.test", "https://b.test/?key=1"]
        {
            assert!(
                Endpoint::new(Some(invalid_url), VENDOR).unwrap_err().message.contains("baseUrl"),
                "{invalid_url}"
            );
        }
    }
}
