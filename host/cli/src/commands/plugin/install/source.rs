//! Where a component comes from, and the digest that it must have.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use a2a_host_registry::{SHORT_DIGEST_LENGTH, compute_sha256, read_component};
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use oci_client::Reference;
use url::Url;

use super::{download, oci};

const DIGEST_LENGTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    File(PathBuf),
    Url(Url),
    Registry(Reference),
}

/// A lowercase SHA-256 in hex, or a prefix of it that is at least as long as `plugin list` shows.
#[derive(Clone, Debug, PartialEq)]
pub struct Digest(String);

impl Source {
    pub async fn fetch(&self, expected: Option<&Digest>) -> Result<Bytes> {
        let wasm = match self {
            Self::File(path) => read_component(path).map(Bytes::from).map_err(anyhow::Error::msg),
            Self::Url(url) => download::download_component(url).await,
            Self::Registry(reference) => oci::pull_component(reference).await,
        };
        let wasm = wasm.with_context(|| self.to_string())?;
        if let Some(Digest(expected)) = expected {
            let actual = compute_sha256(&wasm);
            ensure!(actual.starts_with(expected), "{self} has the digest {actual}, and not {expected}");
        }
        Ok(wasm)
    }
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_path = text.to_ascii_lowercase().ends_with(".wasm") || Path::new(text).exists();
        match text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
            Some("https") => text.parse().map(Self::Url).map_err(|error| error.to_string()),
            Some("oci") => parse_reference(text).map(Self::Registry),
            Some(_) => Err("a URL must begin with https:// or oci://".into()),
            None if !is_path && starts_with_registry(text) => parse_reference(text).map(Self::Registry),
            None => Ok(Self::File(text.into())),
        }
    }
}

/// There is no default registry, so that a mistyped path cannot fetch a third party's plugin.
pub fn parse_reference(text: &str) -> Result<Reference, String> {
    let text = text
        .split_once("://")
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("oci"))
        .map_or(text, |(_, rest)| rest);
    if !starts_with_registry(text) {
        return Err("write REGISTRY/NAME:TAG, such as ghcr.io/acme/weather:1.2.0".into());
    }
    text.parse().map_err(|error| format!("it is not an OCI reference: {error}"))
}

fn starts_with_registry(text: &str) -> bool {
    let is_host = |first_segment: &str| {
        first_segment == "localhost"
            || (first_segment.contains(['.', ':']) && !first_segment.starts_with('.'))
    };
    text.split_once('/').is_some_and(|(first_segment, _)| is_host(first_segment))
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(formatter),
            // A password or a query may be a secret.
            Self::Url(url) => write!(formatter, "{}{}", url.origin().ascii_serialization(), url.path()),
            Self::Registry(reference) => reference.fmt(formatter),
        }
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let hex = text.trim_prefix("sha256:");
        if !(SHORT_DIGEST_LENGTH..=DIGEST_LENGTH).contains(&hex.len())
            || !hex.bytes().all(|byte| byte.is_ascii_hexdigit())
        {
            return Err(format!(
                "expected a SHA-256 in hex, or at least its first {SHORT_DIGEST_LENGTH} digits"
            ));
        }
        Ok(Self(hex.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FRAGMENTS: [&str; 16] = [
        "oci://",
        "HTTPS://",
        "ftp://",
        "example.com",
        "localhost",
        "weather",
        "me:hidden@",
        "?key=hidden",
        ":5000",
        ":1.2",
        "/",
        "/",
        ".",
        "../",
        ".wasm",
        "é",
    ];

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 4096, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn source_matches_its_text_and_displays_no_secret(
            fragments in prop::collection::vec(prop::sample::select(&FRAGMENTS[..]), 0..7),
        ) {
            let text = fragments.concat();
            match text.parse() {
                Ok(Source::File(path)) => prop_assert_eq!(path, Path::new(&text)),
                Ok(Source::Url(url)) => {
                    prop_assert_eq!(url.scheme(), "https");
                    let displayed = Source::Url(url).to_string();
                    prop_assert!(!displayed.contains('?') && !displayed.starts_with("https://me:"), "{displayed}");
                }
                Ok(Source::Registry(reference)) => {
                    let registry_prefix = format!("{}/", reference.registry());
                    prop_assert!(text.trim_prefix("oci://").starts_with(&registry_prefix), "{text} is at {registry_prefix}");
                }
                Err(reason) => prop_assert!(!reason.is_empty()),
            }
        }
    }
}
