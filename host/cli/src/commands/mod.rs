//! One module for each subcommand.

mod backup;
mod check;
mod completions;
mod console;
mod init;
mod key;
mod plugin;
mod schema;
mod send;
mod serve;
mod task;

use std::process::ExitCode;

use a2a_host_domain::secrets::SecretMasker;
use clap::{CommandFactory, Parser, Subcommand};

use crate::args::PathArgs;

/// Puts any agent backend behind the A2A protocol.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(flatten)]
    paths: PathArgs,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a configuration file for a backend that is installed here
    Init(init::Args),
    /// Serve one or more agents
    Serve(serve::Args),
    /// Send a message to an agent, and stream its answer
    Send(send::Args),
    /// Print a link that signs you in to the running host's web console
    Console(console::Args),
    /// Check the configuration, plugins, keys, programs, confinement, store and port
    Check(check::Args),
    /// List, show or cancel the tasks of a running host
    Task(task::Args),
    /// Copy the store to a file, also while a host is running
    Backup(backup::Args),
    /// Manage callers' keys and the key that signs the card
    Key(key::Args),
    /// Write, install and publish plugins, and grant them permissions
    Plugin(plugin::Args),
    /// Print a JSON Schema for the configuration file, including plugin settings
    Schema(schema::Args),
    /// Print a shell completion script
    Completions(completions::Args),
}

impl Cli {
    pub fn is_serve(&self) -> bool {
        matches!(self.command, Command::Serve(_))
    }

    pub async fn run(self, secrets: &SecretMasker) -> anyhow::Result<ExitCode> {
        let paths = &self.paths;
        match self.command {
            Command::Serve(args) => return serve::run(paths, args, secrets).await,
            Command::Send(args) => return send::run(paths, args).await,
            Command::Check(args) => return check::run(paths, args, secrets).await,
            Command::Task(args) => return task::run(paths, args).await,
            Command::Init(args) => init::run(paths, args, secrets).await?,
            Command::Schema(_) => schema::run(paths, secrets).await?,
            Command::Completions(args) => completions::run(Self::command(), args)?,
            Command::Console(args) => console::run(paths, args)?,
            Command::Key(args) => key::run(paths, args).await?,
            Command::Backup(args) => backup::run(paths, args)?,
            Command::Plugin(args) => plugin::run(paths, args, secrets).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
