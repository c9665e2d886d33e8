//! Checks that the programs that a project needs can run in the sandbox.

use std::fs;
use std::io;
use std::path::Path;

use super::DeveloperEnvironment;
use crate::project::ProjectRequirements;
use crate::script::PROBE_TIMEOUT;
use crate::tools::get_version_argument;
use crate::volumes::VolumeSet;

impl DeveloperEnvironment {
    /// One message for each program that the project in `workspace` needs and that does not run in the sandbox.
    pub async fn find_missing_tools(&self, workspace: &Path) -> io::Result<Vec<String>> {
        let subdirectory = self.config.workspace.directory.clone().unwrap_or_default();
        let scratch = tempfile::tempdir()?;
        let [work, home, state] = ["work", "home", "state"].map(|name| scratch.path().join(name));
        [&work.join(&subdirectory), &home, &state.join("caches")]
            .into_iter()
            .try_for_each(fs::create_dir_all)?;
        let layout = self.choose_layout(work.canonicalize()?, None, state.canonicalize()?).await?;
        VolumeSet::default().save(&layout)?;

        let mut messages = Vec::new();
        for (program, manifest) in ProjectRequirements::detect(workspace, &subdirectory).programs {
            let script = format!("{program} {}", get_version_argument(program));
            if let Err(failure) = self.run_script(&script, layout.clone(), &home, PROBE_TIMEOUT).await? {
                messages.push(format!(
                    "{} needs `{program}`, which the agent cannot run. Install it, and put it on the host's PATH. \
                     `{script}` {failure}",
                    manifest.display()
                ));
            }
        }
        Ok(messages)
    }
}
