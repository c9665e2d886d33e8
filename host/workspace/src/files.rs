//! File operations on paths that may not exist, or that an untrusted party controls.

use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub(crate) fn remove_if_present(file: &Path) -> io::Result<()> {
    ignore_not_found(fs::remove_file(file))
}

/// Also removes read-only directories, which tools such as Go create.
pub fn remove_tree(directory: &Path) -> io::Result<()> {
    ignore_not_found(fs::remove_dir_all(directory)).or_else(|_| {
        let mut pending = vec![directory.to_owned()];
        while let Some(next) = pending.pop() {
            fs::set_permissions(&next, Permissions::from_mode(0o700))?;
            pending.extend(list_subdirectories(&next)?);
        }
        fs::remove_dir_all(directory)
    })
}

/// Symlinks are not followed.
pub(crate) fn list_subdirectories(directory: &Path) -> io::Result<impl Iterator<Item = PathBuf> + use<>> {
    let entries = directory.read_dir()?.flatten();
    Ok(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()))
}

pub fn ignore_not_found(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Whether `path` is a regular file and has no symlink among its components. The host reads the source
/// unconfined, so a symlink there must not make the host copy another file into a clone.
pub(crate) fn is_regular_file(path: &Path) -> bool {
    path.is_file() && path.canonicalize().is_ok_and(|canonical| canonical == path)
}

/// Returns no bytes unless [`is_regular_file`] is true for `path`.
pub(crate) fn read_regular_file(path: &Path) -> io::Result<Vec<u8>> {
    if is_regular_file(path) { fs::read(path) } else { Ok(Vec::new()) }
}

/// If [`is_regular_file`] is true for `from`, copies it with its modification time, creating the parents of
/// `to`.
pub(crate) fn copy_regular_file(from: &Path, to: &Path) -> io::Result<()> {
    if !is_regular_file(from) {
        return Ok(());
    }
    let mut input = File::open(from)?;
    let mut output = create_with_parents(to)?;
    io::copy(&mut input, &mut output)?;
    output.set_modified(input.metadata()?.modified()?)
}

pub(crate) fn write_with_parents(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    io::Write::write_all(&mut create_with_parents(path)?, content.as_ref())
}

fn create_with_parents(path: &Path) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::create(path)
}

/// The paths in `directory`, or none if it cannot be listed.
pub fn list_directory(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Hashes the metadata of `paths`, and of their descendants down to `depth` levels.
pub(crate) fn hash_metadata(paths: impl IntoIterator<Item = PathBuf>, depth: usize) -> u64 {
    let mut hasher = DefaultHasher::new();
    let mut pending: Vec<_> = paths.into_iter().map(|path| (path, depth)).collect();
    while let Some((path, depth)) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        (&path, metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()).hash(&mut hasher);
        if metadata.is_dir() && depth > 0 {
            pending.extend(list_directory(&path).map(|child| (child, depth - 1)));
        }
    }
    hasher.finish()
}
