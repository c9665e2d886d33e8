//! Starts the confined children of one plugin instance.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, OnceLock};

use a2a_host_config::Confinement;
use a2a_host_contract::{Access, SpawnOptions};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_egress::{Client, ScopedKey};
use tokio::task::spawn_blocking;

use crate::child::{Child, PreparedLaunch};
use crate::error::ProcessError;
use crate::filesystem_policy::{FilesystemPolicy, Workspace};
use crate::isolation::IsolationLevel;
use crate::launch_spec::{IsolationSpec, LaunchSpec};
use crate::limits::{ResourceLimits, ResourceMonitor, Violation, ViolationSubscription};
use crate::mount_spec::MountSpec;
use crate::paths::ResolvedPath;
use crate::process_environment::ProcessEnvironment;
use crate::program::{find_program, read_host_search_path, resolve_interpreter_chain};
use crate::protected_paths::ProtectedPathMonitor;
use crate::proxy::{DenialCallback, InboundPort, OriginApprover, Proxy, ProxyConfig, Service};
use crate::variables::check_variable;

const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

/// The resources that the children of one plugin instance may use.
pub struct SandboxSpec {
    /// Identifies the children in the log.
    pub label: String,
    pub confinement: Confinement,
    /// The granted programs. Each child can also run the others.
    pub programs: Vec<PathBuf>,
    pub filesystem: FilesystemPolicy,
    /// The client's egress policy determines the origins that children may connect to.
    pub client: Client,
    /// By name. Each key gets a relay.
    pub keys: BTreeMap<String, ScopedKey>,
    /// By name. Each service gets a proxy endpoint.
    pub services: BTreeMap<String, Service>,
    /// Masks secrets in the children's stderr.
    pub secrets: SecretMasker,
    pub on_denial: DenialCallback,
}

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub options: SpawnOptions,
}

/// Starts one instance's children. Dropping it closes the proxy listeners that it owns.
pub struct ProcessSandbox(Arc<SandboxState>);

struct SandboxState {
    spec: SandboxSpec,
    environment: ProcessEnvironment,
    proxy: Proxy,
    monitor: OnceLock<ResourceMonitor>,
}

impl ProcessSandbox {
    pub async fn new(spec: SandboxSpec) -> Result<Self, ProcessError> {
        Self::with_environment(spec, ProcessEnvironment::default()).await
    }

    pub async fn with_environment(
        spec: SandboxSpec,
        environment: ProcessEnvironment,
    ) -> Result<Self, ProcessError> {
        run_blocking(move || {
            let has_namespaces =
                create_isolation_spec(&spec.confinement)?.is_some_and(|isolation| isolation.has_namespaces);
            if spec.confinement == Confinement::Required {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| {
                    IsolationLevel::probe()
                        .list_limitations()
                        .iter()
                        .for_each(|limitation| tracing::warn!("{limitation}"))
                });
            }
            let config = ProxyConfig {
                policy: spec.client.policy(),
                keys: &spec.keys,
                services: &spec.services,
                on_denial: &spec.on_denial,
                temporary_directory: &spec.filesystem.tmp,
            };
            let proxy = Proxy::new(&config, has_namespaces)
                .map_err(|error| create_start_error("the proxy", error))?;
            Ok(Self(Arc::new(SandboxState { spec, environment, proxy, monitor: OnceLock::new() })))
        })
        .await
    }

    pub fn set_origin_approver(&self, approver: Arc<dyn OriginApprover>) {
        self.0.proxy.set_origin_approver(approver);
    }

    /// For each key, by name, the relay origin that children use instead of the key's origin.
    pub fn list_relay_origins(&self) -> BTreeMap<String, String> {
        self.0.proxy.list_relay_origins()
    }

    /// For each service, by name, the origin at which children reach it.
    pub fn list_service_origins(&self) -> BTreeMap<String, String> {
        self.0.proxy.list_service_origins()
    }

    /// Applies `limits` to the children that start after this call. Only the first call has an effect.
    pub fn enforce_limits(&self, limits: ResourceLimits) {
        let SandboxSpec { label, filesystem, .. } = &self.0.spec;
        let workspace =
            if let Workspace::Granted(directory) = &filesystem.workspace { Some(directory) } else { None };
        let writable =
            filesystem.granted.iter().chain(workspace).filter(|directory| directory.access == Access::Write);
        let mut shared_directories: Vec<_> = writable.map(|directory| directory.path.clone()).collect();
        shared_directories.sort();
        shared_directories.dedup_by(|state, outer| state.starts_with(outer));
        self.0.monitor.get_or_init(|| ResourceMonitor::start(label.clone(), limits, shared_directories));
    }

    /// `callback` also receives the violations that occurred since the previous subscription ended.
    pub fn subscribe_to_violations(
        &self,
        callback: impl Fn(Violation) + Send + 'static,
    ) -> Option<ViolationSubscription> {
        Some(self.0.monitor.get()?.subscribe(Box::new(callback)))
    }

    pub async fn spawn(&self, command: Command) -> Result<Child, ProcessError> {
        command.env.iter().try_for_each(|(name, _)| check_variable(name))?;
        let state = self.0.clone();
        run_blocking(move || {
            let program = format_path(&command.program);
            let child = Child::start(state.prepare_launch(command)?, &state.proxy)
                .map_err(|error| create_start_error(program, error))?;
            if let Some((monitor, launcher_pid)) = state.monitor.get().zip(child.get_launcher_pid()) {
                monitor.add_launcher(launcher_pid, child.wait_for_exit());
            }
            Ok(child)
        })
        .await
    }
}

impl SandboxState {
    fn prepare_launch(&self, command: Command) -> Result<PreparedLaunch, ProcessError> {
        let SandboxSpec { label, confinement, filesystem, .. } = &self.spec;
        let Command { program, mut args, env: plugin_variables, options } = command;
        let programs = [&self.spec.programs[..], std::slice::from_ref(&program)].concat();

        let inbound = options.listen.then(|| self.proxy.allocate_inbound_port()).transpose();
        let inbound = inbound.map_err(|error| create_start_error(program.display(), error))?;
        let listen_port = inbound.as_ref().map(InboundPort::port);
        if let Some(port) = listen_port {
            args.iter_mut().for_each(|arg| *arg = arg.replace("{port}", &port.to_string()));
        }

        let mut protected_paths = ProtectedPathMonitor::default();
        let mut isolation = create_isolation_spec(confinement)?;
        if let Some(isolation) = &mut isolation {
            isolation.mounts =
                filesystem.build_mount_spec(&programs, options.read_only, &self.environment)?;
            isolation.has_terminal = true;
            isolation.proxy_addresses = self.proxy.list_addresses();
            isolation.listen_port = listen_port;
            isolation.task_rlimit = self.monitor.get().and_then(ResourceMonitor::get_task_rlimit);
            protected_paths =
                ProtectedPathMonitor::new(filesystem, &mut isolation.mounts, isolation.has_namespaces)?;
            self.environment.add_mounts(
                &mut isolation.mounts,
                filesystem.workspace_path(),
                &filesystem.denied,
            );
        }

        // The first endpoint is the HTTP proxy.
        let mut env =
            self.environment.list_variables(self.proxy.list_addresses().first().map_or(0, |it| it.port()));
        env.extend(plugin_variables.into_iter().chain(self.proxy.list_variables()));
        let candidates = self.environment.search_path.clone().unwrap_or_else(read_host_search_path);
        env.push((
            "PATH".into(),
            build_search_path(candidates, &programs, isolation.as_ref().map(|isolation| &isolation.mounts)),
        ));
        env.push(("HOME".into(), format_path(&filesystem.home)));
        env.push(("TMPDIR".into(), format_path(&filesystem.tmp)));
        let argv = [resolve_wrapper(confinement)?, vec![format_path(&program)], args].concat();
        let launch_spec = LaunchSpec {
            argv,
            env,
            directory: self.environment.get_start_path(filesystem.workspace_path()),
            isolation,
        };
        Ok(PreparedLaunch {
            label: label.clone(),
            launch_spec,
            protected_paths,
            inbound,
            secrets: self.spec.secrets.clone(),
        })
    }
}

fn create_isolation_spec(confinement: &Confinement) -> Result<Option<IsolationSpec>, ProcessError> {
    (*confinement == Confinement::Required)
        .then(|| IsolationLevel::probe().create_isolation_spec())
        .transpose()
}

fn resolve_wrapper(confinement: &Confinement) -> Result<Vec<String>, ProcessError> {
    let Confinement::Wrapper(words) = confinement else { return Ok(Vec::new()) };
    let (name, args) = words.split_first().map_or(("", &[][..]), |(name, args)| (name, args));
    let program = find_program(name).ok_or_else(|| {
        create_start_error(format_args!("the wrapper {name:?} of `children.confinement`"), "no such program")
    })?;
    Ok([&[format_path(&program)], args].concat())
}

/// A `PATH` of the `candidates` that the child can read, followed by the system's and the programs'
/// directories.
fn build_search_path(candidates: Vec<PathBuf>, programs: &[PathBuf], mounts: Option<&MountSpec>) -> String {
    let executables = programs.iter().flat_map(|program| resolve_interpreter_chain(program));
    let program_directories: Vec<_> =
        executables.filter_map(|path| Some(path.parent()?.to_owned())).collect();
    let is_readable = |mounts: &MountSpec, directory: &Path| {
        mounts.allows(directory, Access::Read)
            || mounts.rules.iter().any(|(path, _)| path.parent() == Some(directory))
    };
    let is_visible = |directory: &PathBuf| {
        program_directories.contains(directory)
            || mounts.is_none_or(|mounts| {
                ResolvedPath::resolve(directory).is_ok_and(|it| is_readable(mounts, &it.canonical))
            })
    };
    let mut entries = Vec::new();
    for directory in candidates
        .into_iter()
        .filter(is_visible)
        .chain(SYSTEM_PATH.map(PathBuf::from))
        .chain(program_directories.clone())
    {
        let entry = format_path(&directory);
        if !entries.contains(&entry) && !entry.contains(':') {
            entries.push(entry);
        }
    }
    entries.join(":")
}

fn format_path(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn create_start_error(subject: impl Display, error: impl Display) -> ProcessError {
    ProcessError::Start(format!("{subject}: {error}"))
}

async fn run_blocking<T: Send + 'static>(
    task: impl FnOnce() -> Result<T, ProcessError> + Send + 'static,
) -> Result<T, ProcessError> {
    spawn_blocking(task).await.map_err(|error| create_start_error("a program", error))?
}
