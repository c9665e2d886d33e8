//! Startup, the reload loop and graceful shutdown.

use std::path::PathBuf;
use std::sync::Arc;

use a2a_host_config::{ConfigSources, Configuration};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_egress::Origin;
use a2a_host_registry::{PluginBundle, PluginRegistry, wait_for_query_retry};
use a2a_host_server::keys::DefaultKey;
use a2a_host_server::{Server, ServerOptions};
use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use crate::agent_manager::AgentManager;
use crate::data_dir::DataDir;
use crate::file_watcher::{Change, FileWatcher};
use crate::host_record::HostRecord;
use crate::plugin_admin::RegistryPluginAdmin;

pub struct DaemonOptions {
    /// None selects the user's default data directory.
    pub data_dir: Option<PathBuf>,
    pub bundled_plugins: PluginBundle,
    pub no_auth: bool,
    /// Where to record every turn as a test case.
    pub recording_dir: Option<PathBuf>,
    pub secrets: SecretMasker,
}

/// A loaded configuration that is not served yet, from which the caller can initialize logging.
pub struct DaemonBuilder {
    configuration: Configuration,
    reloader: Reloader,
}

/// A bound listener and its started agents.
pub struct Daemon {
    server: Server,
    agents: AgentManager,
    reloader: Reloader,
}

struct Reloader {
    sources: ConfigSources,
    watcher: FileWatcher,
    sighup: Signal,
}

impl DaemonBuilder {
    pub fn load(sources: ConfigSources) -> Result<Self> {
        // Both are set up before the files are read, so that a change during startup causes a reload.
        let sighup = signal(SignalKind::hangup())?;
        let watcher = FileWatcher::new(&sources.paths);
        Ok(Self { configuration: sources.load()?, reloader: Reloader { sources, watcher, sighup } })
    }

    pub fn configuration(&self) -> &Configuration {
        &self.configuration
    }

    pub async fn start(self, options: DaemonOptions) -> Result<Daemon> {
        let Self { configuration, mut reloader } = self;
        let DaemonOptions { data_dir, bundled_plugins, no_auth, recording_dir, secrets } = options;
        raise_descriptor_limit();
        let data_dir = DataDir::open(data_dir.as_deref())?;
        let registry = Arc::new(PluginRegistry::new(data_dir.path(), bundled_plugins, secrets.clone())?);
        if let Some(directory) = &recording_dir {
            registry.enable_recording(directory)?;
            registry.protect_paths([directory.clone()]);
            warn!("Recording every caller's turns in {}", directory.display());
        }
        reloader.watcher.set_plugin_paths(registry.get_plugin_directory(), registry.get_grants_path());
        reloader.watcher.set_key_files(&configuration.agents);
        let plugins = Box::new(RegistryPluginAdmin(registry.clone()));
        let options =
            ServerOptions { plugins, data_dir: data_dir.path().into(), no_auth, secrets: secrets.clone() };
        let server = Server::bind(&configuration.server, options).await?;
        a2a_host_process::set_host_port(server.url().parse::<Origin>()?.port());
        let agents =
            AgentManager::start(&server, data_dir, registry, configuration, no_auth, secrets).await?;
        Ok(Daemon { server, agents, reloader })
    }
}

impl Daemon {
    pub fn to_record(&self) -> HostRecord {
        self.agents.to_record()
    }

    /// The key that the host generates for agents without `auth.keys`.
    pub fn default_key(&self) -> Option<&DefaultKey> {
        self.agents.default_key()
    }

    /// Serves and reloads until `shutdown` is canceled, then drains the running tasks and closes the store.
    pub async fn run(self, shutdown: CancellationToken) -> Result<()> {
        let Self { server, mut agents, reloader } = self;
        let store = agents.store();
        let supervisor = tokio::spawn(async move {
            shutdown.run_until_cancelled(reloader.run(&mut agents)).await;
            info!("Stopping: running tasks may finish. A second signal stops at once");
            agents.shutdown().await;
            // Returned, so that the host record stays locked until the store is closed.
            agents
        });
        let mut joined = None;
        server.run(async { joined = Some(supervisor.await) }).await;
        store.close().await;
        joined.transpose()?;
        Ok(())
    }
}

impl Reloader {
    async fn run(mut self, agents: &mut AgentManager) {
        loop {
            let change = tokio::select! {
                change = self.watcher.wait_for_change() => change,
                _ = self.sighup.recv() => Change::Any,
                () = wait_for_query_retry() => Change::GrantsOnly,
            };
            agents.reload(&self.sources, change).await;
            self.watcher.set_key_files(agents.agents());
        }
    }
}

/// The usual soft limit of 1,024 file descriptors is below the default of `limits.openStreams` for one caller.
fn raise_descriptor_limit() {
    // macOS reports no hard limit, but refuses a soft limit above this.
    const OPEN_MAX: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(maximum.unwrap_or(OPEN_MAX)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        debug!("Cannot raise the limit on open files: {error}");
    }
}
