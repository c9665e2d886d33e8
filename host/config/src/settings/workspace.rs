//! Where a coding agent works, and the environment that it gets there.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tasks::DAY_MS;
use crate::checks::{check_each, check_not_blank, check_workspace_path, require};
use crate::error::CheckResult;

/// How conversations work on a workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct WorkspaceSettings {
    pub mode: WorkspaceMode,
    /// The subdirectory of the workspace in which the agent starts, such as one package of a monorepo.
    pub directory: Option<PathBuf>,
    /// Ignored files and directories that each clone gets a copy of, from the workspace.
    pub carry: Vec<PathBuf>,
    /// The user's package caches that the agent may read. It writes to a private layer.
    pub caches: Vec<PackageCache>,
    /// Variables for the agent's commands and for `setup`.
    pub env: BTreeMap<String, String>,
    /// A shell command that runs, confined, in each new clone. Its result is cached.
    pub setup: Option<String>,
    /// How long a clone is kept after its last use, once its changes are stored.
    pub keep_ms: u64,
}

impl Default for WorkspaceSettings {
    fn default() -> Self {
        Self {
            mode: WorkspaceMode::Clone,
            directory: None,
            carry: Vec::new(),
            caches: Vec::new(),
            env: BTreeMap::new(),
            setup: None,
            keep_ms: 2 * DAY_MS,
        }
    }
}

impl WorkspaceSettings {
    pub(crate) fn validate(&self) -> CheckResult {
        check_each("workspace.carry", &self.carry, |key, path| {
            check_workspace_path(key, path, "node_modules")
        })?;
        if let Some(directory) = &self.directory {
            check_workspace_path("workspace.directory", directory, "packages/api")?;
        }
        if let Some(command) = &self.setup {
            check_not_blank("workspace.setup", command)?;
            let reason = "runs only in a clone; remove it, or workspace.mode";
            require("workspace.setup", self.mode == WorkspaceMode::Clone, reason)?;
        }
        for (name, value) in &self.env {
            let key = format!("workspace.env.{name}");
            let is_name = !name.is_empty() && !name.contains(['=', '\0']);
            require(&key, is_name && !value.contains('\0'), "is not a valid environment variable")?;
            let is_reserved = ["HOME", "TMPDIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"]
                .contains(&name.to_ascii_uppercase().as_str());
            require(&key, !is_reserved, "is set by the host for each conversation")?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WorkspaceMode {
    Clone,
    InPlace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PackageCache {
    Cargo,
    Go,
    Gradle,
    Maven,
    Npm,
    Pip,
    Uv,
}
