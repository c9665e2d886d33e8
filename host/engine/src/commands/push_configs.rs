//! Creates and deletes a task's push configurations.

use std::sync::Arc;

use a2a_host_domain::{Caller, Error, PushConfig, TaskId, Text, new_id};
use a2a_host_store::Webhook;

use super::CommandExecutor;
use crate::error::{create_shutdown_error, report_store_error};
use crate::task::LiveTask;

const MAX_WEBHOOKS: usize = 16;
const DEFAULT_CONFIG_ID: &str = "default";

impl CommandExecutor {
    pub(super) async fn create_push_config(
        self: &Arc<Self>,
        caller: &Caller,
        task_id: TaskId,
        config: PushConfig,
    ) -> Result<PushConfig, Error> {
        let task = self.tasks.find_owned(caller, task_id).await?;
        if task.lock().is_abandoned() {
            return Err(create_shutdown_error());
        }
        let this = self.clone();
        self.change_webhooks(task_id, async move {
            let config = this.admit_push_config(&task, config).await?;
            let next_event = this.webhooks.get_cursor(task_id, &config.id).or_else(|| {
                let log = &task.lock().log;
                (!log.has_visibly_ended()).then_some(log.visible_count() as u64 + 1)
            });
            let webhook = Webhook { config: config.clone(), next_event };
            this.agent.store.put_webhook(task_id, webhook.clone()).await.map_err(report_store_error)?;
            this.webhooks.schedule_webhook(&task, webhook);
            Ok(config)
        })
        .await
    }

    pub(super) async fn delete_push_config(
        self: &Arc<Self>,
        task_id: TaskId,
        config_id: Text,
    ) -> Result<(), Error> {
        let this = self.clone();
        self.change_webhooks(task_id, async move {
            this.agent.store.delete_webhook(task_id, config_id.clone()).await.map_err(report_store_error)?;
            this.webhooks.remove_webhook(task_id, config_id);
            Ok(())
        })
        .await
    }

    /// Runs `change` under the task's webhook lock. It is spawned, so that a client that disconnects cannot leave
    /// a webhook stored but not scheduled, or deleted but still scheduled.
    async fn change_webhooks<T: Send + 'static>(
        &self,
        task_id: TaskId,
        change: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let webhooks = self.webhooks.clone();
        let handle = self.agent.tracker.spawn(async move {
            let _guard = webhooks.lock_webhooks(task_id).await?;
            change.await
        });
        handle.await.map_err(|error| Error::Internal(error.to_string()))?
    }

    /// Assigns an id to `config`, and checks the limits on webhooks. Call it under the task's webhook lock.
    pub(super) async fn admit_push_config(
        &self,
        task: &LiveTask,
        config: PushConfig,
    ) -> Result<PushConfig, Error> {
        let existing = self.agent.store.list_webhooks(task.header.id).await.map_err(report_store_error)?;
        let config = assign_config_id(config, &existing);
        if existing.iter().filter(|other| other.config.id != config.id).count() >= MAX_WEBHOOKS {
            return Err(Error::InvalidParams(format!(
                "A task can have at most {MAX_WEBHOOKS} push configurations"
            )));
        }
        if self.webhooks.get_cursor(task.header.id, &config.id).is_none() {
            let max_pending = self.agent.borrow_snapshot().settings.push.max_pending;
            self.webhooks.check_capacity(&task.header.caller, max_pending)?;
        }
        Ok(config)
    }
}

/// A configuration without an id replaces an existing one with the same URL, because clients resend their
/// configuration with each response to a pause.
pub(super) fn assign_config_id(mut config: PushConfig, existing: &[Webhook]) -> PushConfig {
    if config.id.is_empty() {
        config.id = match existing.iter().find(|other| other.config.url == config.url) {
            Some(same_url) => same_url.config.id.clone(),
            None if existing.iter().any(|other| other.config.id == DEFAULT_CONFIG_ID) => new_id(),
            None => Text::new_static(DEFAULT_CONFIG_ID),
        };
    }
    config
}
