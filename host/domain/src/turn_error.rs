use std::time::Duration;

use crate::Json;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct TurnError {
    pub kind: TurnErrorKind,
    pub message: String,
    pub retry_after: Option<Duration>,
    pub details: Option<Json>,
}

impl TurnError {
    pub fn new(kind: TurnErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None, details: None }
    }
}

/// The error kinds of the plugin contract, followed by those that only the host raises. The caller sees the
/// message of every kind except `InvalidConfig` and `Internal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnErrorKind {
    Rejected,
    InvalidConfig,
    Denied,
    Auth,
    RateLimit,
    Unavailable,
    Stopped,
    Internal,
    /// The plugin trapped.
    Crashed,
    /// The plugin exceeded a limit on memory, CPU time, output or handles.
    Limit,
    Timeout,
}
