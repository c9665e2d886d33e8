//! The headers in which a reverse proxy reports the address that its client used.

use http::HeaderMap;

/// The headers that [`Forwarded`] reads.
pub const FORWARDED_HEADERS: &str =
    "Forwarded, X-Forwarded-Host, X-Forwarded-Port, X-Forwarded-Prefix, X-Forwarded-Proto";

#[derive(Debug, Default, PartialEq)]
pub struct Forwarded<'a> {
    pub scheme: Option<&'static str>,
    /// Not validated.
    pub host: Option<&'a str>,
    pub port: Option<u16>,
    /// Empty, or a path without a trailing slash.
    pub prefix: &'a str,
}

impl<'a> Forwarded<'a> {
    /// Only the last entry of a list comes from the trusted proxy. The client can forge the others.
    pub fn parse(headers: &'a HeaderMap) -> Self {
        let get_last_value =
            |name| Some(headers.get_all(name).iter().next_back()?.to_str().ok()?.rsplit(',').next()?.trim());
        let get_forwarded_param = |param_name: &str| {
            let mut pairs =
                get_last_value("forwarded")?.split(';').filter_map(|pair| pair.trim().split_once('='));
            pairs
                .find(|(name, _)| name.eq_ignore_ascii_case(param_name))
                .map(|(_, value)| value.trim_matches('"'))
        };
        let scheme =
            get_last_value("x-forwarded-proto").or_else(|| get_forwarded_param("proto")).unwrap_or_default();
        let prefix = get_last_value("x-forwarded-prefix").filter(|prefix| is_plain_path(prefix));
        Self {
            scheme: ["http", "https"].into_iter().find(|known| known.eq_ignore_ascii_case(scheme)),
            host: get_last_value("x-forwarded-host")
                .or_else(|| get_forwarded_param("host"))
                .filter(|host| !host.is_empty()),
            port: get_last_value("x-forwarded-port").and_then(|port| port.parse().ok()),
            prefix: prefix.unwrap_or_default().trim_end_matches('/'),
        }
    }
}

fn is_plain_path(path: &str) -> bool {
    path.starts_with('/')
        && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-~%@:+".contains(&byte))
}
