use std::fmt::Display;
use std::io;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ProcessError {
    #[error(
        "programs cannot be confined on this system: {0}. To run them anyway, set `children.confinement` \
         to \"none\", or to {{\"wrapper\": [COMMAND, ...]}} with a sandbox command of your own"
    )]
    Unsupported(String),
    /// A directory is missing, or would expose a denied path.
    #[error("{0}")]
    Filesystem(String),
    #[error("a plugin may not set the variable {0:?} for a program")]
    Variable(String),
    #[error("cannot start {0}")]
    Start(String),
}

/// Prefixes an error with the failed operation, because an OS error names neither the step nor the file.
pub(crate) trait Context<T> {
    fn context(self, operation: impl Display) -> io::Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, operation: impl Display) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("{operation}: {error}")))
    }
}
