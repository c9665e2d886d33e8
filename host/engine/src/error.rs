//! Errors that several components return.

use std::sync::atomic::{AtomicI64, Ordering};

use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_domain::{Error, Timestamp};
use a2a_host_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot recover stored tasks: {0}")]
    Store(#[from] StoreError),
    #[error("push.allow: {0}")]
    PushAllow(#[from] a2a_host_egress::InvalidInput),
    #[error("otel: {0}")]
    Otel(String),
}

pub(crate) fn create_shutdown_error() -> Error {
    Error::Unavailable("The host is shutting down".into())
}

pub(crate) fn create_store_unavailable_error() -> Error {
    Error::Unavailable("The task store is unavailable".into())
}

/// Returns the error for the client. `error` may contain file paths, so it is only logged: at most once a
/// second, because every request fails in the same way.
pub(crate) fn report_store_error(error: StoreError) -> Error {
    static LAST_LOGGED_SECOND: AtomicI64 = AtomicI64::new(0);
    let second = Timestamp::now().0 / 1000;
    if LAST_LOGGED_SECOND.swap(second, Ordering::Relaxed) != second {
        tracing::error!(%error, "the store failed");
    }
    create_store_unavailable_error()
}

pub(crate) fn create_turn_store_error() -> TurnError {
    TurnError::new(TurnErrorKind::Unavailable, "The task store failed.")
}

/// Logs `error`, and returns the same turn error as for a failed write.
pub(crate) fn report_turn_read_error(error: StoreError) -> TurnError {
    tracing::error!(%error, "a turn cannot read the store");
    create_turn_store_error()
}
