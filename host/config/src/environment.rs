//! Environment variables, and the settings that they override.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};

use crate::error::ConfigError;

pub const STORE_VARIABLE: &str = "A2A_HOST_STORE";

/// The host's own variables have a prefix, because shells and containers set `HOSTNAME` and `PORT` for other purposes.
const OVERRIDING_VARIABLES: [(&str, &str); 8] = [
    ("A2A_HOST_PORT", "server.port"),
    ("A2A_HOST_HOSTNAME", "server.hostname"),
    ("A2A_HOST_PUBLIC_URL", "server.publicUrl"),
    ("A2A_HOST_BACKEND", "backend"),
    (STORE_VARIABLE, "store.url"),
    ("A2A_HOST_LOG_LEVEL", "logging.level"),
    ("A2A_HOST_LOG_FORMAT", "logging.format"),
    ("OMNIROUTE_API_KEY", "auth.keys.omniroute"),
];

/// A snapshot of the process's environment.
#[derive(Clone, Default)]
pub struct EnvironmentVariables(HashMap<OsString, OsString>);

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for EnvironmentVariables {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl EnvironmentVariables {
    pub(crate) fn get(&self, name: &str) -> Result<Option<&str>, String> {
        let value = self.0.get(OsStr::new(name));
        value
            .map(|value| value.to_str().ok_or_else(|| format!("the variable {name} is not UTF-8")))
            .transpose()
    }

    /// The environment's layer. An empty variable counts as unset.
    pub(crate) fn list_overrides(&self) -> Result<Vec<SettingOverride>, ConfigError> {
        let mut overrides = Vec::new();
        for (name, key) in OVERRIDING_VARIABLES {
            let value = self.get(name).map_err(|reason| ConfigError {
                source_name: name.into(),
                key: key.into(),
                reason,
            })?;
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                overrides.push(SettingOverride { source_name: name, key, value: value.into() });
            }
        }
        Ok(overrides)
    }
}

/// A value from a flag or a variable. It is used literally, without `${VAR}` expansion.
#[derive(Clone, Debug)]
pub struct SettingOverride {
    /// The flag or variable.
    pub source_name: &'static str,
    pub key: &'static str,
    pub value: String,
}
