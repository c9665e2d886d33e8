//! The host's handle to one running program.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::secrets::SecretMasker;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};

use crate::control::ControlSocket;
use crate::launch_spec::LaunchSpec;
use crate::protected_paths::{CHECK_INTERVAL, ProtectedPathMonitor};
use crate::proxy::{InboundPort, Proxy};
use crate::stderr::StderrTail;

/// Only a process that outlived its launcher keeps stderr open for longer.
const STDERR_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const SIGKILL_EXIT_CODE: i32 = 128 + libc::SIGKILL;

/// A running program. Dropping it terminates the program and all its descendants.
pub struct Child {
    pub stdin: Option<pipe::Sender>,
    pub stdout: Option<pipe::Receiver>,
    port: Option<u16>,
    launcher_pid: Option<i32>,
    control: Arc<ControlSocket>,
    stderr_tail: Arc<StderrTail>,
    exit_code: watch::Receiver<Option<i32>>,
}

/// The resolved inputs for starting one child.
pub(crate) struct PreparedLaunch {
    pub label: String,
    pub launch_spec: LaunchSpec,
    pub protected_paths: ProtectedPathMonitor,
    pub inbound: Option<InboundPort>,
    pub secrets: SecretMasker,
}

impl Child {
    /// Blocks until the program runs.
    pub(crate) fn start(launch: PreparedLaunch, proxy: &Proxy) -> io::Result<Self> {
        let PreparedLaunch { label, launch_spec, protected_paths, inbound, secrets } = launch;
        let (control, mut command) = ControlSocket::new()?;
        command.stderr(Stdio::piped());
        let mut launcher = tokio::process::Command::from(command).spawn()?;
        let mut descriptors = control.launch(&launch_spec)?.into_iter();
        let control = Arc::new(control);

        let stdin = descriptors.next().map(pipe::Sender::from_owned_fd).transpose()?;
        let stdout = descriptors.next().map(pipe::Receiver::from_owned_fd).transpose()?;
        let port = inbound.as_ref().map(InboundPort::port);
        let mut proxy_tasks = proxy.serve_listeners(descriptors.map(Into::into))?;
        if let Some(inbound) = inbound {
            inbound.start_forwarding(&control, &mut proxy_tasks);
        }

        let stderr_tail = Arc::new(StderrTail::default());
        let mut logging = JoinSet::new();
        if let Some(stderr) = launcher.stderr.take() {
            let stderr_tail = stderr_tail.clone();
            logging.spawn(async move { stderr_tail.read_to_end(stderr, &secrets, &label).await });
        }
        let (exit_code_sender, exit_code) = watch::channel(None);
        let launcher_pid = launcher.id().and_then(|pid| pid.try_into().ok());
        let child = Self {
            stdin,
            stdout,
            port,
            launcher_pid,
            control: control.clone(),
            stderr_tail: stderr_tail.clone(),
            exit_code,
        };
        tokio::spawn(async move {
            let (code, violation) = supervise_launcher(launcher, &control, Arc::new(protected_paths)).await;
            proxy_tasks.shutdown().await;
            let _ = tokio::time::timeout(STDERR_DRAIN_TIMEOUT, logging.join_next()).await;
            if let Some(violation) = violation {
                stderr_tail.push(format!("\na2a-host: {violation}\n").as_bytes());
            }
            exit_code_sender.send_replace(Some(code));
        });
        Ok(child)
    }

    /// The port on the host's 127.0.0.1 at which a listening child accepts connections.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    pub(crate) fn get_launcher_pid(&self) -> Option<i32> {
        self.launcher_pid
    }

    /// None until the whole process tree has exited. 128 plus the signal number if a signal terminated the
    /// program.
    pub fn exit_code(&self) -> Option<i32> {
        *self.exit_code.borrow()
    }

    pub fn wait_for_exit(&self) -> impl Future<Output = i32> + Send + use<> {
        let mut exit_code = self.exit_code.clone();
        async move {
            exit_code.wait_for(Option::is_some).await.ok().and_then(|code| *code).unwrap_or(SIGKILL_EXIT_CODE)
        }
    }

    pub fn get_stderr_tail(&self) -> String {
        self.stderr_tail.to_text()
    }

    /// Kills the process tree immediately. The future completes when every process has exited.
    pub fn stop(&self) -> impl Future<Output = ()> + Send + use<> {
        self.control.terminate_tree();
        let exited = self.wait_for_exit();
        async move {
            exited.await;
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.control.terminate_tree();
    }
}

/// Returns the exit code, and a report of any change to a protected path.
async fn supervise_launcher(
    mut launcher: tokio::process::Child,
    control: &ControlSocket,
    protected_paths: Arc<ProtectedPathMonitor>,
) -> (i32, Option<String>) {
    let revert_changes = async || {
        let protected_paths = protected_paths.clone();
        spawn_blocking(move || protected_paths.revert_changes()).await.ok().flatten()
    };
    let status = loop {
        tokio::select! {
            status = launcher.wait() => break status.ok(),
            () = tokio::time::sleep(CHECK_INTERVAL), if !protected_paths.is_empty() => {
                if revert_changes().await.is_some() {
                    control.terminate_tree();
                }
            }
        }
    };
    let code = status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
    (code.unwrap_or(SIGKILL_EXIT_CODE), revert_changes().await)
}
