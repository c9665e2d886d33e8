//! Pulls and pushes plugins as OCI artifacts, in the CNCF's Wasm layout.

use std::net::IpAddr;

use a2a_host_domain::contract::Manifest;
use a2a_host_egress::USER_AGENT;
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::Reference;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{ImageIndexEntry, OciDescriptor, OciImageManifest, OciManifest};
use oci_client::secrets::RegistryAuth;
use oci_wasm::{WASM_LAYER_MEDIA_TYPE, WasmClient, WasmConfig};

use super::download::{READ_TIMEOUT, collect_body};
use crate::terminal::print_stderr;

/// The key under which Docker stores the credentials for Docker Hub.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// Azure, which issues identity tokens, accepts one as the password of this user.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// The second is the layer type that `wasm-to-oci` and Spin use.
const LAYER_MEDIA_TYPES: [&str; 2] = [WASM_LAYER_MEDIA_TYPE, "application/vnd.wasm.content.layer.v1+wasm"];
const MAX_INDEX_DEPTH: usize = 4;

pub async fn pull_component(reference: &Reference) -> Result<Bytes> {
    let client = create_client(reference, false)?;
    let manifest =
        pull_manifest(&client, reference).await.map_err(|error| add_login_hint(error, reference))?;
    let is_wasm = |layer: &&OciDescriptor| LAYER_MEDIA_TYPES.contains(&layer.media_type.as_str());
    let [layer] = Vec::from_iter(manifest.layers.iter().filter(is_wasm))[..] else {
        let media_types = Vec::from_iter(manifest.layers.iter().map(|layer| &layer.media_type));
        bail!("it must have exactly one layer of type {WASM_LAYER_MEDIA_TYPE}, and has {media_types:?}");
    };
    // Only the digest is passed, so that URLs in the manifest are not followed. The stream verifies the digest.
    let blob = client.pull_blob_stream(reference, layer.digest.as_str()).await?;
    collect_body(u64::try_from(layer.size).ok(), blob.stream).await
}

/// Follows image indexes. The client checks each manifest against the digest that names it.
async fn pull_manifest(client: &WasmClient, reference: &Reference) -> Result<OciImageManifest> {
    let (credentials, mut reference) = (load_credentials(reference), reference.clone());
    for _ in 0..MAX_INDEX_DEPTH {
        match client.pull_manifest(&reference, &credentials).await?.0 {
            OciManifest::Image(manifest) => return Ok(manifest),
            OciManifest::ImageIndex(index) => {
                let entries = index.manifests.iter().filter_map(|entry| Some((rank_entry(entry)?, entry)));
                let (_, entry) = entries
                    .min_by_key(|(rank, _)| *rank)
                    .context("its image index has no WebAssembly entry")?;
                reference = reference.clone_with_digest(entry.digest.clone());
            }
        }
    }
    bail!("its image indexes are nested more than {MAX_INDEX_DEPTH} deep")
}

/// Lower is better. None for an attestation, whose platform is `unknown/unknown`.
fn rank_entry(entry: &ImageIndexEntry) -> Option<u8> {
    let Some(platform) = &entry.platform else { return Some(2) };
    match (platform.architecture.to_string().as_str(), platform.os.to_string().as_str()) {
        ("wasm" | "wasm32", "wasip2") => Some(0),
        ("wasm" | "wasm32", _) => Some(1),
        ("unknown", _) => None,
        // Some tools label an artifact with the platform that they run on.
        _ => Some(3),
    }
}

/// Returns `reference` pinned to the digest of the pushed manifest.
pub async fn push_component(reference: &Reference, wasm: Bytes, manifest: &Manifest) -> Result<Reference> {
    let fields =
        [("title", &manifest.name), ("version", &manifest.version), ("description", &manifest.description)];
    let annotations = fields.map(|(key, value)| (format!("org.opencontainers.image.{key}"), value.clone()));
    let credentials = load_credentials(reference);
    let upload = async |client: &WasmClient| {
        let (config, layer) = WasmConfig::from_raw_component(wasm.to_vec(), None)?;
        client.push(reference, &credentials, layer, config, Some(annotations.clone().into())).await
    };
    // Some registries refuse chunked uploads, and others limit the size of a request.
    let client = create_client(reference, true)?;
    let pushed = match upload(&client).await {
        Err(error) => upload(&create_client(reference, false)?).await.map_err(|_| error),
        pushed => pushed,
    };
    // The upload's own digest is preferred, because the tag may move before it can be resolved.
    let digest =
        match pushed.map_err(|error| add_login_hint(error, reference))?.manifest_url.rsplit('/').next() {
            Some(digest) if digest.starts_with("sha256:") => digest.to_owned(),
            _ => client.fetch_manifest_digest(reference, &credentials).await?,
        };
    Ok(reference.clone_with_digest(digest))
}

fn create_client(reference: &Reference, use_monolithic_push: bool) -> Result<WasmClient> {
    let config = ClientConfig {
        protocol: if is_loopback(reference.registry()) {
            ClientProtocol::Http
        } else {
            ClientProtocol::Https
        },
        read_timeout: Some(READ_TIMEOUT),
        user_agent: USER_AGENT,
        use_monolithic_push,
        ..ClientConfig::default()
    };
    Ok(oci_client::Client::try_from(config)?.into())
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.split(':').next().unwrap_or(registry);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// The credentials that `docker login` or `podman login` saved, in a file or with a credential helper.
fn load_credentials(reference: &Reference) -> RegistryAuth {
    let registry = if reference.registry() == "docker.io" { DOCKER_HUB_KEY } else { reference.registry() };
    for get_saved in [docker_credential::get_credential, docker_credential::get_podman_credential] {
        match get_saved(registry) {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                return RegistryAuth::Basic(user, password);
            }
            Ok(DockerCredential::IdentityToken(token)) => {
                return RegistryAuth::Basic(TOKEN_USER.into(), token);
            }
            // A credential helper fails when it has no credentials, and a public plugin needs none.
            Err(
                CredentialRetrievalError::ConfigNotFound
                | CredentialRetrievalError::ConfigReadError
                | CredentialRetrievalError::NoCredentialConfigured
                | CredentialRetrievalError::HelperFailure { .. },
            ) => {}
            Err(error) => {
                print_stderr(format_args!("warning: the saved login for {registry} is not used: {error}"))
            }
        }
    }
    RegistryAuth::Anonymous
}

fn add_login_hint(error: anyhow::Error, reference: &Reference) -> anyhow::Error {
    use OciDistributionError::{AuthenticationFailure, RegistryError, ServerError, UnauthorizedError};
    let is_access_denied = match error.downcast_ref() {
        Some(AuthenticationFailure(_) | UnauthorizedError { .. } | ServerError { code: 401 | 403, .. }) => {
            true
        }
        Some(RegistryError { envelope, .. }) => envelope
            .errors
            .iter()
            .any(|detail| matches!(detail.code, OciErrorCode::Unauthorized | OciErrorCode::Denied)),
        _ => false,
    };
    let registry = reference.registry();
    match is_access_denied {
        true => error.context(format!(
            "access is refused; run `docker login {registry}` or `podman login {registry}`"
        )),
        false => error,
    }
}
