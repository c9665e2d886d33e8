//! What a task holds while a backend that has a workspace runs it.

use std::sync::Arc;

use a2a_host_domain::executor::{Instance, TurnError};
use a2a_host_domain::workspace::TrackedWorkspace;
use a2a_host_domain::{Message, Part};

use super::Conversation;
use super::process_limiter::ProcessPermit;
use super::workspace_lock::{WorkspaceGuard, WorkspaceLock};
use crate::agent::AgentContext;
use crate::patches::append_patch_artifact;
use crate::task::LiveTask;

#[derive(Default)]
pub(crate) struct TaskResources {
    pub(super) workspace_guards: Vec<WorkspaceGuard>,
    /// For the turn that is about to start.
    pub(super) reservation: Option<InstanceReservation>,
    /// Each with the maximum size of its patch in bytes.
    pub(super) workspaces: Vec<(Arc<dyn TrackedWorkspace>, usize)>,
    /// A notice about the workspace, which the plugin gets after the task's message.
    agent_notice: Option<String>,
}

pub(crate) enum InstanceReservation {
    Instance(Box<dyn Instance>),
    /// A permit with which to start an instance.
    Permit(ProcessPermit),
}

impl TaskResources {
    /// Appends the task's patches, however its turn ended, and then releases the workspace locks.
    pub async fn release(
        self: Box<Self>,
        agent: &AgentContext,
        task: &Arc<LiveTask>,
    ) -> Result<(), TurnError> {
        let Self { workspace_guards: _guards, reservation, workspaces, .. } = *self;
        if let Some(InstanceReservation::Instance(instance)) = reservation {
            instance.stop().await;
        }
        let mut result = Ok(());
        for (workspace, max_bytes) in workspaces {
            let diff = workspace.collect_diff(task.header.id, max_bytes).await;
            result = result.and(append_patch_artifact(agent, task, diff));
        }
        result
    }
}

impl Conversation {
    pub(super) fn with_resources<T>(&self, access: impl FnOnce(&mut TaskResources) -> T) -> T {
        access(self.resources.lock().get_or_insert_default())
    }

    pub fn take_resources(&self) -> Option<Box<TaskResources>> {
        self.resources.lock().take()
    }

    /// None if the running task holds no resources.
    pub(super) fn list_workspace_locks(&self) -> Option<Vec<&'static WorkspaceLock>> {
        Some(self.resources.lock().as_ref()?.workspace_guards.iter().map(|guard| guard.lock).collect())
    }

    pub fn take_reservation(&self) -> Option<InstanceReservation> {
        self.resources.lock().as_mut()?.reservation.take()
    }

    /// For a turn that was refused after its reservation, which another backend must not use.
    pub async fn release_reservation(&self) {
        if let Some(InstanceReservation::Instance(instance)) = self.take_reservation() {
            instance.stop().await;
        }
    }

    pub fn has_workspace(&self, workspace: &Arc<dyn TrackedWorkspace>) -> bool {
        self.with_resources(|resources| resources.workspaces.iter().any(|(it, _)| Arc::ptr_eq(it, workspace)))
    }

    pub fn add_workspace(
        &self,
        workspace: Arc<dyn TrackedWorkspace>,
        max_patch_bytes: usize,
        agent_notice: Option<String>,
    ) {
        self.with_resources(|resources| {
            resources.workspaces.push((workspace, max_patch_bytes));
            resources.agent_notice = agent_notice.or(resources.agent_notice.take());
        });
    }

    /// `message`, followed by the notice about a catch-up if there is one.
    pub fn append_workspace_notice(&self, mut message: Arc<Message>) -> Arc<Message> {
        if let Some(notice) = self.resources.lock().as_ref().and_then(|it| it.agent_notice.as_deref()) {
            Arc::make_mut(&mut message).parts.push(Part::text(notice));
        }
        message
    }
}
