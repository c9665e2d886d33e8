//! `plugin test`: runs the contract checks, and replays the plugin's cases.

mod record;

use std::fs;
use std::path::{Path, PathBuf};

use a2a_host_config::{LoggingSettings, Settings};
use a2a_host_daemon::DataDir;
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_registry::{Case, PluginRegistry};
use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::terminal::{init_logging, print_json, print_stdout};

const DEFAULT_CASES_DIR: &str = "cases";

#[derive(clap::Args)]
pub struct Args {
    /// A component's file, or the name of a bundled or installed plugin
    plugin: String,
    /// Files to replay, or directories of them [default: ./cases, if it exists]
    #[arg(conflicts_with = "record")]
    cases: Vec<PathBuf>,
    /// Run real turns, save them in this directory, and replay them
    #[arg(long, value_name = "DIR", requires = "message")]
    record: Option<PathBuf>,
    /// The message of a recorded turn, or the answer to the plugin's question; may be repeated
    #[arg(long, short, value_name = "TEXT", requires = "record")]
    message: Vec<String>,
    /// The skill that the recorded messages name
    #[arg(long, value_name = "ID", requires = "record")]
    skill: Option<String>,
    /// For this recording, grant a component file every permission that it requests
    #[arg(long, requires = "record")]
    grant: bool,
}

pub async fn run(
    data_dir: &DataDir,
    registry: &PluginRegistry,
    settings: &Settings,
    args: Args,
    secrets: &SecretMasker,
    as_json: bool,
) -> Result<()> {
    // Traps and the plugin's own output are reported in the log.
    init_logging(&LoggingSettings::default(), secrets)?;
    let plugin_under_test = registry.load_plugin_under_test(settings, &args.plugin).await?;
    let default_dir = Path::new(DEFAULT_CASES_DIR);
    let files = match &args.record {
        Some(directory) => {
            record::record_cases(data_dir, registry, settings, &plugin_under_test, &args, directory, secrets)
                .await?
        }
        None if args.cases.is_empty() && default_dir.is_dir() => list_case_files(default_dir)?,
        None => args.cases.iter().map(|path| resolve_case_path(path)).collect::<Result<Vec<_>>>()?.concat(),
    };
    let read_case =
        |file: &PathBuf| Case::parse(&fs::read_to_string(file).map_err(|error| error.to_string())?);
    let cases: Vec<_> = files.iter().map(read_case).collect();

    let mut results = vec![("its manifest is valid".to_owned(), Ok(()))];
    let checks = plugin_under_test.check_contract(cases.iter().flatten().next()).await;
    results.extend(checks.into_iter().map(|(name, result)| (name.into(), result)));
    for (file, case) in files.iter().zip(cases) {
        results.push((file.display().to_string(), async { plugin_under_test.replay(&case?).await }.await));
    }

    if as_json {
        let entry =
            |(name, result): &(_, Result<_, _>)| json!({"name": name, "problem": result.as_ref().err()});
        print_json(&results.iter().map(entry).collect::<Vec<_>>())?;
    } else {
        for (name, result) in &results {
            match result {
                Ok(()) => print_stdout(format_args!("ok      {name}"))?,
                Err(problem) => {
                    print_stdout(format_args!("FAILED  {name}\n  {}", problem.replace('\n', "\n  ")))?
                }
            }
        }
    }
    let failure_count = results.iter().filter(|(_, result)| result.is_err()).count();
    ensure!(failure_count == 0, "{failure_count} of {} checks and cases failed", results.len());
    Ok(())
}

fn resolve_case_path(path: &Path) -> Result<Vec<PathBuf>> {
    let files = if path.is_dir() { list_case_files(path)? } else { vec![path.into()] };
    ensure!(!files.is_empty(), "there is no .jsonl file in {}", path.display());
    Ok(files)
}

fn list_case_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", directory.display()))?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    Ok(files)
}
