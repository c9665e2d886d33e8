//! Errors that name the source and the key of an invalid setting.

use std::fmt;

/// Never quotes a value, because any value may be a secret.
#[derive(Debug, PartialEq)]
pub struct ConfigError {
    /// A file, a variable or a flag.
    pub source_name: String,
    /// The full key. Empty if the error concerns the whole file.
    pub key: String,
    pub reason: String,
}

impl ConfigError {
    pub(crate) fn in_file(file: &std::path::Path, reason: impl fmt::Display) -> Self {
        Self { source_name: file.display().to_string(), key: String::new(), reason: reason.to_string() }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key.as_str() {
            "" => write!(f, "{}: {}", self.source_name, self.reason),
            key => write!(f, "{}: {key}: {}", self.source_name, self.reason),
        }
    }
}

impl std::error::Error for ConfigError {}

/// An error in one key, before its source is known.
#[derive(Debug, PartialEq)]
pub(crate) struct KeyError {
    pub key: String,
    pub reason: String,
}

pub(crate) type CheckResult = Result<(), KeyError>;

impl KeyError {
    pub fn new(key: &str, reason: impl Into<String>) -> Self {
        Self { key: key.into(), reason: reason.into() }
    }
}
