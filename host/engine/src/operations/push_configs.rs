//! The four operations on a task's push configurations.

use std::sync::Arc;

use a2a_host_domain::{Caller, Error, PushConfig};

use super::Engine;
use crate::commands::{Command, CommandResult};
use crate::error::report_store_error;
use crate::task::LiveTask;
use crate::validate;

impl Engine {
    /// `config` replaces an existing configuration with the same id.
    pub async fn create_push_config(
        &self,
        caller: &Caller,
        task_id: &str,
        config: PushConfig,
    ) -> Result<PushConfig, Error> {
        let task = self.find_task_for_push(caller, task_id).await?;
        validate::check_push_config(&self.get_snapshot(), &config).await?;
        let command = Command::CreatePush(task.header.id, config);
        match self.coordinator.execute_command(caller, &task.header.context_id, command).await? {
            CommandResult::Push(config) => Ok(config),
            _ => Err(CommandResult::create_mismatch_error()),
        }
    }

    pub async fn get_push_config(
        &self,
        caller: &Caller,
        task_id: &str,
        config_id: &str,
    ) -> Result<PushConfig, Error> {
        let configs = self.list_push_configs(caller, task_id).await?;
        configs.into_iter().find(|config| config.id == config_id).ok_or(Error::TaskNotFound)
    }

    pub async fn list_push_configs(&self, caller: &Caller, task_id: &str) -> Result<Vec<PushConfig>, Error> {
        let task = self.find_task_for_push(caller, task_id).await?;
        let webhooks = self.agent.store.list_webhooks(task.header.id).await.map_err(report_store_error)?;
        Ok(webhooks.into_iter().map(|webhook| webhook.config).collect())
    }

    pub async fn delete_push_config(
        &self,
        caller: &Caller,
        task_id: &str,
        config_id: &str,
    ) -> Result<(), Error> {
        let task = self.find_task_for_push(caller, task_id).await?;
        let command = Command::DeletePush(task.header.id, config_id.into());
        self.coordinator.execute_command(caller, &task.header.context_id, command).await.map(drop)
    }

    async fn find_task_for_push(&self, caller: &Caller, task_id: &str) -> Result<Arc<LiveTask>, Error> {
        validate::check_push_enabled(&self.agent.borrow_snapshot().settings)?;
        self.coordinator.find_task(caller, task_id).await
    }
}
