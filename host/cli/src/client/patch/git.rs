//! Runs the user's git.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

/// A command for the repository around `directory`, which fetches no missing object.
pub fn create_command(directory: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(directory).env("GIT_NO_LAZY_FETCH", "1").args(["-c", "protocol.allow=never"]);
    command
}

/// A command for a scratch repository, which reads none of the user's settings and runs no filter.
pub fn create_isolated_command(directory: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(directory).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_ATTR_NOSYSTEM", "1");
    command
}

/// The standard output, or None if git exits with an error.
pub fn try_run(command: &mut Command, input: &[u8]) -> Result<Option<Vec<u8>>> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().context("cannot run git")?;
    // Each command reads all of its input before it writes. If it stops early, its exit code reports that.
    child.stdin.take().map(|mut stdin| stdin.write_all(input));
    let output = child.wait_with_output()?;
    Ok(output.status.success().then_some(output.stdout))
}

pub fn run(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    try_run(command, input)?
        .with_context(|| format!("git {:?} failed", command.get_args().collect::<Vec<_>>()))
}
