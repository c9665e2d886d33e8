//! The result of each operation in each dialect.

use a2a_host_domain::PushConfig;

use super::Writer;
use crate::names::Dialect::{Current, LegacyRest, LegacyRpc};
use crate::operation::OperationResult;

impl Writer {
    pub fn write_result(&mut self, result: &OperationResult) {
        let dialect = self.dialect;
        match result {
            OperationResult::Send(result) => self.write_send_result(result),
            OperationResult::Task(task) => self.write_task(task),
            OperationResult::Record(record) => self.write_task(&record.task),
            OperationResult::Page(page) if dialect == LegacyRest => {
                _ = self.list(&page.tasks, Self::write_task)
            }
            OperationResult::Page(page) => {
                self.raw(r#"{"tasks":"#).list(&page.tasks, Self::write_task);
                self.raw(r#","nextPageToken":"#).string(page.next_page_token.as_deref().unwrap_or_default());
                self.raw(r#","pageSize":"#).display(page.page_size);
                self.raw(r#","totalSize":"#).display(page.total).raw("}");
            }
            OperationResult::PushConfig { task_id, config } => self.write_push_config(task_id, config),
            OperationResult::PushConfigPage { task_id, configs, .. } if dialect == LegacyRpc => {
                self.list(configs, |writer, config| writer.write_push_config(task_id, config));
            }
            OperationResult::PushConfigPage { task_id, configs, next_page_token } => {
                self.raw(r#"{"configs":"#)
                    .list(configs, |writer, config| writer.write_push_config(task_id, config));
                self.raw(r#","nextPageToken":"#).string(next_page_token).raw("}");
            }
            OperationResult::Deleted => _ = self.raw(if dialect == LegacyRpc { "null" } else { "{}" }),
            OperationResult::Card(card) => _ = self.display(card),
        }
    }

    fn write_push_config(&mut self, task_id: &str, config: &PushConfig) {
        let is_legacy = self.dialect != Current;
        if self.dialect == LegacyRest {
            self.raw(r#"{"name":"#).string(&format!("tasks/{task_id}/pushNotificationConfigs/{}", config.id));
        } else {
            self.raw(r#"{"taskId":"#).string(task_id);
        }
        self.raw(if is_legacy { r#","pushNotificationConfig":{"id":"# } else { r#","id":"# })
            .string(&config.id);
        self.raw(r#","url":"#).string(&config.url).write_optional_string(r#","token":"#, &config.token);
        if let Some(auth) = &config.auth {
            if is_legacy {
                self.raw(r#","authentication":{"schemes":["#).string(&auth.scheme).raw("]");
            } else {
                self.raw(r#","authentication":{"scheme":"#).string(&auth.scheme);
            }
            self.write_optional_string(r#","credentials":"#, &auth.credentials).raw("}");
        }
        self.raw(if is_legacy { "}}" } else { "}" });
    }
}
