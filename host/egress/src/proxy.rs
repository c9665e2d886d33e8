//! The forward proxy configured by `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`.

use std::net::IpAddr;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::{Host, Url};

use crate::address::is_in_domain;
use crate::policy::get_fixed_address;
use crate::{AddressClass, BoxError, InvalidInput, Origin, USER_AGENT};

const MAX_RESPONSE_HEAD_BYTES: usize = 16 << 10;

static PROXIES: LazyLock<Proxies> = LazyLock::new(|| Proxies::read(|name| std::env::var(name).ok()));

#[derive(Debug)]
pub(crate) struct Proxy {
    /// Without credentials.
    pub origin: Origin,
    pub authorization: Option<HeaderValue>,
}

type ProxyVariable = Option<Result<Proxy, InvalidInput>>;

struct Proxies {
    http: ProxyVariable,
    https: ProxyVariable,
    /// The entries of `NO_PROXY`, each with its port if it names one.
    exclusions: Vec<(HostPattern, Option<u16>)>,
}

enum HostPattern {
    Any,
    Range(IpNet),
    /// Also matches subdomains.
    Domain(String),
}

/// The proxy for an origin, or None if the origin is dialed directly.
pub(crate) fn find_proxy(origin: &Origin) -> Result<Option<&'static Proxy>, InvalidInput> {
    PROXIES.find(origin)
}

/// The origins of the proxies in use, or an error that names an unusable variable.
pub fn list_proxies() -> Result<Vec<Origin>, InvalidInput> {
    let proxies = PROXIES.https.iter().chain(&PROXIES.http);
    let mut origins = proxies
        .map(|proxy| Ok(proxy.as_ref().map_err(Clone::clone)?.origin.clone()))
        .collect::<Result<Vec<_>, InvalidInput>>()?;
    origins.dedup();
    Ok(origins)
}

impl Proxies {
    fn read(get_variable: impl Fn(&str) -> Option<String>) -> Self {
        let get_either_case = |name: &str| {
            let names = [name.to_lowercase(), name.into()];
            names.iter().find_map(|name| get_variable(name).filter(|value| !value.trim().is_empty()))
        };
        let read_proxy = |name: &str| match get_either_case(name) {
            Some(url) => Some(Proxy::parse(name, &url)),
            // An invalid `ALL_PROXY` is ignored, because it often names a SOCKS proxy that is meant for other
            // programs.
            None => Proxy::parse("ALL_PROXY", &get_either_case("ALL_PROXY")?).ok().map(Ok),
        };
        let no_proxy = get_either_case("NO_PROXY").unwrap_or_default().to_lowercase();
        let entries = no_proxy.split([',', ';', ' ']).filter(|entry| !entry.is_empty());
        Self {
            http: read_proxy("HTTP_PROXY"),
            https: read_proxy("HTTPS_PROXY"),
            exclusions: entries.map(parse_exclusion).collect(),
        }
    }

    fn find(&self, origin: &Origin) -> Result<Option<&Proxy>, InvalidInput> {
        let is_loopback =
            || get_fixed_address(origin).map(AddressClass::from_address) == Some(AddressClass::Loopback);
        let is_match = |(pattern, port): &(HostPattern, Option<u16>)| {
            port.is_none_or(|port| port == origin.port()) && pattern.matches(origin)
        };
        let proxy = if origin.is_https() { &self.https } else { &self.http };
        let proxy = proxy.as_ref().filter(|_| !is_loopback() && !self.exclusions.iter().any(is_match));
        proxy.map(|proxy| proxy.as_ref().map_err(Clone::clone)).transpose()
    }
}

fn parse_exclusion(entry: &str) -> (HostPattern, Option<u16>) {
    let parse_range = |text: &str| {
        let text = text.trim_matches(['[', ']']);
        text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()
    };
    let with_port = entry.rsplit_once(':').filter(|_| parse_range(entry).is_none());
    let with_port = with_port.and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
    let (host, port) = with_port.unwrap_or((entry, None));
    let pattern = match parse_range(host) {
        Some(range) => HostPattern::Range(range),
        None if host == "*" => HostPattern::Any,
        None => HostPattern::Domain(host.trim_start_matches('*').trim_matches('.').into()),
    };
    (pattern, port)
}

impl HostPattern {
    fn matches(&self, origin: &Origin) -> bool {
        match self {
            Self::Any => true,
            Self::Range(range) => origin.address().is_some_and(|address| range.contains(&address)),
            Self::Domain(domain) => matches!(&origin.host, Host::Domain(name) if is_in_domain(name, domain)),
        }
    }
}

impl Proxy {
    /// The error omits the value, which may hold a password.
    fn parse(variable: &str, value: &str) -> Result<Self, InvalidInput> {
        let build_error =
            || InvalidInput(format!("{variable} must have the form http://[USER:PASSWORD@]HOST:PORT"));
        let value = value.trim();
        let url = if value.contains("://") { value.into() } else { format!("http://{value}") };
        let url = Url::parse(&url).ok().filter(|url| url.scheme() == "http").ok_or_else(build_error)?;
        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encoded = BASE64_STANDARD.encode(percent_decode_str(&credentials).collect::<Vec<_>>());
        let mut header = HeaderValue::try_from(format!("Basic {encoded}")).map_err(|_| build_error())?;
        header.set_sensitive(true);
        let origin = url.as_str().parse().map_err(|_| build_error())?;
        Ok(Self { origin, authorization: (credentials != ":").then_some(header) })
    }

    /// Sends `CONNECT` on `stream`, a connection to this proxy, to open a tunnel to `target`.
    pub async fn open_tunnel(&self, stream: &mut TcpStream, target: &Origin) -> Result<(), BoxError> {
        let authority = format!("{}:{}", target.host, target.port());
        let mut request =
            format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\nUser-Agent: {USER_AGENT}\r\n");
        if let Some(authorization) = &self.authorization {
            request += &format!("Proxy-Authorization: {}\r\n", authorization.to_str()?);
        }
        stream.write_all((request + "\r\n").as_bytes()).await?;
        // Unbuffered, because the bytes after the head belong to the target.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") {
            if head.len() == MAX_RESPONSE_HEAD_BYTES {
                return Err(format!("its response head exceeds {MAX_RESPONSE_HEAD_BYTES} bytes").into());
            }
            head.push(stream.read_u8().await?);
        }
        let status = head.split(u8::is_ascii_whitespace).nth(1).unwrap_or_default();
        match http::StatusCode::from_bytes(status).map_err(|_| "its response is not HTTP")? {
            status if status.is_success() => Ok(()),
            status => Err(format!("it responded {status}").into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_proxy_url(variables: &[(&str, &str)], url: &str) -> Result<Option<String>, InvalidInput> {
        let get_variable = |name: &str| Some(variables.iter().find(|pair| pair.0 == name)?.1.to_owned());
        let proxies = Proxies::read(get_variable);
        Ok(proxies.find(&url.parse().unwrap())?.map(|proxy| proxy.origin.to_string()))
    }

    #[test]
    fn no_proxy_and_loopback_bypass_the_proxy() {
        let no_proxy = "Corp.example, .a.test,*.b.test;10.0.0.0/8 fd00::1,c.test:8443,[fd00::2]:444";
        let variables = [("HTTPS_PROXY", "proxy:3128"), ("no_proxy", no_proxy)];
        let direct = "corp.example x.corp.example a.test x.b.test 10.1.2.3 [fd00::1] c.test:8443 [fd00::2]:444 \
            localhost 127.0.0.2 [::1]";
        for host in direct.split(' ') {
            assert_eq!(find_proxy_url(&variables, &format!("https://{host}")), Ok(None), "{host}");
        }
        for host in "notcorp.example corp.example.org 11.0.0.1 c.test [fd00::2]".split(' ') {
            assert_eq!(
                find_proxy_url(&variables, &format!("https://{host}")),
                Ok(Some("http://proxy:3128".into())),
                "{host}"
            );
        }
        assert_eq!(find_proxy_url(&variables, "http://example.com"), Ok(None));
        assert_eq!(
            find_proxy_url(&[("all_proxy", "p:1"), ("NO_PROXY", "*")], "http://example.com"),
            Ok(None)
        );
        assert_eq!(
            find_proxy_url(&[("all_proxy", "p:1")], "http://example.com"),
            Ok(Some("http://p:1".into()))
        );
    }

    #[test]
    fn credentials_are_decoded_and_never_shown() {
        let proxy = Proxy::parse("HTTP_PROXY", "http://corp%5Cann:p%40ss@proxy:8080/").unwrap();
        assert_eq!(
            proxy.authorization.unwrap(),
            format!("Basic {}", BASE64_STANDARD.encode(r"corp\ann:p@ss"))
        );
        assert_eq!(proxy.origin.to_string(), "http://proxy:8080");
        let error = find_proxy_url(&[("HTTPS_PROXY", "socks5://ann:hunter2@proxy")], "https://example.com")
            .unwrap_err();
        assert!(error.0.starts_with("HTTPS_PROXY") && !error.0.contains("hunter2"), "{error}");
    }
}
