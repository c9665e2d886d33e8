//! The public handle. Its operations are implemented in `operations`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use a2a_host_config::Settings;
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_tools::SubAgents;
use parking_lot::Mutex;

use crate::data_directory::DataDirectory;
use crate::error::Error;
use crate::plugin_cache::PluginBundle;
use crate::transaction::{RegistryState, RegistryTransaction, TransactionMode};

/// The process has one. Each of its async methods rescans the plugin directory.
pub struct PluginRegistry {
    pub(crate) data: DataDirectory,
    pub(crate) protected_paths: Mutex<BTreeSet<PathBuf>>,
    state: Arc<Mutex<RegistryState>>,
}

impl PluginRegistry {
    pub fn new(data_dir: &Path, bundle: PluginBundle, secrets: SecretMasker) -> Result<Self, Error> {
        let data = DataDirectory::open(data_dir)?;
        let state = Arc::new(Mutex::new(RegistryState::new(data.clone(), bundle, secrets)?));
        Ok(Self { data, protected_paths: Mutex::default(), state })
    }

    /// Applies to the backends that are built after this call.
    pub fn set_sub_agents(&self, sub_agents: Arc<SubAgents>) {
        self.state.lock().context.sub_agents = Some(sub_agents);
    }

    /// The backends that are built after this call record each instance to a file in `directory`.
    pub fn enable_recording(&self, directory: &Path) -> Result<(), Error> {
        std::fs::create_dir_all(directory).map_err(Error::file(directory))?;
        let directory = directory.canonicalize().map_err(Error::file(directory))?;
        self.state.lock().context.recording_directory = Some(directory);
        Ok(())
    }

    pub fn get_plugin_directory(&self) -> PathBuf {
        self.data.plugins_dir()
    }

    /// The file is replaced atomically when a grant changes, possibly by another process.
    pub fn get_grants_path(&self) -> PathBuf {
        self.data.grants_path()
    }

    /// Rejects every grant of a directory that contains one of `paths`, such as another agent's configuration.
    pub fn protect_paths(&self, paths: impl IntoIterator<Item = PathBuf>) {
        self.protected_paths.lock().extend(paths);
    }

    /// Runs `operation` on a blocking thread. `agent` is empty if the operation concerns no running agent.
    pub(crate) async fn run_transaction<T: Send + 'static>(
        &self,
        agent: &str,
        settings: &Settings,
        mode: TransactionMode,
        operation: impl FnOnce(&mut RegistryTransaction<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (state, agent, settings) = (self.state.clone(), agent.to_owned(), settings.clone());
        let protected_paths = self.protected_paths.lock().clone();
        let run = move || state.lock().run_transaction(&agent, &settings, &protected_paths, mode, operation);
        tokio::task::spawn_blocking(run).await.map_err(|error| Error::Runtime(error.to_string()))?
    }
}
