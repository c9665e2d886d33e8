//! The extensions of [`crate::executor`] for backends that run programs: workspaces, their diffs, and
//! prewarmed instances.

pub mod patch;

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use crate::instance::{Instance, InstanceOwner};
use crate::turn::Turn;
use crate::turn_error::TurnError;
use crate::{Part, TaskId};

/// The artifact that contains a task's changes.
pub const PATCH_ARTIFACT: &str = "patch";
/// The artifact that describes what was omitted from a task's patch.
pub const PATCH_OMISSION_ARTIFACT: &str = "patch.omitted";
/// The message or request metadata key that requests a merge of the original directory's changes into the
/// clone.
pub const CATCH_UP_METADATA_KEY: &str = "catchUp";

#[async_trait]
pub trait WorkspaceProvider: Send + Sync {
    /// The directory that all conversations write to, and therefore use under mutual exclusion.
    fn shared_directory(&self) -> Option<&Path>;

    /// `None` if the backend produces no patches. Owners that share a working tree get the same value.
    fn open_workspace(
        &self,
        owner: InstanceOwner<'_>,
    ) -> Result<Option<Arc<dyn TrackedWorkspace>>, TurnError>;

    /// Finds the workspace in which a previous host process left the task's changes.
    fn find_abandoned_workspace(
        &self,
        owner: InstanceOwner<'_>,
        task_id: TaskId,
    ) -> Option<Arc<dyn TrackedWorkspace>>;

    /// `None` if an instance cannot have its own workspace. The future is cancellation safe.
    async fn prewarm_instance(&self, agent: &str) -> Result<Option<Box<dyn PrewarmedInstance>>, TurnError>;

    /// Updates a stale instance from [`Self::prewarm_instance`]. Returns `None` if the instance had to be
    /// stopped instead.
    async fn refresh_prewarmed_instance(
        &self,
        _agent: &str,
        instance: Box<dyn PrewarmedInstance>,
    ) -> Option<Box<dyn PrewarmedInstance>> {
        instance.into_instance().stop().await;
        None
    }

    /// Deletes expired home directories and clones in the background. Frequent calls are cheap.
    fn evict_expired(&self);
}

/// A working tree whose changes are returned as patches. Every future is cancellation safe.
#[async_trait]
pub trait TrackedWorkspace: Send + Sync {
    fn is_prepared(&self) -> bool;

    /// Whether the tree is a conversation's own copy, which [`Self::prepare`] rebuilds from patches.
    fn is_cloned(&self) -> bool;

    /// The last task that ran in this clone. The clone therefore contains the changes of all earlier tasks.
    fn get_last_task(&self) -> Option<TaskId>;

    /// `patches` are the conversation's patches starting at [`Self::get_last_task`], oldest first. May return
    /// a notice for the caller.
    async fn prepare(&self, patches: &[Part]) -> Result<Option<String>, TurnError>;

    /// If `catch_up` is set, first merges the original directory's changes into the clone. No program may be
    /// running in the clone during the merge.
    async fn begin_task(&self, task_id: TaskId, catch_up: bool) -> Result<WorkspaceNotices, TurnError>;

    /// Returns the changes since the previous call. The patch omits its largest files to fit in `max_bytes`.
    async fn collect_diff(&self, task_id: TaskId, max_bytes: usize) -> Result<WorkspaceDiff, TurnError>;
}

/// Notices about the state of the workspace at the start of a task.
#[derive(Default)]
pub struct WorkspaceNotices {
    pub for_caller: Option<String>,
    /// Appended to the task's message.
    pub for_agent: Option<String>,
}

pub struct WorkspaceDiff {
    pub patch: Option<Part>,
    /// Describes what the patch omits, the reason, and where the omitted changes are retained.
    pub omission: Option<String>,
    /// Must be called once `patch` and `omission` are stored. Until then, the working tree is not deleted.
    pub on_stored: Box<dyn FnOnce() + Send>,
}

/// An instance whose home directory and workspace are not yet assigned to a conversation.
pub trait PrewarmedInstance: Any + Send {
    /// Whether the source of the instance's clone may have changed.
    fn is_stale(&self) -> bool;

    /// Permanently assigns the instance's directories to `owner`. Returns false if the conversation already
    /// has directories.
    fn bind(&mut self, owner: InstanceOwner<'_>) -> bool;

    fn into_instance(self: Box<Self>) -> Box<dyn Instance>;
}

/// Wraps `instance` so that `guard` is dropped after the instance has been stopped or dropped.
pub fn wrap_with_guard(instance: Box<dyn Instance>, guard: impl Send + 'static) -> Box<dyn Instance> {
    Box::new(GuardedInstance { instance, _guard: guard })
}

struct GuardedInstance<T> {
    instance: Box<dyn Instance>,
    _guard: T,
}

#[async_trait]
impl<T: Send> Instance for GuardedInstance<T> {
    async fn execute(&mut self, turn: Arc<dyn Turn>) -> Result<(), TurnError> {
        self.instance.execute(turn).await
    }

    fn is_reusable(&self) -> bool {
        self.instance.is_reusable()
    }

    async fn stop(self: Box<Self>) {
        let Self { instance, _guard } = *self;
        instance.stop().await;
    }
}
