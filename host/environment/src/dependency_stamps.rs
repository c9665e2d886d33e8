//! Detects that the original's dependencies were installed, replaced or removed after a clone was prepared.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::volumes::{DirectoryLayout, VolumeSet};

const STAMPS_FILE: &str = "dependencies.json";
/// These directories are checked even if they do not exist yet.
const CONVENTIONAL_DIRECTORIES: [&str; 4] = [".venv", "node_modules", "vendor", "venv"];

/// The inode and modification time of a directory, if it exists.
type Stamp = Option<(u64, i64, i64)>;

fn read_stamp(directory: &Path) -> Stamp {
    directory
        .symlink_metadata()
        .ok()
        .map(|metadata| (metadata.ino(), metadata.mtime(), metadata.mtime_nsec()))
}

pub(crate) fn record_dependencies(
    layout: &DirectoryLayout,
    volumes: &VolumeSet,
    start_directory: &Path,
) -> io::Result<()> {
    let Some(original) = &layout.original else { return Ok(()) };
    let conventional =
        start_directory.ancestors().flat_map(|parent| CONVENTIONAL_DIRECTORIES.map(|name| parent.join(name)));
    let paths = volumes
        .list_dependency_directories()
        .map(PathBuf::from)
        .chain(conventional)
        .map(|it| original.join(it));
    let stamps: Vec<_> = paths.map(|path| (read_stamp(&path), path)).collect();
    fs::write(layout.state_directory.join(STAMPS_FILE), serde_json::to_vec(&stamps)?)
}

pub(crate) fn have_dependencies_changed(state_directory: &Path) -> bool {
    let bytes = fs::read(state_directory.join(STAMPS_FILE)).unwrap_or_default();
    let stamps: Vec<(Stamp, PathBuf)> = serde_json::from_slice(&bytes).unwrap_or_default();
    stamps.iter().any(|(stamp, path)| read_stamp(path) != *stamp)
}
