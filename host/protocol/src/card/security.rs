//! The card's security schemes: how a caller authenticates, and where it gets a token.

use a2a_host_config::AuthSettings;
use serde_json::{Value, json};

pub struct SecurityScheme<'a> {
    pub name: &'static str,
    pub kind: SchemeKind,
    pub fields: Value,
    pub scopes: &'a [String],
}

pub struct SchemeKind {
    /// The field that holds the scheme in 1.0.
    pub current_field: &'static str,
    /// Its `type` in 0.3.
    pub legacy_type: &'static str,
}

const HTTP: SchemeKind = SchemeKind { current_field: "httpAuthSecurityScheme", legacy_type: "http" };
const OAUTH2: SchemeKind = SchemeKind { current_field: "oauth2SecurityScheme", legacy_type: "oauth2" };
const OPENID_CONNECT: SchemeKind =
    SchemeKind { current_field: "openIdConnectSecurityScheme", legacy_type: "openIdConnect" };

/// Any one of the schemes is sufficient.
pub fn list_schemes(auth: &AuthSettings) -> Vec<SecurityScheme<'_>> {
    let mut schemes = Vec::new();
    let mut add_scheme =
        |name, kind, fields, scopes| schemes.push(SecurityScheme { name, kind, fields, scopes });
    add_scheme("bearer", HTTP, json!({ "scheme": "Bearer" }), [].as_slice());
    if let Some(jwt) = &auth.jwt {
        add_scheme("jwt", HTTP, json!({ "scheme": "Bearer", "bearerFormat": "JWT" }), &jwt.scopes);
        let scopes = jwt.request_scopes.as_ref().unwrap_or(&jwt.scopes);
        if let Some(url) = &jwt.token_url {
            let descriptions: Value = scopes.iter().map(|scope| (scope, "Call this agent")).collect();
            let flow = json!({ "tokenUrl": url, "scopes": descriptions });
            add_scheme("oauth2", OAUTH2, json!({ "flows": { "clientCredentials": flow } }), scopes);
        }
        if let Some(url) = jwt.get_discovery_url() {
            add_scheme("openIdConnect", OPENID_CONNECT, json!({ "openIdConnectUrl": url }), scopes);
        }
    }
    schemes
}
