//! Version negotiation: which version a request names, and whether the agent serves it.

use std::borrow::Cow;

use a2a_host_config::Settings;
use a2a_host_domain::Error;
use http::{HeaderName, HeaderValue, request::Parts};

use crate::error::{ErrorDetail, ProtocolError, truncate_middle};
use crate::version::Version;

static VERSION_HEADER: HeaderName = HeaderName::from_static("a2a-version");

/// The version in the request's header or query. The specification's default is 0.3.
pub fn get_requested_version(head: &Parts) -> Result<Version, ProtocolError> {
    let Some(name) = find_version_name(head) else { return Ok(Version::Legacy) };
    let is_match = |version: &Version| {
        name.strip_prefix(version.name()).is_some_and(|patch| patch.is_empty() || patch.starts_with('.'))
    };
    Version::ALL.into_iter().find(is_match).ok_or_else(|| {
        create_version_error(format!("A2A-Version {} is not supported", truncate_middle(&name)), None)
    })
}

pub fn find_version_name(head: &Parts) -> Option<Cow<'_, str>> {
    let name = match head.headers.get(&VERSION_HEADER) {
        Some(value) if !value.is_empty() => String::from_utf8_lossy(value.as_bytes()),
        _ => {
            let mut pairs = url::form_urlencoded::parse(head.uri.query()?.as_bytes());
            pairs.find(|(key, _)| key.eq_ignore_ascii_case(VERSION_HEADER.as_str()))?.1
        }
    };
    (!name.is_empty()).then_some(name)
}

pub fn set_requested_version(head: &mut Parts, version: Version) {
    head.headers.insert(&VERSION_HEADER, HeaderValue::from_static(version.name()));
}

pub fn is_a2a_enabled(settings: &Settings) -> bool {
    settings.a2a_enabled != Some(false)
}

pub fn check_enabled(settings: &Settings) -> Result<(), Error> {
    if is_a2a_enabled(settings) {
        return Ok(());
    }
    Err(Error::Unavailable("A2A is turned off for this agent (a2aEnabled)".into()))
}

pub fn check_version_served(version: Version, settings: &Settings) -> Result<(), ProtocolError> {
    if version.is_served(settings) {
        return Ok(());
    }
    Err(create_version_error(format!("This agent does not serve A2A {}", version.name()), None))
}

/// The error for a method or route of `version` in a request that names the other version.
pub fn create_version_mismatch(subject: &str, version: Version) -> ProtocolError {
    create_version_error(format!("{subject} belongs to A2A {}", version.name()), Some(version))
}

/// Appends the version to use to a version error. The hint depends on the agent, which is unknown during
/// parsing.
pub fn append_version_hint(mut error: ProtocolError, settings: &Settings) -> ProtocolError {
    let Some(&ErrorDetail::Version(required)) = error.detail.as_deref() else { return error };
    let served = settings.server.protocol_versions.join(" or ");
    error.message += &match required {
        Some(required) if required.is_served(settings) => {
            format!("; send the header A2A-Version: {}", required.name())
        }
        Some(_) => format!(", which this agent does not serve; use A2A {served}"),
        None => format!("; send A2A-Version: {served}"),
    };
    error
}

fn create_version_error(message: String, required: Option<Version>) -> ProtocolError {
    ProtocolError::from(Error::VersionNotSupported(message)).with_detail(ErrorDetail::Version(required))
}
