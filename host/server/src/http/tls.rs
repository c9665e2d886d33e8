use std::path::Path;
use std::sync::Arc;

use a2a_host_config::TlsSettings;
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::error::ServerError;

pub fn create_acceptor(settings: &TlsSettings) -> Result<TlsAcceptor, ServerError> {
    let chain = read_pem_file("server.tls.certificate", &settings.certificate, |text| {
        let chain = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
        if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
    })?;
    let key = read_pem_file("server.tls.key", &settings.key, PrivateKeyDer::from_pem_slice)?;
    let mut config =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| {
                ServerError::invalid_setting(
                    "server.tls",
                    format!("the certificate and key are not a usable pair: {cause}"),
                )
            })?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn read_pem_file<T>(
    key: &'static str,
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, pem::Error>,
) -> Result<T, ServerError> {
    let text = std::fs::read(path).map_err(|cause| {
        ServerError::invalid_setting(key, format!("cannot read {}: {cause}", path.display()))
    })?;
    parse(text.trim_prefix("\u{feff}".as_bytes())).map_err(|cause| {
        ServerError::invalid_setting(
            key,
            format!("{} is not the PEM file expected here: {cause}", path.display()),
        )
    })
}
