use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use a2a_host_config::Confinement;
use a2a_host_contract::{Access, SpawnOptions};
use a2a_host_egress::{Client, Policy};
use a2a_host_process::{
    Child, Command, FilesystemPolicy, GrantedDirectory, IsolationLevel, ProcessError, ProcessSandbox,
    SandboxSpec, Workspace, find_program,
};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

pub fn has_namespaces() -> bool {
    matches!(IsolationLevel::probe(), IsolationLevel::Namespaces { .. })
}

/// A workspace, a data directory with two conversations, and a directory outside both.
pub struct Fixture {
    _directory: tempfile::TempDir,
    pub root: PathBuf,
    pub filesystem: FilesystemPolicy,
    pub confinement: Confinement,
    pub policy: Policy,
    pub keys: Vec<(String, a2a_host_egress::ScopedKey)>,
    pub programs: Vec<PathBuf>,
    pub options: SpawnOptions,
    pub denials: Arc<Mutex<Vec<String>>>,
}

#[derive(Debug)]
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Fixture {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let fixture = Self {
            filesystem: FilesystemPolicy {
                host_read_only: Vec::new(),
                workspace: Workspace::Granted(GrantedDirectory {
                    path: root.join("work"),
                    access: Access::Write,
                }),
                home: root.join("data/mine/home"),
                tmp: root.join("data/mine/tmp"),
                granted: Vec::new(),
                protected: Vec::new(),
                denied: vec![root.join("data")],
            },
            _directory: directory,
            root,
            confinement: Confinement::Required,
            policy: Policy::from_origins([]),
            keys: Vec::new(),
            programs: vec![std::env::current_exe().unwrap()],
            options: SpawnOptions::default(),
            denials: Arc::default(),
        };
        for parent in ["work", "outside", "data", "data/mine/home", "data/mine/tmp", "data/theirs/home"] {
            fixture.write(&format!("{parent}/file"), "original");
        }
        fixture
    }

    pub fn write(&self, path: &str, text: &str) -> PathBuf {
        let path = self.root.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        path
    }

    pub fn read(&self, path: &str) -> Option<String> {
        std::fs::read_to_string(self.root.join(path)).ok()
    }

    pub fn grant(&mut self, path: &str, access: Access) {
        self.filesystem.granted.push(GrantedDirectory { path: self.root.join(path), access });
    }

    pub async fn create_sandbox(&self) -> Result<ProcessSandbox, ProcessError> {
        let denials = self.denials.clone();
        let secrets = a2a_host_domain::secrets::SecretMasker::default();
        secrets.add("known-secret-value");
        ProcessSandbox::new(SandboxSpec {
            label: "test".into(),
            confinement: self.confinement.clone(),
            programs: self.programs.clone(),
            filesystem: self.filesystem.clone(),
            client: Client::new(self.policy.clone()),
            keys: self.keys.iter().cloned().collect(),
            services: Default::default(),
            secrets,
            on_denial: Arc::new(move |error| denials.lock().push(error.to_string())),
        })
        .await
    }

    /// In `script`, the shell function `attempt` runs an operation of the `attempt` module.
    pub fn build_shell_command(&self, script: &str) -> Command {
        let script = format!("attempt() {{ \"$ATTEMPT\" --attempt \"$@\"; }}\n{script}");
        Command {
            program: find_program("sh").unwrap(),
            args: vec!["-c".into(), script],
            env: vec![("ATTEMPT".into(), std::env::current_exe().unwrap().display().to_string())],
            options: self.options.clone(),
        }
    }

    pub async fn spawn(&self, script: &str) -> Result<Child, ProcessError> {
        self.create_sandbox().await?.spawn(self.build_shell_command(script)).await
    }

    pub async fn run_script(&self, script: &str) -> CommandOutput {
        run_command(&self.create_sandbox().await.unwrap(), self.build_shell_command(script)).await
    }

    pub async fn assert_succeeds(&self, script: &str) -> String {
        let output = self.run_script(script).await;
        assert_eq!(output.code, 0, "{script}: {output:?}");
        output.stdout
    }

    /// Returns stderr. Neither a missing command nor a crash counts as a denial.
    pub async fn assert_fails(&self, script: &str) -> String {
        let output = self.run_script(script).await;
        assert!((1..=2).contains(&output.code) && output.stdout.is_empty(), "{script}: {output:?}");
        output.stderr
    }
}

pub async fn run_command(sandbox: &ProcessSandbox, command: Command) -> CommandOutput {
    let mut child = sandbox.spawn(command).await.unwrap();
    child.stdin = None;
    let mut stdout = String::new();
    child.stdout.take().unwrap().read_to_string(&mut stdout).await.unwrap();
    CommandOutput { code: child.wait_for_exit().await, stdout, stderr: child.get_stderr_tail() }
}

pub async fn read_next_line(child: &mut Child) -> String {
    let mut line = String::new();
    BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).read_line(&mut line).await.unwrap();
    line
}
