//! `check`: reports every error that `serve` would hit, without affecting a running host.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use a2a_host_config::{Agent, Configuration, Confinement, ServerSettings, Settings};
use a2a_host_daemon::{AgentIdTable, DataDir, HostRecord, protect_config_files};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_environment::{DeveloperEnvironment, EnvironmentConfig};
use a2a_host_process::IsolationLevel;
use a2a_host_registry::{DependencyReport, PluginRegistry};
use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

use crate::args::{PathArgs, SettingFlags};
use crate::assets::open_registry;
use crate::terminal::{print_json, print_stdout};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: SettingFlags,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    detail: String,
}

struct Report<'a> {
    findings: Vec<Finding>,
    secrets: &'a SecretMasker,
}

impl Report<'_> {
    fn add(&mut self, check: &'static str, status: Status, detail: impl Display) {
        let detail = self.secrets.mask(&format!("{detail:#}")).into_owned();
        self.findings.push(Finding { check, status, detail });
    }

    fn contains_since(&self, start_index: usize, detail: impl Display) -> bool {
        let detail = detail.to_string();
        self.findings.iter().skip(start_index).any(|finding| finding.detail == self.secrets.mask(&detail))
    }

    /// Records an error as a failure, and returns a success's value.
    fn record_failure<T>(&mut self, check: &'static str, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.add(check, Status::Failed, error)).ok()
    }

    fn record_result(&mut self, check: &'static str, result: Result<String, impl Display>) {
        if let Some(detail) = self.record_failure(check, result) {
            self.add(check, Status::Ok, detail);
        }
    }
}

pub async fn run(paths: &PathArgs, Args { flags, json }: Args, secrets: &SecretMasker) -> Result<ExitCode> {
    let mut report = Report { findings: Vec::new(), secrets };
    let configuration = report.record_failure("configuration", paths.to_sources(&flags).load());
    let data_dir = report.record_failure("data folder", paths.open_data_dir());
    if let (Some(configuration), Some(data_dir)) = (configuration, data_dir) {
        run_checks(&mut report, &configuration, &data_dir).await;
    }

    let is_ok = report.findings.iter().all(|finding| finding.status != Status::Failed);
    if json {
        print_json(&json!({ "ok": is_ok, "findings": report.findings }))?;
    } else {
        for Finding { check, status, detail } in &report.findings {
            let status = match status {
                Status::Ok => "ok",
                Status::Warning => "warning",
                Status::Failed => "FAILED",
            };
            print_stdout(format_args!(
                "{status:8}{check:15}{}",
                detail.replace('\n', &format!("\n{:23}", ""))
            ))?;
        }
    }
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn run_checks(report: &mut Report<'_>, configuration: &Configuration, data_dir: &DataDir) {
    for Agent { name, settings } in &configuration.agents {
        let origin =
            settings.file.as_deref().map_or("the defaults".into(), |file| file.display().to_string());
        let validation = a2a_host_server::validate_settings(settings).with_context(|| origin.clone());
        let detail = format!("agent {name} ({:?}), from {origin}", settings.agent_card.name);
        report.record_result("configuration", validation.map(|()| detail));
    }
    let keys = data_dir.open_key_store().list().await;
    let key_count = AgentIdTable::read(data_dir).and_then(|_| Ok(keys?.len()));
    let detail = key_count.map(|key_count| format!("{}; keys: {key_count}", data_dir.path().display()));
    report.record_result("data folder", detail);
    if let Some(registry) = report.record_failure("plugins", open_registry(data_dir, report.secrets)) {
        protect_config_files(&registry, &configuration.agents);
        for agent in &configuration.agents {
            check_plugins(report, &registry, agent).await;
        }
    }
    check_confinement(report, &configuration.agents);
    let store = a2a_host_store::inspect(&configuration.store, data_dir.path()).await;
    let hint = "Fix that, or select another store with store.url or --store";
    report.record_result("store", store.map_err(|error| format!("{error}\n{hint}")));
    report.record_result("port", check_port(&configuration.server, data_dir));
}

async fn check_plugins(report: &mut Report<'_>, registry: &PluginRegistry, Agent { name, settings }: &Agent) {
    let start_index = report.findings.len();
    check_dependencies(report, registry, settings).await;
    let loaded = registry.check_backends(name, settings).await;
    // Loading stops at its first error, which the dependency check has often reported already.
    if loaded.as_ref().is_err_and(|error| report.contains_since(start_index, error)) {
        return;
    }
    let Some(loaded) = report.record_failure("plugins", loaded.with_context(|| format!("agent {name}")))
    else {
        return;
    };
    let backend_set = &loaded.backend_set;
    let join_names = |names: Vec<&str>| if names.is_empty() { "none".into() } else { names.join(", ") };
    let detail = format!(
        "agent {name} answers with {}; backends: {}; skills: {}",
        backend_set.default.info().name,
        join_names(backend_set.backends.keys().map(|name| name.as_str()).collect()),
        join_names(backend_set.list_offered_skills().map(|skill| skill.id.as_str()).collect()),
    );
    report.add("plugins", Status::Ok, detail);
    for problem in &loaded.problems {
        report.add("plugins", Status::Failed, problem);
    }
    let coding_agents = backend_set
        .backends
        .values()
        .chain([&backend_set.default])
        .filter(|backend| backend.workspace_provider().is_some());
    for workspace in coding_agents.filter_map(|backend| backend.workspace_dir()).collect::<BTreeSet<_>>() {
        check_tools(report, settings, &workspace).await;
    }
}

/// Runs each program that the workspace's manifests require, in the agent's environment.
async fn check_tools(report: &mut Report<'_>, settings: &Settings, workspace: &Path) {
    let config = EnvironmentConfig {
        workspace: settings.workspace.clone(),
        confinement: settings.children.confinement.clone(),
        ..EnvironmentConfig::default()
    };
    let missing = DeveloperEnvironment::new(config, PathBuf::new()).find_missing_tools(workspace).await;
    for message in report.record_failure("tools", missing).into_iter().flatten() {
        report.add("tools", Status::Warning, message);
    }
}

async fn check_dependencies(report: &mut Report<'_>, registry: &PluginRegistry, settings: &Settings) {
    let confinement = &settings.children.confinement;
    for dependencies in
        report.record_failure("plugins", registry.check_dependencies(settings).await).into_iter().flatten()
    {
        let Some(DependencyReport { entry, keys, programs }) = report.record_failure("plugins", dependencies)
        else {
            continue;
        };
        for (name, origin) in report.record_failure("keys", keys).into_iter().flatten() {
            report.add("keys", Status::Ok, format_args!("{entry} has {name}, for {origin}"));
        }
        for program in report.record_failure("programs", programs).into_iter().flatten() {
            let summary = format!("{entry} runs {}", program.display());
            let version = match IsolationLevel::probe().check_confinement(confinement) {
                Ok(()) => registry.get_program_version(&program, confinement).await,
                Err(_) => Ok(None),
            };
            let hint = "install it again, with any interpreter that it needs";
            let detail = version
                .map(|version| {
                    format!("{summary}: {}", version.as_deref().unwrap_or("its version is unknown"))
                })
                .map_err(|error| format!("{summary}, which does not start; {hint}. {error}"));
            report.record_result("programs", detail);
        }
    }
}

/// Only warns, because a plugin whose program cannot be confined has already failed the plugin check.
fn check_confinement(report: &mut Report<'_>, agents: &[Agent]) {
    let isolation = IsolationLevel::probe();
    let can_confine = isolation.check_confinement(&Confinement::Required).is_ok();
    let status = if can_confine { Status::Ok } else { Status::Warning };
    report.add("confinement", status, &isolation);
    for limitation in isolation.list_limitations() {
        report.add("confinement", Status::Warning, limitation);
    }
    for Agent { name, settings } in agents {
        let description = match settings.children.confinement {
            Confinement::Required => continue,
            Confinement::None => "with all the privileges of this user",
            Confinement::Wrapper(_) => "confined only by the wrapper command",
        };
        let detail =
            format!("agent {name} runs programs {description}; remove children.confinement to confine them");
        report.add("confinement", Status::Warning, detail);
    }
}

fn check_port(server: &ServerSettings, data_dir: &DataDir) -> Result<String> {
    let ServerSettings { hostname, port, .. } = server;
    let has_port =
        |url: &str| url.parse::<a2a_host_egress::Origin>().is_ok_and(|origin| origin.port() == *port);
    if let Some(host) = HostRecord::read(data_dir).filter(|host| has_port(&host.url)) {
        return Ok(format!("this data directory's host is listening on {}", host.url));
    }
    std::net::TcpListener::bind((server.get_unbracketed_hostname(), *port)).with_context(|| {
        format!("cannot listen on {hostname} port {port}; choose another with --port or --hostname")
    })?;
    Ok(format!("{hostname} port {port} is free"))
}
