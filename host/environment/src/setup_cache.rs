//! Stores what `workspace.setup` added to one clone, and restores it in later ones.
//!
//! An entry contains `result.json`, the volumes' layers in `layers/INDEX`, and other files in `files/`.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use a2a_host_config::WorkspaceSettings;
use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use crate::copy::{Relocation, copy_tree};
use crate::project::is_dependency_directory;
use crate::tools::find_project_file;
use crate::volumes::{DirectoryLayout, Volume, VolumeSet, VolumeTarget, is_canonical_directory};

const MANIFEST_FILE: &str = "result.json";

/// The inputs that determine the result of `workspace.setup`, and their cache key.
pub(crate) struct SetupInputs {
    pub key: String,
    /// Manifests, lock files, and the files that the command names. Relative to the workspace.
    files: Vec<PathBuf>,
}

impl SetupInputs {
    /// `settings` is any text that changes with the configuration.
    pub fn read(
        workspace: &WorkspaceSettings,
        settings: &str,
        layout: &DirectoryLayout,
        volumes: &VolumeSet,
    ) -> io::Result<Self> {
        let mut hasher = Context::new(&SHA256);
        let mut hash_field =
            |bytes: &[u8]| [&bytes.len().to_le_bytes()[..], bytes].map(|part| hasher.update(part));
        hash_field(settings.as_bytes());
        for volume in &volumes.volumes {
            // A package cache changes with every other project, and has no effect on the result.
            let is_dependency = matches!(volume.target, VolumeTarget::Workspace(_));
            let source = volume.lower_layers.first().filter(|_| is_dependency);
            let modified = source.and_then(|source| source.metadata().ok()?.modified().ok());
            hash_field(format!("{:?}", (is_dependency.then_some(&volume.target), modified)).as_bytes());
        }
        let mut files = Vec::new();
        for entry in walk_workspace(layout, volumes) {
            let entry = entry?;
            let relative = entry.path().trim_prefix(&layout.workspace);
            if entry.file_type().is_file() && is_setup_input(workspace, relative) {
                hash_field(relative.as_os_str().as_encoded_bytes());
                hash_field(&fs::read(entry.path())?);
                files.push(relative.into());
            }
        }
        Ok(Self { key: hex::encode(&hasher.finish().as_ref()[..16]), files })
    }
}

/// Whether `path`, relative to the workspace, is a manifest or lock file, or is at or below a path in the
/// command.
pub(crate) fn is_setup_input(workspace: &WorkspaceSettings, path: &Path) -> bool {
    let command = workspace.setup.as_deref().unwrap_or_default();
    let words = command.split(|it: char| it.is_whitespace() || "\"'=;&|<>()".contains(it)).map(Path::new);
    // The command runs in `workspace.directory`.
    let resolve = |word: &Path| {
        let mut resolved = PathBuf::new();
        for component in workspace.directory.iter().flat_map(|it| it.components()).chain(word.components()) {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(resolved.pop()),
                other => resolved.push(other),
            }
        }
        resolved
    };
    path.file_name().is_some_and(|name| find_project_file(&name.to_string_lossy()).is_some())
        || words.filter(|word| word.file_name().is_some()).any(|word| path.starts_with(resolve(word)))
}

/// The change time and size of each file in the workspace; `None` for a directory.
pub(crate) struct WorkspaceSnapshot(BTreeMap<PathBuf, Option<(i64, i64, u64)>>);

impl WorkspaceSnapshot {
    pub fn capture(layout: &DirectoryLayout, volumes: &VolumeSet) -> io::Result<Self> {
        let entries = walk_workspace(layout, volumes).map(|entry| {
            let entry = entry?;
            let metadata = entry.metadata()?;
            let stamp =
                (!metadata.is_dir()).then(|| (metadata.ctime(), metadata.ctime_nsec(), metadata.len()));
            Ok((entry.path().trim_prefix(&layout.workspace).into(), stamp))
        });
        entries.collect::<io::Result<_>>().map(Self)
    }
}

/// Walks the workspace in a deterministic order, except for `.git` and the contents of volumes.
fn walk_workspace(
    layout: &DirectoryLayout,
    volumes: &VolumeSet,
) -> impl Iterator<Item = walkdir::Result<DirEntry>> + use<> {
    let skipped: Vec<_> = volumes.list_dependency_directories().map(|it| layout.workspace.join(it)).collect();
    let entries = WalkDir::new(&layout.workspace).min_depth(1).sort_by_file_name().into_iter();
    entries.filter_entry(move |entry| {
        entry.file_name() != ".git" && !skipped.iter().any(|it| it == entry.path())
    })
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SetupResult {
    volumes: VolumeSet,
    /// Input files that the command rewrote, such as a lock file.
    modified: Vec<PathBuf>,
    /// The topmost paths that the command created, other than volumes.
    created: Vec<PathBuf>,
    /// The workspace's path when the command ran.
    visible_workspace: PathBuf,
    time: SystemTime,
}

impl SetupResult {
    /// Fills `entry_directory` after the command has run. With overlays, the clone's layers move there, so
    /// the caller must restore them. Returns `Err(path)` within `Ok` if the command changed a source
    /// file: replaying that change could overwrite the user's later edit.
    pub fn store(
        entry_directory: &Path,
        layout: &DirectoryLayout,
        mut volumes: VolumeSet,
        inputs: &SetupInputs,
        before: &WorkspaceSnapshot,
    ) -> io::Result<Result<Self, PathBuf>> {
        let after = WorkspaceSnapshot::capture(layout, &volumes)?.0;
        let changed = before.0.iter().filter(|(path, stamp)| after.get(*path) != Some(stamp));
        let modified: Vec<_> = changed.map(|(path, _)| path.clone()).collect();
        let is_input =
            |path: &PathBuf| inputs.files.contains(path) && matches!(after.get(path), Some(Some(_)));
        if let Some(path) = modified.iter().find(|path| !is_input(path)) {
            return Ok(Err(path.clone()));
        }
        let is_old = |path: &Path| path.as_os_str().is_empty() || before.0.contains_key(path);
        let new_paths = after.into_keys().filter(|path| !is_old(path) && path.parent().is_some_and(is_old));
        let (new_directories, created): (Vec<_>, Vec<_>) =
            new_paths.partition(|path| is_dependency_directory(&layout.workspace.join(path)));

        let mut new_targets: Vec<_> = new_directories.into_iter().map(VolumeTarget::Workspace).collect();
        if !layout.uses_overlays {
            // The copy of each tool's whole cache, below, includes its shared parts.
            volumes.volumes.retain(|volume| matches!(volume.target, VolumeTarget::Workspace(_)));
        }
        for entry in layout.get_caches_directory().read_dir()? {
            let entry = entry?;
            let target = VolumeTarget::Cache(entry.file_name().into());
            if entry.file_type()?.is_dir() && volumes.volumes.iter().all(|volume| volume.target != target) {
                new_targets.push(target);
            }
        }
        volumes
            .volumes
            .extend(new_targets.into_iter().map(|target| Volume { target, lower_layers: Vec::new() }));

        let unchanged = Relocation { old: &layout.visible_workspace, new: &layout.visible_workspace };
        fs::create_dir_all(entry_directory.join("layers"))?;
        for (index, volume) in volumes.volumes.iter_mut().enumerate() {
            let layer = entry_directory.join("layers").join(index.to_string());
            let target = layout.resolve_target(&volume.target);
            match (layout.uses_overlays, volume.lower_layers.is_empty()) {
                (true, false) => fs::rename(layout.get_upper_layer(index), &layer)?,
                (true, true) => fs::rename(target, &layer)?,
                (false, _) if is_canonical_directory(&target) => copy_tree(&target, &layer, unchanged)?,
                (false, _) => fs::create_dir(&layer)?,
            }
            volume.lower_layers.insert(0, layer);
        }
        for path in modified.iter().chain(&created) {
            copy_tree(&layout.workspace.join(path), &entry_directory.join("files").join(path), unchanged)?;
        }

        volumes.setup_key = Some(get_entry_key(entry_directory));
        volumes.volumes.sort_by_key(|volume| layout.resolve_target(&volume.target));
        let visible_workspace = layout.visible_workspace.clone();
        let result = Self { volumes, modified, created, visible_workspace, time: SystemTime::now() };
        fs::write(entry_directory.join(MANIFEST_FILE), serde_json::to_vec(&result)?)?;
        Ok(Ok(result))
    }

    /// `None` if the entry is older than `max_age`, or the clone already has a path that it would create.
    pub fn load(entry_directory: &Path, layout: &DirectoryLayout, max_age: Duration) -> Option<Self> {
        let result: Self =
            serde_json::from_slice(&fs::read(entry_directory.join(MANIFEST_FILE)).ok()?).ok()?;
        let can_create = |path: &Path| {
            let path = layout.workspace.join(path);
            path.symlink_metadata().is_err() && path.parent().is_some_and(is_canonical_directory)
        };
        let mut paths =
            result.created.iter().map(PathBuf::as_path).chain(result.volumes.list_dependency_directories());
        let is_applicable = paths.all(can_create);
        drop(paths);
        (is_applicable && result.time.elapsed().is_ok_and(|age| age < max_age)).then_some(result)
    }

    pub fn restore_files(&self, entry_directory: &Path, layout: &DirectoryLayout) -> io::Result<()> {
        self.modified.iter().try_for_each(|path| fs::remove_file(layout.workspace.join(path)))?;
        for path in self.modified.iter().chain(&self.created) {
            let source = entry_directory.join("files").join(path);
            copy_tree(&source, &layout.workspace.join(path), self.get_relocation(layout))?;
        }
        Ok(())
    }

    pub fn restore_volumes(&self, layout: &DirectoryLayout) -> io::Result<()> {
        self.volumes.create_directories(layout, self.get_relocation(layout))?;
        self.volumes.save(layout)
    }

    fn get_relocation<'a>(&'a self, layout: &'a DirectoryLayout) -> Relocation<'a> {
        Relocation { old: &self.visible_workspace, new: &layout.visible_workspace }
    }
}

/// The permanent key of one entry. In contrast, the key of its inputs is rebound to the entry that replaces
/// it.
pub(crate) fn get_entry_key(entry_directory: &Path) -> String {
    format!("entry-{}", entry_directory.file_name().unwrap_or_default().display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_of_the_command_are_relative_to_the_start_directory() {
        let workspace = WorkspaceSettings {
            directory: Some("packages/api".into()),
            setup: Some("./bootstrap.sh . && make generate # ../../proto".into()),
            ..WorkspaceSettings::default()
        };
        for (path, expected) in [
            ("packages/api/bootstrap.sh", true),
            ("proto/api.proto", true),
            ("web/package.json", true),
            ("bootstrap.sh", false),
            ("packages/api/main.js", false),
        ] {
            assert_eq!(is_setup_input(&workspace, path.as_ref()), expected, "{path}");
        }
    }
}
