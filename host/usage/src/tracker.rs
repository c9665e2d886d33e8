use std::sync::Arc;

use a2a_host_config::Settings;
use a2a_host_domain::executor::{Backend, BackendSet, TurnError, TurnErrorKind};
use a2a_host_domain::{TaskHeader, Text};
use a2a_host_store::{StoreError, TaskStore};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::writer::UsageWriter;
use crate::{ProviderEntry, ProviderTable};

const MAX_DECISION_BYTES: usize = 16 << 10;

/// The name of the usage log of model calls.
pub(crate) const CALL_LOG: Text = Text::new_inline("calls");

/// The usage statistics of one agent. They are retained when the agent's backends are reloaded.
pub struct UsageTracker {
    pub(crate) writer: Arc<UsageWriter>,
    writer_task: AbortHandle,
    /// The number of candidate requests for each round-robin rotation, keyed by the hash of its name.
    pub(crate) rotation_counters: Mutex<HashMap<u64, u64>>,
}

impl UsageTracker {
    /// Loads the stored statistics and starts the background writer.
    pub async fn start(agent: Text, store: Arc<dyn TaskStore>) -> Result<Self, StoreError> {
        let writer = Arc::new(UsageWriter::open(agent, store).await?);
        let writer_task = tokio::spawn(writer.clone().run()).abort_handle();
        Ok(Self { writer, writer_task, rotation_counters: Mutex::default() })
    }

    /// Writes all pending usage to the store.
    pub async fn flush(&self) -> Result<(), StoreError> {
        // Spawned, so that dropping this future does not interrupt the write.
        let writer = self.writer.clone();
        let result = tokio::spawn(async move { writer.flush().await }).await;
        result.map_err(|error| StoreError::Other(error.to_string()))?
    }

    pub fn log_decision(&self, task: &TaskHeader, plugin: &str, json: String) -> Result<(), TurnError> {
        if json.len() > MAX_DECISION_BYTES {
            return Err(to_internal_error("a decision is limited to 16 KB"));
        }
        self.writer.append_log_entry(get_decision_log(plugin), task, json);
        Ok(())
    }

    pub fn build_provider_table(&self, settings: &Settings, backend_set: &BackendSet) -> ProviderTable {
        self.writer.retention.lock().clone_from(&settings.store.retention);
        let create_entry = |backend, is_skill| ProviderEntry::new(&self.writer, settings, backend, is_skill);
        let backends =
            backend_set.backends.iter().map(|(name, backend)| (name.clone(), create_entry(backend, false)));
        let skills = backend_set.skills.values().map(|plugin| create_entry(plugin, true));
        let table = ProviderTable { backends: backends.collect(), skills: skills.collect() };
        if table.providers().any(|entry| entry.settings.prices.is_none()) {
            // Decoding the bundled prices takes tens of milliseconds, which can overlap the first model call.
            tokio::task::spawn_blocking(genai_prices::Calculator::bundled);
        }
        table
    }

    /// Creates an entry if `table` lacks `backend`, which happens for a task that was queued before a reload.
    pub fn resolve_provider(
        &self,
        table: &ProviderTable,
        settings: &Settings,
        backend: &Arc<dyn Backend>,
    ) -> Arc<ProviderEntry> {
        let mut entries = table.backends.get(&backend.info().name).into_iter().chain(&table.skills);
        match entries.find(|entry| Arc::ptr_eq(&entry.backend, backend)) {
            Some(entry) => entry.clone(),
            None => ProviderEntry::new(&self.writer, settings, backend, false),
        }
    }
}

impl Drop for UsageTracker {
    fn drop(&mut self) {
        self.writer_task.abort();
    }
}

/// Returns the name of the usage log of a plugin's routing decisions.
pub(crate) fn get_decision_log(plugin: &str) -> Text {
    format!("decisions/{plugin}").into()
}

pub(crate) fn to_internal_error(error: impl ToString) -> TurnError {
    TurnError::new(TurnErrorKind::Internal, error.to_string())
}

pub(crate) fn to_rejected_error(message: impl Into<String>) -> TurnError {
    TurnError::new(TurnErrorKind::Rejected, message)
}
