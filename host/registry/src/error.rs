use std::io;
use std::path::{Path, PathBuf};

use a2a_host_config::Settings;

/// Why a plugin cannot be used, worded for the operator.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot start the WebAssembly runtime: {0}")]
    Runtime(String),
    /// The configuration is invalid. `location` names the file and the key.
    #[error("{location}: {reason}")]
    Setting { location: String, reason: String },
    /// The plugin's file is invalid, or a command names the plugin incorrectly.
    #[error("plugin {name}: {reason}")]
    Plugin { name: String, reason: String },
    #[error("plugin {name} is waiting for a grant. To allow what it asks, run: {command}")]
    GrantRequired { name: String, command: String },
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.into(), cause }
    }

    pub(crate) fn plugin(name: &str, reason: impl Into<String>) -> Self {
        Self::Plugin { name: name.into(), reason: reason.into() }
    }

    pub(crate) fn setting(settings: &Settings, key: &str, reason: impl ToString) -> Self {
        let file = settings.file.as_ref().map(|file| format!("{}: ", file.display()));
        let location = file.unwrap_or_default() + &settings.key_sources.get_source_key(key);
        Self::Setting { location, reason: reason.to_string() }
    }
}
