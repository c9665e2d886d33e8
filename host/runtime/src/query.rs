//! Calls a plugin's `describe` and `needs` exports, each in a temporary instance with no capabilities.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_contract::{Manifest, Needs};
use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use crate::bindings::lift_document;
use crate::capabilities::{HostState, InstanceCapabilities};
use crate::component::LinkedComponent;
use crate::instance::PluginInstance;
use crate::limits::PoolQuota;

/// Short, because a reload waits for these calls.
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 256 << 10;

impl LinkedComponent {
    /// Blocks. `plugin_name` labels the plugin's log lines.
    pub fn query_manifest(&self, plugin_name: &str) -> Result<Manifest, TurnError> {
        self.run_query(plugin_name, "its manifest", async |instance| instance.call_describe().await)
    }

    /// Blocks. `settings` is a JSON object.
    pub fn query_needs(&self, plugin_name: &str, settings: &str) -> Result<Needs, TurnError> {
        self.run_query(plugin_name, "the result of `needs`", async |instance| {
            instance.call_needs(&settings.into()).await
        })
    }

    fn run_query<T: DeserializeOwned>(
        &self,
        plugin_name: &str,
        label: &str,
        call: impl AsyncFnOnce(&mut PluginInstance) -> Result<String, TurnError>,
    ) -> Result<T, TurnError> {
        let state = HostState::new(Arc::new(InstanceCapabilities::deny_all(plugin_name)));
        let permit = Arc::<PoolQuota>::default().acquire_slots(self.slots_per_instance)?;
        let query = async { call(&mut PluginInstance::new(self, permit, state).await?).await };
        let text =
            Handle::current().block_on(tokio::time::timeout(QUERY_TIMEOUT, query)).map_err(|_| {
                TurnError::new(TurnErrorKind::Timeout, format!("it gave no answer within {QUERY_TIMEOUT:?}"))
            })??;
        if text.len() > MAX_DOCUMENT_BYTES {
            let message = format!("{label} is longer than {MAX_DOCUMENT_BYTES} bytes");
            return Err(TurnError::new(TurnErrorKind::Limit, message));
        }
        lift_document(label, text)
    }
}
