//! Offers other A2A agents, and an agent's own skills, to its backend as MCP tools.
//!
//! Each instance gets an MCP server that only its children can reach. A tool call sends an A2A message to a
//! sub-agent, tracks the remote task, and formats its result.

mod catalog;
mod id_signer;
mod mcp_handler;
mod peer;
mod remote_task;
mod server;
mod tool_call;
mod tool_result;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use a2a_host_domain::secrets::SecretMasker;
use a2a_host_engine::Engine;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};

use self::id_signer::IdSigner;
use self::peer::{RemotePeer, SubAgentSet};
pub use self::server::SubAgentServer;

/// The process has one.
pub struct SubAgents {
    /// By agent id.
    engines: watch::Sender<HashMap<String, Weak<Engine>>>,
    /// By agent id.
    sets: Mutex<HashMap<String, Arc<SubAgentSet>>>,
    secrets: SecretMasker,
    key_path: PathBuf,
    signer: OnceCell<IdSigner>,
}

impl SubAgents {
    pub fn new(data_dir: &Path, secrets: SecretMasker) -> Self {
        Self {
            engines: watch::Sender::default(),
            sets: Mutex::default(),
            secrets,
            key_path: data_dir.join("subagents.key"),
            signer: OnceCell::new(),
        }
    }

    /// Registers an agent that has started or been reloaded, and fetches its sub-agents' cards in the background.
    pub fn register_agent(&self, agent: &str, engine: &Arc<Engine>) {
        self.engines.send_modify(|engines| drop(engines.insert(agent.into(), Arc::downgrade(engine))));
        self.get_or_create_set(agent, engine).remotes.iter().for_each(RemotePeer::refresh_card);
    }

    fn get_or_create_set(&self, agent: &str, engine: &Engine) -> Arc<SubAgentSet> {
        let settings = &engine.get_snapshot().settings.sub_agents;
        let mut sets = self.sets.lock();
        if let Some(set) = sets.get(agent).filter(|set| set.settings == *settings) {
            return set.clone();
        }
        for (.., token) in settings.agents.iter().filter_map(|remote| remote.get_credential()) {
            self.secrets.add(token);
        }
        let remotes =
            settings.agents.iter().map(|remote| RemotePeer::new(remote, &settings.options)).collect();
        let set = Arc::new(SubAgentSet { settings: settings.clone(), remotes });
        sets.insert(agent.into(), set.clone());
        set
    }

    /// Creates the server for one instance of `backend`. None if there is no tool to offer.
    pub(crate) async fn create_server(&self, agent: &str, backend: &str) -> Option<Arc<SubAgentServer>> {
        // An engine starts its recovered tasks and its prewarmed instance before `register_agent` can be called.
        let find_engine =
            |engines: &HashMap<String, Weak<Engine>>| engines.get(agent).and_then(Weak::upgrade);
        let engine = find_engine(
            &*self.engines.subscribe().wait_for(|engines| find_engine(engines).is_some()).await.ok()?,
        )?;
        let set = self.get_or_create_set(agent, &engine);
        let skills = match set.settings.options.own_skills {
            true => catalog::list_local_skills(&engine.get_snapshot().backend_set, backend),
            false => Vec::new(),
        };
        if set.remotes.is_empty() && skills.is_empty() {
            return None;
        }
        let signer = self.signer.get_or_try_init(|| IdSigner::open(self.key_path.clone())).await;
        let signer = signer.inspect_err(|error| {
            tracing::error!(
                "There are no sub-agents, because {} cannot be used: {error}",
                self.key_path.display()
            );
        });
        Some(Arc::new(SubAgentServer::new(Arc::downgrade(&engine), set, skills, signer.ok()?.clone())))
    }
}
