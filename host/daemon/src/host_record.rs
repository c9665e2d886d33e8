//! `running.json`, through which commands discover the host that is running on a data directory.

use std::fs::{File, TryLockError};
use std::io::BufReader;
use std::path::Path;

use a2a_host_config::Agent;
use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::data_dir::DataDir;

const FILE_NAME: &str = "running.json";

#[derive(Serialize, Deserialize)]
pub struct HostRecord {
    /// The listener's URL.
    pub url: String,
    /// The URL that clients call. With TLS, it has the name on the certificate.
    pub call_url: String,
    pub agents: Vec<AgentRecord>,
    pub shares_store: bool,
    /// None for a shared store, whose URL may contain a password.
    pub store_url: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct AgentRecord {
    pub name: String,
    pub file: Option<String>,
    pub key: KeySource,
}

/// Where a local command finds a bearer key for an agent.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum KeySource {
    None,
    /// The default key in the data directory.
    FirstStart,
    Configuration,
}

impl HostRecord {
    /// None unless a host is running on `data_dir`.
    pub fn read(data_dir: &DataDir) -> Option<Self> {
        let file = File::open(data_dir.path().join(FILE_NAME)).ok()?;
        let is_locked = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        serde_json::from_reader(BufReader::new(file)).ok().filter(|_| is_locked)
    }

    /// The record is valid only while the returned file is open and locked. After the host exits, no command
    /// sends a key to another process that has bound the same port.
    pub fn publish(&self, data_dir: &DataDir) -> Result<File> {
        data_dir.write_json(FILE_NAME, self)
    }

    pub fn has_agent(&self, agent: &Agent) -> bool {
        let resolve = |file: &Path| file.canonicalize().ok();
        let file = agent.settings.file.as_deref().and_then(resolve);
        self.agents.iter().any(|record| record.file.as_deref().map(Path::new).and_then(resolve) == file)
    }
}

impl AgentRecord {
    pub fn new(agent: &Agent, no_auth: bool) -> Self {
        let key = match (no_auth, agent.settings.auth.keys.is_empty()) {
            (true, _) => KeySource::None,
            (_, true) => KeySource::FirstStart,
            (_, false) => KeySource::Configuration,
        };
        let file = agent.settings.file.as_deref().map(|file| file.display().to_string());
        Self { name: agent.name.clone(), file, key }
    }
}
