//! Owns one engine for each configured agent, and applies each reloaded configuration.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use a2a_host_config::{
    Agent, ConfigSources, Configuration, LoggingSettings, ServerSettings, StoreSettings, list_differing_keys,
};
use a2a_host_domain::executor::{Backend, BackendSet};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_egress::Origin;
use a2a_host_engine::{Engine, EngineDependencies};
use a2a_host_registry::PluginRegistry;
use a2a_host_server::A2aPushEncoder;
use a2a_host_server::keys::DefaultKey;
use a2a_host_server::{AgentRegistry, Server};
use a2a_host_store::TaskStore;
use a2a_host_tools::SubAgents;
use anyhow::{Context, Result};
use futures::future::join_all;
use tokio::task::JoinHandle;
use tracing::{error, info, warn};

use crate::agent_ids::AgentIdTable;
use crate::data_dir::DataDir;
use crate::file_watcher::Change;
use crate::host_record::{AgentRecord, HostRecord, KeySource};

pub struct AgentManager {
    data_dir: DataDir,
    registry: Arc<PluginRegistry>,
    sub_agents: Arc<SubAgents>,
    store: Arc<dyn TaskStore>,
    secrets: SecretMasker,
    routes: AgentRegistry,
    url: String,
    no_auth: bool,
    /// The process-wide settings at startup. Most of them cannot change without a restart.
    startup_settings: (ServerSettings, StoreSettings, LoggingSettings),
    id_table: AgentIdTable,
    /// The agents of the last valid configuration.
    agents: Vec<Agent>,
    /// By agent id.
    engines: BTreeMap<String, Arc<Engine>>,
    /// By agent id: the shutdowns of removed agents, which are still finishing their tasks.
    draining: BTreeMap<String, JoinHandle<()>>,
    logged_problems: Vec<String>,
    default_key: Option<DefaultKey>,
    /// The published host record, which is valid while this file is open.
    record_file: Option<File>,
}

impl AgentManager {
    pub async fn start(
        server: &Server,
        data_dir: DataDir,
        registry: Arc<PluginRegistry>,
        configuration: Configuration,
        no_auth: bool,
        secrets: SecretMasker,
    ) -> Result<Self> {
        let sub_agents = Arc::new(SubAgents::new(data_dir.path(), secrets.clone()));
        registry.set_sub_agents(sub_agents.clone());
        let mut manager = Self {
            store: a2a_host_store::open(&configuration.store, data_dir.path()).await?,
            id_table: AgentIdTable::read(&data_dir)?,
            startup_settings: (
                configuration.server.clone(),
                configuration.store.clone(),
                configuration.logging.clone(),
            ),
            routes: server.agents(),
            url: server.url(),
            data_dir,
            registry,
            sub_agents,
            secrets,
            no_auth,
            agents: Vec::new(),
            engines: BTreeMap::new(),
            draining: BTreeMap::new(),
            logged_problems: Vec::new(),
            default_key: None,
            record_file: None,
        };
        server.use_shared_key_store(manager.store.clone()).await?;
        manager.apply_agents(manager.pin_startup_settings(configuration)?).await?;
        Ok(manager)
    }

    pub fn store(&self) -> Arc<dyn TaskStore> {
        self.store.clone()
    }

    pub fn agents(&self) -> &[Agent] {
        &self.agents
    }

    pub fn default_key(&self) -> Option<&DefaultKey> {
        self.default_key.as_ref()
    }

    pub fn to_record(&self) -> HostRecord {
        let server = self.agents.first().map(|agent| &agent.settings.server);
        let certificate_url =
            server.filter(|server| server.tls.is_some()).and_then(|server| server.public_url.as_ref());
        let (_, store, _) = &self.startup_settings;
        HostRecord {
            url: self.url.clone(),
            call_url: certificate_url.unwrap_or(&self.url).trim_end_matches('/').into(),
            agents: self.agents.iter().map(|agent| AgentRecord::new(agent, self.no_auth)).collect(),
            shares_store: a2a_host_store::is_shared(store),
            store_url: a2a_host_store::resolve_local_url(store, self.data_dir.path()),
        }
    }

    pub async fn reload(&mut self, sources: &ConfigSources, change: Change) {
        let (sources, previous_backends) = (sources.clone(), self.list_backends());
        let attempt = async {
            let configuration = tokio::task::spawn_blocking(move || sources.load()).await??;
            self.apply_agents(self.pin_startup_settings(configuration)?).await
        };
        let Err(reload_error) = attempt.await else {
            let get_address = |backend: &Arc<dyn Backend>| Arc::as_ptr(backend).addr();
            if change == Change::Any
                || previous_backends.iter().map(get_address).ne(self.list_backends().iter().map(get_address))
            {
                info!("Reloaded");
            }
            return;
        };
        // An invalid file must not delay a new plugin, or keep a revoked grant in effect.
        if let Err(error) = self.apply_agents(self.agents.clone()).await
            && format!("{error:#}") != format!("{reload_error:#}")
        {
            error!("{error:#}");
        }
        error!("Not reloaded; the last good configuration keeps serving: {reload_error:#}");
    }

    fn list_backends(&self) -> Vec<Arc<dyn Backend>> {
        let backend_sets = self.engines.values().map(|engine| engine.get_snapshot().backend_set.clone());
        backend_sets.flat_map(|set| set.backends.into_values().chain(set.skills.into_values())).collect()
    }

    pub async fn shutdown(&mut self) {
        let serving = join_all(self.engines.values().map(|engine| engine.shutdown()));
        tokio::join!(serving, join_all(self.draining.values_mut()));
    }

    /// The agents of `requested`, with the startup value of each setting that needs a restart to change.
    fn pin_startup_settings(&self, requested: Configuration) -> Result<Vec<Agent>> {
        let (startup_server, store, logging) = &self.startup_settings;
        let mut server = ServerSettings {
            hostname: startup_server.hostname.clone(),
            port: startup_server.port,
            header_timeout_ms: startup_server.header_timeout_ms,
            ..requested.server.clone()
        };
        if server.tls.is_some() != startup_server.tls.is_some() {
            server.tls = self.agents.first().and_then(|agent| agent.settings.server.tls.clone());
        }
        let deferred_keys = [
            list_differing_keys("server", &server, &requested.server),
            list_differing_keys("store", store, &requested.store),
            list_differing_keys("logging", logging, &requested.logging),
        ];
        for key in deferred_keys.concat() {
            warn!("The change to {key} needs a restart");
        }
        server.port = self.url.parse::<Origin>()?.port();

        let mut agents = requested.agents;
        for agent in &mut agents {
            let settings = Arc::make_mut(&mut agent.settings);
            (settings.server, settings.store, settings.logging) =
                (server.clone(), store.clone(), logging.clone());
        }
        Ok(agents)
    }

    /// Runs the slow and fallible steps for all agents before it changes any agent.
    async fn apply_agents(&mut self, agents: Vec<Agent>) -> Result<()> {
        let mut id_table = self.id_table.clone();
        let ids = match self.store.cluster_store() {
            // All replicas must use the same ids, but each has its own data directory.
            Some(_) => agents.iter().map(|agent| agent.name.clone()).collect(),
            None => id_table.assign_ids(&agents),
        };
        let (backend_sets, problems) = self.load_backend_sets(&agents, &ids).await?;
        if id_table != self.id_table {
            id_table.write(&self.data_dir)?;
            self.id_table = id_table;
        }
        self.ensure_default_key(&agents)?;

        let mut routes = Vec::new();
        for ((agent, id), backend_set) in agents.iter().zip(&ids).zip(backend_sets) {
            let engine = self
                .start_or_reload_engine(agent, id, backend_set)
                .await
                .with_context(|| describe_source(agent))?;
            self.sub_agents.register_agent(id, &engine);
            routes.push((agent.name.as_str().into(), engine));
        }
        self.routes.replace(routes)?;
        self.agents = agents;
        self.log_new_problems(problems);

        self.draining.retain(|_, shutdown_task| !shutdown_task.is_finished());
        for (id, engine) in self.engines.extract_if(.., |id, _| !ids.contains(id)) {
            info!("Agent {id} has left the configuration; its running tasks may finish");
            self.draining.insert(id, tokio::spawn(async move { engine.shutdown().await }));
        }
        let (data_dir, record) = (self.data_dir.clone(), self.to_record());
        self.record_file = Some(tokio::task::spawn_blocking(move || record.publish(&data_dir)).await??);
        Ok(())
    }

    /// Each agent's backends, and the errors of its plugins that did not load.
    async fn load_backend_sets(
        &mut self,
        agents: &[Agent],
        ids: &[String],
    ) -> Result<(Vec<BackendSet>, Vec<Vec<String>>)> {
        agents
            .iter()
            .flat_map(|agent| agent.settings.auth.keys.values())
            .for_each(|key| self.secrets.add(key));
        protect_config_files(&self.registry, agents);
        let (mut backend_sets, mut problems) = (Vec::new(), Vec::new());
        for (agent, id) in agents.iter().zip(ids) {
            a2a_host_server::validate_settings(&agent.settings).with_context(|| describe_source(agent))?;
            let loaded = self.registry.load_backends(id, &agent.settings).await?;
            backend_sets.push(loaded.backend_set);
            problems.push(loaded.problems);
        }
        Ok((backend_sets, problems))
    }

    /// Logs each new problem once. It runs after the reload, so the log describes the state that is in effect.
    fn log_new_problems(&mut self, problems_by_agent: Vec<Vec<String>>) {
        let previous_problems = std::mem::take(&mut self.logged_problems);
        for (agent, problems) in self.agents.iter().zip(problems_by_agent) {
            for problem in problems {
                if !previous_problems.contains(&problem) && !self.logged_problems.contains(&problem) {
                    warn!(agent = %agent.name, "{problem}");
                }
                self.logged_problems.push(problem);
            }
        }
    }

    fn ensure_default_key(&mut self, agents: &[Agent]) -> Result<()> {
        if agents.iter().any(|agent| AgentRecord::new(agent, self.no_auth).key == KeySource::FirstStart) {
            let key = self.data_dir.open_key_store().ensure_default_key()?;
            self.secrets.add(&key.key);
            if key.is_new {
                info!("Made a key for the caller `default`, in {}", key.path.display());
            }
            self.default_key = Some(key);
        }
        Ok(())
    }

    async fn start_or_reload_engine(
        &mut self,
        agent: &Agent,
        id: &str,
        backend_set: BackendSet,
    ) -> Result<Arc<Engine>> {
        if let Some(engine) = self.engines.get(id) {
            engine.reload(agent.settings.clone(), backend_set)?;
            return Ok(engine.clone());
        }
        // A new engine would recover the old engine's running tasks as if the host had crashed.
        if let Some(shutdown_task) = self.draining.get_mut(id) {
            let _ = shutdown_task.await;
            self.draining.remove(id);
        }
        let backend = backend_set.default.info().name.clone();
        let dependencies = EngineDependencies {
            agent: id.into(),
            store: self.store.clone(),
            secrets: self.secrets.clone(),
            push_encoder: Arc::new(A2aPushEncoder),
        };
        let engine = Engine::start(dependencies, agent.settings.clone(), backend_set).await?;
        info!("Agent {} answers with {backend}", agent.name);
        self.engines.insert(id.into(), engine.clone());
        Ok(engine)
    }
}

/// Denies plugins and their child processes access to the configuration file of every agent.
pub fn protect_config_files(registry: &PluginRegistry, agents: &[Agent]) {
    registry.protect_paths(agents.iter().filter_map(|agent| agent.settings.file.clone()));
}

fn describe_source(agent: &Agent) -> String {
    agent.settings.file.as_deref().map_or_else(|| "cannot serve".into(), |file| file.display().to_string())
}
