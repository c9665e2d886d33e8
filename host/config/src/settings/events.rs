//! The `events` block: which trace events an agent reports, and their transport.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checks::{YEAR_MS, check_headers, check_range, check_url_without_credentials, require};
use crate::error::CheckResult;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct EventSettings {
    pub enabled: bool,
    pub transport: EventTransport,
    pub http_url: Option<String>,
    /// The timeout of one HTTP POST, in milliseconds.
    pub http_timeout: u64,
    pub http_headers: BTreeMap<String, String>,
    pub thinking: bool,
    pub tools: bool,
    pub file_changes: bool,
    pub todos: bool,
    pub rate_limits: bool,
    /// Each task's start and end.
    pub lifecycle: bool,
    /// Each model call.
    pub usage: bool,
}

impl Default for EventSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            transport: EventTransport::A2a,
            http_url: None,
            http_timeout: 10_000,
            http_headers: BTreeMap::new(),
            thinking: true,
            tools: true,
            file_changes: true,
            todos: true,
            rate_limits: true,
            lifecycle: false,
            usage: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EventTransport {
    /// As artifacts of the task.
    A2a,
    Http,
    Both,
}

impl EventSettings {
    pub(crate) fn validate(&self) -> CheckResult {
        let has_target = self.http_url.is_some() || !self.enabled || self.transport == EventTransport::A2a;
        require("events.httpUrl", has_target, "this key is required by the transports http and both")?;
        self.http_url.iter().try_for_each(|url| check_url_without_credentials("events.httpUrl", url))?;
        check_range("events.httpTimeout", self.http_timeout, 1, YEAR_MS)?;
        check_headers("events.httpHeaders", &self.http_headers)
    }
}
