//! `plugin`: develops, installs and publishes plugins, and grants them permissions.

mod install;
mod project;
mod setup;
mod test;

use a2a_host_config::Settings;
use a2a_host_daemon::protect_config_files;
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_registry::{Permission, PluginRegistry};
use anyhow::Result;
use serde_json::json;

use crate::args::{PathArgs, load_configuration, select_agent};
use crate::assets::open_registry;
use crate::terminal::CommandOutput;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Whose settings to use, when the configuration has several agents
    #[arg(long, global = true, value_name = "NAME")]
    agent: Option<String>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a small working project for a plugin
    New(project::NewArgs),
    /// Build a project into plugin.wasm
    Build(project::BuildArgs),
    #[command(flatten)]
    Registry(RegistryCommand),
}

// The subcommands that need the plugin registry.
#[derive(clap::Subcommand)]
enum RegistryCommand {
    /// List bundled and installed plugins, with their requested and granted permissions
    List,
    /// Show a plugin's manifest, settings, grants and digest
    Inspect {
        /// A plugin's name, a file, an https:// URL or an OCI reference
        plugin: String,
    },
    /// Install or upgrade a plugin, after showing the permissions that it requests
    Install(install::Args),
    /// Restore the version before the last upgrade
    Rollback { name: String },
    /// Publish a component to an OCI registry
    Push(install::PushArgs),
    /// Grant an installed plugin all or some of the permissions that it requests
    Grant {
        name: String,
        /// Only these: http=ORIGIN, program=NAME, read=DIR, write=DIR, secret=NAME@ORIGIN,
        /// variable=NAME, backend=NAME
        #[arg(value_name = "RIGHTS")]
        permissions: Vec<Permission>,
        /// Grant nothing unless the plugin's file still has this digest
        #[arg(long, value_name = "HEX")]
        digest: Option<String>,
    },
    /// Check a plugin against the contract, and replay or record its cases
    Test(test::Args),
    /// Delete an installed plugin and its grants
    Remove { name: String },
    /// Install the programs that a bundled plugin runs, after showing the commands
    Setup(setup::Args),
}

pub async fn run(
    paths: &PathArgs,
    Args { command, agent, json }: Args,
    secrets: &SecretMasker,
) -> Result<()> {
    let agent = agent.as_deref();
    let command = match command {
        Command::New(args) => return project::create_project(args)?.print_as(json),
        Command::Build(args) => {
            return project::build_project(paths, agent, args, secrets, json).await?.print_as(json);
        }
        Command::Registry(command) => command,
    };
    let data_dir = paths.open_data_dir()?;
    let registry = open_registry(&data_dir, secrets)?;
    let load_settings = || -> Result<_> {
        let agents = load_configuration(paths.config.clone())?.agents;
        protect_config_files(&registry, &agents);
        Ok(select_agent(&agents, |agent| &agent.name, agent)?.settings.clone())
    };
    let load_active_settings = || install::load_active_settings(paths, &registry, agent);
    let output = match command {
        RegistryCommand::List => {
            let plugins = registry.list_plugins(&*load_settings()?).await?;
            let texts: Vec<_> =
                plugins.iter().map(|plugin| plugin.to_string().trim_end().to_owned()).collect();
            CommandOutput { json: json!(plugins), text: texts.join("\n\n") }
        }
        RegistryCommand::Grant { name, permissions, digest } => {
            grant_permissions(&registry, &*load_settings()?, &name, digest.as_deref(), &permissions).await?
        }
        RegistryCommand::Inspect { plugin } => {
            install::inspect_plugin(&registry, &*load_active_settings()?, &plugin).await?
        }
        RegistryCommand::Install(args) => {
            install::install_plugin(&registry, &*load_active_settings()?, args).await?
        }
        RegistryCommand::Rollback { name } => {
            install::roll_back_plugin(&registry, &*load_active_settings()?, &name).await?
        }
        RegistryCommand::Push(args) => install::push_plugin(&registry, args).await?,
        RegistryCommand::Test(args) => {
            return test::run(&data_dir, &registry, &*load_settings()?, args, secrets, json).await;
        }
        RegistryCommand::Setup(args) => setup::run(&registry, args).await?,
        RegistryCommand::Remove { name } => {
            let file = registry.remove_plugin(&name).await?.display().to_string();
            CommandOutput {
                json: json!({ "removed": name, "file": file }),
                text: format!("Removed {file} and its grants."),
            }
        }
    };
    output.print_as(json)
}

async fn grant_permissions(
    registry: &PluginRegistry,
    settings: &Settings,
    name: &str,
    digest: Option<&str>,
    permissions: &[Permission],
) -> Result<CommandOutput> {
    let find_summary = async || -> Result<_> {
        Ok(registry.list_installed_plugins(settings).await?.into_iter().find(|plugin| plugin.name == name))
    };
    let new_permissions = find_summary().await?.map(|summary| summary.new).unwrap_or_default();
    let granted = registry.grant_permissions(settings, name, digest, permissions).await?;
    let summary = find_summary().await?;
    let mut lines = vec![granted.to_string().trim_end().to_owned()];
    lines.extend(
        new_permissions
            .iter()
            .map(|permission| format!("  this version is the first to ask for {permission}")),
    );
    lines.extend(summary.iter().map(|summary| format!("\n{summary}")));
    let json = json!({ "granted": granted, "new": new_permissions, "plugin": summary });
    Ok(CommandOutput { json, text: lines.join("\n") })
}
