//! `init`: writes a configuration file for a backend that is installed here.
//!
//! A plugin offers initial settings as the `examples` of its schema, where `.` stands for the project directory.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use a2a_host_config::{BackendSettings, Settings};
use a2a_host_domain::contract::Manifest;
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_environment::ProjectRequirements;
use a2a_host_registry::{PluginRegistry, get_programs_directory};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use crate::args::{PathArgs, load_configuration};
use crate::assets::open_registry;
use crate::terminal::{get_program_name, print_json, print_stdout, shell_quote, with_spinner};

const FALLBACK_PLUGIN: &str = "echo";

#[derive(clap::Args)]
pub struct Args {
    /// The .toml or .json file to create. It must not exist
    #[arg(default_value = "agent.toml")]
    file: PathBuf,
    /// Use this plugin, whether or not its program is installed
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// Which of a backend's dependencies are present, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Readiness {
    ProgramAndKey,
    Program,
    Key,
    Absent,
}

struct Candidate {
    plugin: String,
    config: Map<String, Value>,
    readiness: Readiness,
}

pub async fn run(paths: &PathArgs, Args { file, backend, json }: Args, secrets: &SecretMasker) -> Result<()> {
    let display_path = file.display();
    ensure!(
        a2a_host_config::is_config_file(&file),
        "the name {display_path} must end in .toml or .json, and not be hidden"
    );
    ensure!(file.symlink_metadata().is_err(), "{display_path} is already there; name another file");
    let registry = open_registry(&paths.open_data_dir()?, secrets)?;
    if let Some(name) = &backend {
        registry.inspect_plugin(&Settings::default(), name).await?;
    }
    let absolute = std::path::absolute(&file)?;
    let project = Project::find(absolute.parent().unwrap_or(&absolute));
    let mut candidates = list_candidates(&registry, &absolute, project.as_ref()).await?;
    candidates.sort_by_key(|candidate| candidate.readiness);
    let mut detected_plugins: Vec<_> = candidates
        .iter()
        .filter(|candidate| candidate.readiness != Readiness::Absent)
        .map(|candidate| candidate.plugin.as_str())
        .collect();
    let mut seen = std::collections::HashSet::new();
    detected_plugins.retain(|name| seen.insert(*name));
    let name = backend.as_deref().or(detected_plugins.first().copied()).unwrap_or(FALLBACK_PLUGIN);
    let config = candidates
        .iter()
        .find(|candidate| candidate.plugin == name)
        .map(|candidate| candidate.config.clone())
        .unwrap_or_default();

    let has_workspace = |project: &&Project| config.values().any(|value| *value == project.workspace);
    let workspace_settings = project.as_ref().filter(has_workspace).map_or_default(Project::list_settings);
    let text = render_file(&file, name, config, workspace_settings)?;
    let write_result = File::create_new(&file).and_then(|mut output| output.write_all(text.as_bytes()));
    write_result.with_context(|| format!("cannot write {display_path}"))?;
    let problem = check_generated_file(&registry, &file)
        .await
        .err()
        .map(|error| secrets.mask(&format!("{error:#}")).into_owned());

    if json {
        return print_json(
            &json!({ "file": display_path.to_string(), "backend": name, "found": detected_plugins, "lacks": problem }),
        );
    }
    print_stdout(format_args!("Wrote {display_path}, which answers with {name}."))?;
    match detected_plugins.as_slice() {
        [] if backend.is_none() => {
            print_stdout("No coding agent is on the PATH, and no model's key is set.")?
        }
        [] | [_] => {}
        names => print_stdout(format_args!("Found {}; --backend picks one.", names.join(", ")))?,
    }
    problem.iter().try_for_each(|problem| print_stdout(format_args!("Before it can serve: {problem}")))?;
    Ok(print_stdout(format_args!(
        "Next: {} serve --config {}",
        get_program_name(),
        shell_quote(display_path)
    ))?)
}

/// The repository or project directory around the new file.
struct Project {
    /// The project root, relative to the file.
    workspace: String,
    /// The file's directory, relative to the root.
    subdirectory: PathBuf,
    requirements: ProjectRequirements,
}

impl Project {
    /// A directory outside git counts only if it has a manifest, since each conversation copies it.
    fn find(directory: &Path) -> Option<Self> {
        let directory = directory.canonicalize().ok()?;
        let home = a2a_host_process::find_canonical_home();
        // A repository of the user's dotfiles is not the project.
        let mut ancestors = directory.ancestors().take_while(|ancestor| Some(*ancestor) != home.as_deref());
        let repository = ancestors.find(|ancestor| ancestor.join(".git").exists());
        let root = repository.unwrap_or(&directory);
        if home.is_some_and(|home| home.starts_with(root)) {
            return None;
        }
        let subdirectory = directory.trim_prefix(root).to_owned();
        let requirements = ProjectRequirements::detect(root, &subdirectory);
        let has_manifest = requirements.programs.values().any(|manifest| manifest.iter().count() == 1);
        let parents = vec![".."; subdirectory.iter().count()].join("/");
        let workspace = if parents.is_empty() { ".".into() } else { parents };
        (repository.is_some() || has_manifest).then_some(Self { workspace, subdirectory, requirements })
    }

    fn list_settings(&self) -> Map<String, Value> {
        let mut settings = Map::new();
        if !self.subdirectory.as_os_str().is_empty() {
            settings
                .insert("directory".into(), self.subdirectory.to_string_lossy().replace("${", "$${").into());
        }
        if !self.requirements.caches.is_empty() {
            settings.insert("caches".into(), json!(self.requirements.caches));
        }
        settings
    }
}

async fn list_candidates(
    registry: &PluginRegistry,
    file: &Path,
    project: Option<&Project>,
) -> Result<Vec<Candidate>> {
    let mut candidates = Vec::new();
    for manifest in with_spinner("Looking for backends", registry.list_manifests(false)).await? {
        let examples = manifest.settings.iter().filter_map(|schema| schema["examples"].as_array()).flatten();
        for mut config in examples.filter_map(Value::as_object).cloned() {
            for value in config.values_mut().filter(|value| *value == ".") {
                *value = json!(project.map(|project| &project.workspace));
            }
            config.retain(|_, value| !value.is_null());
            // A reference in the file gives the plugin that variable's value, which only the operator may decide.
            config.retain(|_, value| !value.to_string().contains("${"));
            let readiness = check_readiness(registry, file, &manifest, config.clone()).await?;
            candidates.push(Candidate { plugin: manifest.name.clone(), config, readiness });
        }
    }
    Ok(candidates)
}

async fn check_readiness(
    registry: &PluginRegistry,
    file: &Path,
    manifest: &Manifest,
    config: Map<String, Value>,
) -> Result<Readiness> {
    let backends = [(manifest.name.clone(), BackendSettings { config, ..BackendSettings::default() })].into();
    let settings = Settings { backends, file: Some(file.into()), ..Settings::default() };
    let Some(Ok(dependencies)) = registry.check_dependencies(&settings).await?.pop() else {
        return Ok(Readiness::Absent);
    };
    // For a plugin that installs its own programs, a match on PATH is only a bare interpreter.
    let is_set_up = |program: &PathBuf| {
        manifest.setup.is_empty()
            || get_programs_directory(&manifest.name)
                .is_some_and(|programs_dir| program.starts_with(programs_dir))
    };
    Ok(match (dependencies.programs.as_deref(), dependencies.keys.as_deref()) {
        (Ok([]), Ok([_, ..])) => Readiness::Key,
        (Ok([]) | Err(_), _) => Readiness::Absent,
        (Ok(programs), _) if !programs.iter().all(is_set_up) => Readiness::Absent,
        (_, Ok(_)) => Readiness::ProgramAndKey,
        (_, Err(_)) => Readiness::Program,
    })
}

fn render_file(
    file: &Path,
    name: &str,
    config: Map<String, Value>,
    workspace: Map<String, Value>,
) -> Result<String> {
    let mut tree =
        json!({ "backend": name, "agentCard": { "name": name }, "backends": { name: { "config": config } } });
    if !workspace.is_empty() {
        tree["workspace"] = workspace.into();
    }
    if file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return Ok(format!("{tree:#}\n"));
    }
    Ok(format!(
        "# `a2a-host plugin inspect {name}` lists this backend's settings, and `a2a-host schema` all others.\n\
         # Write a secret as \"${{VARIABLE}}\", which keeps it out of this file.\n\n{}",
        toml::to_string(&tree)?
    ))
}

async fn check_generated_file(registry: &PluginRegistry, file: &Path) -> Result<()> {
    for agent in load_configuration(vec![file.into()])?.agents {
        if let Some(problem) = registry.check_backends(&agent.name, &agent.settings).await?.problems.first() {
            bail!("{problem}");
        }
    }
    Ok(())
}
