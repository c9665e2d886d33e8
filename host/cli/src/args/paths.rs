//! `--config` and `--data-dir`, and the configuration that a command uses when they are omitted.

use std::path::PathBuf;

use a2a_host_config::{ConfigSources, Configuration, STORE_VARIABLE, StoreSettings};
use a2a_host_daemon::{DataDir, HostRecord};
use anyhow::{Context, Result, ensure};

use super::{SettingFlags, load_configuration};

#[derive(clap::Args)]
#[command(next_help_heading = "Files")]
pub struct PathArgs {
    /// A JSON or TOML file that describes an agent, or a directory of such files; may be repeated
    #[arg(long, short, alias = "agent-json", global = true, value_name = "FILE", env = "A2A_HOST_CONFIG")]
    pub config: Vec<PathBuf>,
    /// Where keys, tasks and plugins are stored [default: the user's data directory]
    #[arg(long, global = true, value_name = "DIR", env = "A2A_HOST_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
}

impl PathArgs {
    pub fn locate_data_dir(&self) -> Result<DataDir> {
        DataDir::locate(self.data_dir.as_deref())
    }

    pub fn open_data_dir(&self) -> Result<DataDir> {
        DataDir::open(self.data_dir.as_deref())
    }

    pub fn to_sources(&self, flags: &SettingFlags) -> ConfigSources {
        flags.to_sources(self.config.clone())
    }

    /// The `--config` paths, or else the files of the host that is running on `data_dir`.
    pub fn list_active_config_paths(&self, data_dir: &DataDir) -> Vec<PathBuf> {
        if !self.config.is_empty() {
            return self.config.clone();
        }
        let agents = HostRecord::read(data_dir).into_iter().flat_map(|host| host.agents);
        agents.filter_map(|agent| agent.file).map(Into::into).collect()
    }

    /// False if the running host is known to have a local store. Its keys can then be changed without the
    /// environment variables that its configuration needs.
    pub fn may_use_shared_store(&self, data_dir: &DataDir) -> bool {
        !self.config.is_empty() || HostRecord::read(data_dir).is_none_or(|host| host.shares_store)
    }

    /// Prefers the running host's store, whose URL may come from a flag or variable instead of a file.
    pub fn resolve_store_settings(&self, data_dir: &DataDir) -> Result<StoreSettings> {
        const UNKNOWN_STORE: &str = "cannot tell which store is in use";
        let Configuration { store, agents, .. } =
            load_configuration(self.list_active_config_paths(data_dir)).context(UNKNOWN_STORE)?;
        let has_variable = std::env::var_os(STORE_VARIABLE).is_some_and(|url| !url.is_empty());
        let host = HostRecord::read(data_dir).filter(|host| agents.iter().all(|agent| host.has_agent(agent)));
        let Some(host) = host.filter(|_| !has_variable) else { return Ok(store) };
        ensure!(
            a2a_host_store::is_shared(&store) || !host.shares_store,
            "{UNKNOWN_STORE}: the running host is on PostgreSQL; set {STORE_VARIABLE} to its URL"
        );
        Ok(StoreSettings { url: host.store_url.or(store.url), ..store })
    }
}

#[cfg(test)]
mod tests {
    use a2a_host_daemon::{AgentRecord, KeySource};

    use super::*;

    #[test]
    fn shared_store_absent_from_the_files_does_not_fall_back_to_the_default() {
        let directory = tempfile::tempdir().unwrap();
        let paths = PathArgs { config: Vec::new(), data_dir: Some(directory.path().into()) };
        let data_dir = paths.open_data_dir().unwrap();
        let agents = vec![AgentRecord { name: "default".into(), file: None, key: KeySource::FirstStart }];
        let (url, call_url) = Default::default();
        let record = HostRecord { url, call_url, agents, shares_store: true, store_url: None };
        let _lock = record.publish(&data_dir).unwrap();
        let error = paths.resolve_store_settings(&data_dir).unwrap_err();
        assert!(error.to_string().contains("set A2A_HOST_STORE"));
    }
}
