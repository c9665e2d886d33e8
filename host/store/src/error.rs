#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Retrying the write cannot succeed.
    #[error("another replica holds the lease of this conversation")]
    LeaseLost,
    /// SQLite's disk has no space for the write.
    #[error("{0}")]
    DiskFull(String),
    /// PostgreSQL rejected the statement. After any other error, the statement may have committed.
    #[error("{0}")]
    RolledBack(String),
    #[error("{0}. Name the server's root certificate with sslrootcert=FILE")]
    UnknownIssuer(String),
    #[error("{0}")]
    Other(String),
}

impl StoreError {
    pub fn is_lease_lost(&self) -> bool {
        matches!(self, Self::LeaseLost)
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::DiskFull(_))
    }

    pub fn is_rolled_back(&self) -> bool {
        matches!(self, Self::RolledBack(_))
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => Self::DiskFull(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

macro_rules! store_error_from {
    ($($source:ty),*) => {$(
        impl From<$source> for StoreError {
            fn from(error: $source) -> Self {
                Self::Other(error.to_string())
            }
        }
    )*};
}
store_error_from!(serde_json::Error, std::io::Error, rustls::Error);

/// Rejects a schema version that is newer than the last known migration.
pub(crate) fn check_schema_version(version: usize, latest_version: usize) -> Result<usize> {
    match version <= latest_version {
        true => Ok(version),
        false => Err(StoreError::Other(format!(
            "it has format {version}, from a newer a2a-host; this one reads up to format {latest_version}. Upgrade a2a-host"
        ))),
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;
