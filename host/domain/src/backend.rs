use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use a2a_host_contract::{Lifetime, Manifest, Provider, Skill};
use async_trait::async_trait;

use crate::instance::{Instance, InstanceOwner};
use crate::turn_error::{TurnError, TurnErrorKind};
use crate::workspace::WorkspaceProvider;
use crate::{Message, Text};

/// The backends and skill plugins of one agent.
#[derive(Clone)]
pub struct BackendSet {
    /// Handles messages that name no skill. `backends` also contains this backend.
    pub default: Arc<dyn Backend>,
    pub backends: BTreeMap<Text, Arc<dyn Backend>>,
    /// The plugin that serves each skill, by the skill's id.
    pub skills: BTreeMap<Text, Arc<dyn Backend>>,
}

impl BackendSet {
    /// The skills for the agent card: those of the default backend, then those of the skill plugins.
    pub fn list_offered_skills(&self) -> impl Iterator<Item = &Skill> {
        let default_skills =
            self.default.info().manifest.skills.iter().filter(|skill| !self.skills.contains_key(&*skill.id));
        let plugin_skills = self
            .skills
            .iter()
            .filter_map(|(id, plugin)| plugin.info().manifest.skills.iter().find(|skill| *id == skill.id));
        default_skills.chain(plugin_skills)
    }
}

/// A plugin with its settings and grants. A change to the plugin, settings or grants creates a new `Backend`.
#[async_trait]
pub trait Backend: Send + Sync {
    fn info(&self) -> &BackendInfo;

    /// Creates and initializes an instance. The future is cancellation safe.
    async fn start_instance(&self, owner: InstanceOwner<'_>) -> Result<Box<dyn Instance>, TurnError>;

    /// Validates the message's data against the skill's input schema. The error names the invalid field.
    fn validate_input(&self, _skill: &str, _message: &Message) -> Result<(), String> {
        Ok(())
    }

    /// Persists an operator's grant of a public origin to the backend's child processes.
    async fn grant_origin(&self, _agent: &str, origin: &str) -> Result<(), TurnError> {
        Err(TurnError::new(
            TurnErrorKind::Unavailable,
            format!("the backend runs no program that could use {origin}"),
        ))
    }

    /// The operator's directory that the backend works in or clones.
    fn workspace_dir(&self) -> Option<PathBuf> {
        None
    }

    /// `Some` if the backend runs child processes.
    fn workspace_provider(&self) -> Option<&dyn WorkspaceProvider> {
        None
    }

    /// Whether the backend runs programs, either directly or through an agent that the operator runs.
    fn runs_programs(&self) -> bool {
        self.workspace_provider().is_some()
    }

    /// `Some` if the backend can call a service that may charge money.
    fn provider(&self) -> Option<&Provider> {
        None
    }
}

#[derive(Clone, Debug)]
pub struct BackendInfo {
    /// The configuration key under `backends` or `skills`.
    pub name: Text,
    pub manifest: Manifest,
    /// The manifest's lifetime, or the configured lifetime if that is shorter.
    pub lifetime: Lifetime,
    /// The timeout of a task, excluding pauses. `None` means unlimited.
    pub wall_time_limit: Option<Duration>,
    pub max_output_bytes: usize,
    /// Tasks beyond this limit are queued.
    pub max_concurrent_tasks: usize,
    /// The backend has a grant, or a known secret among its plain settings. Its output is then also scanned
    /// for secrets that span chunks, which can move chunk boundaries.
    pub may_access_secrets: bool,
}
