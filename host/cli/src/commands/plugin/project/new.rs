//! Creates a project from the embedded templates.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;

use super::sdk::unpack_sdk;
use super::{COMPONENT_FILE, Language, Project, write_file};
use crate::assets::{BUNDLED_PLUGINS, PROJECT_FILES};
use crate::terminal::{CommandOutput, get_program_name, shell_quote};

/// The placeholders in the templates for the plugin's name and its language's install command.
const NAME_PLACEHOLDER: &str = "my-plugin";
const INSTALL_PLACEHOLDER: &str = "INSTALL-COMMAND";

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's name, which is also the name of its directory
    name: String,
    #[arg(long)]
    lang: Language,
    /// Create a skill, which callers select by name, instead of a backend
    #[arg(long)]
    skill: bool,
}

pub fn create_project(Args { name, lang: language, skill }: Args) -> Result<CommandOutput> {
    a2a_host_registry::validate_plugin_name(&name)
        .map_err(|error| anyhow!("cannot make the plugin: {error}"))?;
    ensure!(
        BUNDLED_PLUGINS.iter().all(|bundled| bundled.name != name),
        "{name} is a bundled plugin's name; choose another"
    );
    let directory = PathBuf::from(&name);
    let is_available = fs::read_dir(&directory)
        .map_or(directory.symlink_metadata().is_err(), |mut entries| entries.next().is_none());
    ensure!(is_available, "{name} exists already, and is not an empty directory");

    let kind = if skill { "skill" } else { "backend" };
    for (path, text) in assemble_template(language.as_str(), kind) {
        write_file(
            &directory.join(path),
            &text
                .replace(INSTALL_PLACEHOLDER, language.get_install_command())
                .replace(NAME_PLACEHOLDER, &name),
        )?;
    }
    let project = Project::open(&directory)?;
    unpack_sdk(&project).context("the project has no SDK yet")?;

    // A relative `argv[0]` would be invalid after the `cd`.
    let argv0 = std::env::args_os().next().filter(|path| path.as_encoded_bytes().contains(&b'/'));
    let executable = argv0.and_then(|path| std::path::absolute(path).ok());
    let executable = executable.map_or_else(get_program_name, |path| shell_quote(path.display()));
    let next_commands = [
        format!("cd {}", shell_quote(&name)),
        language.get_install_command().into(),
        format!("{executable} plugin build"),
        format!("{executable} plugin test {COMPONENT_FILE}"),
    ];
    let text =
        format!("Made the {kind} {name}. Its README.md has more. Next:\n  {}", next_commands.join("\n  "));
    Ok(CommandOutput {
        json: json!({ "created": name, "folder": project.directory, "next": next_commands }),
        text,
    })
}

/// The text of each file by path. A file that occurs in several layers is their concatenation.
fn assemble_template(language: &str, kind: &str) -> BTreeMap<&'static str, String> {
    let mut files = BTreeMap::<_, String>::new();
    for layer in ["common", kind, language, &format!("{language}-{kind}")] {
        let directory = Path::new("templates").join(layer);
        for (path, text) in PROJECT_FILES {
            if let Some(path) = Path::new(path).strip_prefix(&directory).ok().and_then(Path::to_str) {
                files.entry(path).or_default().push_str(text);
            }
        }
    }
    files
}
