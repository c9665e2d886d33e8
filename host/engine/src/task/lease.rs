use std::sync::Arc;
use std::time::Duration;

use a2a_host_store::{ConversationKey, FencingToken, TaskStore};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const RELEASE_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// With a shared store, this replica's exclusive permission to run a conversation. The conversation's tasks,
/// webhooks and cached instances each hold a reference, and dropping the last one releases the lease.
pub(crate) struct Lease {
    store: Arc<dyn TaskStore>,
    conversation: ConversationKey,
    fencing_token: FencingToken,
    lost: CancellationToken,
}

impl Lease {
    pub fn new(
        store: Arc<dyn TaskStore>,
        conversation: ConversationKey,
        fencing_token: FencingToken,
    ) -> Self {
        Self { store, conversation, fencing_token, lost: CancellationToken::new() }
    }

    pub fn fencing_token(&self) -> FencingToken {
        self.fencing_token
    }

    pub fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    pub fn mark_lost(&self) {
        self.lost.cancel();
    }

    /// Canceled when the lease is lost.
    pub fn get_loss_token(&self) -> CancellationToken {
        self.lost.clone()
    }

    /// Retries until the store confirms. A stale lease would route commands to an agent that may be gone.
    pub fn release(&self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (store, conversation, fencing_token) =
            (self.store.clone(), self.conversation.clone(), self.fencing_token);
        runtime.spawn(async move {
            while let Some(cluster_store) = store.cluster_store()
                && cluster_store.release_lease(&conversation, fencing_token).await.is_err()
            {
                sleep(RELEASE_RETRY_INTERVAL).await;
            }
        });
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}
