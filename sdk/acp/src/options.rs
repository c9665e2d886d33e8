use std::time::Duration;

use serde_json::Value;

/// The parameters for opening a session.
pub struct Plan<'a> {
    /// The `cwd`, `mcpServers` and any `_meta` of `session/new` and `session/load`.
    pub params: Value,
    /// The session to load. None starts a new session.
    pub saved: Option<&'a str>,
    /// `model` and `mode` are selected with protocol requests after the session opens.
    pub model: Option<&'a str>,
    pub mode: Option<&'a str>,
    /// Text to prepend to the first prompt of a new session.
    pub preamble: Option<String>,
    /// The timeout for the handshake and for opening the session.
    pub patience: Duration,
}

/// Differences between agents that the protocol's capabilities do not describe.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// The agent forwards a denial's `_meta.reason` to its model. Otherwise the client sends the reason as a
    /// follow-up prompt.
    pub hears_reasons: bool,
    /// The `usage` of a prompt result is cumulative over the lifetime of the process.
    pub has_running_usage: bool,
}
