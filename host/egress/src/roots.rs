//! The root certificates that outbound TLS trusts.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::InvalidInput;

/// These variables replace the system's roots.
const REPLACING_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];
/// These variables name files with additional roots.
const ADDING_VARIABLES: [&str; 3] = ["NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

static ROOTS: LazyLock<Result<Vec<CertificateDer<'static>>, InvalidInput>> = LazyLock::new(|| {
    let native = rustls_native_certs::load_native_certs();
    let (mut roots, mut errors) =
        (native.certs, Vec::from_iter(native.errors.iter().map(ToString::to_string)));
    for name in ADDING_VARIABLES {
        let Some(path) = std::env::var_os(name).filter(|path| !path.is_empty()) else { continue };
        match CertificateDer::pem_file_iter(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            Ok(added) => roots.extend(added),
            Err(error) => {
                let reason = format!("cannot read {name}={}: {error}", path.display());
                tracing::warn!("{reason}");
                errors.push(reason);
            }
        }
    }
    roots.sort_unstable_by(|a, b| a[..].cmp(b));
    roots.dedup();
    errors.insert(0, "no root certificate was found; install ca-certificates or set SSL_CERT_FILE".into());
    if roots.is_empty() { Err(InvalidInput(errors.join(": "))) } else { Ok(roots) }
});

/// The first call blocks.
pub(crate) fn load_root_store() -> Result<RootCertStore, InvalidInput> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(ROOTS.as_ref().map_err(Clone::clone)?.iter().cloned());
    Ok(store)
}

/// Returns the trusted roots as PEM, if the environment configures a proxy or certificates. The first call
/// blocks.
pub fn export_custom_roots() -> Option<&'static str> {
    static BUNDLE: LazyLock<Option<String>> = LazyLock::new(|| {
        let has_variable =
            REPLACING_VARIABLES.iter().chain(&ADDING_VARIABLES).any(|name| std::env::var_os(name).is_some());
        let has_proxy = crate::list_proxies().is_ok_and(|proxies| !proxies.is_empty());
        (has_variable || has_proxy).then(|| Some(ROOTS.as_ref().ok()?.iter().map(encode_pem).collect()))?
    });
    BUNDLE.as_deref()
}

fn encode_pem(certificate: &CertificateDer<'_>) -> String {
    // 48 bytes make a line of 64 characters.
    let lines: String = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
