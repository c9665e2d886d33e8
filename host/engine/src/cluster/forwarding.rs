//! Forwards a command, through the store, to the replica that holds its conversation's lease.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::{Caller, Error, Text};
use a2a_host_store::{ClusterStore, CommandId, ConversationKey, Notification};
use tokio::time::{Instant, sleep, timeout};

use super::{Cluster, POLL_INTERVAL};
use crate::commands::{Command, CommandResult};
use crate::error::{create_store_unavailable_error, report_store_error};

/// How long a forwarded command may take, beyond the time that its holder's lease needs to expire.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(5);

type Outcome = Result<CommandResult, Error>;

impl Cluster {
    /// Executes `command` here if this replica can acquire the conversation's lease, and else forwards it.
    pub async fn route_command(&self, caller: &Caller, context_id: &Text, command: Command) -> Outcome {
        let store = self.agent.store.cluster_store().ok_or_else(create_store_unavailable_error)?;
        let conversation = ConversationKey {
            agent: self.agent.id.clone(),
            caller: caller.name.clone(),
            context_id: context_id.clone(),
        };
        let lease_duration = Duration::from_millis(self.agent.borrow_snapshot().settings.store.lease_ms);
        let deadline = Instant::now() + lease_duration + FORWARD_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(lease) = self.leases.acquire_lease(&conversation).await.map_err(report_store_error)? {
                return self.executor.execute_command(caller, command, Some(lease)).await;
            }
            let body = serde_json::to_string(&(caller, &command)).map_err(report_encoding_error)?;
            match forward_command(store, &conversation, &body, deadline).await? {
                // The holder is shutting down or has just released the lease, and has not executed the command.
                Some(Err(error @ Error::Unavailable(_))) if error != create_store_unavailable_error() => {
                    sleep(POLL_INTERVAL / 10).await
                }
                Some(outcome) => return outcome,
                None => {}
            }
        }
        Err(create_timeout_error())
    }

    pub(super) async fn dequeue_commands(self: &Arc<Self>, store: &dyn ClusterStore) {
        // If the store stays down, the replicas that enqueued the commands cancel them.
        for (id, conversation, body) in store.dequeue_commands(&self.agent.id).await.unwrap_or_default() {
            self.agent.tracker.spawn(self.clone().execute_forwarded(id, conversation, body));
        }
    }

    async fn execute_forwarded(self: Arc<Self>, id: CommandId, conversation: ConversationKey, body: String) {
        let outcome: Outcome = async {
            let (caller, command): (Caller, Command) =
                serde_json::from_str(&body).map_err(report_encoding_error)?;
            let lease = self.leases.acquire_lease(&conversation).await.map_err(report_store_error)?;
            self.executor
                .execute_command(&caller, command, Some(lease.ok_or_else(create_timeout_error)?))
                .await
        }
        .await;
        let (Some(store), Ok(outcome)) = (self.agent.store.cluster_store(), serde_json::to_string(&outcome))
        else {
            return;
        };
        let deadline = Instant::now() + FORWARD_TIMEOUT;
        while let Err(error) = store.complete_command(id, &outcome).await {
            if Instant::now() >= deadline {
                return tracing::warn!(%error, "cannot store the result of another replica's command");
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// None if no replica dequeued the command, which can then be forwarded again.
async fn forward_command(
    store: &dyn ClusterStore,
    conversation: &ConversationKey,
    body: &str,
    deadline: Instant,
) -> Result<Option<Outcome>, Error> {
    let mut notifications = store.subscribe_notifications();
    let id = store.enqueue_command(conversation, body).await.map_err(report_store_error)?;
    while Instant::now() < deadline {
        let completion = async {
            while notifications.recv().await.is_ok_and(|it| it != Notification::CommandCompleted(id)) {}
        };
        let has_timed_out = timeout(POLL_INTERVAL, completion).await.is_err();
        if let Some(outcome) = store.take_command_result(id).await.map_err(report_store_error)? {
            return serde_json::from_str(&outcome).map(Some).map_err(report_encoding_error);
        }
        if has_timed_out && store.cancel_command(id).await.map_err(report_store_error)? {
            return Ok(None);
        }
    }
    Err(create_timeout_error())
}

fn report_encoding_error(error: serde_json::Error) -> Error {
    tracing::error!(%error, "cannot encode or decode a forwarded command; the replicas may run different versions");
    Error::Internal("The request could not be passed between replicas".into())
}

fn create_timeout_error() -> Error {
    Error::Unavailable(
        "The replica that has this conversation does not answer. Send the same request again".into(),
    )
}
