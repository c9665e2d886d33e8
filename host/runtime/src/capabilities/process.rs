//! The `process` interface: runs granted programs as sandboxed children with streaming pipes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use a2a_host_domain::executor::{Turn, TurnError, TurnErrorKind};
use a2a_host_egress::{Client, Origin, Policy};
use a2a_host_process::{Command, ProcessError, ProcessSandbox, ViolationSubscription};
use tempfile::TempDir;
use wasmtime::Result;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, DynPollable};

use super::HostState;
use crate::bindings::process::{self as wit, Host, HostChild};
use crate::bindings::{ChildResource, HostResult, parse_spawn_options};
use crate::child_process::ChildProcess;
use crate::limits::LimitError;
use crate::permission::Permission;

type Handle = Resource<ChildResource>;

/// What one instance needs to spawn processes.
pub struct ProcessLauncher {
    /// By the name that the plugin uses.
    pub programs: BTreeMap<String, PathBuf>,
    pub sandbox: ProcessSandbox,
    pub temporary_directory: TempDir,
    /// Makes the workspace read-only for every child, regardless of the spawn options.
    pub read_only: bool,
}

/// One instance's children. They are not in the resource table, so that `stop_all` can wait for each.
#[derive(Default)]
pub struct ChildTable {
    by_handle: BTreeMap<u32, Box<dyn ChildProcess>>,
    /// None in a replay.
    launcher: Option<ProcessLauncher>,
}

impl ChildTable {
    pub fn new(launcher: ProcessLauncher) -> Self {
        Self { by_handle: BTreeMap::new(), launcher: Some(launcher) }
    }

    /// Reports exceeded resource limits to `turn` until the result is dropped.
    pub fn report_violations_to(&self, turn: &Arc<dyn Turn>) -> Option<ViolationSubscription> {
        let turn = turn.clone();
        self.launcher.as_ref()?.sandbox.subscribe_to_violations(move |violation| {
            // This fails only if the task has stopped, and the violation is logged regardless.
            let _ = turn.report_exceeded_limit(violation.limit, &violation.message);
        })
    }

    pub fn count_running(&self) -> usize {
        self.by_handle.values().filter(|child| child.is_running()).count()
    }

    pub fn is_listening_on(&self, port: u16) -> bool {
        self.by_handle.values().any(|child| child.port() == Some(port) && child.is_running())
    }

    pub async fn stop_all(self) {
        let exits: Vec<_> = self.by_handle.values().map(|child| child.stop()).collect();
        for exit in exits {
            exit.await;
        }
        let temporary_directory = self.launcher.map(|launcher| launcher.temporary_directory);
        tokio::task::spawn_blocking(move || drop(temporary_directory));
    }
}

impl HostState {
    fn get_child(&mut self, handle: &Handle) -> Result<&mut Box<dyn ChildProcess>> {
        let child = self.children.as_mut().and_then(|children| children.by_handle.get_mut(&handle.rep()));
        child.ok_or_else(|| wasmtime::format_err!("no such child"))
    }

    async fn spawn_child(&mut self, command: &wit::Command) -> Result<Box<dyn ChildProcess>, TurnError> {
        let (logger, max_children) = (&self.capabilities.logger, self.capabilities.limits.children);
        let granted = self.children.as_ref().and_then(|children| {
            let launcher = children.launcher.as_ref()?;
            Some((children, launcher, launcher.programs.get(&command.program)?))
        });
        let Some((children, launcher, program)) = granted else {
            logger.log_denial(&Permission::Program(command.program.clone()));
            let message = format!("The plugin may not run the program {}.", command.program);
            return Err(TurnError::new(TurnErrorKind::Denied, message));
        };
        if children.count_running() >= max_children {
            let limit = self.reported_limit.insert(LimitError::Children(max_children));
            return Err(TurnError::new(TurnErrorKind::Denied, limit.to_string()));
        }
        let mut options = parse_spawn_options(command)?;
        options.read_only |= launcher.read_only;
        let (program, args, env) = (program.clone(), command.args.clone(), command.env.clone());
        let child =
            launcher.sandbox.spawn(Command { program, args, env, options }).await.map_err(|error| {
                if let ProcessError::Variable(_) = error {
                    logger.log_forbidden_action(&error.to_string());
                }
                to_turn_error(&error)
            })?;
        Ok(Box::new(child))
    }
}

pub fn to_turn_error(error: &ProcessError) -> TurnError {
    let kind = match error {
        ProcessError::Variable(_) => TurnErrorKind::Denied,
        ProcessError::Start(_) => TurnErrorKind::Unavailable,
        ProcessError::Unsupported(_) | ProcessError::Filesystem(_) => TurnErrorKind::InvalidConfig,
    };
    TurnError::new(kind, error.to_string())
}

fn get_child_origin(child: &dyn ChildProcess) -> Option<Origin> {
    format!("http://127.0.0.1:{}", child.port()?).parse().ok()
}

impl Host for HostState {}

impl HostChild for HostState {
    async fn spawn(&mut self, command: wit::Command) -> HostResult<Handle> {
        let interceptor = self.get_interceptor();
        let child = match interceptor.spawn_process(&command, Box::pin(self.spawn_child(&command))).await {
            Ok(child) => child,
            Err(error) => return Ok(Err(error.into())),
        };
        let handle = self.table.push(ChildResource)?;
        if let Some(origin) = get_child_origin(&*child) {
            let client = Client::unpooled(Policy::from_origins([origin.clone()]));
            self.http.router.child_clients.insert(origin, Some(client));
        }
        self.children.get_or_insert_default().by_handle.insert(handle.rep(), child);
        Ok(Ok(handle))
    }

    fn stdin(&mut self, handle: Handle) -> Result<Option<Resource<DynOutputStream>>> {
        let Some(stream) = self.get_child(&handle)?.take_stdin() else { return Ok(None) };
        Ok(Some(self.table.push(stream)?))
    }

    fn stdout(&mut self, handle: Handle) -> Result<Option<Resource<DynInputStream>>> {
        let Some(stream) = self.get_child(&handle)?.take_stdout() else { return Ok(None) };
        Ok(Some(self.table.push(stream)?))
    }

    fn port(&mut self, handle: Handle) -> Result<Option<u16>> {
        Ok(self.get_child(&handle)?.port())
    }

    fn exited(&mut self, handle: Handle) -> Result<Resource<DynPollable>> {
        let exit = self.get_child(&handle)?.wait_for_exit();
        self.create_pollable(Box::pin(async move { _ = exit.await }))
    }

    fn exit_code(&mut self, handle: Handle) -> Result<Option<i32>> {
        Ok(self.get_child(&handle)?.exit_code())
    }

    fn stderr_tail(&mut self, handle: Handle) -> Result<String> {
        Ok(self.get_child(&handle)?.get_stderr_tail())
    }

    /// Waits for the process tree to exit. Otherwise a loop of spawn and drop would bypass `limits.children`.
    async fn drop(&mut self, handle: Handle) -> Result<()> {
        let child = self.get_child(&handle)?;
        let origin = get_child_origin(&**child);
        child.stop().await;
        self.http.router.child_clients.retain(|other, _| Some(other) != origin.as_ref());
        if let Some(children) = &mut self.children {
            children.by_handle.remove(&handle.rep());
        }
        self.table.delete(handle)?;
        Ok(())
    }
}
