//! Runs `workspace.setup` in a fresh clone, unless a cached result applies.

use std::fs;
use std::io;
use std::time::Duration;

use a2a_host_workspace::{PreparationError, remove_tree};

use super::{DeveloperEnvironment, run_blocking};
use crate::setup_cache::{SetupInputs, SetupResult, WorkspaceSnapshot, get_entry_key};
use crate::volumes::{DirectoryLayout, VolumeSet};

const SETUP_TIMEOUT: Duration = Duration::from_mins(30);

impl DeveloperEnvironment {
    /// `volumes` are the user's, and do not exist in the clone yet.
    pub(super) async fn apply_setup(
        &self,
        command: &str,
        layout: DirectoryLayout,
        volumes: VolumeSet,
    ) -> io::Result<()> {
        let settings = format!(
            "{:?}",
            (&self.config.workspace, &layout.original, layout.uses_overlays, &self.search_path)
        );
        let (workspace, store) = (self.config.workspace.clone(), self.setup_results.clone());
        let (layout, volumes, inputs) = run_blocking(move || {
            let inputs = SetupInputs::read(&workspace, &settings, &layout, &volumes)?;
            Ok((layout, volumes, inputs))
        })
        .await?;

        // Concurrent conversations wait for one run of the command, and then use its cached result.
        let setup_guard = self.setup_lock.lock().await;
        if let Some(entry) = store.find(&inputs.key)
            && let Some(result) = SetupResult::load(entry.path(), &layout, store.retention)
        {
            drop(setup_guard);
            return run_blocking(move || {
                result.restore_files(entry.path(), &layout)?;
                result.restore_volumes(&layout)
            })
            .await;
        }

        let (layout, volumes, before) = run_blocking(move || {
            volumes.create_directories(&layout, layout.get_relocation())?;
            volumes.save(&layout)?;
            let before = WorkspaceSnapshot::capture(&layout, &volumes)?;
            Ok((layout, volumes, before))
        })
        .await?;
        self.run_setup(command, &layout).await?;

        run_blocking(move || {
            let entry = store.create_unbound()?;
            match SetupResult::store(entry.path(), &layout, volumes, &inputs, &before)? {
                Ok(result) => {
                    store.bind(&entry, &get_entry_key(entry.path()))?;
                    store.bind(&entry, &inputs.key)?;
                    if layout.uses_overlays { result.restore_volumes(&layout) } else { Ok(()) }
                }
                Err(path) => {
                    tracing::warn!("workspace.setup changed {}, so its result is not cached", path.display());
                    Ok(())
                }
            }
        })
        .await
    }

    async fn run_setup(&self, command: &str, layout: &DirectoryLayout) -> io::Result<()> {
        let home = layout.state_directory.join("setup-home");
        fs::create_dir_all(&home)?;
        let result = self.run_script(command, layout.clone(), &home, SETUP_TIMEOUT).await;
        run_blocking(move || remove_tree(&home)).await?;
        result?.map_err(|failure| io::Error::other(PreparationError(format!("workspace.setup {failure}"))))
    }
}
