//! A plugin with its settings and permissions, as the engine's [`Backend`].

mod developer_environment;
mod instance;
mod origin_grants;
mod process_setup;
mod workspace_manager;
mod workspace_provider;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use a2a_host_contract::{Environment, Provider};
use a2a_host_domain::Message;
use a2a_host_domain::executor::{Backend, BackendInfo, Instance, InstanceOwner, TurnError, TurnErrorKind};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_domain::workspace::{WorkspaceProvider, wrap_with_guard};
use a2a_host_egress::{Client, ScopedKey};
use a2a_host_runtime::{
    Denial, InstanceCapabilities, OutboundHttp, PassThrough, PluginLogger, PoolQuota, Preopen,
};
use a2a_host_tools::SubAgents;
use async_trait::async_trait;
use serde_json::json;

use self::developer_environment::create_developer_environment;
use self::origin_grants::OriginGrants;
use self::workspace_manager::WorkspaceManager;
use crate::config_entry::ConfigEntry;
use crate::data_directory::DataDirectory;
use crate::error::Error;
use crate::plugin::Plugin;
use crate::resolve::ResolvedBackendConfig;

/// What all backends of the process share.
#[derive(Clone)]
pub struct BackendContext {
    pub data: DataDirectory,
    pub secrets: SecretMasker,
    pub sub_agents: Option<Arc<SubAgents>>,
    /// Set if instances are recorded. It need not be inside the data directory.
    pub recording_directory: Option<PathBuf>,
}

pub struct PluginBackend {
    pub plugin: Arc<Plugin>,
    pub config: ResolvedBackendConfig,
    context: BackendContext,
    info: BackendInfo,
    capabilities: Arc<InstanceCapabilities>,
    quota: Arc<PoolQuota>,
    environment: Environment,
    /// Encoded once, because all instances of a plugin with no programs have the same environment.
    environment_json: String,
    client: Client,
    /// By secret name.
    keys: BTreeMap<String, ScopedKey>,
    workspaces: WorkspaceManager,
}

impl PluginBackend {
    pub fn new(
        entry: &ConfigEntry<'_>,
        plugin: Arc<Plugin>,
        config: ResolvedBackendConfig,
        quota: Arc<PoolQuota>,
        context: BackendContext,
    ) -> Result<Self, Error> {
        let (mut environment, mut keys, secrets) = (Environment::default(), Vec::new(), &context.secrets);
        config.tools.register_secrets(secrets);
        config.tools.describe_for_external_agent(&mut environment);
        for secret in &config.secrets {
            let placeholder = &config.placeholders[&secret.name];
            let key = ScopedKey::new(placeholder, &secret.value, secret.origin.clone())
                .map_err(|error| entry.build_error(&format!(".config.{}", secret.name), error))?;
            secrets.add(&secret.value);
            environment.secrets.insert(secret.name.clone(), placeholder.clone());
            keys.push((secret.name.clone(), key));
        }
        environment.workspace =
            config.shared_workspace.as_ref().map(|directory| path_to_string(&directory.path));

        let (client, hint) = (Client::new(config.egress_policy.clone()), config.denial_hint.clone());
        let capabilities = InstanceCapabilities {
            limits: config.limits.clone(),
            logger: PluginLogger::new(entry.name, move |permission| hint.format_for_log(permission)),
            outbound: Some(OutboundHttp {
                client: client.clone(),
                keys: keys.iter().map(|(_, key)| key.clone()).collect(),
                placeholders: Arc::new(config.placeholders.clone()),
            }),
            preopens: open_preopens(&config, &context.data)?,
            backends: config.backends.clone(),
            wildcard_backends: config.wildcard_backends.clone(),
            interceptor: Arc::new(PassThrough),
        };
        let manifest = plugin.manifest.clone();
        let info = BackendInfo {
            name: entry.name.into(),
            lifetime: config.lifetime.map_or(manifest.lifetime, |lifetime| lifetime.min(manifest.lifetime)),
            wall_time_limit: config.wall_time_limit,
            max_output_bytes: config.limits.output_mb.saturating_mul(1 << 20),
            max_concurrent_tasks: config.limits.concurrent_tasks,
            may_access_secrets: !config.permissions.is_empty()
                || secrets.mask(&config.settings) != config.settings,
            manifest,
        };
        let developer_environment = create_developer_environment(entry, plugin.origin, &config, &context)?;
        Ok(Self {
            workspaces: WorkspaceManager::new(
                &config.workspace_config,
                &info,
                &context,
                developer_environment,
            ),
            environment_json: json!(environment).to_string(),
            capabilities: Arc::new(capabilities),
            keys: keys.into_iter().collect(),
            plugin,
            config,
            context,
            info,
            quota,
            environment,
            client,
        })
    }

    pub fn list_recent_denials(&self) -> Vec<Denial> {
        self.capabilities.logger.list_recent_denials(&self.context.secrets)
    }

    fn open_origin_grants(&self, agent: &str) -> OriginGrants {
        OriginGrants::new(&self.context.data, agent, &self.info.name, &self.plugin)
    }
}

#[async_trait]
impl Backend for PluginBackend {
    fn info(&self) -> &BackendInfo {
        &self.info
    }

    async fn start_instance(&self, owner: InstanceOwner<'_>) -> Result<Box<dyn Instance>, TurnError> {
        if self.config.programs.is_empty() {
            return self.create_instance(None).await;
        }
        let directories = Box::pin(self.workspaces.open_directories(owner)).await?;
        Ok(wrap_with_guard(self.create_instance(Some((owner, &directories))).await?, directories))
    }

    fn validate_input(&self, skill: &str, message: &Message) -> Result<(), String> {
        self.plugin.get_input_validators()?.validate(skill, message)
    }

    async fn grant_origin(&self, agent: &str, origin: &str) -> Result<(), TurnError> {
        self.open_origin_grants(agent).insert(origin).await
    }

    fn workspace_dir(&self) -> Option<PathBuf> {
        let shared = || self.config.shared_workspace.as_ref().map(|directory| directory.path.clone());
        self.config.workspace_config.get_source_directory().or_else(shared)
    }

    fn workspace_provider(&self) -> Option<&dyn WorkspaceProvider> {
        (!self.config.programs.is_empty()).then_some(self)
    }

    fn runs_programs(&self) -> bool {
        !self.config.programs.is_empty() || self.config.tools.is_external_agent
    }

    fn provider(&self) -> Option<&Provider> {
        self.config.provider.as_ref()
    }
}

/// Replaces a default backend whose plugin was removed, because an agent must have a default backend.
pub struct RemovedBackend(BackendInfo);

impl RemovedBackend {
    pub fn new(original: &dyn Backend) -> Self {
        let mut info = original.info().clone();
        info.manifest.skills.clear();
        Self(info)
    }
}

#[async_trait]
impl Backend for RemovedBackend {
    fn info(&self) -> &BackendInfo {
        &self.0
    }

    async fn start_instance(&self, _: InstanceOwner<'_>) -> Result<Box<dyn Instance>, TurnError> {
        Err(TurnError::new(TurnErrorKind::Unavailable, "The backend's plugin has been removed."))
    }
}

fn open_preopens(config: &ResolvedBackendConfig, data: &DataDirectory) -> Result<Vec<Preopen>, Error> {
    let empty = data.empty_dir();
    let mut preopens = vec![Preopen::open(&empty, Path::new("/"), None).map_err(Error::file(&empty))?];
    let directories = config.directories.iter().chain(&config.shared_workspace);
    for directory in directories.clone() {
        // A guest uses the longest matching preopen, so an inner directory inherits an outer one's `write`.
        let enclosing = directories.clone().filter(|outer| directory.path.starts_with(&outer.path));
        let access = enclosing.map(|outer| outer.access).max();
        let alias = Some(&directory.alias).filter(|alias| **alias != directory.path);
        for guest_path in [&directory.path].into_iter().chain(alias) {
            preopens.push(
                Preopen::open(&directory.path, guest_path, access).map_err(Error::file(&directory.path))?,
            );
        }
    }
    Ok(preopens)
}

fn path_to_string(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
