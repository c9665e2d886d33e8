//! The flags that several commands share.

mod paths;
mod wrapper_flags;

use std::path::PathBuf;

use a2a_host_config::{ConfigError, ConfigSources, Configuration, SettingOverride};
use anyhow::{Result, bail};

pub use self::paths::PathArgs;
use self::wrapper_flags::WrapperFlags;

/// The highest-priority layer of the settings. The loader validates flags as it does a file's values.
#[derive(clap::Args, Default)]
pub struct SettingFlags {
    /// The backend that answers: a configured one, or a plugin's name [default: echo]
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// The port to listen on; 0 picks a free one [default: 3000]
    #[arg(long, short, value_name = "N")]
    port: Option<String>,
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "H")]
    hostname: Option<String>,
    /// `memory`, `sqlite:PATH` or `postgres://...` [default: SQLite in the data directory]
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// off, error, warn, info, debug or trace [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
    /// text or json [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<String>,
    #[command(flatten)]
    wrapper: WrapperFlags,
}

impl SettingFlags {
    fn to_sources(&self, paths: Vec<PathBuf>) -> ConfigSources {
        let flags = [
            ("--backend", "backend", &self.backend),
            ("--port", "server.port", &self.port),
            ("--hostname", "server.hostname", &self.hostname),
            ("--store", "store.url", &self.store),
            ("--log-level", "logging.level", &self.log_level),
            ("--log-format", "logging.format", &self.log_format),
        ];
        let flags = flags.into_iter().filter_map(|(source_name, key, value)| {
            Some(SettingOverride { source_name, key, value: value.clone()? })
        });
        let wrapper_flags = self.wrapper.0.clone();
        ConfigSources {
            paths,
            variables: std::env::vars_os().collect(),
            flags: flags.collect(),
            wrapper_flags,
        }
    }
}

/// Loads `paths` with the process's environment and no flags.
pub fn load_configuration(paths: Vec<PathBuf>) -> Result<Configuration, ConfigError> {
    SettingFlags::default().to_sources(paths).load()
}

/// The agent that `--agent` names, or the only one.
pub fn select_agent<'a, T>(
    agents: &'a [T],
    get_name: impl Fn(&T) -> &str,
    requested: Option<&str>,
) -> Result<&'a T> {
    let list_names = || agents.iter().map(&get_name).collect::<Vec<_>>().join(", ");
    match (requested, agents) {
        (None, [only_agent]) => Ok(only_agent),
        (None, _) => bail!("there are several agents; choose one with --agent: {}", list_names()),
        (Some(requested), _) => match agents.iter().find(|agent| get_name(agent) == requested) {
            Some(agent) => Ok(agent),
            None => bail!("there is no agent named `{requested}`; the agents are {}", list_names()),
        },
    }
}
