//! Types through which the plugin runtime asks the engine for the caller's approval of edits and origins.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

/// The artifact that lists the origins that were denied to a task's child processes.
pub const BLOCKED_ORIGINS_ARTIFACT: &str = "network.blocked";

#[derive(Debug)]
pub struct WorkspacePaths {
    /// The workspace path as it appears in tool calls.
    pub visible: PathBuf,
    pub on_host: PathBuf,
}

impl WorkspacePaths {
    /// `on_host` is `None` if the host path equals `visible`.
    pub fn new(visible: &str, on_host: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self { visible: visible.into(), on_host: on_host.unwrap_or_else(|| visible.into()) })
    }
}

/// A child process's attempt to connect to an origin that is not granted.
#[derive(Clone, Copy, Debug)]
pub struct OriginRequest<'a> {
    pub origin: &'a str,
    /// The caller is asked to approve only public origins.
    pub is_public: bool,
    /// A sentence that explains how an operator grants the origin.
    pub grant_advice: &'a str,
}

#[async_trait]
pub trait Approvals: Send + Sync {
    /// Sets the directory that an approval of all edits covers in this turn.
    fn set_workspace(&self, workspace: Arc<WorkspacePaths>);

    /// May ask the caller for approval and wait up to `interactions.originHoldMs`. The error is the denial
    /// reason that the child process receives.
    async fn request_origin(&self, request: OriginRequest<'_>) -> Result<(), String>;
}
