//! Reusable checks of one value. Each takes the full key, for the error.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use url::Url;

use crate::error::{CheckResult, KeyError};

// Upper bounds that exceed any practical value, and are small enough that their sums and products cannot overflow.
pub(crate) const YEAR_MS: u64 = 365 * 24 * 3_600_000;
pub(crate) const MAX_MB: usize = 1 << 20;
pub(crate) const MAX_COUNT: usize = 1_000_000_000;

pub(crate) fn require(key: &str, condition: bool, reason: &str) -> CheckResult {
    condition.ok_or_else(|| KeyError::new(key, reason))
}

pub(crate) fn check_each<'a, T>(
    key: &str,
    items: &'a [T],
    mut check: impl FnMut(&str, &'a T) -> CheckResult,
) -> CheckResult {
    items.iter().enumerate().try_for_each(|(index, item)| check(&format!("{key}[{index}]"), item))
}

pub(crate) fn check_not_blank(key: &str, text: &str) -> CheckResult {
    require(key, !text.trim().is_empty(), "must not be empty")
}

pub(crate) fn check_range<T: PartialOrd + std::fmt::Display>(
    key: &str,
    value: T,
    min: T,
    max: T,
) -> CheckResult {
    require(key, min <= value && value <= max, &format!("must be from {min} to {max}"))
}

pub(crate) fn check_one_of(key: &str, value: &str, choices: &[&str]) -> CheckResult {
    require(key, choices.contains(&value), &format!("expected one of {}", choices.join(", ")))
}

pub(crate) fn parse_http_url(key: &str, text: &str) -> Result<Url, KeyError> {
    Url::parse(text)
        .ok()
        // The parser tolerates spaces and missing slashes, but the host uses the text as it is written.
        .filter(|url| ["http", "https"].contains(&url.scheme()) && text.contains("://"))
        .filter(|_| !text.contains(char::is_whitespace))
        .ok_or_else(|| KeyError::new(key, "expected a URL that begins with http:// or https://"))
}

pub(crate) fn check_url_without_credentials(key: &str, text: &str) -> CheckResult {
    match parse_http_url(key, text)?.authority().contains('@') {
        true => Err(KeyError::new(key, "a user and password in a URL are not sent; give them in a header")),
        false => Ok(()),
    }
}

pub(crate) fn check_headers(key: &str, headers_by_name: &BTreeMap<String, String>) -> CheckResult {
    headers_by_name.iter().try_for_each(|(name, value)| check_header(&format!("{key}.{name}"), name, value))
}

pub(crate) fn check_header(key: &str, name: &str, value: &str) -> CheckResult {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    require(key, !name.is_empty() && name.bytes().all(is_token), "this is not a valid header name")?;
    let is_valid = value.trim().bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
    require(key, is_valid, "a header's value is ASCII, with no line break")
}

pub(crate) fn is_host(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok() || (url::Host::parse(text).is_ok() && !text.contains('*'))
}

pub(crate) fn is_ip_range(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok() || text.parse::<ipnet::IpNet>().is_ok()
}

pub(crate) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

pub(crate) fn check_workspace_path(key: &str, path: &Path, example: &str) -> CheckResult {
    let is_inside = path.is_relative()
        && path.file_name().is_some()
        && path.iter().all(|name| name != ".." && name != ".git");
    require(key, is_inside, &format!("must be a path within the workspace, such as {example}"))
}
