//! Creates and initializes one instance of a backend.

use std::sync::Arc;

use a2a_host_domain::approvals::WorkspacePaths;
use a2a_host_domain::executor::{Instance, InstanceOwner, Turn, TurnError};
use a2a_host_replay::{RecordedInstance, Recorder, RecordingSpec};
use a2a_host_runtime::{HostState, InstanceCapabilities, PluginInstance};
use a2a_host_tools::InstanceTools;
use async_trait::async_trait;

use super::PluginBackend;
use super::origin_grants::InstanceOriginApprover;
use super::workspace_manager::InstanceDirectories;

/// A plugin instance, with the services that act for its running turn.
struct BackendInstance {
    inner: PluginInstance,
    workspace_paths: Option<Arc<WorkspacePaths>>,
    child_services: Option<(InstanceTools, Arc<InstanceOriginApprover>)>,
}

#[async_trait]
impl Instance for BackendInstance {
    async fn execute(&mut self, turn: Arc<dyn Turn>) -> Result<(), TurnError> {
        let _guards = (self.child_services.as_ref())
            .map(|(tools, approver)| (approver.clone().attach_turn(turn.clone()), tools.attach_turn(&turn)));
        if let Some((paths, approvals)) = self.workspace_paths.clone().zip(turn.get_approvals()) {
            approvals.set_workspace(paths);
        }
        self.inner.execute(turn).await
    }

    fn is_reusable(&self) -> bool {
        self.inner.is_reusable()
    }

    async fn stop(mut self: Box<Self>) {
        self.inner.stop().await;
    }
}

impl PluginBackend {
    /// `directories` is required if the plugin runs programs.
    pub(super) async fn create_instance(
        &self,
        directories: Option<(InstanceOwner<'_>, &InstanceDirectories)>,
    ) -> Result<Box<dyn Instance>, TurnError> {
        let component = self.plugin.get_component().await?;
        let permit = self.quota.acquire_slots(component.slots_per_instance)?;
        let mut setup = match directories {
            Some((owner, directories)) => Some(Box::pin(self.set_up_processes(owner, directories)).await?),
            None => None,
        };
        let own_environment = setup.as_mut().map(|setup| std::mem::take(&mut setup.environment_json));
        let environment = own_environment.as_ref().unwrap_or(&self.environment_json);
        let recorder = self.start_recorder(environment);
        let mut state = HostState::new(match recorder.clone() {
            Some(interceptor) => {
                Arc::new(InstanceCapabilities { interceptor, ..(*self.capabilities).clone() })
            }
            None => self.capabilities.clone(),
        });
        let (workspace_paths, child_services) = match setup {
            Some(setup) => {
                state.enable_processes(setup.launcher, setup.private_preopens);
                (Some(setup.workspace_paths), Some((setup.tools, setup.origin_approver)))
            }
            None => (self.environment.workspace.as_ref().map(|path| WorkspacePaths::new(path, None)), None),
        };
        let inner = PluginInstance::new(component, permit, state).await?;
        let mut instance = Box::new(BackendInstance { inner, workspace_paths, child_services });
        instance.inner.initialize(&self.config.settings, environment).await?;
        Ok(match recorder {
            Some(recorder) => Box::new(RecordedInstance { inner: instance, recorder }),
            None => instance,
        })
    }

    /// None unless recording is enabled.
    fn start_recorder(&self, environment: &str) -> Option<Arc<Recorder>> {
        let config = &self.config;
        Recorder::start(RecordingSpec {
            output_directory: self.context.recording_directory.as_ref()?,
            plugin_name: &self.plugin.manifest.name,
            settings: &config.settings,
            environment,
            backends: &config.backends,
            source_directory: config.workspace_config.get_source_directory(),
            data_directory: &self.context.data.root,
            granted_directories: config.directories.iter().map(|directory| &*directory.path).collect(),
            programs: config.programs.values().map(|path| &**path).collect(),
            secrets: &self.context.secrets,
        })
    }
}
