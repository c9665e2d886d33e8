//! What every component of one agent shares: its store, its current settings and its backends.

mod instance_pool;
mod snapshot;

use std::borrow::Cow;
use std::sync::Arc;

use a2a_host_domain::contract::ProviderStatus;
use a2a_host_domain::executor::Instance;
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_domain::{Error, Text};
use a2a_host_store::TaskStore;
use a2a_host_usage::{ProviderTable, UsageTracker};
use arc_swap::{ArcSwap, Guard};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::instance_pool::InstancePool;
pub use self::snapshot::AgentSnapshot;
use crate::error::create_shutdown_error;

pub(crate) struct AgentContext {
    pub id: Text,
    pub store: Arc<dyn TaskStore>,
    pub secrets: SecretMasker,
    pub usage_tracker: UsageTracker,
    /// Tracks what a shutdown waits for, such as runners and instances that are being stopped.
    pub tracker: TaskTracker,
    /// Canceled when a shutdown begins.
    pub draining: CancellationToken,
    snapshot: ArcSwap<AgentSnapshot>,
}

impl AgentContext {
    pub fn new(
        id: Text,
        store: Arc<dyn TaskStore>,
        secrets: SecretMasker,
        usage_tracker: UsageTracker,
        snapshot: AgentSnapshot,
    ) -> Self {
        let (tracker, draining) = (TaskTracker::new(), CancellationToken::new());
        Self {
            id,
            store,
            secrets,
            usage_tracker,
            tracker,
            draining,
            snapshot: ArcSwap::from_pointee(snapshot),
        }
    }

    pub fn get_snapshot(&self) -> Arc<AgentSnapshot> {
        self.snapshot.load_full()
    }

    /// Cheaper than [`Self::get_snapshot`], but not for holding across an await.
    pub fn borrow_snapshot(&self) -> Guard<Arc<AgentSnapshot>> {
        self.snapshot.load()
    }

    /// Returns the previous snapshot.
    pub fn replace_snapshot(&self, snapshot: Arc<AgentSnapshot>) -> Arc<AgentSnapshot> {
        self.snapshot.swap(snapshot)
    }

    /// Fails once a shutdown has begun.
    pub fn check_accepting(&self) -> Result<(), Error> {
        if self.tracker.is_closed() { Err(create_shutdown_error()) } else { Ok(()) }
    }

    pub fn stop_in_background(&self, instances: impl IntoIterator<Item = Box<dyn Instance>>) {
        for instance in instances {
            self.tracker.spawn(instance.stop());
        }
    }

    pub fn get_provider_table<'a>(&self, snapshot: &'a AgentSnapshot) -> &'a ProviderTable {
        let build = || self.usage_tracker.build_provider_table(&snapshot.settings, &snapshot.backend_set);
        snapshot.provider_table.get_or_init(build)
    }

    /// Adds the backend's queue length, which the usage tracker does not know, and masks the model name.
    pub fn complete_provider_status(&self, snapshot: &AgentSnapshot, status: &mut ProviderStatus) {
        status.queued =
            snapshot.get_backend_pool(&status.name).map_or(0, |pool| pool.semaphore.waiter_count() as u64);
        if let Some(Cow::Owned(masked)) = status.model.as_deref().map(|model| self.secrets.mask(model)) {
            status.model = Some(masked);
        }
    }
}
