//! Directories that belong to a conversation, and expire a retention period after their last use.
//!
//! A directory has a random name, because a prewarmed instance's directory is created before its conversation
//! is known. A symlink, whose name is the conversation's key, binds the directory to the conversation.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::files::{list_directory, remove_if_present, remove_tree};

/// Locked while the directory is in use. Its modification time is the directory's expiry time.
const LEASE_FILE: &str = "lease";
/// Exists while the directory has changes that are not stored with a task.
pub(crate) const UNSTORED_MARKER_FILE: &str = "unsettled";
/// Contains the full version of each patch that was returned with omissions.
pub(crate) const RETAINED_PATCHES_DIRECTORY: &str = "kept";

/// Prevents a directory from being deleted between its creation and the locking of its lease file.
static LEASE_LOCK: Mutex<()> = Mutex::new(());

#[derive(Clone, PartialEq)]
pub struct DirectoryStore {
    pub root: PathBuf,
    pub retention: Duration,
}

/// A directory in use. If it was never bound to a key, it is deleted on drop.
pub struct DirectoryLease {
    path: PathBuf,
    file: File,
    retention: Duration,
    is_bound: AtomicBool,
}

impl DirectoryStore {
    pub fn find(&self, key: &str) -> Option<DirectoryLease> {
        let _guard = LEASE_LOCK.lock();
        self.acquire_bound(key)
    }

    pub fn find_or_create(&self, key: &str) -> io::Result<DirectoryLease> {
        let _guard = LEASE_LOCK.lock();
        if let Some(lease) = self.acquire_bound(key) {
            return Ok(lease);
        }
        let lease = self.create_directory()?;
        self.bind(&lease, key)?;
        Ok(lease)
    }

    pub fn create_unbound(&self) -> io::Result<DirectoryLease> {
        let _guard = LEASE_LOCK.lock();
        self.create_directory()
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.root.join(key).join(LEASE_FILE).exists()
    }

    pub fn bind(&self, lease: &DirectoryLease, key: &str) -> io::Result<()> {
        let symlink_path = self.root.join(key);
        remove_if_present(&symlink_path)?;
        symlink(lease.path.file_name().unwrap_or_default(), symlink_path)?;
        lease.is_bound.store(true, Relaxed);
        lease.renew()
    }

    fn acquire_bound(&self, key: &str) -> Option<DirectoryLease> {
        let path = self.root.join(self.root.join(key).read_link().ok()?);
        let file = File::open(path.join(LEASE_FILE)).ok()?;
        file.try_lock_shared().ok()?;
        let lease = DirectoryLease { path, file, retention: self.retention, is_bound: true.into() };
        // A failure is harmless, because the lease is renewed again on drop.
        lease.renew().ok();
        Some(lease)
    }

    fn create_directory(&self) -> io::Result<DirectoryLease> {
        a2a_host_files::create_private_directory(&self.root)?;
        // The name is short, because programs create sockets in `TMPDIR` and a socket path is limited to
        // about 100 bytes.
        let path = tempfile::Builder::new().prefix("").rand_bytes(12).tempdir_in(&self.root)?.keep();
        let file = File::create(path.join(LEASE_FILE))?;
        file.lock_shared()?;
        Ok(DirectoryLease { path, file, retention: self.retention, is_bound: false.into() })
    }

    /// Removes each directory that has expired, is not in use, and contains no unstored changes. Blocks.
    pub fn remove_expired(&self) {
        for directory in
            list_directory(&self.root).filter(|path| !path.is_symlink() && mark_for_deletion(path))
        {
            delete_directory(&directory);
        }
        for symlink_path in list_directory(&self.root).filter(|path| path.is_symlink()) {
            let _guard = LEASE_LOCK.lock();
            if !symlink_path.exists() {
                fs::remove_file(symlink_path).ok();
            }
        }
    }
}

/// Removes the lease file if `directory` may be deleted, after which no lookup finds the directory.
fn mark_for_deletion(directory: &Path) -> bool {
    let _guard = LEASE_LOCK.lock();
    let file = match File::open(directory.join(LEASE_FILE)) {
        Ok(file) => file,
        Err(error) => return error.kind() == io::ErrorKind::NotFound,
    };
    let has_expired =
        file.metadata().and_then(|it| it.modified()).is_ok_and(|expiry| expiry <= SystemTime::now());
    if !has_expired || file.try_lock().is_err() {
        return false;
    }
    let has_retained_patches = directory
        .join(RETAINED_PATCHES_DIRECTORY)
        .read_dir()
        .is_ok_and(|mut patches| patches.next().is_some());
    if has_retained_patches || directory.join(UNSTORED_MARKER_FILE).exists() {
        tracing::warn!(
            "{} has expired, but is retained because it contains changes that are not stored with a task",
            directory.display()
        );
        file.set_modified(SystemTime::now() + Duration::from_hours(24)).ok();
        return false;
    }
    fs::remove_file(directory.join(LEASE_FILE)).is_ok()
}

impl DirectoryLease {
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn renew(&self) -> io::Result<()> {
        self.file.set_modified(SystemTime::now() + self.retention)
    }
}

impl Drop for DirectoryLease {
    fn drop(&mut self) {
        if self.is_bound.load(Relaxed) {
            self.renew().ok();
        } else {
            let path = self.path.clone();
            std::thread::spawn(move || delete_directory(&path));
        }
    }
}

fn delete_directory(directory: &Path) {
    if let Err(error) = remove_tree(directory) {
        tracing::warn!(%error, "cannot remove {}", directory.display());
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn create_store(retention: Duration) -> (tempfile::TempDir, DirectoryStore) {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().join("store");
        (directory, DirectoryStore { root, retention })
    }

    #[test]
    fn bound_directory_is_found_until_it_expires() {
        let (_root, store) = create_store(Duration::from_hours(1));
        let lease = store.create_unbound().unwrap();
        let path = lease.path().to_owned();
        store.bind(&lease, "key").unwrap();
        drop(lease);
        store.remove_expired();
        assert_eq!(store.find_or_create("key").unwrap().path(), path);
        assert_ne!(store.find_or_create("other").unwrap().path(), path);
    }

    #[test]
    fn expired_directory_is_removed_unless_leased_or_has_unstored_changes() {
        let (_root, store) = create_store(Duration::ZERO);
        let keys = ["idle", "busy", "unstored", "retained"];
        let [idle, _busy, unstored, retained] = keys.map(|key| store.find_or_create(key).unwrap());
        fs::create_dir_all(idle.path().join("locked/inner")).unwrap();
        fs::set_permissions(idle.path().join("locked"), Permissions::from_mode(0o500)).unwrap();
        fs::write(unstored.path().join(UNSTORED_MARKER_FILE), "").unwrap();
        fs::create_dir_all(retained.path().join(RETAINED_PATCHES_DIRECTORY).join("task.patch")).unwrap();
        drop((idle, unstored, retained));
        store.remove_expired();
        assert_eq!(keys.map(|key| store.contains_key(key)), [false, true, true, true]);
        assert_eq!(store.root.read_dir().unwrap().count(), 6, "three directories and their symlinks");
    }
}
