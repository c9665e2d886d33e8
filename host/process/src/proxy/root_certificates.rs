//! Gives children the root certificates that the host trusts, such as that of a company's proxy.

use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

/// Each runtime reads a different variable. Node.js, Python's `certifi` and Deno otherwise ignore the
/// system's roots.
const CA_BUNDLE_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
];

/// A PEM file that is deleted on drop. There is none unless the host's environment names a proxy or roots.
pub(super) struct RootBundle(Option<NamedTempFile>);

impl RootBundle {
    /// Blocks.
    pub fn create(directory: &Path) -> io::Result<Self> {
        let Some(pem) = a2a_host_egress::export_custom_roots() else { return Ok(Self(None)) };
        let mut file = tempfile::Builder::new().prefix(".roots-").suffix(".pem").tempfile_in(directory)?;
        file.write_all(pem.as_bytes())?;
        Ok(Self(Some(file)))
    }

    pub fn list_variables(&self) -> impl Iterator<Item = (String, String)> {
        self.0
            .iter()
            .flat_map(|file| CA_BUNDLE_VARIABLES.map(|name| (name.into(), file.path().display().to_string())))
    }
}
