//! Loads the configuration of all the agents of one process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::checks::is_name_character;
use crate::compat::a2a_wrapper::WrapperInput;
use crate::environment::{EnvironmentVariables, SettingOverride};
use crate::error::ConfigError;
use crate::key_path::join_key;
use crate::layers::merge_layers;
use crate::parse::{self, Format};
use crate::settings::{LoggingSettings, ServerSettings, Settings, StoreSettings};

/// Where settings come from.
#[derive(Clone, Default)]
pub struct ConfigSources {
    /// Configuration files and directories. If this is empty, there is one agent with the default settings.
    pub paths: Vec<PathBuf>,
    pub variables: EnvironmentVariables,
    pub flags: Vec<SettingOverride>,
    pub wrapper_flags: Vec<(&'static WrapperInput, String)>,
}

/// At least one agent, each with the process's `server`, `store` and `logging`.
#[derive(Debug)]
pub struct Configuration {
    pub server: ServerSettings,
    pub store: StoreSettings,
    pub logging: LoggingSettings,
    pub agents: Vec<Agent>,
}

#[derive(Clone, Debug)]
pub struct Agent {
    /// As in `/agents/NAME`.
    pub name: String,
    pub settings: Arc<Settings>,
}

/// Whether this entry of a configuration directory describes an agent. Hidden files are editors' temporary copies.
pub fn is_config_file(path: &Path) -> bool {
    Format::from_path(path).is_some()
        && path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
}

struct LoadedFile {
    settings: Settings,
    /// The top-level keys that its file has.
    blocks: Vec<String>,
}

impl ConfigSources {
    pub fn load(&self) -> Result<Configuration, ConfigError> {
        let overrides = [self.variables.list_overrides()?, self.flags.clone()].concat();
        let load = |file, tree: Map<String, Value>| {
            let blocks = tree.keys().cloned().collect();
            Ok(LoadedFile {
                settings: merge_layers(file, tree, &overrides, &self.variables, &self.wrapper_flags)?,
                blocks,
            })
        };
        let files = self.list_files()?;
        let mut loaded = Vec::new();
        for file in &files {
            loaded.push(load(Some(file.as_path()), parse::read_tree(file)?)?);
        }
        if loaded.is_empty() {
            loaded.push(load(None, Map::new())?);
        }

        let mut configuration = Configuration {
            server: resolve_shared_block(&loaded, "server", |settings| &settings.server)?,
            store: resolve_shared_block(&loaded, "store", |settings| &settings.store)?,
            logging: resolve_shared_block(&loaded, "logging", |settings| &settings.logging)?,
            agents: Vec::new(),
        };
        for LoadedFile { mut settings, .. } in loaded {
            let name = derive_agent_name(&settings);
            if let Some(other) = configuration.agents.iter().find(|agent| agent.name == name) {
                let other = format_file_path(&other.settings);
                let reason = format!("{other} is also named `{name}`; give one of them another `name`");
                return Err(ConfigError {
                    source_name: format_file_path(&settings),
                    key: "name".into(),
                    reason,
                });
            }
            settings.server = configuration.server.clone();
            settings.store = configuration.store.clone();
            settings.logging = configuration.logging.clone();
            configuration.agents.push(Agent { name, settings: Arc::new(settings) });
        }
        Ok(configuration)
    }

    fn list_files(&self) -> Result<Vec<PathBuf>, ConfigError> {
        let mut files = Vec::new();
        for requested_path in &self.paths {
            let to_read_error =
                |error| ConfigError::in_file(requested_path, format!("cannot be read: {error}"));
            // Symbolic links are not resolved, so that relative paths start where the operator sees the file.
            let path = std::path::absolute(requested_path).map_err(to_read_error)?;
            if !path.is_dir() {
                files.push(path);
                continue;
            }
            let entries =
                path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            let mut config_files: Vec<PathBuf> = entries.map_err(to_read_error)?;
            config_files.retain(|file| is_config_file(file) && !file.is_dir());
            if config_files.is_empty() {
                return Err(ConfigError::in_file(&path, "the directory has no .json or .toml file"));
            }
            config_files.sort();
            files.append(&mut config_files);
        }
        Ok(files)
    }
}

fn format_file_path(settings: &Settings) -> String {
    settings.file.as_deref().map(|file| file.display().to_string()).unwrap_or_default()
}

fn derive_agent_name(settings: &Settings) -> String {
    let stem = || {
        let stem = settings.file.as_deref()?.file_stem()?.to_string_lossy();
        Some(stem.replace(|c| !is_name_character(c), "-"))
    };
    settings.name.clone().or_else(stem).unwrap_or_else(|| "default".into())
}

/// Returns a process-wide block. The files that have the block must agree, and the other agents inherit it.
fn resolve_shared_block<T: Clone + PartialEq + serde::Serialize>(
    loaded: &[LoadedFile],
    block: &str,
    get_block: impl Fn(&Settings) -> &T,
) -> Result<T, ConfigError> {
    let mut defining_files = loaded.iter().filter(|file| file.blocks.iter().any(|key| key == block));
    let first = &defining_files.next().unwrap_or(&loaded[0]).settings;
    let Some(other) =
        defining_files.map(|file| &file.settings).find(|other| get_block(other) != get_block(first))
    else {
        return Ok(get_block(first).clone());
    };
    let reason = format!(
        "differs from {}; agents in one process share `{block}`, so make it equal or keep it in one file",
        format_file_path(first)
    );
    let key = list_differing_keys(block, get_block(first), get_block(other))
        .into_iter()
        .next()
        .unwrap_or_else(|| block.into());
    Err(ConfigError { source_name: format_file_path(other), key, reason })
}

/// The full keys at which two values of a block differ.
pub fn list_differing_keys<T: serde::Serialize>(block: &str, first: &T, other: &T) -> Vec<String> {
    let [first, other] = [first, other].map(|value| serde_json::to_value(value).unwrap_or_default());
    let entries = first.as_object().into_iter().flatten();
    entries
        .filter(|(name, value)| other[name.as_str()] != **value)
        .map(|(name, _)| join_key(block, name))
        .collect()
}
