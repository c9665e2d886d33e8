//! The background task that enforces retention.

use std::sync::Weak;
use std::time::Duration;

use a2a_host_config::RetentionSettings;
use a2a_host_domain::Timestamp;

use crate::{Retention, TaskStore};

const PRUNE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn prune_periodically(store: Weak<dyn TaskStore>, settings: RetentionSettings) {
    let mut delay = PRUNE_INTERVAL;
    loop {
        tokio::time::sleep(delay).await;
        let Some(store) = store.upgrade() else { return };
        let result = store.prune(Retention::from_settings(Timestamp::now(), &settings)).await;
        delay = if matches!(result, Ok(Retention::BATCH_SIZE)) { Duration::ZERO } else { PRUNE_INTERVAL };
        if let Err(error) = result {
            // Requests and /ready already report an unavailable store.
            tracing::debug!(%error, "cannot prune expired tasks");
        }
    }
}
