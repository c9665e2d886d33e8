use std::any::Any;
use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};

use crate::ErrorKind;
use crate::bindings::a2a_host::plugin::types::Error as WireError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The error of a host call or a turn. `?` converts any standard error into one of the kind `Internal`.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// Available to the log and to a delegating plugin. The caller never sees the details.
    pub details: Option<Value>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None, details: None }
    }

    pub fn rejected(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Rejected, message)
    }

    pub fn invalid_config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidConfig, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    pub fn stopped() -> Self {
        Self::new(ErrorKind::Stopped, "the task was stopped")
    }

    /// Creates a provider error whose kind corresponds to the HTTP `status`.
    pub fn from_status(status: u16, message: impl Into<String>) -> Self {
        let kind = match status {
            401 | 403 => ErrorKind::Auth,
            402 | 429 => ErrorKind::RateLimit,
            400 | 413 | 415 | 422 => ErrorKind::Rejected,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, message)
    }

    pub fn with_details(self, details: Value) -> Self {
        Self { details: Some(details), ..self }
    }

    /// Sets `details` so that the failure does not count toward the backend's circuit breaker. Use it for a
    /// failure that one caller's request can cause.
    pub fn mark_request_specific(self) -> Self {
        self.with_details(json!({ "requestSpecific": true }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        // The host's errors are standard errors too, and must retain their kind.
        let Some(wire) = (&error as &dyn Any).downcast_ref::<WireError>() else {
            return Self::internal(error.to_string());
        };
        Self {
            kind: wire.kind,
            message: wire.message.clone(),
            retry_after: wire.retry_after_ms.map(|ms| Duration::from_millis(ms.into())),
            details: wire.details.as_deref().and_then(|json| serde_json::from_str(json).ok()),
        }
    }
}

impl From<Error> for WireError {
    fn from(error: Error) -> Self {
        Self {
            kind: error.kind,
            message: error.message,
            retry_after_ms: error.retry_after.map(|delay| delay.as_millis().try_into().unwrap_or(u32::MAX)),
            details: error.details.map(|details| details.to_string()),
        }
    }
}
