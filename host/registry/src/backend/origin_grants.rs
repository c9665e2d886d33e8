//! Origins that an operator approves while a task runs, and the file that persists those answered with `always`.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use a2a_host_domain::approvals::OriginRequest;
use a2a_host_domain::executor::{Turn, TurnError, TurnErrorKind};
use a2a_host_egress::Origin;
use a2a_host_process::OriginApprover;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::data_directory::{DataDirectory, write_json_atomically};
use crate::error::Error;
use crate::permissions::DenialHint;
use crate::plugin::{Plugin, PluginOrigin};

/// The backend to which an entry of the file applies.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Grantee {
    agent: String,
    backend: String,
    plugin: String,
    /// Set for a third-party plugin, whose grants apply to one version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct OriginGrant {
    origin: String,
    #[serde(flatten)]
    grantee: Grantee,
}

/// One backend's entries in `origins.json`. The file is read at each use, so deleting an entry revokes it immediately.
#[derive(Clone)]
pub struct OriginGrants {
    path: PathBuf,
    grantee: Grantee,
}

impl OriginGrants {
    pub fn new(data: &DataDirectory, agent: &str, backend: &str, plugin: &Plugin) -> Self {
        let digest = (plugin.origin == PluginOrigin::ThirdParty).then(|| plugin.digest.clone());
        let grantee = Grantee {
            agent: agent.into(),
            backend: backend.into(),
            plugin: plugin.manifest.name.clone(),
            digest,
        };
        Self { path: data.root.join("origins.json"), grantee }
    }

    fn read_all(&self) -> Result<Vec<OriginGrant>, Error> {
        let grants = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        grants.map_err(Error::file(&self.path))
    }

    /// Runs `operation` on a blocking thread, with the entry that would grant `origin`.
    async fn run_blocking<T: Send + 'static>(
        &self,
        origin: String,
        operation: impl FnOnce(Self, OriginGrant) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, String> {
        let (grants, grant) = (self.clone(), OriginGrant { origin, grantee: self.grantee.clone() });
        let result = spawn_blocking(move || operation(grants, grant)).await;
        result.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }

    /// A file that cannot be read grants nothing.
    async fn contains(&self, origin: &Origin) -> bool {
        let result = self
            .run_blocking(origin.to_string(), |grants, grant| Ok(grants.read_all()?.contains(&grant)))
            .await;
        result.inspect_err(|error| tracing::error!(error, "cannot read the granted origins")).unwrap_or(false)
    }

    pub async fn insert(&self, origin: &str) -> Result<(), TurnError> {
        static WRITE_LOCK: Mutex<()> = Mutex::new(());
        let result = self.run_blocking(origin.into(), |grants, grant| {
            let _lock = WRITE_LOCK.lock();
            let mut entries = grants.read_all()?;
            entries.retain(|other| *other != grant);
            entries.push(grant);
            write_json_atomically(&grants.path, &entries)
        });
        result.await.map_err(|error| TurnError::new(TurnErrorKind::Internal, error))
    }
}

/// Decides whether one instance's children may connect to an origin that the backend was not granted.
pub struct InstanceOriginApprover {
    grants: OriginGrants,
    grant_hint: String,
    turn: Mutex<Option<Arc<dyn Turn>>>,
}

/// Detaches the turn on drop.
pub struct TurnGuard(Arc<InstanceOriginApprover>);

impl InstanceOriginApprover {
    pub fn new(grants: OriginGrants, hint: &DenialHint) -> Arc<Self> {
        Arc::new(Self { grants, grant_hint: hint.format_for_caller(), turn: Mutex::default() })
    }

    pub fn attach_turn(self: Arc<Self>, turn: Arc<dyn Turn>) -> TurnGuard {
        *self.turn.lock() = Some(turn);
        TurnGuard(self)
    }
}

impl Drop for TurnGuard {
    fn drop(&mut self) {
        *self.0.turn.lock() = None;
    }
}

#[async_trait]
impl OriginApprover for InstanceOriginApprover {
    async fn approve_origin(&self, origin: &Origin) -> Result<(), String> {
        let (is_public, grant_advice) = (origin.is_public(), self.grant_hint.as_str());
        if is_public && self.grants.contains(origin).await {
            return Ok(());
        }
        let (turn, origin) = (self.turn.lock().clone(), &origin.to_string());
        match turn.as_ref().and_then(|turn| turn.get_approvals()) {
            Some(approvals) => {
                approvals.request_origin(OriginRequest { origin, is_public, grant_advice }).await
            }
            None => Err(format!("{origin} is not a granted origin, and no task is running. {grant_advice}")),
        }
    }
}
