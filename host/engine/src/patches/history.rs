//! Reads a conversation's patches from the store, with bounded work and memory.
//!
//! Patches are ordered by when they were made. That is not the order of the task ids, because later tasks
//! of a conversation can run while an earlier task is paused.

use a2a_host_domain::workspace::patch::{Patch, PatchHistory};
use a2a_host_domain::workspace::{PATCH_ARTIFACT, PATCH_OMISSION_ARTIFACT};
use a2a_host_domain::{Event, Part, Status, TaskId, Timestamp};
use a2a_host_store::{StoreError, TaskQuery, TaskStore};

use crate::task::{LiveTask, get_last_update};

/// How many task ids are listed at once. Their logs are loaded one at a time.
const PAGE_SIZE: usize = 8;
const MAX_TASKS: usize = 1000;
const MAX_PATCH_BYTES: usize = 256 << 20;

/// Which part of a conversation's history to read.
#[derive(Clone, Copy)]
pub(crate) enum HistoryRange {
    /// The patches of the task, of older tasks, and of newer tasks that ran before its last patch.
    ThroughTask,
    /// Every patch, back to and including those of `oldest_task`.
    Latest { oldest_task: Option<TaskId> },
}

/// The part of a `patch` or `patch.omitted` artifact.
struct PatchEntry {
    created_at: Timestamp,
    is_omission: bool,
    part: Part,
}

impl PatchEntry {
    fn is_cumulative(&self) -> bool {
        !self.is_omission && Patch::from_part(&self.part).is_some_and(|patch| patch.metadata.cumulative)
    }
}

pub(crate) async fn load_patch_history(
    store: &dyn TaskStore,
    task: &LiveTask,
    range: HistoryRange,
) -> Result<PatchHistory, StoreError> {
    let header = &task.header;
    let own_entries = list_entries(task.lock().log.events());
    let (cutoff, oldest_task) = match range {
        HistoryRange::ThroughTask => (own_entries.last().map(|entry| entry.created_at), None),
        HistoryRange::Latest { oldest_task } => (Some(Timestamp(i64::MAX)), oldest_task),
    };
    let mut query = TaskQuery {
        agent: header.agent.clone(),
        caller: Some(header.caller.clone()),
        context_id: Some(header.context_id.clone()),
        limit: PAGE_SIZE,
        omits_history: true,
        ..TaskQuery::default()
    };
    let (mut entries, mut task_count, mut patch_bytes, mut truncation) = (Vec::new(), 0, 0, None);
    'pages: loop {
        let page = store.list(query.clone()).await?;
        let loaded = page.tasks.iter().map(|stored| (stored.header.id, get_last_update(&stored.events)));
        let deferred = page.deferred.iter().map(|&((updated_at, id), _)| (id, updated_at));
        for (id, updated_at) in loaded.chain(deferred).collect::<Vec<_>>() {
            if task_count == MAX_TASKS || patch_bytes > MAX_PATCH_BYTES {
                truncation = (!entries.iter().any(PatchEntry::is_cumulative)).then(|| {
                    format!("Only the patches of this conversation's latest {task_count} tasks were read.")
                });
                break 'pages;
            }
            task_count += 1;
            if (id < header.id || id > header.id && Some(updated_at) < cutoff)
                && let Some(stored) = store.load(id).await?
            {
                let task_entries = list_entries(&stored.events);
                let patches = task_entries.iter().filter(|entry| !entry.is_omission);
                patch_bytes += patches.map(|entry| entry.part.size()).sum::<usize>();
                entries.extend(task_entries.into_iter().rev());
            }
            if Some(id) == oldest_task {
                break 'pages;
            }
        }
        let Some(cursor) = page.next else { break };
        query.before = Some(cursor);
    }
    entries.reverse();
    entries.extend(own_entries);
    Ok(PatchHistory { truncation, ..build_history(entries) })
}

fn build_history(mut entries: Vec<PatchEntry>) -> PatchHistory {
    entries.sort_by_key(|entry| entry.created_at);
    let mut history = PatchHistory::default();
    for entry in entries {
        if entry.is_cumulative() {
            history.omissions.clear();
        }
        if entry.is_omission { &mut history.omissions } else { &mut history.patches }.push(entry.part);
    }
    history
}

fn get_status(event: &Event) -> Option<&Status> {
    event.as_status().map(|change| &change.status)
}

/// An artifact has no timestamp. A patch is made when its turn ends, so it is dated by the pause that it
/// follows, or else by the next status.
fn list_entries(events: &[Event]) -> Vec<PatchEntry> {
    let entries = events.iter().enumerate().filter_map(|(index, event)| {
        let Event::Artifact(chunk) = event else { return None };
        let is_omission = chunk.artifact.name == PATCH_OMISSION_ARTIFACT;
        if !is_omission && chunk.artifact.name != PATCH_ARTIFACT {
            return None;
        }
        let pause = events[..index].iter().rev().find_map(get_status).filter(|it| it.state.is_paused());
        let status = pause.or_else(|| events[index..].iter().find_map(get_status));
        let created_at = status.map_or(Timestamp(i64::MAX), |status| status.time);
        Some(PatchEntry { created_at, is_omission, part: chunk.artifact.parts.first()?.clone() })
    });
    entries.collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use a2a_host_domain::TaskState::{self, Completed, InputRequired, Working};
    use a2a_host_domain::{Artifact, ArtifactChunk, StatusChange};

    use super::*;

    fn create_status(state: TaskState, millis: i64) -> Event {
        let mut change = StatusChange::new(state);
        change.status.time = Timestamp(millis);
        change.into()
    }

    fn create_patch(text: &str) -> Event {
        let artifact =
            Artifact { name: PATCH_ARTIFACT.into(), parts: vec![Part::text(text)], ..Artifact::default() };
        Event::Artifact(Arc::new(ArtifactChunk { artifact, append: false, last: true }))
    }

    #[test]
    fn patch_made_during_a_pause_is_ordered_between_those_of_the_paused_task() {
        let paused_task = [
            create_status(InputRequired, 1),
            create_patch("before the pause"),
            create_status(Working, 3),
            create_patch("after the pause"),
            create_status(Completed, 5),
        ];
        let newer_task =
            [create_status(Working, 2), create_patch("during the pause"), create_status(Completed, 4)];
        let mut entries = list_entries(&newer_task);
        entries.extend(list_entries(&paused_task));
        let history = build_history(entries);
        assert_eq!(
            Vec::from_iter(history.patches.iter().filter_map(Part::as_text)),
            ["before the pause", "during the pause", "after the pause"]
        );
    }
}
