//! The A2A client behind `send` and `task`: endpoint discovery, transcripts and patches.

mod endpoint;
pub mod json;
pub mod patch;
pub mod transcript;

use std::time::Duration;

pub use self::endpoint::EndpointArgs;

/// How long reconnection to a broken stream is retried. It allows for a restart of the host.
pub const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);
pub const RECONNECT_INTERVAL: Duration = Duration::from_millis(250);
