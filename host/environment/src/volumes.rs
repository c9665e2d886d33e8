//! Directories that a conversation gets copy-on-write: dependency directories and package caches.
//!
//! A conversation's state directory, whose top level only the host can write, contains:
//!
//! ```text
//! volumes.json   the `VolumeSet`, written last
//! caches/NAME    each tool's private cache; children can write it
//! layers/INDEX   the upper layer of the volume with that index
//! scratch/       the work directories of overlay mounts
//! ```

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use a2a_host_config::PackageCache;
use a2a_host_process::Overlay;
use a2a_host_workspace::remove_tree;
use serde::{Deserialize, Serialize};

use crate::copy::{Relocation, copy_tree, link_tree};
use crate::project::{is_dependency_directory, is_virtual_environment};
use crate::tools::{CACHE_LAYOUTS, CREDENTIAL_FILES};

const MANIFEST_FILE: &str = "volumes.json";

/// The directories of one conversation, on the host and in its children's mount namespace.
#[derive(Clone)]
pub(crate) struct DirectoryLayout {
    /// The workspace's path on the host.
    pub workspace: PathBuf,
    /// The workspace's path for children.
    pub visible_workspace: PathBuf,
    /// Set if the workspace is a clone.
    pub original: Option<PathBuf>,
    pub state_directory: PathBuf,
    pub uses_overlays: bool,
}

impl DirectoryLayout {
    pub fn get_caches_directory(&self) -> PathBuf {
        self.state_directory.join("caches")
    }

    pub fn get_upper_layer(&self, index: usize) -> PathBuf {
        self.state_directory.join("layers").join(index.to_string())
    }

    pub fn resolve_target(&self, target: &VolumeTarget) -> PathBuf {
        match target {
            VolumeTarget::Workspace(path) => self.workspace.join(path),
            VolumeTarget::Cache(path) => self.get_caches_directory().join(path),
        }
    }

    /// Maps the original's path to `visible_workspace`.
    pub fn get_relocation(&self) -> Relocation<'_> {
        Relocation {
            old: self.original.as_deref().unwrap_or(&self.visible_workspace),
            new: &self.visible_workspace,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum VolumeTarget {
    Workspace(PathBuf),
    Cache(PathBuf),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Volume {
    pub target: VolumeTarget,
    /// The read-only layers, topmost first. Without overlays, only the first is used.
    pub lower_layers: Vec<PathBuf>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct VolumeSet {
    pub volumes: Vec<Volume>,
    /// The key of the cached `workspace.setup` result that contains some of the layers.
    pub setup_key: Option<String>,
}

impl VolumeSet {
    pub fn load(layout: &DirectoryLayout) -> io::Result<Option<Self>> {
        let file = layout.state_directory.join(MANIFEST_FILE);
        file.try_exists()?.then(|| Ok(serde_json::from_slice(&fs::read(file)?)?)).transpose()
    }

    pub fn save(&self, layout: &DirectoryLayout) -> io::Result<()> {
        a2a_host_files::write_atomically(
            &layout.state_directory.join(MANIFEST_FILE),
            serde_json::to_vec(self)?,
        )
    }

    /// Adds the user's package caches that `workspace.caches` shares.
    pub fn add_caches(&mut self, caches: &[PackageCache], layout: &DirectoryLayout) {
        for cache in CACHE_LAYOUTS.iter().filter(|it| caches.contains(&it.cache)) {
            let Some(root) = cache.location.resolve() else { continue };
            for part in if layout.uses_overlays { cache.shared } else { cache.linked } {
                let Some(source) = root.join(part).canonicalize().ok().filter(|it| it.is_dir()) else {
                    continue;
                };
                let target =
                    VolumeTarget::Cache(Path::new(cache.directory).join(part).components().collect());
                self.volumes.push(Volume { target, lower_layers: vec![source] });
            }
        }
    }

    /// Adds the original's dependency directories that the new clone lacks because git ignores them. A
    /// virtual environment that the clone does have, through `workspace.carry` for example, is relocated in
    /// place.
    pub fn add_dependency_directories(&mut self, layout: &DirectoryLayout) -> io::Result<()> {
        let Some(original) = &layout.original else { return Ok(()) };
        let mut pending = vec![PathBuf::new()];
        while let Some(parent) = pending.pop() {
            for entry in original.join(&parent).read_dir().into_iter().flatten().flatten() {
                if !entry.file_type()?.is_dir() || entry.file_name() == ".git" {
                    continue;
                }
                let relative = parent.join(entry.file_name());
                let in_clone = layout.workspace.join(&relative);
                match in_clone.symlink_metadata() {
                    Ok(metadata) if !metadata.is_dir() => {}
                    Ok(_) if is_virtual_environment(&in_clone) => {
                        layout.get_relocation().apply_to_tree(&in_clone)?
                    }
                    Ok(_) => pending.push(relative),
                    Err(_) if is_dependency_directory(&entry.path()) => {
                        let target = VolumeTarget::Workspace(relative);
                        self.volumes.push(Volume { target, lower_layers: vec![entry.path()] });
                    }
                    // Bundler and Yarn install below a directory that has no tracked file.
                    Err(_) if entry.file_name() == ".yarn" => pending.push(relative),
                    Err(_) => {}
                }
            }
        }
        self.volumes.sort_by_key(|volume| layout.resolve_target(&volume.target));
        Ok(())
    }

    /// Creates each volume as a mount point with an empty upper layer, or as a copy without overlays.
    /// Existing content is replaced.
    pub fn create_directories(&self, layout: &DirectoryLayout, relocation: Relocation<'_>) -> io::Result<()> {
        for name in ["caches", "layers"] {
            remove_tree(&layout.state_directory.join(name))?;
            fs::create_dir_all(layout.state_directory.join(name))?;
        }
        fs::create_dir_all(layout.state_directory.join("scratch"))?;
        for (index, volume) in self.volumes.iter().enumerate() {
            let target = layout.resolve_target(&volume.target);
            let Some(source) = volume.lower_layers.first() else { continue };
            let is_user_source = self.setup_key.is_none();
            let private_layer =
                if layout.uses_overlays { layout.get_upper_layer(index) } else { target.clone() };
            remove_tree(&target)?;
            match volume.target {
                _ if layout.uses_overlays => {
                    [&target, &private_layer].into_iter().try_for_each(fs::create_dir_all)?
                }
                VolumeTarget::Cache(_) if is_user_source => link_tree(source, &target)?,
                _ => copy_tree(source, &target, relocation)?,
            }
            if is_user_source {
                hide_credential_files(source, &private_layer)?;
            }
        }
        Ok(())
    }

    /// Omits any layer that has been deleted.
    pub fn list_overlays(&self, layout: &DirectoryLayout) -> Vec<Overlay> {
        let overlays = self.volumes.iter().enumerate().map(|(index, volume)| Overlay {
            target: layout.resolve_target(&volume.target),
            lower_layers: volume
                .lower_layers
                .iter()
                .filter(|layer| is_canonical_directory(layer))
                .cloned()
                .collect(),
            upper_layer: layout.get_upper_layer(index),
            scratch_directory: layout.state_directory.join("scratch"),
        });
        overlays.filter(|overlay| layout.uses_overlays && overlay.upper_layer.is_dir()).collect()
    }

    /// Relative to the workspace.
    pub fn list_dependency_directories(&self) -> impl Iterator<Item = &Path> {
        self.volumes.iter().filter_map(|volume| match &volume.target {
            VolumeTarget::Workspace(path) => Some(path.as_path()),
            VolumeTarget::Cache(_) => None,
        })
    }
}

/// Whether `path` is a directory with no symlink among its components.
pub(crate) fn is_canonical_directory(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|canonical| canonical == path && canonical.is_dir())
}

/// Shadows each credential file, such as a virtual environment's `pip.conf`, with an empty file.
fn hide_credential_files(source: &Path, private_layer: &Path) -> io::Result<()> {
    let names = CREDENTIAL_FILES.into_iter().filter(|name| !name.contains('/'));
    for path in names.filter(|name| source.join(name).is_file()).map(|name| private_layer.join(name)) {
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path)?;
        }
        fs::write(path, "")?;
    }
    Ok(())
}
