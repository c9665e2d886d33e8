//! `plugin new` and `plugin build`: a plugin's source directory, with the contract and SDK that this binary embeds.

mod build;
mod language;
mod new;
mod sdk;
mod watch;

use std::fs;
use std::path::{Path, PathBuf};

use a2a_host_domain::secrets::SecretMasker;
use anyhow::{Context, Result};
use serde_json::json;

use self::language::Language;
pub use self::new::{Args as NewArgs, create_project};
use crate::args::PathArgs;
use crate::terminal::CommandOutput;

const COMPONENT_FILE: &str = "plugin.wasm";

#[derive(clap::Args)]
pub struct BuildArgs {
    /// The project directory
    #[arg(default_value = ".", value_name = "FOLDER")]
    directory: PathBuf,
    /// Rebuild after each edit, and install each build
    #[arg(long)]
    watch: bool,
    /// Grant each build every permission that it requests
    #[arg(long, requires = "watch")]
    grant: bool,
}

/// With `--watch`, this prints the result of each build and never returns.
pub async fn build_project(
    paths: &PathArgs,
    agent: Option<&str>,
    args: BuildArgs,
    secrets: &SecretMasker,
    as_json: bool,
) -> Result<CommandOutput> {
    let project = Project::open(&args.directory)?;
    if args.watch {
        match watch::run(&project, paths, agent, args.grant, secrets, as_json).await? {}
    }
    let bytes = fs::metadata(build::build_component(&project)?)?.len();
    let file: PathBuf = args.directory.join(COMPONENT_FILE).components().collect();
    let text = format!("Built {} ({} KB).", file.display(), bytes >> 10);
    Ok(CommandOutput { json: json!({ "built": file, "bytes": bytes }), text })
}

struct Project {
    /// An absolute path.
    directory: PathBuf,
    language: Language,
}

impl Project {
    fn open(directory: &Path) -> Result<Self> {
        let directory =
            directory.canonicalize().with_context(|| format!("cannot open {}", directory.display()))?;
        Ok(Self { language: Language::detect(&directory)?, directory })
    }
}

fn write_file(file: &Path, text: &str) -> Result<()> {
    let result = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, text));
    result.with_context(|| format!("cannot write {}", file.display()))
}
