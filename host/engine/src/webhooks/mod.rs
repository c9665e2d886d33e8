//! Push notifications. Each webhook is a cursor into its task's log, so it receives events in order and at least
//! once. `schedule` holds the cursors, and a `delivery` loads one task and posts its events.

mod delivery;
mod event_exporter;
mod fair_queue;
mod retry;
mod schedule;

use std::hash::BuildHasher;
use std::sync::{Arc, Once};
use std::time::Duration;

use a2a_host_domain::{Error, Event, PushConfig, Task, TaskHeader, TaskId, Text};
use a2a_host_egress::Origin;
use a2a_host_store::Webhook;
use bytes::Bytes;
use foldhash::quality::RandomState;
use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::delivery::Delivery;
pub(crate) use self::event_exporter::EventExporter;
use self::fair_queue::URL_PERMITS;
use self::schedule::{Registration, Schedule};
use crate::agent::AgentContext;
use crate::observability::Observer;
use crate::sync::KeyedMutex;
use crate::task::{LiveTask, TaskData};
use crate::task_table::TaskTable;

/// How long a shutdown waits for pending notifications. The next host sends the rest.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// A job holds its task in memory, so it takes an extra permit for each this many bytes of the task.
const BYTES_PER_PERMIT: usize = 256 << 10;
const PRUNE_INTERVAL: Duration = Duration::from_secs(30);

/// Encodes an event in a webhook's wire format.
pub trait PushEncoder: Send + Sync {
    /// None if `format` posts nothing for `event`. `task` returns the task as of `event`.
    fn encode(
        &self,
        format: &str,
        header: &TaskHeader,
        event: &Event,
        task: &dyn Fn() -> Task,
    ) -> Option<PushBody>;
}

pub struct PushBody {
    pub content_type: &'static str,
    pub bytes: Bytes,
}

pub(crate) struct WebhookDispatcher {
    agent: Arc<AgentContext>,
    tasks: Arc<TaskTable>,
    observer: Arc<Observer>,
    encoder: Arc<dyn PushEncoder>,
    schedule: Mutex<Schedule>,
    schedule_changed: Notify,
    dispatch_loop_started: Once,
    stopped: CancellationToken,
    route_hasher: RandomState,
    /// By task. Serializes the changes to a task's webhooks.
    change_locks: KeyedMutex,
    tracker: TaskTracker,
}

impl WebhookDispatcher {
    pub fn new(
        agent: Arc<AgentContext>,
        tasks: Arc<TaskTable>,
        observer: Arc<Observer>,
        encoder: Arc<dyn PushEncoder>,
    ) -> Self {
        Self {
            agent,
            tasks,
            observer,
            encoder,
            schedule: Mutex::default(),
            schedule_changed: Notify::new(),
            dispatch_loop_started: Once::new(),
            stopped: CancellationToken::new(),
            route_hasher: RandomState::default(),
            change_locks: KeyedMutex::default(),
            tracker: TaskTracker::new(),
        }
    }

    /// [`Self::shutdown`] also waits for the exporter's events.
    pub fn create_event_exporter(&self) -> EventExporter {
        EventExporter::new(self.tracker.clone())
    }

    /// Excludes other changes to the task's webhooks. Also waits until those that came with a message are stored,
    /// because that write would undo a change.
    pub async fn lock_webhooks(&self, task_id: TaskId) -> Result<MutexGuard<'_, ()>, Error> {
        let guard = self.change_locks.lock(task_id).await;
        if let Some(task) = self.tasks.get_live(task_id) {
            let check_stored = |data: &mut TaskData| match data.pending_writes.webhooks.is_empty() {
                true => Some(Ok(())),
                false => data.get_wait_error().map(Err),
            };
            task.wait_until(check_stored).await?;
        }
        Ok(guard)
    }

    /// If a webhook with the same id is pending, `webhook` continues from its cursor.
    pub fn schedule_webhook(self: &Arc<Self>, task: &LiveTask, webhook: Webhook) {
        let Webhook { config, next_event } = webhook;
        let Some(cursor) = next_event else { return self.remove_webhook(task.header.id, config.id) };
        let (caller, hasher) = (task.header.caller.clone(), &self.route_hasher);
        let origin = config.url.parse::<Origin>().ok();
        let route = [hasher.hash_one(&caller), hasher.hash_one(origin), hasher.hash_one(&config.url)];
        let registration = {
            let data = task.lock();
            Registration { caller, route, cursor, cost: compute_cost(&data), lease: data.lease().cloned() }
        };
        self.schedule.lock().register((task.header.id, config.id), registration);
        self.schedule_changed.notify_one();
        self.dispatch_loop_started.call_once(|| {
            self.tracker
                .spawn(self.stopped.clone().run_until_cancelled_owned(self.clone().run_dispatch_loop()));
        });
    }

    pub fn remove_webhook(&self, task_id: TaskId, webhook_id: Text) {
        self.schedule.lock().remove(&(task_id, webhook_id));
    }

    /// The number of a pending webhook's next event, at which its replacement must start.
    pub fn get_cursor(&self, task_id: TaskId, webhook_id: &Text) -> Option<u64> {
        self.schedule.lock().get_cursor(&(task_id, webhook_id.clone()))
    }

    /// Fails if `caller` may not add a webhook.
    pub fn check_capacity(&self, caller: &Text, max_pending: usize) -> Result<(), Error> {
        (self.schedule.lock().count_pending(caller) < max_pending).ok_or_else(|| Error::Limited {
            reason: format!(
                "You already have {max_pending} webhooks with pending notifications, the most that push.maxPending allows"
            ),
            retry_after: Duration::from_secs(1),
        })
    }

    /// Call it after each write of the task's events.
    pub fn notify_stored(&self, task: &LiveTask) {
        let keys = self.schedule.lock().list_keys(task.header.id);
        if keys.is_empty() {
            return;
        }
        // A running task is in memory whether or not a job holds it.
        let cost = Some(task.lock())
            .filter(|data| data.log.state().is_terminal_or_paused())
            .map(|it| compute_cost(&it));
        keys.iter().for_each(|key| self.schedule.lock().notify(key, cost));
        self.schedule_changed.notify_one();
    }

    pub async fn shutdown(&self) {
        self.tracker.close();
        self.schedule_changed.notify_one();
        let _ = timeout(SHUTDOWN_TIMEOUT, self.tracker.wait()).await;
        self.stopped.cancel();
        self.schedule.lock().clear();
    }

    /// Returns at shutdown, once no job is running or ready.
    async fn run_dispatch_loop(self: Arc<Self>) {
        let mut next_prune = Instant::now() + PRUNE_INTERVAL;
        loop {
            let now = Instant::now();
            let (jobs, next_retry): (Vec<_>, _) = {
                let mut schedule = self.schedule.lock();
                if now >= next_prune {
                    schedule.prune_lease_lost();
                    next_prune = now + PRUNE_INTERVAL;
                }
                let jobs = std::iter::from_fn(|| schedule.start_job(now)).collect();
                if self.tracker.is_closed() && schedule.is_idle() {
                    return;
                }
                (jobs, schedule.get_next_retry())
            };
            for job in jobs {
                self.tracker.spawn(Delivery::new(self.clone(), job).run());
            }
            tokio::select! {
                () = self.schedule_changed.notified() => {}
                () = sleep_until(next_retry.unwrap_or(next_prune).min(next_prune)) => {}
            }
        }
    }
}

fn compute_cost(data: &TaskData) -> usize {
    (1 + data.log.size() / BYTES_PER_PERMIT).min(URL_PERMITS)
}

/// A request with the webhook's URL and credentials. Finishing it fails if they are not valid in HTTP.
pub(crate) fn build_webhook_request(config: &PushConfig) -> http::request::Builder {
    let mut request = http::Request::post(config.url.as_str());
    if let Some(token) = &config.token {
        request = request.header("x-a2a-notification-token", token.as_str());
    }
    if let Some(auth) = &config.auth
        && let Some(credentials) = &auth.credentials
    {
        request = request.header(http::header::AUTHORIZATION, format!("{} {credentials}", auth.scheme));
    }
    request
}
