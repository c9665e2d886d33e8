//! Keeps at most one [`GitWorkspace`] open for each directory, so that all its users share one state and lock.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use a2a_host_domain::secrets::SecretMasker;
use parking_lot::Mutex;

use crate::directory_store::{DirectoryLease, DirectoryStore};
use crate::git_workspace::GitWorkspace;
use crate::preparer::ClonePreparer;
use crate::source::WorkspaceSource;

/// By the path of the leased directory.
static OPEN_WORKSPACES: Mutex<BTreeMap<PathBuf, Weak<GitWorkspace>>> = Mutex::new(BTreeMap::new());

impl GitWorkspace {
    /// Returns the workspace that is already open in the directory of `lease`, or else opens one.
    pub fn open(
        lease: DirectoryLease,
        source: &WorkspaceSource,
        secrets: &SecretMasker,
        preparer: Option<Arc<dyn ClonePreparer>>,
        history_cache: &DirectoryStore,
    ) -> Arc<Self> {
        let mut workspaces = OPEN_WORKSPACES.lock();
        if let Some(workspace) = workspaces.get(lease.path()).and_then(Weak::upgrade) {
            return workspace;
        }
        let workspace = Arc::new(Self::new(lease, source, secrets, preparer, history_cache));
        workspaces.retain(|_, workspace| workspace.strong_count() > 0);
        workspaces.insert(workspace.lease().path().into(), Arc::downgrade(&workspace));
        workspace
    }
}
