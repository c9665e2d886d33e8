//! Checks what plugins need from this machine, for `check`, `init` and `schema`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use a2a_host_config::{Confinement, Settings};
use a2a_host_contract::{Access, Manifest};
use a2a_host_domain::executor::Backend;
use a2a_host_egress::{Client, Policy};
use a2a_host_files::create_private_directory;
use a2a_host_process::{
    Command, FilesystemPolicy, GrantedDirectory, ProcessSandbox, SandboxSpec, Workspace, check_directory,
};
use a2a_host_runtime::text::escape_untrusted;
use a2a_host_tools::ProbeErrorKind;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

use super::load::{LoadedBackends, build_backends, find_default_entry};
use crate::backend::PluginBackend;
use crate::config_entry::ConfigEntry;
use crate::error::Error;
use crate::plugin::Plugin;
use crate::registry::PluginRegistry;
use crate::resolve::PermissionResolver;
use crate::settings::to_strict_schema;
use crate::transaction::{RegistryTransaction, TransactionMode::DryRun};

const VERSION_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_VERSION_BYTES: u64 = 4096;
/// This exit code and higher ones mean that a program could not be run, or that a signal killed it.
const FIRST_LAUNCH_FAILURE_CODE: i32 = 126;

/// Which of one configuration entry's granted secrets and programs are available.
pub struct DependencyReport {
    /// Such as `backends.main`.
    pub entry: String,
    /// The name of each secret that has a value, and the origin to which it is sent.
    pub keys: Result<Vec<(String, String)>, Error>,
    pub programs: Result<Vec<PathBuf>, Error>,
}

impl PluginRegistry {
    /// Like [`Self::load_backends`], but no name is claimed and no grant is pinned. The problems also include an
    /// invalid proxy variable, and each MCP server that fails to start with the grants of a backend that uses it.
    pub async fn check_backends(&self, agent: &str, settings: &Settings) -> Result<LoadedBackends, Error> {
        let (mut loaded, backends) = self.run_transaction(agent, settings, DryRun, build_backends).await?;
        loaded.problems.extend(a2a_host_egress::list_proxies().err().map(|error| error.to_string()));
        for (key, backend) in
            backends.iter().filter(|(_, backend)| backend.config.tools.has_servers_to_probe())
        {
            let problems = self.probe_mcp_servers(key, backend).await;
            loaded.problems.extend(problems.map_err(|error| Error::setting(settings, key, error))?);
        }
        Ok(loaded)
    }

    /// Unlike [`Self::load_backends`], it continues after an error. An entry whose plugin is missing is skipped.
    pub async fn check_dependencies(
        &self,
        settings: &Settings,
    ) -> Result<Vec<Result<DependencyReport, Error>>, Error> {
        self.run_transaction("", settings, DryRun, |transaction| {
            let entries = ConfigEntry::list_all(transaction.settings)
                .chain(find_default_entry(transaction.settings).ok());
            let entries: BTreeMap<_, _> = entries.map(|entry| (entry.key.clone(), entry)).collect();
            let reports = entries.values().filter_map(|entry| {
                let plugin = transaction
                    .load_preview(entry)
                    .or_else(|| transaction.load_plugin(entry.plugin_name).ok())?;
                Some(build_dependency_report(transaction, entry, &plugin))
            });
            Ok(reports.collect())
        })
        .await
    }

    /// Returns the manifest of every usable plugin, with the strict settings schema that the host enforces.
    pub async fn list_manifests(&self, include_bundled_skills: bool) -> Result<Vec<Manifest>, Error> {
        self.run_transaction("", &Settings::default(), DryRun, move |transaction| {
            let cache = &transaction.state.cache;
            let is_included = |name: &&str| {
                include_bundled_skills || !cache.list_bundled_skills().any(|skill| skill == *name)
            };
            let bundled = cache.list_bundled_names().filter(is_included).map(String::from);
            let names: Vec<_> = bundled.chain(transaction.store.plugins.keys().cloned()).collect();
            let plugins = names.iter().filter_map(|name| transaction.load_plugin(name).ok());
            let to_strict = |manifest: &Manifest| Manifest {
                settings: manifest.settings.as_ref().map(to_strict_schema),
                ..manifest.clone()
            };
            Ok(plugins.map(|plugin| to_strict(&plugin.manifest)).collect())
        })
        .await
    }

    /// Runs `PROGRAM --version` in a sandbox with no secret, origin or granted directory. Returns None if the
    /// program runs but reports no version.
    pub async fn get_program_version(
        &self,
        program: &Path,
        confinement: &Confinement,
    ) -> Result<Option<String>, String> {
        let (_directory, spec) = self.build_isolated_spec(program.display().to_string(), confinement)?;
        let sandbox = ProcessSandbox::new(spec).await.map_err(|error| error.to_string())?;
        let command =
            Command { program: program.into(), args: vec!["--version".into()], ..Command::default() };
        let mut child = sandbox.spawn(command).await.map_err(|error| error.to_string())?;
        child.stdin = None;

        let mut output = Vec::new();
        let mut stdout = child.stdout.take().map(|stdout| stdout.take(MAX_VERSION_BYTES));
        let exit = async {
            if let Some(stdout) = &mut stdout {
                stdout.read_to_end(&mut output).await.ok();
            }
            child.wait_for_exit().await
        };
        let code = tokio::time::timeout(VERSION_TIMEOUT, exit).await;
        child.stop().await;
        match code {
            Ok(0) => {
                let output = String::from_utf8_lossy_owned(output) + "\n" + &child.get_stderr_tail();
                Ok(output.lines().map(str::trim).find(|line| !line.is_empty()).map(escape_untrusted))
            }
            Ok(code @ FIRST_LAUNCH_FAILURE_CODE..) => Err(format!(
                "it ended with code {code}: {}",
                escape_untrusted(child.get_stderr_tail().trim())
            )),
            _ => Ok(None),
        }
    }

    async fn probe_mcp_servers(
        &self,
        entry_key: &str,
        backend: &PluginBackend,
    ) -> Result<Vec<String>, String> {
        let config = &backend.config;
        let (_directory, mut spec) = self.build_isolated_spec(entry_key.into(), &config.confinement)?;
        spec.programs = config.programs.values().chain(&config.tools.programs).cloned().collect();
        spec.client = Client::new(config.egress_policy.clone());
        // A check must change nothing.
        let grant_read = |path: PathBuf| GrantedDirectory { path, access: Access::Read };
        spec.filesystem.granted =
            config.directories.iter().map(|directory| grant_read(directory.path.clone())).collect();
        let mut is_workspace_hidden = false;
        match backend.workspace_dir() {
            Some(path) if check_directory(&path, &spec.filesystem.denied).is_ok() => {
                spec.filesystem.workspace = Workspace::Granted(grant_read(path));
            }
            path => is_workspace_hidden = path.is_some(),
        }
        let sandbox = ProcessSandbox::new(spec).await.map_err(|error| error.to_string())?;
        let mut problems = Vec::new();
        for (name, error) in config.tools.probe_servers(&sandbox).await {
            let problem = format!("mcp.{name} fails to start for {entry_key}: {error}");
            match (error.kind, is_workspace_hidden) {
                (ProbeErrorKind::ReadOnlyFilesystem, _) | (ProbeErrorKind::Exited, true) => {
                    tracing::warn!("{problem}. It may start in a task, which has a writable workspace");
                }
                _ => problems.push(problem),
            }
        }
        Ok(problems)
    }

    /// Specifies a sandbox with no secret or origin, whose only directories are inside the returned temporary one.
    fn build_isolated_spec(
        &self,
        label: String,
        confinement: &Confinement,
    ) -> Result<(TempDir, SandboxSpec), String> {
        let directory = tempfile::tempdir().map_err(|error| error.to_string())?;
        let [work, home, tmp] = ["work", "home", "tmp"].map(|name| directory.path().join(name));
        for path in [&work, &home, &tmp] {
            create_private_directory(path).map_err(|error| error.to_string())?;
        }
        let spec = SandboxSpec {
            label,
            confinement: confinement.clone(),
            programs: Vec::new(),
            filesystem: FilesystemPolicy {
                workspace: Workspace::Private(work),
                home,
                tmp,
                granted: Vec::new(),
                host_read_only: Vec::new(),
                protected: Vec::new(),
                denied: self.protected_paths.lock().iter().chain([&self.data.root]).cloned().collect(),
            },
            client: Client::new(Policy::from_origins([])),
            keys: BTreeMap::new(),
            services: BTreeMap::new(),
            secrets: Default::default(),
            on_denial: Arc::new(|_| {}),
        };
        Ok((directory, spec))
    }
}

fn build_dependency_report(
    transaction: &mut RegistryTransaction<'_>,
    entry: &ConfigEntry<'_>,
    plugin: &Plugin,
) -> Result<DependencyReport, Error> {
    let (request, authorization) = transaction.authorize(entry, plugin)?;
    let resolver = PermissionResolver {
        entry,
        origin: plugin.origin,
        settings: &request.settings,
        needs: &request.needs,
        authorization: &authorization,
        protected_paths: &[],
    };
    let secrets = resolver.resolve_secrets();
    Ok(DependencyReport {
        entry: entry.agent.key_sources.get_source_key(&entry.key),
        keys: secrets.map(|secrets| {
            secrets.into_iter().map(|secret| (secret.name, secret.origin.to_string())).collect()
        }),
        programs: resolver.resolve_programs().map(|programs| programs.into_values().collect()),
    })
}
