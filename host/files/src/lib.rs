//! Atomic file replacement and private directories.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// The mode of a directory that only its owner can open.
pub const PRIVATE_DIRECTORY_MODE: u32 = 0o700;

/// Creates `path` and its missing parents. An existing directory keeps its mode.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE_DIRECTORY_MODE).create(path)
}

/// Replaces `path` durably, so that a crash leaves the old content or the new. Only the owner can read the file.
pub fn write_atomically(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    replace_file(path, content.as_ref(), |_| Ok(())).map(drop)
}

/// Like [`write_atomically`], but the file is already locked when it appears at `path`. Closing the returned
/// file releases the lock.
pub fn write_and_lock(path: &Path, content: impl AsRef<[u8]>) -> io::Result<File> {
    replace_file(path, content.as_ref(), File::lock)
}

fn replace_file(path: &Path, content: &[u8], before_rename: fn(&File) -> io::Result<()>) -> io::Result<File> {
    let directory = path.parent().unwrap_or(path);
    let mut temporary = NamedTempFile::new_in(directory)?;
    temporary.write_all(content)?;
    temporary.as_file().sync_data()?;
    before_rename(temporary.as_file())?;
    let file = temporary.persist(path)?;
    File::open(directory)?.sync_all()?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn replaced_file_is_private_and_locked_until_closed() {
        let root = tempfile::tempdir().unwrap();
        let (directory, path) = (root.path().join("a/b"), root.path().join("a/b/file"));
        let get_mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        create_private_directory(&directory).unwrap();
        write_atomically(&path, "old").unwrap();

        let locked = write_and_lock(&path, "new").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!((get_mode(&directory), get_mode(&path)), (0o700, 0o600));
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
        assert!(File::open(&path).unwrap().try_lock().is_err());
        drop(locked);
        File::open(&path).unwrap().try_lock().unwrap();
    }
}
