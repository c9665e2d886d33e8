/// An invalid URL, key or allowlist entry.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidInput(pub(crate) String);
