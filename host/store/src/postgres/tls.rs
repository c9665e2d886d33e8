//! The TLS parameters of a PostgreSQL URL.

use std::path::PathBuf;
use std::sync::Arc;

use a2a_host_config::expand_home;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Result, StoreError};

/// The default of libpq if `sslrootcert` is not set.
const DEFAULT_ROOT_FILE: &str = "~/.postgresql/root.crt";

#[derive(Default)]
pub(super) struct TlsParameters {
    mode: Option<String>,
    root_file: Option<String>,
    certificate_file: Option<String>,
    key_file: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TlsMode {
    Disabled,
    VerifyChain,
    VerifyChainAndName,
}

impl TlsParameters {
    /// Returns false if `name` is not a TLS parameter.
    pub fn set(&mut self, name: &str, value: &str) -> bool {
        let field = match name {
            "sslmode" => &mut self.mode,
            "sslrootcert" => &mut self.root_file,
            "sslcert" => &mut self.certificate_file,
            "sslkey" => &mut self.key_file,
            _ => return false,
        };
        *field = Some(value.into());
        true
    }

    /// `None` selects the system's root certificates.
    fn find_root_file(&self) -> Option<PathBuf> {
        match self.root_file.as_deref() {
            Some("system") => None,
            Some(path) => Some(expand_home(path)),
            None => Some(expand_home(DEFAULT_ROOT_FILE)).filter(|path| {
                path.is_file() && matches!(self.mode.as_deref(), Some("require" | "verify-ca"))
            }),
        }
    }

    /// As in libpq, except that no mode falls back to plaintext or to an unverified server.
    pub fn get_mode(&self, is_local: bool) -> Result<TlsMode> {
        Ok(match self.mode.as_deref() {
            Some("disable") => TlsMode::Disabled,
            None | Some("allow" | "prefer") if is_local && self.root_file.is_none() => TlsMode::Disabled,
            Some("require" | "verify-ca") if self.find_root_file().is_some() => TlsMode::VerifyChain,
            // Anyone can obtain a certificate from a public root, so with public roots the host name is
            // always verified.
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => {
                TlsMode::VerifyChainAndName
            }
            Some(other) => {
                return Err(StoreError::Other(format!(
                    "store.url: sslmode={other} is not one of PostgreSQL's modes"
                )));
            }
        })
    }

    pub fn build_connector(&self, mode: TlsMode) -> Result<MakeRustlsConnect> {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let (mut roots, mut pinned) = (RootCertStore::empty(), Vec::new());
        match self.find_root_file() {
            _ if mode == TlsMode::Disabled => {}
            Some(path) => {
                pinned = read_pem("sslrootcert", path, read_certificates)?;
                pinned.iter().try_for_each(|root| roots.add(root.clone()))?;
            }
            None => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                let path = expand_home(DEFAULT_ROOT_FILE);
                if self.root_file.is_none() && path.is_file() {
                    pinned = read_pem("sslrootcert", path, read_certificates)?;
                    roots.add_parsable_certificates(pinned.clone());
                }
            }
        }
        let verifier =
            Verifier { mode, roots, pinned, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(MakeRustlsConnect::new(match (&self.certificate_file, &self.key_file) {
            (Some(certificate), Some(key)) => builder.with_client_auth_cert(
                read_pem("sslcert", expand_home(certificate), read_certificates)?,
                read_pem("sslkey", expand_home(key), PrivateKeyDer::from_pem_file)?,
            )?,
            (None, None) => builder.with_no_client_auth(),
            _ => return Err(StoreError::Other("store.url: give both sslcert and sslkey, or neither".into())),
        }))
    }
}

fn read_certificates(path: PathBuf) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
    if certificates.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(certificates) }
}

fn read_pem<T>(parameter: &str, path: PathBuf, read: impl Fn(PathBuf) -> Result<T, pem::Error>) -> Result<T> {
    read(path.clone()).map_err(|error| {
        StoreError::Other(format!("store.url: cannot read {parameter} {}: {error}", path.display()))
    })
}

#[derive(Debug)]
struct Verifier {
    mode: TlsMode,
    roots: RootCertStore,
    /// The certificates of the root file. A server may present one of them as its own.
    pinned: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms)
        {
            // `openssl req -x509` marks its certificate as a CA, which webpki reports after checking its dates.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.pinned.contains(certificate) => {}
            verified => verified?,
        }
        if self.mode != TlsMode::VerifyChain {
            verify_server_name(&parsed, server_name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
