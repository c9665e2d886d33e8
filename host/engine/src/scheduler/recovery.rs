//! Recovers the tasks and webhooks that a previous host, or another replica, left unfinished in the store.

use std::sync::Arc;

use a2a_host_domain::TaskState;
use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_store::{RecoveryWork, StoreError};

use super::Scheduler;
use crate::patches::recover_patch;
use crate::task::{Lease, LiveTask, StopReason};
use crate::webhooks::WebhookDispatcher;

pub(crate) struct Recovery {
    scheduler: Arc<Scheduler>,
    webhooks: Arc<WebhookDispatcher>,
}

impl Recovery {
    pub fn new(scheduler: Arc<Scheduler>, webhooks: Arc<WebhookDispatcher>) -> Self {
        Self { scheduler, webhooks }
    }

    /// For a store that only this host uses.
    pub async fn recover_agent(&self) -> Result<(), StoreError> {
        let agent = &self.scheduler.agent;
        let unfinished_tasks = agent.store.list_unfinished(agent.id.clone()).await?;
        let pending_webhooks = agent.store.list_pending_webhooks(agent.id.clone()).await?;
        self.recover_tasks(RecoveryWork { unfinished_tasks, pending_webhooks }, None).await
    }

    /// Queued tasks run, and paused tasks wait again. A task that was working fails and retains its output,
    /// because running it again could repeat its side effects.
    pub async fn recover_tasks(
        &self,
        work: RecoveryWork,
        lease: Option<&Arc<Lease>>,
    ) -> Result<(), StoreError> {
        let (scheduler, agent) = (&self.scheduler, &self.scheduler.agent);
        let mut tasks = Vec::new();
        // Patches are recovered before any task runs and changes a workspace again.
        for id in work.unfinished_tasks {
            let Some(task) = agent.store.load(id).await?.map(LiveTask::from_stored) else { continue };
            task.lock().set_lease(lease.cloned());
            scheduler.observer.resume_spans(&agent.borrow_snapshot().settings, &task);
            recover_patch(agent, &task).await;
            // A paused task is suspended at once, so that only one paused task's log is in memory at a time.
            let is_paused = task.lock().log.state().is_paused();
            if is_paused { scheduler.start_task(task, None) } else { tasks.push(task) }
        }
        let (interrupted, queued): (Vec<_>, Vec<_>) =
            tasks.into_iter().partition(|task| task.lock().log.state() == TaskState::Working);
        for task in &interrupted {
            let reason = "The host stopped while this task was running.";
            task.request_stop(StopReason::Fail(TurnError::new(TurnErrorKind::Unavailable, reason)));
            scheduler.start_task(task.clone(), None);
        }
        for task in interrupted {
            // If the store fails, the runner logs the error and retries.
            let _ = task.wait_for_log(|log| log.has_visibly_ended()).await;
        }
        // Only now does the history of the queued tasks include the interrupted turns.
        queued.into_iter().for_each(|task| scheduler.start_task(task, None));
        for (id, webhook) in work.pending_webhooks {
            if let Some(task) = scheduler.tasks.load(id).await? {
                task.lock().set_lease(lease.cloned());
                self.webhooks.schedule_webhook(&task, webhook);
            }
        }
        Ok(())
    }
}
