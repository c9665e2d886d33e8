//! Runs git as a confined child that can read the source and write one directory, and has no network access.

mod config;
mod directories;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use a2a_host_config::Confinement;
use a2a_host_domain::contract::Access;
use a2a_host_egress::{Client, Policy};
use a2a_host_process::{
    Command, FilesystemPolicy, GrantedDirectory, ProcessSandbox, SandboxSpec, find_program,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(crate) use self::config::GitConfig;
pub(crate) use self::directories::GitDirectories;

/// An agent can make git block indefinitely, by replacing `.gitignore` with a FIFO.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);

/// `safe.directory` is needed because another user may own the source.
const GLOBAL_CONFIG: &str = "[safe]\ndirectory = *\n[user]\nname = Agent\nemail = agent@localhost\n\
                             [maintenance]\nauto = false\n[gc]\nautoDetach = false\n";

pub(crate) struct Git(ProcessSandbox);

pub(crate) struct GitOutput {
    pub exit_code: i32,
    pub stdout: Vec<u8>,
    error_message: String,
}

pub(crate) fn format_path(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl Git {
    pub async fn new(confinement: &Confinement, readable: &[&PathBuf], writable: &Path) -> io::Result<Self> {
        let home = writable.join("git-home");
        std::fs::create_dir_all(&home)?;
        std::fs::write(home.join(".gitconfig"), GLOBAL_CONFIG)?;
        let readable = readable.iter().filter(|directory| directory.exists());
        let granted =
            readable.map(|&path| GrantedDirectory { path: path.clone(), access: Access::Read }).collect();
        let spec = SandboxSpec {
            label: "git".into(),
            confinement: confinement.clone(),
            programs: ["git", "git-lfs"].into_iter().filter_map(find_program).collect(),
            filesystem: FilesystemPolicy { granted, ..FilesystemPolicy::new_private(writable, &home) },
            client: Client::new(Policy::default()),
            keys: Default::default(),
            services: Default::default(),
            secrets: Default::default(),
            on_denial: Arc::new(|_| ()),
        };
        ProcessSandbox::new(spec).await.map(Self).map_err(io::Error::other)
    }

    pub fn open_repository(&self, git_dir: &Path, work_tree: &Path) -> Repository<'_> {
        let options = [
            "--git-dir",
            &format_path(git_dir),
            "--work-tree",
            &format_path(work_tree),
            "-C",
            &format_path(work_tree),
        ];
        Repository { git: self, options: options.map(String::from).into(), env: Vec::new() }
            .with_config("core.fsmonitor=false")
    }

    pub async fn run(&self, program: &str, args: &[&str]) -> io::Result<Vec<u8>> {
        self.try_run(program, args, &[], b"").await?.into_stdout()
    }

    async fn try_run(
        &self,
        name: &str,
        args: &[&str],
        env: &[(String, String)],
        input: &[u8],
    ) -> io::Result<GitOutput> {
        let program: PathBuf =
            find_program(name).ok_or_else(|| io::Error::other(format!("`{name}` is not on the PATH")))?;
        let command = Command {
            program,
            args: args.iter().map(|&arg| arg.into()).collect(),
            env: env.into(),
            ..Default::default()
        };
        let mut child = self.0.spawn(command).await.map_err(io::Error::other)?;
        let (Some(mut stdin), Some(mut stdout)) = (child.stdin.take(), child.stdout.take()) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let mut output = Vec::new();
        // If the program stops reading early, its exit code reports the cause.
        let write_input = async move { stdin.write_all(input).await.ok() };
        let communicate =
            async { tokio::join!(write_input, stdout.read_to_end(&mut output), child.wait_for_exit()) };
        let command_line = format!("{name} {}", args.join(" "));
        let Ok((_, read_result, code)) = tokio::time::timeout(COMMAND_TIMEOUT, communicate).await else {
            return Err(io::Error::other(format!("`{command_line}` timed out after {COMMAND_TIMEOUT:?}")));
        };
        read_result?;
        Ok(GitOutput {
            exit_code: code,
            stdout: output,
            error_message: format!(
                "`{command_line}` exited with code {code}: {}",
                child.get_stderr_tail().trim()
            ),
        })
    }
}

impl GitOutput {
    pub fn into_stdout(self) -> io::Result<Vec<u8>> {
        if self.exit_code == 0 { Ok(self.stdout) } else { Err(io::Error::other(self.error_message)) }
    }
}

pub(crate) struct Repository<'a> {
    git: &'a Git,
    options: Vec<String>,
    env: Vec<(String, String)>,
}

impl Repository<'_> {
    pub fn with_config(mut self, setting: &str) -> Self {
        self.options.extend(["-c".into(), setting.into()]);
        self
    }

    pub fn with_index(mut self, index_file: &Path) -> Self {
        self.env.push(("GIT_INDEX_FILE".into(), format_path(index_file)));
        self
    }

    pub async fn try_run(&self, args: &[&str], input: &[u8]) -> io::Result<GitOutput> {
        let args: Vec<_> = self.options.iter().map(String::as_str).chain(args.iter().copied()).collect();
        self.git.try_run("git", &args, &self.env, input).await
    }

    pub async fn run(&self, args: &[&str]) -> io::Result<Vec<u8>> {
        self.run_with_input(args, b"").await
    }

    pub async fn run_with_input(&self, args: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        self.try_run(args, input).await?.into_stdout()
    }

    pub async fn run_for_line(&self, args: &[&str]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.run(args).await?).trim().into())
    }

    /// Adds the lines of `git ls-files --stage -z` to the index.
    pub async fn stage(&self, entries: &[u8]) -> io::Result<()> {
        self.run_with_input(&["update-index", "-z", "--index-info"], entries).await.map(drop)
    }

    /// Removes `paths` from the index, whatever the working tree contains.
    pub async fn unstage(&self, paths: &[&[u8]]) -> io::Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let args = ["update-index", "--force-remove", "-z", "--stdin"];
        self.run_with_input(&args, &join_entries(paths)).await.map(drop)
    }

    /// Runs `command`, which is `diff-tree` or `diff-index` with its arguments, and parses the raw output.
    pub async fn list_differences(&self, command: &[&str]) -> io::Result<Vec<Difference>> {
        let output = self.run(&[command, &["-r", "-z", "--raw", "--no-renames"]].concat()).await?;
        let fields: Vec<_> = split_entries(&output).collect();
        let parse = |[header, path]: &[&[u8]; 2]| {
            let mut words = str::from_utf8(header).ok()?.split(' ');
            Some(Difference { mode: words.nth(1)?.into(), id: words.nth(1)?.into(), path: path.to_vec() })
        };
        let differences: Option<_> = fields.as_chunks().0.iter().map(parse).collect();
        differences
            .ok_or_else(|| io::Error::other(format!("cannot parse the output of `git {}`", command[0])))
    }
}

/// Splits the output of a command that ran with `-z`.
pub(crate) fn split_entries(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(0, output).map(move |end| &output[std::mem::replace(&mut start, end + 1)..end])
}

/// The input for a command with `-z --stdin`.
pub(crate) fn join_entries(entries: &[&[u8]]) -> Vec<u8> {
    entries.iter().flat_map(|entry| [*entry, b"\0"]).collect::<Vec<_>>().concat()
}

pub(crate) fn as_path(entry: &[u8]) -> &Path {
    OsStr::from_bytes(entry).as_ref()
}

/// A path that differs between two trees, with its new mode and object id. Both are zeros for a deletion.
pub(crate) struct Difference {
    pub mode: String,
    pub id: String,
    pub path: Vec<u8>,
}

/// A literal pathspec for `path`. An empty path matches the whole tree.
pub(crate) fn format_pathspec(path: &Path) -> String {
    format!(":(top,literal){}", format_path(path))
}
