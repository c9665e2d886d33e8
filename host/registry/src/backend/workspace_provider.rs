//! Implements [`WorkspaceProvider`], including prewarmed instances, for a backend that runs programs.

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use a2a_host_contract::Access;
use a2a_host_domain::TaskId;
use a2a_host_domain::executor::{Instance, InstanceOwner, TurnError};
use a2a_host_domain::workspace::{PrewarmedInstance, TrackedWorkspace, WorkspaceProvider, wrap_with_guard};
use a2a_host_workspace::{GitWorkspace, PendingUpdate};
use async_trait::async_trait;

use super::PluginBackend;
use super::workspace_manager::{InstanceDirectories, WorkspaceManager};

#[async_trait]
impl WorkspaceProvider for PluginBackend {
    fn shared_directory(&self) -> Option<&Path> {
        let directory = self.config.shared_workspace.as_ref()?;
        (directory.access == Access::Write).then_some(&*directory.path)
    }

    fn open_workspace(
        &self,
        owner: InstanceOwner<'_>,
    ) -> Result<Option<Arc<dyn TrackedWorkspace>>, TurnError> {
        Ok(self.workspaces.find_or_create_workspace(owner)?.map(|workspace| workspace as _))
    }

    fn find_abandoned_workspace(
        &self,
        owner: InstanceOwner<'_>,
        task: TaskId,
    ) -> Option<Arc<dyn TrackedWorkspace>> {
        let workspace = self.workspaces.find_workspace(owner)?;
        workspace.has_unstored_changes_from(task).then_some(workspace)
    }

    async fn prewarm_instance(&self, agent: &str) -> Result<Option<Box<dyn PrewarmedInstance>>, TurnError> {
        // While a program idles in the operator's own directory, the operator's edits to guarded paths would be blocked.
        if self.config.shared_workspace.is_some() {
            return Ok(None);
        }
        let workspace = self.workspaces.create_unbound_workspace().await?;
        self.start_unbound_instance(agent, workspace).await.map(Some)
    }

    async fn refresh_prewarmed_instance(
        &self,
        agent: &str,
        instance: Box<dyn PrewarmedInstance>,
    ) -> Option<Box<dyn PrewarmedInstance>> {
        let instance = (instance as Box<dyn Any + Send>).downcast::<UnboundInstance>().ok()?;
        let result = self.update_clone(agent, instance).await;
        result
            .inspect_err(|error| tracing::info!(%error, "cannot update a prewarmed instance"))
            .ok()
            .flatten()
    }

    fn evict_expired(&self) {
        self.workspaces.evict_expired();
    }
}

impl PluginBackend {
    async fn start_unbound_instance(
        &self,
        agent: &str,
        workspace: Option<Arc<GitWorkspace>>,
    ) -> Result<Box<dyn PrewarmedInstance>, TurnError> {
        let directories = self.workspaces.create_unbound_directories(workspace)?;
        let owner = InstanceOwner { agent, caller: "", context_id: None };
        let instance = self.create_instance(Some((owner, &directories))).await?;
        Ok(Box::new(UnboundInstance {
            instance,
            directories,
            workspaces: self.workspaces.clone(),
            is_partly_bound: false,
        }))
    }

    /// Returns None if the clone must be recreated. `unbound` is stopped unless it is returned.
    async fn update_clone(
        &self,
        agent: &str,
        unbound: Box<UnboundInstance>,
    ) -> io::Result<Option<Box<dyn PrewarmedInstance>>> {
        let workspace = unbound.directories.git_workspace.clone().filter(|_| !unbound.is_partly_bound);
        let update = match &workspace {
            Some(workspace) => workspace.find_update().await,
            None => Ok(None),
        };
        match (workspace, update) {
            (Some(workspace), Ok(Some(update))) if !self.requires_restart(&workspace, &update) => {
                if let Err(error) = workspace.apply_update(update).await {
                    unbound.into_instance().stop().await;
                    return Err(error);
                }
                Ok(Some(unbound))
            }
            (workspace, update) => {
                unbound.into_instance().stop().await;
                let Some((workspace, update)) = workspace.zip(update?) else { return Ok(None) };
                workspace.apply_update(update).await?;
                let restarted = self.start_unbound_instance(agent, Some(workspace)).await;
                restarted.map(Some).map_err(|error| io::Error::other(error.message))
            }
        }
    }

    /// Whether `update` changes something that a program may have loaded at startup: the commit, instructions in
    /// Markdown, or settings in a hidden or guarded path.
    fn requires_restart(&self, workspace: &GitWorkspace, update: &PendingUpdate) -> bool {
        let source = workspace.original_directory();
        let is_loaded_at_startup = |path: &PathBuf| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
                || path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
                || self
                    .config
                    .guarded_paths
                    .iter()
                    .any(|guarded| source.join(path).starts_with(source.join(guarded)))
        };
        update.has_new_head || update.changed_paths.iter().any(is_loaded_at_startup)
    }
}

/// A prewarmed instance whose directories belong to no conversation yet.
struct UnboundInstance {
    instance: Box<dyn Instance>,
    directories: InstanceDirectories,
    workspaces: WorkspaceManager,
    /// Binding failed midway, so some of the directories may belong to a conversation.
    is_partly_bound: bool,
}

impl PrewarmedInstance for UnboundInstance {
    fn is_stale(&self) -> bool {
        self.is_partly_bound
            || self.directories.git_workspace.as_ref().is_some_and(|workspace| workspace.is_outdated())
    }

    fn bind(&mut self, owner: InstanceOwner<'_>) -> bool {
        !self.is_partly_bound
            && self.workspaces.bind_directories(&self.directories, owner).unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot assign a prewarmed instance to a conversation");
                self.is_partly_bound = true;
                false
            })
    }

    fn into_instance(self: Box<Self>) -> Box<dyn Instance> {
        wrap_with_guard(self.instance, self.directories)
    }
}
