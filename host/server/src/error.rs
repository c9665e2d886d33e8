use crate::keys::KeyError;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("{key}: {reason}")]
    Setting { key: &'static str, reason: String },
    #[error("Cannot listen on {address}: {cause}. Choose another address with --port or --hostname")]
    Listen { address: String, cause: std::io::Error },
    #[error(transparent)]
    Keys(#[from] KeyError),
}

impl ServerError {
    pub(crate) fn invalid_setting(key: &'static str, reason: impl ToString) -> Self {
        Self::Setting { key, reason: reason.to_string() }
    }
}
