//! Sets up the private directories, process sandbox and tools of an instance that runs programs.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use a2a_host_contract::{Access, Environment};
use a2a_host_domain::approvals::WorkspacePaths;
use a2a_host_domain::executor::{InstanceOwner, TurnError, TurnErrorKind, is_read_only};
use a2a_host_environment::{ConversationEnvironment, InstancePaths};
use a2a_host_files::create_private_directory;
use a2a_host_process::{
    FilesystemPolicy, GrantedDirectory, ProcessSandbox, ResourceLimits, SandboxSpec, Workspace,
};
use a2a_host_runtime::{Preopen, ProcessLauncher, log_egress_denial, to_turn_error};
use a2a_host_tools::{InstanceTools, read_repository_instructions};
use serde_json::json;

use super::developer_environment::{expand_guarded_paths, open_developer_environment};
use super::origin_grants::InstanceOriginApprover;
use super::workspace_manager::InstanceDirectories;
use super::{PluginBackend, path_to_string};
use crate::resolve::{ResolvedDirectory, check_grantable};

pub struct ProcessSetup {
    pub launcher: ProcessLauncher,
    pub private_preopens: Vec<Preopen>,
    pub tools: InstanceTools,
    pub origin_approver: Arc<InstanceOriginApprover>,
    pub workspace_paths: Arc<WorkspacePaths>,
    pub environment_json: String,
}

impl PluginBackend {
    /// The result is boxed, so that it does not enlarge the future of an instance that runs no program.
    pub(super) async fn set_up_processes(
        &self,
        owner: InstanceOwner<'_>,
        directories: &InstanceDirectories,
    ) -> Result<Box<ProcessSetup>, TurnError> {
        let config = &self.config;
        for directory in config.directories.iter().chain(&config.shared_workspace) {
            check_grantable(&directory.path, &[])
                .map_err(|reason| TurnError::new(TurnErrorKind::InvalidConfig, reason))?;
        }
        let (root, git_workspace) = (directories.home.path(), directories.git_workspace.as_deref());
        let to_error = |error: io::Error| {
            TurnError::new(TurnErrorKind::Internal, format!("cannot use {}: {error}", root.display()))
        };
        let (home, source) = (root.join("home"), config.workspace_config.get_source_directory());
        let (workspace, workspace_path) = match &config.shared_workspace {
            Some(directory) => (Workspace::Granted(to_granted_directory(directory)), directory.path.clone()),
            None => {
                let path = git_workspace.map_or_else(|| root.join("work"), |git| git.working_directory());
                (Workspace::Private(path.clone()), path)
            }
        };
        let temporary_directory = tempfile::Builder::new().prefix("t").tempdir_in(root).map_err(to_error)?;
        let paths = InstancePaths {
            workspace: workspace_path.clone(),
            state: source
                .as_ref()
                .and(git_workspace)
                .map_or_else(|| root.join("state"), |git| git.state_directory()),
            original: source.clone(),
            home: home.clone(),
            temporary: temporary_directory.path().into(),
        };
        let ConversationEnvironment { process, read_only_directories, visible_workspace, description } =
            open_developer_environment(self.workspaces.developer_environment.as_deref(), paths)
                .await
                .map_err(to_error)?;
        let start_directory = process.start_directory.clone();

        let is_workspace_private = config.shared_workspace.is_none();
        let private_workspace = is_workspace_private.then_some((&workspace_path, &visible_workspace));
        let mut private_preopens = Vec::new();
        for (host_path, guest_path) in [(&home, &home)].into_iter().chain(private_workspace) {
            create_private_directory(host_path).map_err(to_error)?;
            private_preopens
                .push(Preopen::open(host_path, guest_path, Some(Access::Write)).map_err(to_error)?);
        }
        let mut environment = Environment {
            spare: directories.is_prewarmed,
            home: Some(path_to_string(&home)),
            workspace: Some(path_to_string(
                &visible_workspace.iter().chain(&start_directory).collect::<PathBuf>(),
            )),
            ..self.environment.clone()
        };

        let sub_agents = self.context.sub_agents.as_deref();
        let tools = InstanceTools::new(&config.tools, sub_agents, owner.agent, &self.info.name).await;
        let logger = self.capabilities.logger.clone();
        // The clone's git must be able to read the shared history, which the host owns.
        let history_directory = git_workspace.map(|git| git.history_directory());
        let spec = SandboxSpec {
            label: self.info.name.to_string(),
            confinement: config.confinement.clone(),
            programs: config.programs.values().chain(&config.tools.programs).cloned().collect(),
            filesystem: FilesystemPolicy {
                workspace,
                home,
                tmp: temporary_directory.path().into(),
                granted: config.directories.iter().map(to_granted_directory).collect(),
                host_read_only: history_directory.into_iter().chain(read_only_directories).collect(),
                protected: expand_guarded_paths(&config.guarded_paths, source.as_deref(), &start_directory),
                denied: config.protected_paths.clone(),
            },
            client: self.client.clone(),
            keys: self.keys.clone(),
            services: tools.services.clone(),
            secrets: self.context.secrets.clone(),
            on_denial: Arc::new(move |error| log_egress_denial(error, &logger)),
        };
        let sandbox =
            ProcessSandbox::with_environment(spec, process).await.map_err(|error| to_turn_error(&error))?;
        let clone_root = git_workspace.filter(|_| is_workspace_private).map(|git| git.lease().path());
        let private_directories = [root].into_iter().chain(clone_root).map(PathBuf::from).collect();
        sandbox.enforce_limits(ResourceLimits::new(&config.limits, private_directories));
        let origin_approver =
            InstanceOriginApprover::new(self.open_origin_grants(owner.agent), &config.denial_hint);
        sandbox.set_origin_approver(origin_approver.clone());

        environment.relays = sandbox.list_relay_origins();
        tools.describe(&config.tools, &sandbox, source.as_deref(), &visible_workspace, &mut environment);
        environment.memory.repository =
            read_repository_instructions(workspace_path.clone(), start_directory).await;
        environment.memory.sandbox = description;
        let read_only = owner.context_id.is_some_and(is_read_only);
        tools.probe_local_servers(&config.tools, &sandbox, &environment, read_only).await;
        Ok(Box::new(ProcessSetup {
            launcher: ProcessLauncher {
                programs: config.programs.clone(),
                sandbox,
                temporary_directory,
                read_only,
            },
            private_preopens,
            tools,
            origin_approver,
            workspace_paths: WorkspacePaths::new(&path_to_string(&visible_workspace), Some(workspace_path)),
            environment_json: json!(environment).to_string(),
        }))
    }
}

fn to_granted_directory(directory: &ResolvedDirectory) -> GrantedDirectory {
    GrantedDirectory { path: directory.path.clone(), access: directory.access }
}
