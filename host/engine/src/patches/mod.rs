//! Appends a workspace's changes to its task as a patch, and rebuilds a workspace from earlier patches.

mod history;

use std::sync::Arc;

use a2a_host_domain::Part;
use a2a_host_domain::executor::TurnError;
use a2a_host_domain::workspace::patch::PatchHistory;
use a2a_host_domain::workspace::{PATCH_ARTIFACT, PATCH_OMISSION_ARTIFACT, TrackedWorkspace, WorkspaceDiff};
use tokio::task::spawn_blocking;

pub(crate) use self::history::{HistoryRange, load_patch_history};
use crate::agent::AgentContext;
use crate::error::report_turn_read_error;
use crate::task::LiveTask;

/// Applies the conversation's patches that `workspace` lacks. May return a notice for the caller.
pub(crate) async fn prepare_workspace(
    agent: &AgentContext,
    task: &LiveTask,
    workspace: &dyn TrackedWorkspace,
) -> Result<Option<String>, TurnError> {
    if workspace.is_prepared() {
        return Ok(None);
    }
    let history = if workspace.is_cloned() {
        let range = HistoryRange::Latest { oldest_task: workspace.get_last_task() };
        load_patch_history(&*agent.store, task, range).await.map_err(report_turn_read_error)?
    } else {
        PatchHistory::default()
    };
    let notices: Vec<_> =
        history.truncation.into_iter().chain(workspace.prepare(&history.patches).await?).collect();
    Ok((!notices.is_empty()).then(|| notices.join(" ")))
}

/// Appends to a recovered task the changes that it had made when the previous host stopped.
pub(crate) async fn recover_patch(agent: &AgentContext, task: &Arc<LiveTask>) {
    let (id, snapshot) = (task.header.id, agent.get_snapshot());
    let mut visited: Vec<Arc<dyn TrackedWorkspace>> = Vec::new();
    for pool in snapshot.pools() {
        let provider = pool.backend.workspace_provider();
        let abandoned =
            provider.and_then(|it| it.find_abandoned_workspace(pool.get_instance_owner(&task.header), id));
        let Some(workspace) = abandoned.filter(|it| !visited.iter().any(|other| Arc::ptr_eq(other, it)))
        else {
            continue;
        };
        let diff = async {
            prepare_workspace(agent, task, &*workspace).await?;
            workspace.collect_diff(id, pool.info().max_output_bytes).await
        };
        // An error is already reported in the task's `patch.omitted` artifact.
        append_patch_artifact(agent, task, diff.await).ok();
        visited.push(workspace);
    }
}

pub(crate) fn append_patch_artifact(
    agent: &AgentContext,
    task: &Arc<LiveTask>,
    diff: Result<WorkspaceDiff, TurnError>,
) -> Result<(), TurnError> {
    let append = |name: &str, part: Part| {
        task.update_output(|data| data.append_artifact(&agent.secrets, false, name.into(), vec![part], true));
    };
    let WorkspaceDiff { patch, omission, on_stored } = diff.inspect_err(|error| {
        let details = error.details.as_ref().map(|details| details.as_str());
        tracing::error!(task = %task.header.id, details, "cannot create the task's patch");
        append(PATCH_OMISSION_ARTIFACT, Part::text(&*error.message));
    })?;
    patch.into_iter().for_each(|patch| append(PATCH_ARTIFACT, patch));
    omission.into_iter().for_each(|omission| append(PATCH_OMISSION_ARTIFACT, Part::text(omission)));
    let task = task.clone();
    // `on_stored` does file I/O, which the task's response need not wait for.
    agent.tracker.spawn(async move {
        if task
            .wait_until(|data| (data.log.is_stored() || data.is_abandoned()).then(|| data.log.is_stored()))
            .await
        {
            spawn_blocking(on_stored).await.ok();
        }
    });
    Ok(())
}
