//! Resolves a plugin's effective permissions to actual secrets, programs and directories.

mod directories;
mod programs;
mod workspace_config;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use a2a_host_config::{Confinement, PluginLimits, WorkspaceSettings};
use a2a_host_contract::{Access, Lifetime, Needs, Provider};
use a2a_host_egress::{Origin, Policy};
use a2a_host_process::IsolationLevel;
use a2a_host_runtime::permission::{Permission, PermissionSet, intersect_permissions};
use a2a_host_runtime::text::escape_untrusted;
use a2a_host_tools::ToolConfig;

pub use self::directories::{ResolvedDirectory, check_grantable};
pub use self::programs::get_programs_directory;
pub use self::workspace_config::{WorkspaceConfig, is_excluded_from_clone};
use crate::config_entry::{ConfigEntry, ConfigSection};
use crate::error::Error;
use crate::permissions::{Authorization, DenialHint};
use crate::plugin::PluginOrigin;
use crate::settings::PreparedSettings;

/// Everything that defines a backend except its code. A reload reuses the backend if this is unchanged.
#[derive(PartialEq)]
pub struct ResolvedBackendConfig {
    /// The plugin's settings as JSON.
    pub settings: String,
    pub limits: PluginLimits,
    pub lifetime: Option<Lifetime>,
    pub wall_time_limit: Option<Duration>,
    pub permissions: PermissionSet,
    pub denial_hint: DenialHint,
    pub egress_policy: Policy,
    /// By name, for each secret that has a value.
    pub placeholders: BTreeMap<String, String>,
    pub secrets: Vec<ResolvedSecret>,
    pub programs: BTreeMap<String, PathBuf>,
    pub confinement: Confinement,
    /// The workspace if it is used in place. None if there is none, or if each conversation gets a clone.
    pub shared_workspace: Option<ResolvedDirectory>,
    pub workspace_config: WorkspaceConfig,
    pub workspace_settings: WorkspaceSettings,
    pub directories: Vec<ResolvedDirectory>,
    /// The files in the workspace from which a vendor's program reads its settings.
    pub guarded_paths: Vec<String>,
    pub protected_paths: Vec<PathBuf>,
    pub backends: Vec<String>,
    /// The `backends` that the plugin requests by name and the operator has granted only as `*`.
    pub wildcard_backends: Vec<String>,
    pub provider: Option<Provider>,
    pub tools: ToolConfig,
}

#[derive(PartialEq)]
pub struct ResolvedSecret {
    pub name: String,
    pub value: String,
    pub origin: Origin,
}

pub struct PermissionResolver<'a> {
    pub entry: &'a ConfigEntry<'a>,
    pub origin: PluginOrigin,
    pub settings: &'a PreparedSettings,
    pub needs: &'a Needs,
    pub authorization: &'a Authorization,
    /// The data directory, configuration files and key files.
    pub protected_paths: &'a [PathBuf],
}

impl PermissionResolver<'_> {
    /// Blocks.
    pub fn resolve(
        &self,
        denial_hint: DenialHint,
        mut get_placeholder: impl FnMut(&str) -> String,
    ) -> Result<ResolvedBackendConfig, Error> {
        let (agent, settings, permissions) =
            (self.entry.agent, &self.entry.settings, &self.authorization.effective);
        let (secrets, programs) = (self.resolve_secrets()?, self.resolve_programs()?);
        if !programs.is_empty() {
            let result = IsolationLevel::probe().check_confinement(&agent.children.confinement);
            result.map_err(|error| self.entry.build_error("", error))?;
        }
        let workspace_config = self.resolve_workspace_config(!programs.is_empty())?;
        let is_cloned = workspace_config.get_clone_source().is_some();
        let (workspace, mut directories) = self.resolve_directories(&workspace_config)?;
        let tools = self.resolve_tools(!programs.is_empty(), &mut directories)?;
        let wall_time_ms = settings.limits.wall_ms.unwrap_or(match self.entry.section {
            ConfigSection::Backends => agent.timeouts.prompt,
            ConfigSection::Skills => agent.timeouts.skill,
        });
        let can_incur_cost = permissions.iter().any(|permission| {
            matches!(permission, Permission::Http(_) | Permission::Secret { .. } | Permission::Program(_))
        });
        let backends = permissions.iter().filter_map(|permission| match permission {
            Permission::Backend(name) => Some(name.clone()),
            _ => None,
        });
        let secret_names = self.settings.secrets.keys().chain(secrets.iter().map(|secret| &secret.name));
        Ok(ResolvedBackendConfig {
            settings: self.settings.json.clone(),
            limits: settings.limits.clone(),
            // A clone belongs to one conversation, and so does the instance that works in it.
            lifetime: settings.lifetime.into_iter().chain(is_cloned.then_some(Lifetime::Session)).min(),
            wall_time_limit: (wall_time_ms > 0).then(|| Duration::from_millis(wall_time_ms)),
            permissions: permissions.clone(),
            denial_hint,
            egress_policy: self.build_egress_policy(),
            placeholders: secret_names.map(|name| (name.clone(), get_placeholder(name))).collect(),
            secrets,
            programs,
            confinement: agent.children.confinement.clone(),
            shared_workspace: workspace.filter(|_| !is_cloned),
            workspace_config,
            workspace_settings: agent.workspace.clone(),
            directories,
            guarded_paths: self.needs.guarded.clone(),
            protected_paths: self.protected_paths.into(),
            backends: backends.collect(),
            wildcard_backends: self.authorization.wildcard_backends.clone(),
            provider: self.needs.provider.clone().or_else(|| can_incur_cost.then(Provider::default)),
            tools,
        })
    }

    fn is_trusted(&self) -> bool {
        self.origin == PluginOrigin::Bundled
    }

    fn get_granted_parts(&self, requested: Permission) -> PermissionSet {
        intersect_permissions(&[requested].into(), &self.authorization.effective)
    }

    fn build_egress_policy(&self) -> Policy {
        let origins = self.authorization.effective.iter().filter_map(|permission| match permission {
            Permission::Http(origin) | Permission::Secret { origin, .. } => Some(origin.clone()),
            _ => None,
        });
        // A bundled plugin's origins come from the operator's settings, so they may resolve to private addresses.
        let policy = match self.origin {
            PluginOrigin::Bundled => Policy::default().with_trusted_origins(origins),
            PluginOrigin::ThirdParty => Policy::from_origins(origins),
        };
        policy.with_own_port_denied(self.entry.agent.server.port)
    }

    /// Adds the directories of the memory's skills to `directories`.
    fn resolve_tools(
        &self,
        has_programs: bool,
        directories: &mut Vec<ResolvedDirectory>,
    ) -> Result<ToolConfig, Error> {
        let agent = self.entry.agent;
        if !has_programs {
            return Ok(match self.needs.outside_agent && self.is_trusted() {
                true => ToolConfig::for_external_agent(agent, &self.entry.key, self),
                false => ToolConfig::default(),
            });
        }
        let grants = (!self.is_trusted()).then(|| self.entry.settings.grants.clone().unwrap_or_default());
        let tools = ToolConfig::new(agent, grants.as_ref(), self)
            .map_err(|problem| Error::setting(agent, &problem.key, problem.reason))?;
        for path in tools.get_skill_directories() {
            let directory =
                ResolvedDirectory::new(path.clone(), path.clone(), Access::Read, self.protected_paths);
            directories.push(directory.map_err(|reason| self.entry.build_error("", reason))?);
        }
        Ok(tools)
    }

    pub fn resolve_secrets(&self) -> Result<Vec<ResolvedSecret>, Error> {
        let (entry, permissions, mut secrets) = (self.entry, &self.authorization.effective, Vec::new());
        for need in &self.needs.secrets {
            let (name, key) = (need.name.clone(), format!(".config.{}", need.name));
            let configured = self.settings.secrets.get(&name).cloned();
            let plain_value = entry.settings.config.get(&name).and_then(|value| value.as_str());
            if configured.is_none() && plain_value.is_some_and(|value| !value.trim().is_empty()) {
                let reason = "the plugin uses it as a secret, but its schema does not mark it `writeOnly`";
                return Err(entry.build_error(&key, reason));
            }
            let origin: Origin = need.origin.parse().map_err(|error| entry.build_error(&key, error))?;
            if !permissions.contains(&Permission::Secret { name: name.clone(), origin: origin.clone() }) {
                continue;
            }
            let variable = need
                .variable
                .as_ref()
                .filter(|name| permissions.contains(&Permission::Variable(name.to_string())));
            let value = configured.or_else(|| Some(std::env::var(variable?).ok()?.trim().to_owned()));
            match value.filter(|value| !value.is_empty()) {
                Some(value) => secrets.push(ResolvedSecret { name, value, origin }),
                None if need.optional => {}
                None => {
                    let alternative =
                        variable.map(|name| format!(", or the variable {name}")).unwrap_or_default();
                    return Err(entry.build_error(
                        &key,
                        append_hint(format!("set this secret{alternative}"), &need.hint),
                    ));
                }
            }
        }
        Ok(secrets)
    }
}

fn append_hint(reason: String, hint: &Option<String>) -> String {
    match hint {
        Some(hint) => format!("{reason}. {}", escape_untrusted(hint)),
        None => reason,
    }
}
