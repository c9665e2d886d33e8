//! Runs the host's shell commands in the same sandbox as an agent's commands.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use a2a_host_egress::Client;
use a2a_host_process::{
    Command, FilesystemPolicy, Overlay, ProcessEnvironment, ProcessSandbox, ResourceLimits, SandboxSpec,
};
use a2a_host_workspace::remove_tree;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::config::EnvironmentConfig;

pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPORTED_DENIALS: usize = 5;

/// `Err` completes the sentence "The command ...".
pub(crate) type ScriptResult = Result<(), String>;

/// Whether the file system of `directory` can store an overlay's upper layer. Docker's overlayfs root cannot.
pub(crate) async fn supports_overlays(directory: &Path) -> bool {
    static IS_SUPPORTED: OnceCell<bool> = OnceCell::const_new();
    let probe = async || {
        let root = tempfile::tempdir_in(directory)?.keep();
        let [lower, upper, work] = ["lower", "upper", "work"].map(|name| root.join(name));
        [&lower.join("a/b"), &upper, &work.join("mount")].into_iter().try_for_each(fs::create_dir_all)?;
        let overlay = Overlay {
            target: work.join("mount"),
            lower_layers: vec![lower],
            upper_layer: upper,
            scratch_directory: root.clone(),
        };
        let environment = ProcessEnvironment { overlays: vec![overlay], ..ProcessEnvironment::default() };
        let filesystem = FilesystemPolicy::new_private(&work, &work);
        let config = EnvironmentConfig::default();
        // Replacing a directory needs extended attributes.
        let script = "rm -r mount/a && mkdir mount/a && test ! -e mount/a/b";
        let result = run_confined_script(&config, filesystem, environment, script, PROBE_TIMEOUT).await;
        remove_tree(&root)?;
        result?.map_err(io::Error::other)
    };
    let log_failure =
        |error: &io::Error| tracing::info!(%error, "overlays are unavailable, so dependencies are copied");
    *IS_SUPPORTED.get_or_init(async || probe().await.inspect_err(log_failure).is_ok()).await
}

pub(crate) async fn run_confined_script(
    config: &EnvironmentConfig,
    filesystem: FilesystemPolicy,
    environment: ProcessEnvironment,
    script: &str,
    timeout: Duration,
) -> io::Result<ScriptResult> {
    let denials = Arc::new(Mutex::new(BTreeSet::new()));
    let recorded_denials = denials.clone();
    let limited_directories = [filesystem.workspace_path().to_owned()]
        .into_iter()
        .chain(filesystem.home.parent().map(Into::into))
        .collect();
    let spec = SandboxSpec {
        label: "workspace".into(),
        confinement: config.confinement.clone(),
        programs: Vec::new(),
        filesystem,
        client: Client::new(config.policy.clone()),
        keys: Default::default(),
        services: Default::default(),
        secrets: config.secrets.clone(),
        on_denial: Arc::new(move |error| {
            let mut denials = recorded_denials.lock();
            if denials.len() < MAX_REPORTED_DENIALS {
                denials.insert(error.to_string());
            }
        }),
    };
    let sandbox = ProcessSandbox::with_environment(spec, environment).await.map_err(io::Error::other)?;
    sandbox.enforce_limits(ResourceLimits::new(&config.limits, limited_directories));
    let violation = Arc::new(Mutex::new(None));
    let recorded_violation = violation.clone();
    let _subscription = sandbox.subscribe_to_violations(move |it| *recorded_violation.lock() = Some(it));
    let args = vec!["-c".into(), format!("exec >&2\n{script}")];
    let command = Command { program: "/bin/sh".into(), args, ..Command::default() };
    let mut child = sandbox.spawn(command).await.map_err(io::Error::other)?;
    child.stdin = None;
    let exit_code = tokio::time::timeout(timeout, child.wait_for_exit()).await;
    child.stop().await;

    let mut message = match exit_code {
        Ok(0) => return Ok(Ok(())),
        Ok(code) => format!("exited with code {code}"),
        Err(_) => format!("did not finish within {} seconds", timeout.as_secs()),
    };
    for denial in denials.lock().iter() {
        message += &format!(". Blocked: {denial}; add the origin to the backend's `grants.http`");
    }
    message.extend(violation.lock().iter().map(|violation| format!(". {}", violation.message)));
    Ok(Err(format!("{message}:\n{}", child.get_stderr_tail().trim())))
}
