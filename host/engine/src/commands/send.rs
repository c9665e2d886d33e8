//! Accepts a message: it creates a task, answers a paused task, or duplicates an earlier send.

use std::sync::Arc;

use a2a_host_approval::Scope;
use a2a_host_domain::{Caller, Error, Message, PushConfig, SendRequest, TaskHeader, TaskId, new_id};
use a2a_host_store::{IdempotencyKey, IdempotencyRecord, Webhook};
use serde::{Deserialize, Serialize};

use super::CommandExecutor;
use super::push_configs::assign_config_id;
use crate::agent::AgentSnapshot;
use crate::error::report_store_error;
use crate::idempotency::compute_idempotency_key;
use crate::task::{Choice, Lease, LimitedResource, LiveTask, TaskData};
use crate::task_table::parse_task_id;
use crate::{in_flight, validate};

/// A message that is in a task's log, but may not be stored yet.
pub(crate) struct AcceptedMessage {
    pub task: Arc<LiveTask>,
    pub position: MessagePosition,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct MessagePosition {
    /// The number of the event that holds the message.
    #[serde(rename = "event")]
    pub event_number: usize,
    /// The backend may respond with a bare message instead of a task.
    pub may_reply: bool,
    #[serde(rename = "is_repeat")]
    pub is_duplicate: bool,
}

impl AcceptedMessage {
    pub fn wait_until_stored(&self) -> impl Future<Output = Result<(), Error>> {
        self.task.wait_for_log(|log| log.visible_count() >= self.position.event_number)
    }
}

impl CommandExecutor {
    pub async fn accept_message(
        &self,
        caller: &Caller,
        mut request: SendRequest,
        lease: Option<Arc<Lease>>,
    ) -> Result<AcceptedMessage, Error> {
        self.agent.check_accepting()?;
        let snapshot = self.agent.get_snapshot();
        let key = snapshot
            .settings
            .tasks
            .safe_retries
            .then(|| compute_idempotency_key(&self.agent.id, &caller.name, &request));
        let mut _key_guard = None;
        if let Some(key) = key {
            _key_guard = Some(self.idempotency.lock_key(key).await);
            if let Some(original) =
                self.idempotency.find_record(&*self.agent.store, key).await.map_err(report_store_error)?
            {
                return Box::pin(self.accept_duplicate(&snapshot, caller, original)).await;
            }
        }
        match request.task_id.take() {
            Some(task_id) => {
                Box::pin(self.accept_input_response(&snapshot, caller, &task_id, request, key)).await
            }
            None => self.create_task(&snapshot, caller, request, key, lease),
        }
    }

    async fn accept_duplicate(
        &self,
        snapshot: &AgentSnapshot,
        caller: &Caller,
        original: IdempotencyRecord,
    ) -> Result<AcceptedMessage, Error> {
        let task = self.tasks.find_owned(caller, original.task_id).await?;
        let event_number = original.event_number as usize;
        let may_reply = event_number == 1
            && snapshot.find_task_pool(&task.header).is_some_and(|pool| pool.info().manifest.replies);
        Ok(AcceptedMessage {
            task,
            position: MessagePosition { event_number, may_reply, is_duplicate: true },
        })
    }

    fn create_task(
        &self,
        snapshot: &AgentSnapshot,
        caller: &Caller,
        request: SendRequest,
        key: Option<IdempotencyKey>,
        lease: Option<Arc<Lease>>,
    ) -> Result<AcceptedMessage, Error> {
        let settings = &snapshot.settings;
        let skill = validate::get_requested_skill(&request)?;
        let pool = snapshot.route_skill(skill.as_deref())?;
        let info = pool.info();
        validate::check_input_modes(&request.message, &info.manifest.input_modes)?;
        if let Some(skill) = &skill {
            pool.backend.validate_input(skill, &request.message).map_err(Error::InvalidParams)?;
        }
        if request.push.is_some() {
            self.webhooks.check_capacity(&caller.name, settings.push.max_pending)?;
        }
        let may_reply = info.manifest.replies && !request.unattended;
        let permit =
            self.caller_limiter.try_acquire(&caller.name, LimitedResource::RunningTask, &settings.limits)?;
        permit.check_paused_limit(&settings.limits)?;
        let mut header = TaskHeader {
            id: TaskId::now_v7(),
            agent: self.agent.id.clone(),
            caller: caller.name.clone(),
            operator: caller.operator,
            context_id: request.context_id.unwrap_or_else(new_id),
            backend: info.name.clone(),
            skill,
            request_metadata: request.metadata,
            extensions: request.extensions,
            earlier: request.earlier,
            unattended: request.unattended,
            trace: None,
        };
        let spans =
            self.observer.start_spans(settings, &mut header, request.trace.as_deref(), &request.message);
        let mut data = TaskData::from_message(request.message, lease);
        data.spans = spans;
        data.hold_permits(permit, in_flight::share_request_permit());
        data.get_wait_error().map_or(Ok(()), Err)?;
        let push_config = request.push.map(|config| assign_config_id(config, &[]));
        let webhook = self.stage_message_writes(&mut data, header.id, 1, key, push_config);
        let task = LiveTask::new(Arc::new(header), data);
        self.scheduler.start_task(task.clone(), Some(pool.clone()));
        if let Some(webhook) = webhook {
            self.webhooks.schedule_webhook(&task, webhook);
        }
        Ok(AcceptedMessage {
            task,
            position: MessagePosition { event_number: 1, may_reply, is_duplicate: false },
        })
    }

    async fn accept_input_response(
        &self,
        snapshot: &AgentSnapshot,
        caller: &Caller,
        task_id: &str,
        request: SendRequest,
        key: Option<IdempotencyKey>,
    ) -> Result<AcceptedMessage, Error> {
        let task = self.tasks.find_owned(caller, parse_task_id(task_id)?).await?;
        if request.context_id.is_some_and(|context_id| context_id != task.header.context_id) {
            return Err(Error::InvalidParams("message.contextId is not the contextId of that task".into()));
        }
        let (_webhook_guard, push_config) = match request.push {
            Some(config) => (
                Some(self.webhooks.lock_webhooks(task.header.id).await?),
                Some(self.admit_push_config(&task, config).await?),
            ),
            None => (None, None),
        };
        // A response that cannot be stored fails its task, whereas one that is rejected here can be resent.
        self.agent.store.check_writable().await.map_err(report_store_error)?;
        let permit = self.caller_limiter.try_acquire(
            &caller.name,
            LimitedResource::RunningTask,
            &snapshot.settings.limits,
        )?;
        self.authorize_origin_response(snapshot, caller, &task, &request.message).await?;
        task.with_spans(|spans| {
            spans.link_input_response(request.trace.as_deref(), &request.message, request.metadata.as_ref())
        });
        let (event_number, webhook) = task.update(|data| {
            data.get_wait_error().map_or(Ok(()), Err)?;
            let event_number = data.apply_input_response(Arc::new(request.message))?;
            data.hold_permits(permit, in_flight::share_request_permit());
            let webhook =
                self.stage_message_writes(data, task.header.id, event_number as u64, key, push_config);
            Ok::<_, Error>((event_number, webhook))
        })?;
        self.scheduler.resume_task(&task);
        if let Some(webhook) = webhook {
            self.webhooks.schedule_webhook(&task, webhook);
        }
        Ok(AcceptedMessage {
            task,
            position: MessagePosition { event_number, may_reply: false, is_duplicate: false },
        })
    }

    /// If `message` approves an origin, checks that `caller` is still an operator, and persists the grant of an
    /// `always`.
    async fn authorize_origin_response(
        &self,
        snapshot: &AgentSnapshot,
        caller: &Caller,
        task: &LiveTask,
        message: &Message,
    ) -> Result<(), Error> {
        let (request, choice) = {
            let data = task.lock();
            data.get_wait_error().map_or_else(|| data.check_input_response(message), Err)?
        };
        let Some(Scope::Origin { backend, origin }) = request.get_origin_scope() else { return Ok(()) };
        if choice != Choice::Deny && !caller.operator {
            return Err(Error::Forbidden(format!("Only an operator can approve the origin {origin}")));
        }
        if choice != Choice::Permanent {
            return Ok(());
        }
        let pool = snapshot.pools().find(|pool| pool.get_state_key() == *backend).ok_or_else(|| {
            Error::InvalidParams(format!(
                "The backend {backend} is no longer configured, so it cannot be granted {origin}"
            ))
        })?;
        pool.backend.grant_origin(&self.agent.id, origin).await.map_err(|error| {
            tracing::error!(origin, reason = error.message, "cannot store the grant of an origin");
            Error::Unavailable(format!(
                "The grant of {origin} could not be stored. The host's log has the cause"
            ))
        })
    }

    /// Adds a message's idempotency key and webhook to the write that stores the message.
    fn stage_message_writes(
        &self,
        data: &mut TaskData,
        task_id: TaskId,
        event_number: u64,
        key: Option<IdempotencyKey>,
        push_config: Option<PushConfig>,
    ) -> Option<Webhook> {
        if let Some(key) = key {
            self.idempotency.insert_record(key, IdempotencyRecord { task_id, event_number });
            data.pending_writes.idempotency_keys.push((key, event_number));
        }
        let config = push_config?;
        let webhook = Webhook {
            next_event: self.webhooks.get_cursor(task_id, &config.id).or(Some(event_number)),
            config,
        };
        data.pending_writes.webhooks.push(webhook.clone());
        Some(webhook)
    }
}
