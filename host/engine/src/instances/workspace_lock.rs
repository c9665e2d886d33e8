//! Locks on the workspace directories that conversations share. They apply across all agents of this process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use a2a_host_domain::{TaskHeader, TaskId};
use parking_lot::Mutex;

use crate::sync::{FairPermit, FairSemaphore};

/// Only configured directories get a lock, so the locks are never freed.
static LOCKS: Mutex<BTreeMap<PathBuf, &'static WorkspaceLock>> = Mutex::new(BTreeMap::new());

pub(super) struct WorkspaceLock {
    semaphore: FairSemaphore,
    holder: Mutex<Option<TaskId>>,
}

pub(super) struct WorkspaceGuard {
    pub lock: &'static WorkspaceLock,
    _permit: FairPermit,
}

impl WorkspaceLock {
    /// The locks of `directory`, its ancestors and its descendants, in the order in which every task acquires them.
    pub fn list_overlapping(directory: &Path) -> Vec<&'static Self> {
        let mut locks = LOCKS.lock();
        let create =
            || &*Box::leak(Box::new(Self { semaphore: FairSemaphore::new(1), holder: Mutex::default() }));
        locks.entry(directory.into()).or_insert_with(create);
        let overlaps = |path: &Path| path.starts_with(directory) || directory.starts_with(path);
        locks.iter().filter(|(path, _)| overlaps(path)).map(|(_, lock)| *lock).collect()
    }

    pub fn is_held_by(&self, task_id: TaskId) -> bool {
        *self.holder.lock() == Some(task_id)
    }

    pub async fn acquire(&'static self, task: &TaskHeader) -> WorkspaceGuard {
        let _permit = self.semaphore.acquire(&task.caller).await;
        *self.holder.lock() = Some(task.id);
        WorkspaceGuard { lock: self, _permit }
    }

    pub async fn wait_for_contention(&self) {
        self.semaphore.wait_for_contention().await;
    }
}

impl Drop for WorkspaceGuard {
    fn drop(&mut self) {
        *self.lock.holder.lock() = None;
    }
}
