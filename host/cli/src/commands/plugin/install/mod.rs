//! `plugin install`, `push`, `rollback` and `inspect`.

mod describe;
mod download;
mod oci;
mod source;

use std::path::PathBuf;
use std::sync::Arc;

use a2a_host_config::Settings;
use a2a_host_daemon::protect_config_files;
use a2a_host_registry::{PluginInspection, PluginRegistry};
use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::describe::{format_inspection, format_title};
use self::source::{Digest, Source};
use crate::args::{PathArgs, load_configuration, select_agent};
use crate::terminal::{CommandOutput, confirm, get_program_name, print_stderr, shell_quote, with_spinner};

#[derive(clap::Args)]
pub struct Args {
    /// A file, an https:// URL, or an OCI reference such as ghcr.io/acme/weather:1.2.0
    source: Source,
    /// The component's expected SHA-256; required for a URL
    #[arg(long, value_name = "HEX")]
    digest: Option<Digest>,
    /// Install without asking. This grants nothing new
    #[arg(long, short)]
    yes: bool,
    /// Grant every permission that the plugin requests
    #[arg(long)]
    grant: bool,
}

impl Args {
    /// Installs without confirmation, because the operator has just built `file`.
    pub fn for_local_build(file: PathBuf, grant: bool) -> Self {
        Self { source: Source::File(file), digest: None, yes: true, grant }
    }
}

#[derive(clap::Args)]
pub struct PushArgs {
    /// The component file
    file: PathBuf,
    /// An OCI reference, such as ghcr.io/acme/weather:1.2.0
    #[arg(value_parser = source::parse_reference)]
    reference: oci_client::Reference,
}

/// A plugin's requested permissions depend on its settings. Without `--config`, the running host's are used.
pub fn load_active_settings(
    paths: &PathArgs,
    registry: &PluginRegistry,
    agent: Option<&str>,
) -> Result<Arc<Settings>> {
    let agents = match load_configuration(paths.list_active_config_paths(&paths.locate_data_dir()?)) {
        Err(error) if paths.config.is_empty() => {
            print_stderr(format_args!(
                "warning: plugins are inspected with default settings, because the host's cannot be loaded: {error}"
            ));
            return Ok(Arc::default());
        }
        loaded => loaded?.agents,
    };
    protect_config_files(registry, &agents);
    Ok(select_agent(&agents, |agent| &agent.name, agent)?.settings.clone())
}

pub async fn install_plugin(
    registry: &PluginRegistry,
    settings: &Settings,
    args: Args,
) -> Result<CommandOutput> {
    let Args { source, digest, yes, grant } = args;
    ensure!(
        digest.is_some() || !matches!(source, Source::Url(_)),
        "a URL needs --digest, with the SHA-256 that the plugin's author gives for the file"
    );
    let wasm = source.fetch(digest.as_ref()).await.context("nothing was installed")?;
    let inspection =
        with_spinner("Compiling", registry.inspect_component(settings, &source.to_string(), wasm.clone()))
            .await?;
    print_stderr(format_inspection(&inspection));
    ensure!(yes || confirm("Install it?".into()).await?, "nothing was installed; give --yes to install it");
    let inherits = inspection.upgrade.as_ref().is_some_and(|upgrade| upgrade.inherits.is_some());
    let should_ask = !yes && !inherits && inspection.grant_command.is_some();
    let grant = grant || (should_ask && confirm("Grant all requested permissions?".into()).await?);
    let installed =
        registry.install_plugin(settings, wasm, inspection, grant).await.context("nothing was installed")?;
    Ok(format_result("Installed", &installed, settings))
}

pub async fn roll_back_plugin(
    registry: &PluginRegistry,
    settings: &Settings,
    name: &str,
) -> Result<CommandOutput> {
    let restored = registry.roll_back_plugin(settings, name).await?;
    Ok(format_result("Restored", &restored, settings))
}

pub async fn inspect_plugin(
    registry: &PluginRegistry,
    settings: &Settings,
    name_or_source: &str,
) -> Result<CommandOutput> {
    // A plugin name cannot contain a dot or a slash.
    let is_source = name_or_source.contains(['.', '/']);
    let inspection = if is_source {
        let source: Source = name_or_source.parse().map_err(anyhow::Error::msg)?;
        let wasm = source.fetch(None).await?;
        with_spinner("Compiling", registry.inspect_component(settings, &source.to_string(), wasm)).await?
    } else {
        registry.inspect_plugin(settings, name_or_source).await?
    };
    let hint = inspection.grant_command.iter().filter(|_| !is_source);
    let hint: String = hint.map(|command| format!("\n  to grant  {command}")).collect();
    Ok(CommandOutput { json: json!(inspection), text: format_inspection(&inspection) + &hint })
}

pub async fn push_plugin(
    registry: &PluginRegistry,
    PushArgs { file, reference }: PushArgs,
) -> Result<CommandOutput> {
    ensure!(reference.digest().is_none(), "push to a tag; the registry computes the digest");
    let source = Source::File(file);
    let wasm = source.fetch(None).await?;
    let (settings, label) = (Settings::default(), source.to_string());
    let inspection =
        with_spinner("Compiling", registry.inspect_component(&settings, &label, wasm.clone())).await?;
    let pinned = with_spinner("Pushing", oci::push_component(&reference, wasm, &inspection.manifest)).await;
    let pinned = pinned.with_context(|| format!("cannot push to {reference}"))?.whole();
    let text = format!(
        "Pushed {} to {reference}.\nTo install exactly this: a2a-host plugin install {}",
        format_title(&inspection),
        shell_quote(&pinned)
    );
    let json = json!({ "pushed": reference.whole(), "pinned": pinned, "digest": inspection.digest });
    Ok(CommandOutput { json, text })
}

fn format_result(verb: &str, plugin: &PluginInspection, settings: &Settings) -> CommandOutput {
    let name = &plugin.manifest.name;
    let mut lines =
        vec![format!("{verb} {}, digest {}.", format_title(plugin), plugin.digest.as_deref().unwrap_or(""))];
    lines.extend(plugin.problem.iter().map(|problem| format!("It cannot serve yet: {problem}")));
    lines.extend(plugin.grant_command.iter().map(|command| match plugin.waits {
        true => format!("It does not serve until it has its grants: {command}"),
        false => format!("To grant it the rest of what it asks for: {command}"),
    }));
    let mut plugins = settings.backends.iter().map(|(key, entry)| entry.plugin.as_ref().unwrap_or(key));
    let is_configured = settings.backend.as_ref() == Some(name) || plugins.any(|plugin| plugin == name);
    if plugin.manifest.skills.is_empty() && !is_configured {
        lines.push(format!("To have it answer: {} serve --backend {name}", get_program_name()));
    }
    CommandOutput { json: json!(plugin), text: lines.join("\n") }
}
