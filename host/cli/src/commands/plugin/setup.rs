//! `plugin setup`: installs the programs that a bundled plugin runs.

use std::io;
use std::path::PathBuf;
use std::process::Command;

use a2a_host_registry::{PluginRegistry, get_programs_directory};
use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::terminal::{CommandOutput, confirm, print_stderr, shell_quote};

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Install in this directory instead of the one that the host searches by default
    #[arg(long = "folder", value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Run the commands without asking
    #[arg(long)]
    yes: bool,
}

pub async fn run(registry: &PluginRegistry, Args { name, directory, yes }: Args) -> Result<CommandOutput> {
    let hint = if directory.is_some() { " Name them in the plugin's settings." } else { "" };
    let directory = directory
        .or_else(|| get_programs_directory(&name))
        .context("there is no home directory; give --folder")?;
    let directory = std::path::absolute(directory)?;
    let commands = registry.get_setup_commands(&name, &directory).await?;
    let format_command = |argv: &[String]| argv.iter().map(shell_quote).collect::<Vec<_>>().join(" ");

    print_stderr(format_args!("To set up {name}, these commands run with all your privileges:"));
    commands.iter().for_each(|argv| print_stderr(format_args!("  {}", format_command(argv))));
    ensure!(yes || confirm("Run them?".into()).await?, "nothing was run; give --yes to run them");
    // The commands do not run in the current directory, which may be an agent's workspace: an interpreter could
    // load code from there.
    std::fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    for argv in &commands {
        let Some((executable, args)) = argv.split_first() else { continue };
        let status =
            Command::new(executable).args(args).current_dir(&directory).stdout(io::stderr()).status();
        let status = status.with_context(|| format!("cannot run {executable}"))?;
        ensure!(status.success(), "`{}` failed ({status})", format_command(argv));
    }
    let text = format!("The programs of {name} are in {}.{hint}", directory.join("bin").display());
    Ok(CommandOutput { json: json!({ "setUp": name, "folder": directory }), text })
}
