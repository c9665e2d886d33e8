//! Connects a backend that runs programs to the developer's toolchains, dependencies and caches.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use a2a_host_config::WorkspaceSettings;
use a2a_host_domain::credentials::find_credential;
use a2a_host_environment::{ConversationEnvironment, DeveloperEnvironment, EnvironmentConfig, InstancePaths};
use a2a_host_runtime::permission::Permission;

use super::{BackendContext, path_to_string};
use crate::config_entry::ConfigEntry;
use crate::error::Error;
use crate::plugin::PluginOrigin;
use crate::resolve::ResolvedBackendConfig;

/// None for a backend with no programs, and for a third-party one that was granted no workspace.
pub fn create_developer_environment(
    entry: &ConfigEntry<'_>,
    origin: PluginOrigin,
    config: &ResolvedBackendConfig,
    context: &BackendContext,
) -> Result<Option<Arc<DeveloperEnvironment>>, Error> {
    let shared = config.shared_workspace.as_ref().map(|directory| directory.path.clone());
    let workspace = shared.or_else(|| config.workspace_config.get_source_directory());
    let has_workspace = workspace.is_some();
    if config.programs.is_empty() || !(has_workspace || origin == PluginOrigin::Bundled) {
        return Ok(None);
    }
    let settings = &config.workspace_settings;
    if let Some((workspace, directory)) = workspace.zip(settings.directory.as_ref())
        && !workspace.join(directory).is_dir()
    {
        let reason = format!("{} has no directory {}", workspace.display(), directory.display());
        return Err(Error::setting(entry.agent, "workspace.directory", reason));
    }
    let credentials = settings.env.iter().filter_map(|(name, value)| find_credential(name, value));
    credentials.for_each(|credential| context.secrets.add(credential));
    let origins = config.permissions.iter().filter_map(|permission| match permission {
        Permission::Http(origin) => Some(origin.to_string()),
        _ => None,
    });
    let config = EnvironmentConfig {
        workspace: WorkspaceSettings {
            directory: settings.directory.clone().filter(|_| has_workspace),
            ..settings.clone()
        },
        confinement: config.confinement.clone(),
        limits: config.limits.clone(),
        policy: config.egress_policy.clone(),
        origins: origins.collect(),
        denied: config.protected_paths.clone(),
        secrets: context.secrets.clone(),
    };
    Ok(Some(Arc::new(DeveloperEnvironment::new(config, context.data.root.join("setups")))))
}

pub async fn open_developer_environment(
    environment: Option<&DeveloperEnvironment>,
    paths: InstancePaths,
) -> io::Result<ConversationEnvironment> {
    match environment {
        Some(environment) => environment.open(paths).await,
        None => Ok(ConversationEnvironment { visible_workspace: paths.workspace, ..Default::default() }),
    }
}

/// A vendor's program reads its settings in `start_directory` and in each ancestor, so each path is repeated there.
pub fn expand_guarded_paths(paths: &[String], source: Option<&Path>, start_directory: &Path) -> Vec<String> {
    let expand = |path: &String| -> Vec<PathBuf> {
        let path = Path::new(path);
        // A path in the source directory applies to the clone too.
        let relative = source.map_or(path, |source| path.trim_prefix(source));
        start_directory.ancestors().map(|directory| directory.join(relative)).collect()
    };
    paths.iter().flat_map(expand).map(|path| path_to_string(&path)).collect()
}
