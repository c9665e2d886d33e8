//! A token's claims, checked against the clock and against `auth.jwt`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use a2a_host_config::JwtSettings;
use a2a_host_domain::Error;
use serde::Deserialize;
use serde_json::Value;

use super::create_invalid_token_error;
use crate::error::ServerError;

const CLOCK_LEEWAY_SECONDS: f64 = 30.0;
/// The scope claims of RFC 9068, and of Entra and Okta. Each is an array or a space-separated string.
const SCOPE_CLAIMS: [&str; 2] = ["scope", "scp"];
/// The role claims of Entra and RFC 9068, of Cognito, and of Keycloak.
const ROLE_CLAIMS: [&str; 3] = ["roles", "cognito:groups", "/realm_access/roles"];

#[derive(Deserialize)]
pub struct Claims(Value);

impl Claims {
    /// `name` is a top-level claim, or a JSON pointer if it begins with a slash.
    fn get_claim(&self, name: &str) -> &Value {
        if name.starts_with('/') { self.0.pointer(name).unwrap_or(&Value::Null) } else { &self.0[name] }
    }

    /// In seconds since the Unix epoch.
    pub fn get_expiry(&self) -> f64 {
        self.0["exp"].as_f64().unwrap_or_default()
    }

    /// The leeway extends only a stream that opens within it, which is a sign of clock skew.
    pub fn get_stream_expiry(&self) -> f64 {
        let expiry = self.get_expiry();
        if get_time_until(expiry).is_zero() { expiry + CLOCK_LEEWAY_SECONDS } else { expiry }
    }

    /// Returns the subject.
    pub fn validate(&self, settings: &JwtSettings) -> Result<&str, Error> {
        let claims = &self.0;
        let create_missing_claim_error =
            |name: &str| create_invalid_token_error(&format!("it has no {name} claim"));
        let expiry = claims["exp"].as_f64().ok_or_else(|| create_missing_claim_error("exp"))?;
        if get_time_until(expiry + CLOCK_LEEWAY_SECONDS).is_zero() {
            return Err(create_expired_error());
        }
        if let Some(not_before) = claims.get("nbf") {
            let not_before = not_before
                .as_f64()
                .ok_or_else(|| create_invalid_token_error("its nbf claim is not a number"))?;
            if !get_time_until(not_before - CLOCK_LEEWAY_SECONDS).is_zero() {
                return Err(create_invalid_token_error("its nbf claim is in the future"));
            }
        }
        if claims["iss"].as_str().ok_or_else(|| create_missing_claim_error("iss"))? != settings.issuer {
            return Err(create_invalid_token_error("it is from another issuer"));
        }
        // Cognito's access tokens name their client instead of an audience.
        let audience =
            claims.get("aud").or(claims.get("client_id")).ok_or_else(|| create_missing_claim_error("aud"))?;
        if !as_list(audience).iter().any(|audience| *audience == *settings.audience) {
            return Err(create_invalid_token_error("it is for another audience"));
        }
        let subject = claims["sub"].as_str().ok_or_else(|| create_missing_claim_error("sub"))?;
        if subject.is_empty() {
            return Err(create_invalid_token_error("its subject is empty"));
        }
        self.authorize(subject, settings).map_err(Error::Forbidden)?;
        Ok(subject)
    }

    fn authorize(&self, subject: &str, settings: &JwtSettings) -> Result<(), String> {
        let has_value = |name: &str, value: &Value| as_list(self.get_claim(name)).contains(value);
        let has_scope = |scope: &str| {
            let is_listed = |name: &&str| match self.get_claim(name) {
                Value::String(scopes) => scopes.split(' ').any(|granted| granted == scope),
                _ => has_value(name, &scope.into()),
            };
            SCOPE_CLAIMS.iter().any(is_listed)
        };
        let has_role = |role: &str| ROLE_CLAIMS.iter().any(|name| has_value(name, &role.into()));
        if !settings.subjects.is_empty() && !settings.subjects.iter().any(|allowed| allowed == subject) {
            return Err("The token's subject is not in auth.jwt.subjects".into());
        }
        if let Some(scope) = settings.scopes.iter().find(|scope| !has_scope(scope)) {
            return Err(format!("The token lacks the scope {scope}"));
        }
        if let Some(role) = settings.roles.iter().find(|role| !has_role(role)) {
            return Err(format!("The token lacks the role {role}"));
        }
        for (name, accepted) in &settings.claims {
            if !as_list(accepted).iter().any(|value| has_value(name, value)) {
                return Err(format!("The token's {name} claim has no value that auth.jwt.claims accepts"));
            }
        }
        // Anyone can register an account with an address that they do not own.
        let is_unverified = [Value::from(false), "false".into()].contains(&self.0["email_verified"]);
        if is_unverified && settings.claims.contains_key("email") {
            return Err("The token's email claim is not verified".into());
        }
        Ok(())
    }
}

fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Zero once `unix_seconds` has passed.
pub fn get_time_until(unix_seconds: f64) -> Duration {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    Duration::try_from_secs_f64((unix_seconds - now).max(0.0)).unwrap_or(Duration::MAX)
}

pub fn create_expired_error() -> Error {
    create_invalid_token_error("it has expired")
}

/// Some issuers give anyone a token for any audience, so the settings must say who may call.
pub fn check_settings(settings: &JwtSettings) -> Result<(), ServerError> {
    let lists = [("subjects", &settings.subjects), ("scopes", &settings.scopes), ("roles", &settings.roles)];
    if settings.claims.is_empty() && lists.iter().all(|(_, list)| list.is_empty()) {
        return Err(ServerError::invalid_setting(
            "auth.jwt",
            "set `subjects`, `scopes`, `roles` or `claims`, or anyone who can get a token from the issuer could call",
        ));
    }
    if let Some((key, _)) = lists.iter().find(|(_, list)| list.iter().any(|entry| entry.trim().is_empty())) {
        return Err(ServerError::invalid_setting("auth.jwt", format!("`{key}` has an empty entry")));
    }
    let is_scalar = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
    for (name, accepted) in &settings.claims {
        if as_list(accepted).is_empty() || !as_list(accepted).iter().all(is_scalar) {
            let reason =
                format!("{name:?} must be a string, a number, a boolean, or a non-empty list of them");
            return Err(ServerError::invalid_setting("auth.jwt.claims", reason));
        }
    }
    let is_web_url =
        |text: &str| url::Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
    for (key, url) in
        [("auth.jwt.discoveryUrl", &settings.discovery_url), ("auth.jwt.tokenUrl", &settings.token_url)]
    {
        if url.as_deref().is_some_and(|url| !is_web_url(url)) {
            return Err(ServerError::invalid_setting(key, "expected an http or https URL"));
        }
    }
    Ok(())
}
