use std::fmt;

use http::StatusCode;

const TASK_NOT_CANCELABLE: i64 = -32002;
const UNSUPPORTED_OPERATION: i64 = -32004;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{0}")]
    Transport(String),
    #[error("{message}")]
    ErrorResponse { status: StatusCode, code: Option<i64>, message: String },
}

impl CallError {
    pub fn is_unsupported(&self) -> bool {
        matches!(self, Self::ErrorResponse { code: Some(UNSUPPORTED_OPERATION), .. })
    }

    pub fn is_not_cancelable(&self) -> bool {
        matches!(self, Self::ErrorResponse { code: Some(TASK_NOT_CANCELABLE), .. })
    }

    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Transport(_) => true,
            Self::ErrorResponse { status, .. } => {
                status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS
            }
        }
    }

    pub(super) fn transport(cause: impl fmt::Display) -> Self {
        Self::Transport(cause.to_string())
    }
}
