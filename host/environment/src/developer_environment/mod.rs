//! Prepares each clone, and builds the process environment of each conversation.

mod setup;
mod tool_check;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use a2a_host_process::{
    FilesystemPolicy, Installation, ProcessEnvironment, is_executable, read_host_search_path,
};
use a2a_host_workspace::{ClonePreparer, DirectoryStore};
use async_trait::async_trait;

use crate::config::EnvironmentConfig;
use crate::description::describe_sandbox;
use crate::script::{ScriptResult, run_confined_script, supports_overlays};
use crate::toolchains::{ToolchainCache, find_base_interpreter};
use crate::variables::{VariableBuilder, create_maven_configuration};
use crate::volumes::{DirectoryLayout, VolumeSet, VolumeTarget};
use crate::{dependency_stamps, setup_cache};

/// The directories of one instance. Every path is canonical.
pub struct InstancePaths {
    pub workspace: PathBuf,
    /// Set if the workspace is a clone.
    pub original: Option<PathBuf>,
    /// Writable only by the host. For a clone, it is the `state_directory` of `ClonePreparer::prepare`.
    pub state: PathBuf,
    pub home: PathBuf,
    pub temporary: PathBuf,
}

#[derive(Default)]
pub struct ConversationEnvironment {
    pub process: ProcessEnvironment,
    /// Directories that the host created for the conversation, which are read-only for children.
    pub read_only_directories: Vec<PathBuf>,
    /// The workspace's path in a child's mount namespace.
    pub visible_workspace: PathBuf,
    /// Tells the model what its sandbox allows.
    pub description: Option<String>,
}

pub struct DeveloperEnvironment {
    config: EnvironmentConfig,
    search_path: Vec<PathBuf>,
    toolchains: Arc<ToolchainCache>,
    setup_results: DirectoryStore,
    setup_lock: tokio::sync::Mutex<()>,
}

impl DeveloperEnvironment {
    /// `setup_directory` stores the cached results of `workspace.setup`.
    pub fn new(config: EnvironmentConfig, setup_directory: PathBuf) -> Self {
        let setup_results = DirectoryStore {
            root: setup_directory,
            retention: Duration::from_millis(config.workspace.keep_ms),
        };
        let configured = config.workspace.env.get("PATH").map(|path| std::env::split_paths(path).collect());
        let mut search_path: Vec<_> = configured.unwrap_or_else(read_host_search_path);
        search_path.retain(|directory| !directory.as_os_str().is_empty());
        Self {
            config,
            search_path,
            toolchains: Default::default(),
            setup_results,
            setup_lock: Default::default(),
        }
    }

    pub fn get_setup_store(&self) -> DirectoryStore {
        self.setup_results.clone()
    }

    pub async fn open(&self, directories: InstancePaths) -> io::Result<ConversationEnvironment> {
        let InstancePaths { workspace, original, state, home, temporary } = directories;
        let layout = self.choose_layout(workspace, original, state).await?;
        self.open_layout(layout, home, temporary).await
    }

    async fn run_script(
        &self,
        script: &str,
        layout: DirectoryLayout,
        home: &Path,
        timeout: Duration,
    ) -> io::Result<ScriptResult> {
        let workspace = layout.workspace.clone();
        let environment = self.open_layout(layout, home.into(), home.into()).await?;
        let filesystem = FilesystemPolicy {
            host_read_only: environment.read_only_directories,
            denied: self.config.denied.clone(),
            ..FilesystemPolicy::new_private(&workspace, home)
        };
        run_confined_script(&self.config, filesystem, environment.process, script, timeout).await
    }

    async fn choose_layout(
        &self,
        workspace: PathBuf,
        original: Option<PathBuf>,
        state_directory: PathBuf,
    ) -> io::Result<DirectoryLayout> {
        std::fs::create_dir_all(&state_directory)?;
        let has_namespaces = self.config.has_namespaces();
        // If the data directory is within the original, `HOME` would appear inside the mounted clone.
        let mount_point = original.clone().filter(|it| has_namespaces && !state_directory.starts_with(it));
        Ok(DirectoryLayout {
            visible_workspace: mount_point.unwrap_or_else(|| workspace.clone()),
            uses_overlays: has_namespaces && supports_overlays(&state_directory).await,
            workspace,
            original,
            state_directory,
        })
    }

    async fn open_layout(
        &self,
        layout: DirectoryLayout,
        home: PathBuf,
        temporary: PathBuf,
    ) -> io::Result<ConversationEnvironment> {
        let (config, search_path) = (self.config.clone(), self.search_path.clone());
        let (toolchains, setup_results) = (self.toolchains.clone(), self.setup_results.clone());
        run_blocking(move || {
            let volumes = load_or_create_volumes(&config, &layout)?;
            let setup_lease = volumes.setup_key.as_ref().and_then(|key| setup_results.find(key));
            let absolute: Vec<_> = search_path.iter().filter(|entry| entry.is_absolute()).cloned().collect();
            let toolchains = toolchains.get_or_scan(&absolute);

            let mvn = absolute.iter().map(|directory| directory.join("mvn")).find(|path| is_executable(path));
            let maven_configuration =
                mvn.map(|mvn| create_maven_configuration(&mvn, &layout)).transpose()?.flatten();
            let variables = VariableBuilder {
                layout: &layout,
                home: &home,
                temporary_directory: &temporary,
                maven_configuration: maven_configuration.as_deref(),
            };
            let process = ProcessEnvironment {
                search_path: Some(
                    search_path.iter().map(|entry| relocate_search_entry(entry, &layout)).collect(),
                ),
                variables: variables.build_variables(&toolchains.variables, &config.workspace.env),
                installations: [
                    toolchains.installations.clone(),
                    list_volume_sources(&config, &layout, &volumes),
                ]
                .concat(),
                hidden: toolchains.credential_files.iter().cloned().collect(),
                private_directories: vec![layout.get_caches_directory()],
                overlays: volumes.list_overlays(&layout),
                is_mounted_at_original: layout.visible_workspace != layout.workspace,
                original: layout.original.clone(),
                start_directory: config.workspace.directory.clone().unwrap_or_default(),
                lease: setup_lease.map(|lease| Arc::new(lease) as _),
            };
            Ok(ConversationEnvironment {
                process,
                read_only_directories: maven_configuration.into_iter().collect(),
                description: Some(describe_sandbox(&config, &layout, &volumes)),
                visible_workspace: layout.visible_workspace,
            })
        })
        .await
    }
}

#[async_trait]
impl ClonePreparer for DeveloperEnvironment {
    async fn prepare(&self, original: &Path, clone: &Path, state_directory: &Path) -> io::Result<()> {
        let layout = self.choose_layout(clone.into(), Some(original.into()), state_directory.into()).await?;
        let (caches, has_setup) =
            (self.config.workspace.caches.clone(), self.config.workspace.setup.is_some());
        let start_directory = self.config.workspace.directory.clone().unwrap_or_default();
        let (layout, volumes) = run_blocking(move || {
            let mut volumes = VolumeSet::default();
            volumes.add_caches(&caches, &layout);
            volumes.add_dependency_directories(&layout)?;
            dependency_stamps::record_dependencies(&layout, &volumes, &start_directory)?;
            if !has_setup {
                volumes.create_directories(&layout, layout.get_relocation())?;
                volumes.save(&layout)?;
            }
            Ok((layout, volumes))
        })
        .await?;
        match &self.config.workspace.setup {
            Some(command) => self.apply_setup(command, layout, volumes).await,
            None => Ok(()),
        }
    }

    /// A changed manifest usually comes with changed dependencies.
    fn is_invalidated_by(&self, changed_paths: &[PathBuf]) -> bool {
        changed_paths.iter().any(|path| setup_cache::is_setup_input(&self.config.workspace, path))
    }

    fn have_ignored_inputs_changed(&self, state_directory: &Path) -> bool {
        dependency_stamps::have_dependencies_changed(state_directory)
    }
}

/// A workspace that is not a clone gets only the package caches, on first use.
fn load_or_create_volumes(config: &EnvironmentConfig, layout: &DirectoryLayout) -> io::Result<VolumeSet> {
    if let Some(volumes) = VolumeSet::load(layout)? {
        return Ok(volumes);
    }
    let mut volumes = VolumeSet::default();
    volumes.add_caches(&config.workspace.caches, layout);
    volumes.create_directories(layout, layout.get_relocation())?;
    volumes.save(layout).map(|()| volumes)
}

/// The targets of the volumes' symlinks: a virtual environment's interpreter and, without overlays, the
/// user's caches.
fn list_volume_sources(
    config: &EnvironmentConfig,
    layout: &DirectoryLayout,
    volumes: &VolumeSet,
) -> Vec<Installation> {
    let originals =
        volumes.list_dependency_directories().filter_map(|it| Some(layout.original.as_ref()?.join(it)));
    let mut installations: Vec<_> =
        originals.filter_map(|directory| find_base_interpreter(&directory)).collect();
    if !layout.uses_overlays {
        let mut caches = VolumeSet::default();
        caches.add_caches(&config.workspace.caches, layout);
        let sources = caches.volumes.into_iter().filter(|it| matches!(it.target, VolumeTarget::Cache(_)));
        let sources = sources.flat_map(|volume| volume.lower_layers);
        installations
            .extend(sources.map(|path| Installation { entry_point: path.clone(), readable: vec![path] }));
    }
    installations
}

/// Maps a `PATH` entry inside the original, such as an activated virtual environment, to the clone's copy.
fn relocate_search_entry(entry: &Path, layout: &DirectoryLayout) -> PathBuf {
    let relative_entry = layout.original.as_ref().and_then(|original| entry.strip_prefix(original).ok());
    match relative_entry {
        _ if entry.is_relative() => layout.visible_workspace.join(entry),
        // In a workspace that contains the user's home directory, the entry is a toolchain.
        Some(_)
            if std::env::home_dir()
                .zip(layout.original.as_ref())
                .is_some_and(|(home, it)| home.starts_with(it)) =>
        {
            entry.into()
        }
        Some(relative) => layout.visible_workspace.join(relative),
        None => entry.into(),
    }
}

async fn run_blocking<T: Send + 'static>(
    task: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(task).await?
}
