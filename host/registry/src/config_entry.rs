//! One entry under `backends` or `skills`, and the permissions that are requested and granted under it.

use std::path::{Path, PathBuf};

use a2a_host_config::{BackendSettings, Settings, expand_home};
use a2a_host_contract::{Access, FolderNeed, Needs, ProgramNeed, SecretNeed};
use a2a_host_runtime::paths::{normalize_path, resolve_symlinks};
use a2a_host_runtime::permission::{Permission, PermissionSet};

use crate::error::Error;
use crate::settings::PreparedSettings;

#[derive(Clone, Copy)]
pub enum ConfigSection {
    Backends,
    Skills,
}

#[derive(Clone)]
pub struct ConfigEntry<'a> {
    pub agent: &'a Settings,
    pub section: ConfigSection,
    /// Such as `backends.main`.
    pub key: String,
    pub name: &'a str,
    pub plugin_name: &'a str,
    pub settings: BackendSettings,
}

impl<'a> ConfigEntry<'a> {
    /// If the configuration has no entry named `name`, the result has default settings.
    pub fn new(agent: &'a Settings, section: ConfigSection, name: &'a str) -> Self {
        let (key, settings) = match section {
            ConfigSection::Backends => (format!("backends.{name}"), agent.backends.get(name)),
            ConfigSection::Skills => (format!("skills.{name}"), agent.skills.get(name)),
        };
        let plugin_name = settings.and_then(|settings| settings.plugin.as_deref()).unwrap_or(name);
        Self { agent, section, key, name, plugin_name, settings: settings.cloned().unwrap_or_default() }
    }

    pub fn for_backend(agent: &'a Settings, name: &'a str) -> Self {
        Self::new(agent, ConfigSection::Backends, name)
    }

    pub fn for_skill(agent: &'a Settings, name: &'a str) -> Self {
        Self::new(agent, ConfigSection::Skills, name)
    }

    /// Backends come first.
    pub fn list_all(agent: &'a Settings) -> impl Iterator<Item = Self> {
        let backends = agent.backends.keys().map(|name| Self::for_backend(agent, name));
        backends.chain(agent.skills.keys().map(|name| Self::for_skill(agent, name)))
    }

    /// `key_suffix` is appended to the entry's key, such as `.config.model`.
    pub fn build_error(&self, key_suffix: &str, reason: impl ToString) -> Error {
        Error::setting(self.agent, &format!("{}{key_suffix}", self.key), reason)
    }

    /// Resolves `path` against the configuration file's directory, without following symbolic links.
    pub fn to_absolute(&self, path: &str) -> PathBuf {
        let base = self.agent.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let path = base.join(".").join(expand_home(path));
        std::path::absolute(&path).unwrap_or(path)
    }

    /// The canonical path, which is what the operator is shown.
    pub fn resolve_directory(&self, need: &FolderNeed) -> PathBuf {
        resolve_symlinks(&self.to_absolute(&need.path))
    }

    pub fn resolve_program(&self, need: &ProgramNeed) -> String {
        match &need.path {
            Some(path) if path.contains('/') => {
                normalize_path(&self.to_absolute(path)).to_string_lossy().into()
            }
            name => name.as_ref().unwrap_or(&need.name).clone(),
        }
    }

    /// Each permission is formatted and parsed again, so that the parser validates the plugin's text.
    pub fn parse_requested_permissions(
        &self,
        needs: &Needs,
        settings: &PreparedSettings,
    ) -> Result<PermissionSet, Error> {
        let is_unset = |secret: &&SecretNeed| !settings.secrets.contains_key(&secret.name);
        let variables = needs.secrets.iter().filter(is_unset).filter_map(|secret| secret.variable.as_ref());
        let texts = (needs.http.iter().map(|origin| format!("http={origin}")))
            .chain(needs.programs.iter().map(|need| format!("program={}", self.resolve_program(need))))
            .chain(needs.folders.iter().chain(&needs.workspace).map(|need| self.format_directory(need)))
            .chain(needs.secrets.iter().map(|secret| format!("secret={}@{}", secret.name, secret.origin)))
            .chain(variables.map(|variable| format!("variable={variable}")))
            .chain(needs.backends.iter().map(|backend| format!("backend={backend}")));
        let requested: Result<_, String> = texts.map(|text| text.parse()).collect();
        requested.map_err(|reason| {
            self.build_error(".config", format!("the plugin's request is invalid: {reason}"))
        })
    }

    /// The directories of the `grants` block, as written.
    pub fn list_configured_directories(&self) -> impl Iterator<Item = FolderNeed> {
        self.settings.grants.iter().flat_map(|grants| {
            [(&grants.folders.read, Access::Read), (&grants.folders.write, Access::Write)]
                .into_iter()
                .flat_map(|(paths, access)| {
                    paths.iter().map(move |path| FolderNeed { path: path.clone(), access })
                })
        })
    }

    /// The permissions of the `grants` block.
    pub fn parse_configured_grants(&self) -> Result<PermissionSet, Error> {
        let Some(grants) = &self.settings.grants else { return Ok(PermissionSet::new()) };
        let texts = (grants.http.iter().map(|origin| format!("http={origin}")))
            .chain(grants.programs.iter().map(|program| format!("program={program}")))
            .chain(self.list_configured_directories().map(|need| self.format_directory(&need)))
            .chain(grants.secrets.iter().map(|(name, origin)| format!("secret={name}@{origin}")))
            .chain(grants.backends.iter().map(|backend| format!("backend={backend}")));
        texts.map(|text| text.parse().map_err(|reason: String| self.build_error(".grants", reason))).collect()
    }

    fn format_directory(&self, need: &FolderNeed) -> String {
        Permission::Directory(self.resolve_directory(need), need.access).to_string()
    }
}
