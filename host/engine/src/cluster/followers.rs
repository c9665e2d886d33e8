//! Follows a task that any replica may be running, by polling the store. All readers on this replica share one
//! follower of each task.

use std::sync::Arc;

use a2a_host_domain::{Error, TaskId};
use a2a_host_store::TaskStore;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::POLL_INTERVAL;
use crate::error::report_store_error;
use crate::task::LiveTask;

pub(super) struct FollowerTable {
    store: Arc<dyn TaskStore>,
    stopped: CancellationToken,
    followers: Mutex<HashMap<TaskId, Arc<TaskFollower>>>,
}

struct TaskFollower {
    task: Arc<LiveTask>,
    update_notify: Notify,
}

impl FollowerTable {
    pub fn new(store: Arc<dyn TaskStore>, stopped: CancellationToken) -> Self {
        Self { store, stopped, followers: Mutex::default() }
    }

    pub fn notify_updated(&self, id: TaskId) {
        if let Some(follower) = self.followers.lock().get(&id) {
            follower.update_notify.notify_one();
        }
    }

    /// Takes a copy that was just loaded from the store, and returns a copy that receives further events.
    pub fn follow_task(self: &Arc<Self>, loaded: Arc<LiveTask>) -> Arc<LiveTask> {
        if loaded.lock().log.has_visibly_ended() {
            return loaded;
        }
        let mut followers = self.followers.lock();
        if let Some(follower) = followers.get(&loaded.header.id) {
            // The reader may already have received, from another replica, events that the follower lacks.
            follower.task.update(|data| data.log.append_stored(0, loaded.lock().log.events()));
            return follower.task.clone();
        }
        loaded.lock().set_abandoned(false);
        let follower = Arc::new(TaskFollower { task: loaded.clone(), update_notify: Notify::new() });
        followers.insert(loaded.header.id, follower.clone());
        tokio::spawn(self.clone().run_poll_loop(follower));
        loaded
    }

    async fn run_poll_loop(self: Arc<Self>, follower: Arc<TaskFollower>) {
        let TaskFollower { task, update_notify } = &*follower;
        loop {
            let is_last_poll = self.stopped.is_cancelled();
            let has_failed = self.load_new_events(task).await.is_err();
            task.update(|data| {
                data.set_store_unavailable(has_failed);
                data.set_abandoned(is_last_poll);
            });
            {
                let mut followers = self.followers.lock();
                let has_readers = Arc::strong_count(task) > 1;
                if is_last_poll || !has_readers || task.lock().log.has_visibly_ended() {
                    followers.remove(&task.header.id);
                    return;
                }
            }
            tokio::select! {
                () = update_notify.notified() => {}
                () = sleep(POLL_INTERVAL) => {}
                () = self.stopped.cancelled() => {}
            }
        }
    }

    async fn load_new_events(&self, task: &LiveTask) -> Result<(), Error> {
        let store = self.store.cluster_store().ok_or(Error::TaskNotFound)?;
        let event_count = task.lock().log.len();
        let events =
            store.load_events_after(task.header.id, event_count).await.map_err(report_store_error)?;
        let events = events.ok_or(Error::TaskNotFound)?;
        task.update(|data| data.log.append_stored(event_count, &events));
        Ok(())
    }
}
