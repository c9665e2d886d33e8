//! Tracks the tasks that an instance has started at its peers, so that they can be canceled with their parent.

use std::collections::VecDeque;
use std::sync::Weak;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use a2a_host_domain::{Caller, Error, TaskHeader, TaskId, TaskState, Text};
use a2a_host_engine::Engine;
use a2a_host_protocol::client::TaskReport;
use futures::StreamExt;
use parking_lot::Mutex;

use super::peer::{Peer, PeerRequest};

/// For one parent task. The table retains the same number again for earlier parents.
const MAX_OPEN_TASKS: usize = 256;
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct RemoteTask {
    peer: Peer,
    task_id: Text,
    context_id: Option<Text>,
    /// The local task that last sent this task a message.
    parent: TaskId,
}

impl RemoteTask {
    pub fn cancel_in_background(&self) {
        let Self { peer, task_id, .. } = self.clone();
        tokio::spawn(async move {
            if let Err(error) = peer.send_request(PeerRequest::CancelTask(&task_id)).await {
                tracing::debug!(peer = peer.name(), %error, "a sub-agent's task was not canceled");
            }
        });
    }
}

#[derive(Default)]
pub struct RemoteTaskTable {
    /// The tasks that had not finished at their last report, oldest first.
    open: Mutex<VecDeque<RemoteTask>>,
    /// Sends whose tasks are not in `open` yet.
    reserved_count: AtomicUsize,
}

/// Capacity for one new task, released on drop.
pub struct Reservation<'a>(&'a AtomicUsize);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl RemoteTaskTable {
    /// Fails if `parent` already has [`MAX_OPEN_TASKS`] open tasks.
    pub async fn reserve(&self, parent: TaskId) -> Result<Reservation<'_>, String> {
        if let Some(reservation) = self.try_reserve(parent) {
            return Ok(reservation);
        }
        // Some tasks may have finished since their last report.
        let refresh = |task: RemoteTask| async move {
            if let Ok(report) = task.peer.send_request(PeerRequest::GetTask(&task.task_id)).await {
                self.remove_if_finished(&task.peer, &report);
            }
        };
        futures::stream::iter(self.list_children(parent)).for_each_concurrent(16, refresh).await;
        self.try_reserve(parent).ok_or_else(|| {
            format!("This task already has {MAX_OPEN_TASKS} open tasks at other agents. Wait for one, or cancel one.")
        })
    }

    fn try_reserve(&self, parent: TaskId) -> Option<Reservation<'_>> {
        let open = self.open.lock();
        let open_count = open.iter().filter(|task| task.parent == parent).count();
        let reserved_count = self.reserved_count.fetch_add(1, SeqCst);
        // Dropping the reservation undoes the increment.
        let reservation = Reservation(&self.reserved_count);
        (open_count + reserved_count < MAX_OPEN_TASKS).then_some(reservation)
    }

    fn list_children(&self, parent: TaskId) -> Vec<RemoteTask> {
        self.open.lock().iter().filter(|task| task.parent == parent).cloned().collect()
    }

    pub fn cancel_children(&self, parent: TaskId) {
        self.list_children(parent).iter().for_each(RemoteTask::cancel_in_background);
    }

    /// For a paused `parent` that releases its instance: polls it, and cancels its children if it is canceled or fails.
    pub fn cancel_with_parent(&self, engine: Weak<Engine>, parent: &TaskHeader) {
        let (children, parent_id) = (self.list_children(parent.id), parent.id.to_string());
        if children.is_empty() {
            return;
        }
        let caller = Caller { name: parent.caller.clone(), operator: false };
        tokio::spawn(async move {
            let mut interval = Duration::from_millis(50);
            while let Some(engine) = engine.upgrade() {
                match engine.get_task(&caller, &parent_id, Some(0)).await.map(|task| task.status.state) {
                    Ok(TaskState::Canceled | TaskState::Failed) => {
                        return children.iter().for_each(RemoteTask::cancel_in_background);
                    }
                    Ok(TaskState::Completed | TaskState::Rejected) | Err(Error::TaskNotFound) => return,
                    _ => drop(engine),
                }
                tokio::time::sleep(interval).await;
                interval = (interval * 2).min(MAX_POLL_INTERVAL);
            }
        });
    }

    /// Returns None if the task has already finished.
    pub fn insert(&self, peer: &Peer, report: &TaskReport, parent: TaskId) -> Option<RemoteTask> {
        let task = RemoteTask {
            peer: peer.clone(),
            task_id: report.task_id.clone().filter(|_| !report.state.is_terminal())?,
            context_id: report.context_id.clone(),
            parent,
        };
        self.remove(peer, report);
        let mut open = self.open.lock();
        // Eviction is safe: an earlier parent has ended, or `cancel_with_parent` has a copy of its tasks.
        if open.len() >= 2 * MAX_OPEN_TASKS
            && let Some(index) = open.iter().position(|other| other.parent != parent)
        {
            open.remove(index);
        }
        open.push_back(task.clone());
        Some(task)
    }

    pub fn remove_if_finished(&self, peer: &Peer, report: &TaskReport) {
        if report.state.is_terminal() {
            self.remove(peer, report);
        }
    }

    fn remove(&self, peer: &Peer, report: &TaskReport) {
        self.open
            .lock()
            .retain(|task| Some(&task.task_id) != report.task_id.as_ref() || task.peer.name() != peer.name());
    }

    /// Returns the id of the latest open task in one of the peer's conversations.
    pub fn find_latest_task(&self, peer: &Peer, context_id: &Text) -> Option<Text> {
        let is_in_context = |task: &&RemoteTask| {
            task.context_id.as_ref() == Some(context_id) && task.peer.name() == peer.name()
        };
        self.open.lock().iter().rfind(is_in_context).map(|task| task.task_id.clone())
    }
}
