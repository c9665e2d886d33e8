//! The administrative operations. An operator can access every caller's tasks, and other callers only their own.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::contract::Range;
use a2a_host_domain::workspace::patch::PatchHistory;
use a2a_host_domain::{
    Caller, Error, Event, Message, Part, Status, Task, TaskHeader, TaskId, TaskProjection, TaskState, Text,
    Timestamp,
};
use a2a_host_store::{StoredPage, StoredTask, TaskQuery};
use a2a_host_usage::BackendsOverview;
use tokio::time::timeout;

use super::page::{get_list_cursor, load_page, strip_header};
use super::{Engine, read_task};
use crate::error::report_store_error;
use crate::observability::MetricsSnapshot;
use crate::patches::{HistoryRange, load_patch_history};
use crate::subscription::Subscription;
use crate::task::LiveTask;
use crate::task_table::parse_task_id;
use crate::validate;

const PREVIEW_BYTES: usize = 200;

/// Metrics are needed most when the store hangs, so a scrape must not hang with it.
const METRICS_STORE_TIMEOUT: Duration = Duration::from_secs(2);

/// A task with its status history.
pub struct TaskDetails {
    pub task: Task,
    /// Oldest first.
    pub statuses: Vec<Status>,
    /// The backend's limit on working time.
    pub timeout: Option<Duration>,
}

impl TaskDetails {
    fn size(&self) -> usize {
        let messages = self.statuses.iter().flat_map(|status| &status.message).map(|message| message.size());
        self.task.size() + self.statuses.len() * size_of::<Status>() + messages.sum::<usize>()
    }

    fn reduce_to_summary(&mut self) {
        let task = &mut self.task;
        let mut parts = task.history.iter().take(1).flat_map(|message| &message.parts);
        let text = parts.find_map(Part::as_text).unwrap_or_default();
        let preview = Part::text(&text[..text.floor_char_boundary(PREVIEW_BYTES)]);
        task.history = vec![Arc::new(Message { parts: vec![preview], ..Message::default() })];
        task.status.message = None;
        strip_header(task);
        self.statuses = Vec::from_iter(self.statuses.first().map(|first| Status { message: None, ..*first }));
    }
}

#[derive(Default)]
pub struct TaskFilter {
    pub state: Option<TaskState>,
    pub skill: Option<Text>,
    /// Bounds on the time of the last change, both inclusive.
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub offset: usize,
    pub limit: usize,
    /// If false, each result is a summary, whose only content is the start of its first message.
    pub include_artifacts: bool,
}

pub struct TaskCounts {
    /// In the order of [`TaskState::ALL`].
    pub by_state: [u64; TaskState::ALL.len()],
    pub last_change: Option<Timestamp>,
    /// On this replica only.
    pub open_stream_count: usize,
}

impl Engine {
    /// The caller as whom to read or cancel a task: its owner if `caller` is an operator, and else `caller`.
    pub async fn resolve_effective_caller(&self, caller: &Caller, task_id: &str) -> Result<Caller, Error> {
        if !caller.operator {
            return Ok(caller.clone());
        }
        let id = parse_task_id(task_id)?;
        let header = match self.tasks.get_in_memory(id) {
            Some(task) => task.header.clone(),
            None => {
                let stored = self.tasks.load_stored(&caller.name, id, TaskProjection::STATUS_ONLY).await;
                stored.map_err(report_store_error)?.ok_or(Error::TaskNotFound)?.header
            }
        };
        Ok(Caller { name: header.caller.clone(), operator: false })
    }

    async fn find_accessible_task(&self, caller: &Caller, task_id: &str) -> Result<Arc<LiveTask>, Error> {
        self.coordinator.find_task(&self.resolve_effective_caller(caller, task_id).await?, task_id).await
    }

    pub async fn get_task_details(&self, caller: &Caller, task_id: &str) -> Result<TaskDetails, Error> {
        let task = self.coordinator.find_task(caller, task_id).await?;
        let copy = |task: &LiveTask| {
            self.build_details(&task.header, task.lock().log.read_visible(), TaskProjection::FULL)
        };
        Ok(read_task(caller, &task, copy).await)
    }

    /// Streams the task's log after `last_event`, or from its start. The stream counts against `caller`'s limit.
    pub async fn watch_task(
        &self,
        caller: &Caller,
        task_id: &str,
        last_event: Option<u64>,
    ) -> Result<Subscription, Error> {
        let task = self.coordinator.follow_task(self.find_accessible_task(caller, task_id).await?);
        self.open_stream(caller, task, 1, last_event).await
    }

    /// What `x-usage` would be if the task ended now. None unless this host is running the task.
    pub async fn get_current_usage(
        &self,
        caller: &Caller,
        task_id: &str,
    ) -> Result<Option<serde_json::Value>, Error> {
        let id = parse_task_id(task_id)?;
        let task = self.tasks.find_owned(&self.resolve_effective_caller(caller, task_id).await?, id).await?;
        Ok(task.lock().summarize_usage(Timestamp::now()))
    }

    /// The patches of a task's conversation, up to and including the task's own.
    pub async fn get_patch_history(&self, caller: &Caller, task_id: &str) -> Result<PatchHistory, Error> {
        let task = self.find_accessible_task(caller, task_id).await?;
        load_patch_history(&*self.agent.store, &task, HistoryRange::ThroughTask)
            .await
            .map_err(report_store_error)
    }

    /// Returns one page, most recently changed first, and the number of matches on all pages.
    pub async fn list_task_details(
        &self,
        caller: &Caller,
        filter: TaskFilter,
    ) -> Result<(Vec<TaskDetails>, u64), Error> {
        validate::check_id("skill", filter.skill.as_deref().unwrap_or_default())?;
        let query = TaskQuery {
            state: filter.state,
            skill: filter.skill,
            changed_since: filter.from,
            before: filter.to.map(|to| (to, TaskId::max())),
            offset: filter.offset,
            limit: filter.limit,
            include_artifacts: filter.include_artifacts,
            ..self.build_access_query(caller)
        };
        let create_item = |stored: &StoredTask| {
            let mut details = self.build_details(&stored.header, &stored.events, query.projection());
            if !query.include_artifacts {
                details.reduce_to_summary();
            }
            let size = details.size();
            (details, size)
        };
        let page = load_page(&*self.agent.store, &self.tasks, caller, query.clone(), create_item).await?;
        let mut total = page.total;
        // The store's total covers all pages, so it ignores `before`.
        if let Some(Timestamp(to)) = filter.to {
            let changed_since = filter.from.max(Some(Timestamp(to + 1)));
            let later = TaskQuery { changed_since, before: None, offset: 0, limit: 0, ..query };
            total = total.saturating_sub(self.query_store(later).await?.total);
        }
        Ok((page.items, total))
    }

    pub async fn count_tasks(&self, caller: &Caller) -> Result<TaskCounts, Error> {
        let query = self.build_access_query(caller);
        let mut by_state = [0; TaskState::ALL.len()];
        if caller.operator {
            by_state = self
                .agent
                .store
                .count_by_state(query.agent.clone())
                .await
                .map_err(report_store_error)?
                .by_state;
        } else {
            for (count, state) in by_state.iter_mut().zip(TaskState::ALL) {
                *count = self.query_store(TaskQuery { state: Some(state), ..query.clone() }).await?.total;
            }
        }
        let open_stream_count = self.caller_limiter.count_open_streams(query.caller.as_ref());
        let newest = self.query_store(TaskQuery { limit: 1, omits_history: true, ..query }).await?;
        let cursor =
            newest.tasks.first().map(get_list_cursor).or(newest.deferred.first().map(|entry| entry.0));
        Ok(TaskCounts { by_state, last_change: cursor.map(|(time, _)| time), open_stream_count })
    }

    /// Every backend, with `caller`'s usage of it over `range`, or with all callers' usage for an operator.
    pub async fn get_backends_overview(
        &self,
        caller: &Caller,
        range: Range,
    ) -> Result<BackendsOverview, Error> {
        let (agent, snapshot) = (&self.agent, self.get_snapshot());
        let overview =
            agent.usage_tracker.build_overview(agent.get_provider_table(&snapshot), caller, range).await;
        let mut overview = overview.map_err(report_store_error)?;
        overview
            .backends
            .iter_mut()
            .for_each(|backend| agent.complete_provider_status(&snapshot, &mut backend.status));
        Ok(overview)
    }

    pub async fn collect_metrics(&self) -> MetricsSnapshot {
        let stored =
            timeout(METRICS_STORE_TIMEOUT, self.agent.store.count_by_state(self.agent.id.clone())).await;
        let (counters, snapshot) = (self.observer.counters(), self.get_snapshot());
        let backends =
            self.agent.get_provider_table(&snapshot).collect_metrics().into_iter().map(|(name, metrics)| {
                let pool = snapshot.pools().find(|pool| Arc::ptr_eq(&pool.backend, &metrics.backend));
                (name, (metrics, pool.map_or(0, |pool| pool.semaphore.waiter_count())))
            });
        let (webhook_success_count, webhook_failure_count) = counters.count_webhook_posts();
        MetricsSnapshot {
            live_task_counts: self.tasks.count_by_state(),
            ended_task_counts: counters.count_ended_tasks(),
            task_durations: counters.get_task_durations(),
            stored_task_counts: stored.ok().and_then(Result::ok).map(|counts| counts.by_state),
            open_stream_count: self.caller_limiter.count_open_streams(None),
            cached_instance_count: self.instances.count_cached_instances(),
            process_count: self.instances.count_processes(),
            webhook_success_count,
            webhook_failure_count,
            backends: backends.collect(),
        }
    }

    /// A query for all tasks that `caller` may access.
    fn build_access_query(&self, caller: &Caller) -> TaskQuery {
        let owner = (!caller.operator).then(|| caller.name.clone());
        TaskQuery { agent: self.agent.id.clone(), caller: owner, ..TaskQuery::default() }
    }

    async fn query_store(&self, query: TaskQuery) -> Result<StoredPage, Error> {
        self.agent.store.list(query).await.map_err(report_store_error)
    }

    fn build_details(
        &self,
        header: &Arc<TaskHeader>,
        events: &[Event],
        projection: TaskProjection,
    ) -> TaskDetails {
        TaskDetails {
            task: Task::from_events(header.clone(), events, projection),
            statuses: events
                .iter()
                .filter_map(Event::as_status)
                .map(|change| change.status.clone())
                .collect(),
            timeout: self.get_snapshot().find_task_pool(header).and_then(|pool| pool.info().wall_time_limit),
        }
    }
}
