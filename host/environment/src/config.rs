use std::path::PathBuf;

use a2a_host_config::{Confinement, PluginLimits, WorkspaceSettings};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_egress::Policy;
use a2a_host_process::IsolationLevel;

#[derive(Clone, Default)]
pub struct EnvironmentConfig {
    pub workspace: WorkspaceSettings,
    pub confinement: Confinement,
    /// The backend's limits and network policy, which also apply to `workspace.setup`.
    pub limits: PluginLimits,
    pub policy: Policy,
    /// The origins that `policy` grants, as they are listed to the model.
    pub origins: Vec<String>,
    /// The host's own files and directories.
    pub denied: Vec<PathBuf>,
    pub secrets: SecretMasker,
}

impl EnvironmentConfig {
    pub(crate) fn is_confined(&self) -> bool {
        self.confinement == Confinement::Required
    }

    pub(crate) fn has_namespaces(&self) -> bool {
        self.is_confined() && matches!(IsolationLevel::probe(), IsolationLevel::Namespaces { .. })
    }
}
