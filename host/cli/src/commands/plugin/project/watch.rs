//! `plugin build --watch`.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use a2a_host_domain::secrets::SecretMasker;
use anyhow::Result;
use serde_json::json;

use super::Project;
use super::build::build_component;
use crate::args::PathArgs;
use crate::assets::open_registry;
use crate::commands::plugin::install;
use crate::terminal::{print_stderr, print_stdout};

/// A project has few source files and many dependency directories, so polling is cheaper than watching each one.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Each source file's inode and ctime.
type Fingerprints = BTreeMap<PathBuf, (u64, i64, i64)>;

pub async fn run(
    project: &Project,
    paths: &PathArgs,
    agent: Option<&str>,
    grant: bool,
    secrets: &SecretMasker,
    as_json: bool,
) -> Result<!> {
    let data_dir = paths.open_data_dir()?;
    let registry = open_registry(&data_dir, secrets)?;
    let data_dir = data_dir.path().canonicalize()?;
    let scan_sources = || {
        let mut fingerprints = Fingerprints::new();
        collect_fingerprints(
            &project.directory,
            project.language.list_source_extensions(),
            &data_dir,
            &mut fingerprints,
        );
        fingerprints
    };
    let mut sources = scan_sources();
    loop {
        let installation = async {
            let args = install::Args::for_local_build(build_component(project)?, grant);
            install::install_plugin(
                &registry,
                &*install::load_active_settings(paths, &registry, agent)?,
                args,
            )
            .await
        };
        match installation.await {
            Ok(output) => print_stdout(if as_json { output.json.to_string() } else { output.text })?,
            Err(error) => {
                let error = secrets.mask(&format!("{error:#}")).to_string();
                print_stderr(format_args!("error: {error}"));
                if as_json {
                    print_stdout(json!({ "error": error }))?;
                }
            }
        }
        print_stderr("Waiting for an edit. Ctrl-C stops.");
        // An edit during the build also triggers a rebuild, which starts once two consecutive scans agree.
        let built_sources = sources.clone();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let previous_sources = std::mem::replace(&mut sources, scan_sources());
            if sources != built_sources && sources == previous_sources {
                break;
            }
        }
    }
}

fn collect_fingerprints(
    directory: &Path,
    extensions: &[&str],
    data_dir: &Path,
    fingerprints: &mut Fingerprints,
) {
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name());
        if name.as_encoded_bytes().starts_with(b".") || name == "node_modules" || path == data_dir {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            // These markers identify a cargo target directory and a Python virtual environment, under any name.
            if ["CACHEDIR.TAG", "pyvenv.cfg"].iter().all(|marker| !path.join(marker).exists()) {
                collect_fingerprints(&path, extensions, data_dir, fingerprints);
            }
        } else if path
            .extension()
            .is_some_and(|extension| extensions.iter().any(|expected| extension == *expected))
            && let Ok(file) = path.metadata()
        {
            fingerprints.insert(path, (file.ino(), file.ctime(), file.ctime_nsec()));
        }
    }
}
