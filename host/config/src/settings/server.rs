//! The `server` and `auth` blocks.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ServerSettings {
    pub hostname: String,
    pub port: u16,
    /// The address that clients use, path prefix included, when it is not the listener's own.
    pub public_url: Option<String>,
    /// If `publicUrl` is unset, `advertiseHost` and `advertiseProtocol` replace the listener's host and scheme.
    pub advertise_host: Option<String>,
    pub advertise_protocol: Option<Scheme>,
    /// Addresses or CIDR ranges whose forwarding headers are trusted.
    pub trust_proxy: Vec<String>,
    /// Additional names that the Host header may contain.
    pub allowed_hosts: Vec<String>,
    /// Web origins that may call from a browser.
    pub cors_origins: Vec<String>,
    pub protocol_versions: Vec<String>,
    pub tls: Option<TlsSettings>,
    pub max_body_mb: usize,
    /// The total size of large requests in memory, and separately of large responses. Others wait.
    pub max_in_flight_mb: usize,
    /// Open connections, of which one address may hold three quarters.
    pub max_connections: usize,
    /// The rate limit of each address, for agent card requests and requests that fail authentication.
    pub keyless_requests_per_second: u32,
    pub header_timeout_ms: u64,
    pub heartbeat_ms: u64,
}

impl ServerSettings {
    /// Without the brackets that an IPv6 address may be written in.
    pub fn get_unbracketed_hostname(&self) -> &str {
        self.hostname.trim_matches(['[', ']'])
    }
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            hostname: "127.0.0.1".into(),
            port: 3000,
            public_url: None,
            advertise_host: None,
            advertise_protocol: None,
            trust_proxy: Vec::new(),
            allowed_hosts: Vec::new(),
            cors_origins: Vec::new(),
            protocol_versions: vec!["1.0".into(), "0.3".into()],
            tls: None,
            max_body_mb: 32,
            max_in_flight_mb: 192,
            max_connections: 100_000,
            keyless_requests_per_second: 10_000,
            header_timeout_ms: 10_000,
            heartbeat_ms: 15_000,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Http,
    Https,
}

/// PEM files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TlsSettings {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct AuthSettings {
    /// Each caller's bearer key, by name.
    pub keys: BTreeMap<String, String>,
    pub jwt: Option<JwtSettings>,
    /// The callers that are also operators.
    pub operators: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct JwtSettings {
    pub jwks_url: String,
    pub issuer: String,
    /// The token's `aud`, or its `client_id` if it has no `aud`.
    pub audience: String,
    /// The token's `sub` must be one of these. At least one of `subjects`, `scopes`, `roles` and `claims` is required.
    #[serde(default)]
    pub subjects: Vec<String>,
    /// Scopes that a token must have.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// Roles that a token must have.
    #[serde(default)]
    pub roles: Vec<String>,
    /// By claim name or JSON pointer: the required value, or a list of accepted values.
    #[serde(default)]
    pub claims: BTreeMap<String, serde_json::Value>,
    /// For the card: the issuer's OpenID Connect discovery document.
    pub discovery_url: Option<String>,
    /// For the card: the OAuth 2.0 token endpoint for client credentials.
    pub token_url: Option<String>,
    /// For the card: the scopes that a client requests, if they differ from `scopes`.
    pub request_scopes: Option<Vec<String>>,
}

impl JwtSettings {
    /// Without `discovery_url` and `token_url`, the standard location below an issuer that is a URL.
    pub fn get_discovery_url(&self) -> Option<String> {
        let is_derived = self.token_url.is_none() && self.issuer.starts_with("https://");
        let derive = || format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        self.discovery_url.clone().or_else(|| is_derived.then(derive))
    }
}
