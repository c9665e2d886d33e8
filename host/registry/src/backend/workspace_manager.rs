//! Maps each conversation to its home directory and its git workspace, and evicts expired ones.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_host_domain::executor::{BackendInfo, InstanceOwner, TurnError, TurnErrorKind};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_domain::workspace::TrackedWorkspace;
use a2a_host_environment::DeveloperEnvironment;
use a2a_host_workspace::{DirectoryLease, DirectoryStore, GitWorkspace, WorkspaceSource};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::BackendContext;
use crate::digest::compute_sha256;
use crate::resolve::WorkspaceConfig;

const MAX_EVICTION_INTERVAL: Duration = Duration::from_secs(600);

/// One backend's directories in the data directory.
#[derive(Clone)]
pub struct WorkspaceManager {
    homes: DirectoryStore,
    clones: DirectoryStore,
    /// The packs that the clones of one repository share.
    history_cache: DirectoryStore,
    source: Option<WorkspaceSource>,
    /// The names of the backend and its plugin.
    backend_id: Value,
    secrets: SecretMasker,
    /// Prepares each new clone.
    pub developer_environment: Option<Arc<DeveloperEnvironment>>,
    last_eviction: Arc<Mutex<Option<Instant>>>,
}

pub struct InstanceDirectories {
    pub home: DirectoryLease,
    pub git_workspace: Option<Arc<GitWorkspace>>,
    pub is_prewarmed: bool,
}

impl WorkspaceManager {
    pub fn new(
        config: &WorkspaceConfig,
        backend: &BackendInfo,
        context: &BackendContext,
        developer_environment: Option<Arc<DeveloperEnvironment>>,
    ) -> Self {
        let open_store = |name, retention| DirectoryStore { root: context.data.root.join(name), retention };
        Self {
            homes: open_store("homes", config.home_retention),
            clones: open_store("clones", config.clone_retention),
            history_cache: open_store("history", config.clone_retention),
            source: config.source.clone(),
            backend_id: json!([backend.name.as_str(), backend.manifest.name]),
            secrets: context.secrets.clone(),
            developer_environment,
            last_eviction: Arc::default(),
        }
    }

    pub async fn open_directories(&self, owner: InstanceOwner<'_>) -> Result<InstanceDirectories, TurnError> {
        let git_workspace = self.find_or_create_workspace(owner)?;
        if let Some(workspace) = git_workspace.as_ref().filter(|workspace| !workspace.is_prepared()) {
            workspace.prepare(&[]).await?;
        }
        let home = self.homes.find_or_create(&self.compute_home_key(owner)).map_err(to_turn_error)?;
        Ok(InstanceDirectories { home, git_workspace, is_prewarmed: false })
    }

    pub fn find_or_create_workspace(
        &self,
        owner: InstanceOwner<'_>,
    ) -> Result<Option<Arc<GitWorkspace>>, TurnError> {
        let Some(source) = &self.source else { return Ok(None) };
        let lease =
            self.clones.find_or_create(&compute_workspace_key(source, owner)).map_err(to_turn_error)?;
        Ok(Some(self.open_workspace(lease, source)))
    }

    pub fn find_workspace(&self, owner: InstanceOwner<'_>) -> Option<Arc<GitWorkspace>> {
        let source = self.source.as_ref()?;
        Some(self.open_workspace(self.clones.find(&compute_workspace_key(source, owner))?, source))
    }

    /// Creates and prepares a workspace that belongs to no conversation yet.
    pub async fn create_unbound_workspace(&self) -> Result<Option<Arc<GitWorkspace>>, TurnError> {
        let Some(source) = &self.source else { return Ok(None) };
        let workspace = self.open_workspace(self.clones.create_unbound().map_err(to_turn_error)?, source);
        workspace.prepare(&[]).await?;
        Ok(Some(workspace))
    }

    pub fn create_unbound_directories(
        &self,
        git_workspace: Option<Arc<GitWorkspace>>,
    ) -> Result<InstanceDirectories, TurnError> {
        let home = self.homes.create_unbound().map_err(to_turn_error)?;
        Ok(InstanceDirectories { home, git_workspace, is_prewarmed: true })
    }

    /// Assigns unbound directories to `owner`. Returns false if `owner` already has directories. After an error,
    /// some of the directories may be bound.
    pub fn bind_directories(
        &self,
        directories: &InstanceDirectories,
        owner: InstanceOwner<'_>,
    ) -> io::Result<bool> {
        let workspace = self.source.as_ref().zip(directories.git_workspace.as_ref());
        let workspace =
            workspace.map(|(source, git)| (&self.clones, git.lease(), compute_workspace_key(source, owner)));
        let bindings: Vec<_> = workspace
            .into_iter()
            .chain([(&self.homes, &directories.home, self.compute_home_key(owner))])
            .collect();
        if bindings.iter().any(|(store, _, key)| store.contains_key(key)) {
            return Ok(false);
        }
        bindings.iter().try_for_each(|(store, lease, key)| store.bind(lease, key)).map(|()| true)
    }

    /// Deletes expired directories on a background thread, unless that was done recently.
    pub fn evict_expired(&self) {
        let interval = MAX_EVICTION_INTERVAL.min(self.homes.retention).min(self.clones.retention);
        let mut last_eviction = self.last_eviction.lock();
        if last_eviction.is_none_or(|time| time.elapsed() >= interval) {
            *last_eviction = Some(Instant::now());
            let stores = [self.homes.clone(), self.clones.clone(), self.history_cache.clone()];
            let setup_store =
                self.developer_environment.as_ref().map(|environment| environment.get_setup_store());
            std::thread::spawn(move || {
                stores.iter().chain(&setup_store).for_each(DirectoryStore::remove_expired)
            });
        }
    }

    fn open_workspace(&self, lease: DirectoryLease, source: &WorkspaceSource) -> Arc<GitWorkspace> {
        let preparer = self.developer_environment.clone().map(|environment| environment as _);
        GitWorkspace::open(lease, source, &self.secrets, preparer, &self.history_cache)
    }

    fn compute_home_key(&self, owner: InstanceOwner<'_>) -> String {
        hash_key(json!([owner.agent, owner.caller, owner.context_id, self.backend_id]))
    }
}

/// The key includes no backend, so a conversation keeps its workspace when it moves to another backend.
fn compute_workspace_key(source: &WorkspaceSource, owner: InstanceOwner<'_>) -> String {
    let conversation = source.is_cloned().then_some((owner.agent, owner.caller, owner.context_id));
    hash_key(json!([source.directory().to_string_lossy(), conversation]))
}

fn hash_key(parts: Value) -> String {
    compute_sha256(parts.to_string().as_bytes())[..32].into()
}

fn to_turn_error(error: io::Error) -> TurnError {
    TurnError::new(TurnErrorKind::Internal, format!("cannot create a conversation's directory: {error}"))
}
