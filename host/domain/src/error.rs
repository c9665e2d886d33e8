use std::time::Duration;

/// The error of an A2A operation. The caller sees every message.
#[derive(Clone, Debug, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    #[error("Task not found")]
    TaskNotFound,
    #[error("The task has ended and cannot be canceled")]
    TaskNotCancelable,
    #[error("This agent does not send push notifications")]
    PushNotSupported,
    #[error("{0}")]
    UnsupportedOperation(String),
    #[error("{0}")]
    ContentTypeNotSupported(String),
    #[error("This agent has no extended card")]
    ExtendedCardNotConfigured,
    #[error("This agent requires the extension {0}")]
    ExtensionRequired(String),
    #[error("{0}")]
    VersionNotSupported(String),
    #[error("{0}")]
    InvalidParams(String),
    #[error("{0}")]
    UnknownSkill(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    TooLarge(String),
    /// The caller exceeded a rate limit, or its limit on tasks or streams.
    #[error("{reason}")]
    Limited { reason: String, retry_after: Duration },
    /// The host is shutting down, or the store is unavailable.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Internal(String),
}
