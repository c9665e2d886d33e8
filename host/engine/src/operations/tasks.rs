//! Operations on existing tasks: get, list, cancel and subscribe.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::{
    Caller, Error, ListRequest, Task, TaskId, TaskPage, TaskProjection, TaskState, Timestamp,
};
use a2a_host_store::{ListCursor, StoredTask, TaskQuery};
use tokio::time::timeout;

use super::page::{load_page, strip_header};
use super::{Engine, read_task};
use crate::commands::Command;
use crate::subscription::Subscription;
use crate::task::{LimitedResource, LiveTask};
use crate::validate;

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 100;

/// A cancel is lost if its replica crashes before storing it.
const CANCEL_RETRY_INTERVAL: Duration = Duration::from_secs(1);

impl Engine {
    pub async fn get_task(
        &self,
        caller: &Caller,
        task_id: &str,
        history_length: Option<usize>,
    ) -> Result<Task, Error> {
        let projection = TaskProjection::with_history(history_length);
        let task = self.coordinator.find_projection(caller, task_id, projection).await?;
        Ok(read_task(caller, &task, |task| task.to_task(projection)).await)
    }

    pub async fn list_tasks(&self, caller: &Caller, request: ListRequest) -> Result<TaskPage, Error> {
        let page_size = request.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&page_size) {
            return Err(Error::InvalidParams(format!("pageSize must be from 1 to {MAX_PAGE_SIZE}")));
        }
        validate::check_id("contextId", request.context_id.as_deref().unwrap_or_default())?;
        let create_error = || Error::InvalidParams("pageToken is not one that this agent gave".into());
        let (history_length, include_artifacts) = (request.history_length, request.include_artifacts);
        let query = TaskQuery {
            agent: self.agent.id.clone(),
            caller: Some(caller.name.clone()),
            context_id: request.context_id,
            state: request.state,
            changed_since: request.changed_since,
            before: request
                .page_token
                .map(|token| parse_page_token(&token).ok_or_else(create_error))
                .transpose()?,
            limit: page_size,
            include_artifacts,
            omits_history: history_length == Some(0),
            ..TaskQuery::default()
        };
        let create_item = |stored: &StoredTask| {
            let mut task = stored.to_task(TaskProjection { history_length, include_artifacts });
            strip_header(&mut task);
            let size = task.size();
            (task, size)
        };
        let page = load_page(&*self.agent.store, &self.tasks, caller, query, create_item).await?;
        Ok(TaskPage {
            tasks: page.items,
            next_page_token: page.next.map(|(time, id)| format!("{}_{}", time.0, id.simple()).into()),
            page_size,
            total: page.total,
        })
    }

    /// Returns once the task has stopped and its child processes have exited.
    pub async fn cancel_task(&self, caller: &Caller, task_id: &str) -> Result<Task, Error> {
        let task = self.coordinator.find_task(caller, task_id).await?;
        if task.lock().log.has_visibly_ended() {
            return Err(Error::TaskNotCancelable);
        }
        let task = self.coordinator.follow_task(task);
        loop {
            self.coordinator
                .execute_command(caller, &task.header.context_id, Command::Cancel(task.header.id))
                .await?;
            if let Ok(ended) =
                timeout(CANCEL_RETRY_INTERVAL, task.wait_for_log(|log| log.has_visibly_ended())).await
            {
                break ended?;
            }
        }
        Some(read_task(caller, &task, |task| task.to_task(TaskProjection::FULL)).await)
            .filter(|task| task.status.state == TaskState::Canceled)
            .ok_or(Error::TaskNotCancelable)
    }

    /// With `last_event`, the stream resumes after that event, even if the task has since ended.
    pub async fn subscribe_to_task(
        &self,
        caller: &Caller,
        task_id: &str,
        last_event: Option<u64>,
    ) -> Result<Subscription, Error> {
        validate::check_streaming_enabled(&self.agent.borrow_snapshot().settings)?;
        let task = self.coordinator.follow_task(self.coordinator.find_task(caller, task_id).await?);
        let (event_count, has_ended) = {
            let data = task.lock();
            (data.log.visible_count(), data.log.has_visibly_ended())
        };
        if has_ended && last_event.is_none() {
            return Err(Error::UnsupportedOperation(
                "The task has ended, so there is nothing to subscribe to".into(),
            ));
        }
        self.open_stream(caller, task, event_count, last_event).await
    }

    /// The stream counts against `reader`'s limit, whoever owns the task.
    pub(super) async fn open_stream(
        &self,
        reader: &Caller,
        task: Arc<LiveTask>,
        initial_event: usize,
        last_event: Option<u64>,
    ) -> Result<Subscription, Error> {
        let permit = self.caller_limiter.try_acquire(
            &reader.name,
            LimitedResource::Stream,
            &self.get_snapshot().settings.limits,
        )?;
        Ok(Subscription::open(&reader.name, task, initial_event, last_event, TaskProjection::FULL, permit)
            .await)
    }
}

fn parse_page_token(token: &str) -> Option<ListCursor> {
    let (time, id) = token.split_once('_')?;
    Some((Timestamp(time.parse().ok()?), TaskId::try_parse(id).ok()?))
}
