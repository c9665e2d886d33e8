//! Coordination with the other replicas on a shared store.
//!
//! Reads come from the store. A command runs on the replica that holds the conversation's lease (`leases`), and
//! is forwarded if that is another replica (`forwarding`). A reader polls the store for events (`followers`).

mod followers;
mod forwarding;
mod leases;

use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::{Caller, Error, SendRequest, TaskId, TaskProjection, new_id};
use a2a_host_store::Notification;
use tokio::sync::Notify;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use self::followers::FollowerTable;
use self::leases::LeaseManager;
use crate::agent::AgentContext;
use crate::commands::{AcceptedMessage, Command, CommandExecutor, CommandResult};
use crate::idempotency::compute_idempotency_key;
use crate::scheduler::{Recovery, Scheduler};
use crate::task::LiveTask;
use crate::task_table::{TaskTable, parse_task_id};

/// How often the store is polled, in case a notification was lost.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// An unused lease of this replica is rare and expensive to find, so only a full scan looks for one.
const POLLS_PER_FULL_SCAN: u32 = 10;

pub(crate) struct Cluster {
    agent: Arc<AgentContext>,
    tasks: Arc<TaskTable>,
    executor: Arc<CommandExecutor>,
    leases: Arc<LeaseManager>,
    followers: Arc<FollowerTable>,
    /// Canceled when this replica leaves the cluster.
    stopped: CancellationToken,
}

impl Cluster {
    pub fn start(
        agent: Arc<AgentContext>,
        tasks: Arc<TaskTable>,
        executor: Arc<CommandExecutor>,
        scheduler: Arc<Scheduler>,
        recovery: Recovery,
    ) -> Arc<Self> {
        let stopped = CancellationToken::new();
        let leases = Arc::new(LeaseManager::new(agent.clone(), scheduler, recovery));
        let followers = Arc::new(FollowerTable::new(agent.store.clone(), stopped.clone()));
        let cluster = Arc::new(Self { agent, tasks, executor, leases, followers, stopped });
        tokio::spawn(cluster.clone().run_background_loops());
        cluster
    }

    /// Stops executing forwarded commands and following tasks.
    pub fn leave(&self) {
        self.stopped.cancel();
    }

    /// For the end of a shutdown, when only a slow reader of a task still holds a lease.
    pub fn release_leases(&self) {
        self.leases.release_all();
    }

    pub fn delay_shutdown(&self) -> TaskTrackerToken {
        self.agent.tracker.token()
    }

    /// Reads the store, because this replica's copy in memory may be older than another replica's.
    pub async fn find_task(
        &self,
        caller: &Caller,
        task_id: &str,
        projection: TaskProjection,
    ) -> Result<Arc<LiveTask>, Error> {
        self.tasks.find_stored(caller, parse_task_id(task_id)?, projection).await
    }

    pub fn follow_task(&self, task: Arc<LiveTask>) -> Arc<LiveTask> {
        self.followers.follow_task(task)
    }

    pub async fn accept_message(
        &self,
        caller: &Caller,
        mut request: SendRequest,
    ) -> Result<AcceptedMessage, Error> {
        self.agent.check_accepting()?;
        let context_id = match (&request.task_id, &request.context_id) {
            (Some(task_id), _) => {
                self.find_task(caller, task_id, TaskProjection::FULL).await?.header.context_id.clone()
            }
            (None, Some(context_id)) => context_id.clone(),
            (None, None) => {
                // Derive `context_id` from the idempotency key, so that duplicates sent to different replicas
                // contend for one lease.
                let compute_key = || compute_idempotency_key(&self.agent.id, &caller.name, &request);
                let key = self.agent.borrow_snapshot().settings.tasks.safe_retries.then(compute_key);
                let context_id = key.map_or_else(new_id, |key| TaskId::from_u128(key).to_string().into());
                request.context_id.insert(context_id).clone()
            }
        };
        let result = self.route_command(caller, &context_id, Command::Send(Box::new(request))).await?;
        let CommandResult::Sent(id, position) = result else {
            return Err(CommandResult::create_mismatch_error());
        };
        let task = match self.tasks.get_live(id) {
            Some(task) => task,
            None => self.follow_task(self.tasks.find_stored(caller, id, TaskProjection::FULL).await?),
        };
        Ok(AcceptedMessage { task, position })
    }

    /// Runs until this replica leaves the cluster.
    async fn run_background_loops(self: Arc<Self>) {
        let Some(store) = self.agent.store.cluster_store() else { return };
        let command_notify = Notify::new();
        let receive_notifications = async {
            let mut notifications = store.subscribe_notifications();
            loop {
                match notifications.recv().await {
                    Ok(Notification::TaskUpdated(id)) => self.followers.notify_updated(id),
                    Ok(Notification::CommandEnqueued) => command_notify.notify_one(),
                    Ok(Notification::CommandCompleted(_)) | Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return,
                }
            }
        };
        // A dequeued command cannot be canceled, so a shutdown waits for a dequeue instead of interrupting it.
        let dequeue_commands = async {
            while let shutdown_guard = self.delay_shutdown()
                && !self.stopped.is_cancelled()
            {
                self.dequeue_commands(store).await;
                drop(shutdown_guard);
                self.stopped.run_until_cancelled(timeout(POLL_INTERVAL, command_notify.notified())).await;
            }
        };
        let watch_lease_expiry = async {
            let mut expiries = store.subscribe_lease_expiry();
            while expiries.changed().await.is_ok() {
                self.leases.revoke_all();
            }
        };
        let adopt_orphans = self.agent.draining.run_until_cancelled(async {
            let mut ticker = interval(POLL_INTERVAL);
            ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
            for poll_index in (0..POLLS_PER_FULL_SCAN).cycle() {
                ticker.tick().await;
                if let Err(error) = self.leases.adopt_orphans(store, poll_index == 0).await {
                    tracing::debug!(%error, "cannot list orphaned conversations");
                }
            }
        });
        let interruptible = async { tokio::join!(receive_notifications, watch_lease_expiry, adopt_orphans) };
        tokio::join!(dequeue_commands, self.stopped.run_until_cancelled(interruptible));
    }
}
