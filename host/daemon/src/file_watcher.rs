//! Detects changes to configuration files, plugins, grants and certificates.
//!
//! Editors save by renaming and deployments swap symbolic links, so directories are watched instead of files.
//! An event only triggers a scan, which resolves each path again and compares the file's fingerprint.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use a2a_host_config::{Agent, is_config_file};
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tracing::warn;

/// How long the files must stay unchanged before they are read.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(40);

const MAX_SYMLINK_DEPTH: usize = 8;

/// Each file's inode, size and ctime.
type Fingerprints = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    /// The host also writes the grants file, so the reload may change nothing.
    GrantsOnly,
    Any,
}

pub struct FileWatcher {
    /// Configuration files and directories.
    config_paths: Vec<PathBuf>,
    plugin_dir: Option<PathBuf>,
    grants_file: Option<PathBuf>,
    key_files: Vec<PathBuf>,
    /// The fingerprints from just before the files were last read.
    fingerprints: Fingerprints,
    watcher: notify::Result<RecommendedWatcher>,
    /// With inodes, because a directory may be replaced.
    watched_dirs: BTreeSet<(PathBuf, u64)>,
    event_notify: Arc<Notify>,
}

impl FileWatcher {
    pub fn new(config_paths: &[PathBuf]) -> Self {
        let event_notify = Arc::new(Notify::new());
        let event_sender = event_notify.clone();
        // Linux reports the close of a written file, so write events are masked: the store is in a watched directory.
        let event_kinds = if cfg!(target_os = "linux") {
            (EventKindMask::CORE - EventKindMask::MODIFY_DATA) | EventKindMask::ACCESS_CLOSE
        } else {
            EventKindMask::CORE
        };
        let mut file_watcher = Self {
            config_paths: config_paths.iter().filter_map(|path| std::path::absolute(path).ok()).collect(),
            plugin_dir: None,
            grants_file: None,
            key_files: Vec::new(),
            fingerprints: Fingerprints::new(),
            watcher: Watcher::new(
                move |_| event_sender.notify_one(),
                Config::default().with_event_kinds(event_kinds),
            ),
            watched_dirs: BTreeSet::new(),
            event_notify,
        };
        file_watcher.fingerprints = read_fingerprints(file_watcher.list_files());
        file_watcher
    }

    pub fn set_plugin_paths(&mut self, plugin_dir: PathBuf, grants_file: PathBuf) {
        if let Err(error) = &self.watcher {
            warn!("Cannot watch for changes ({error}); send SIGHUP to reload");
        }
        self.fingerprints.extend(read_fingerprints(list_entries(&plugin_dir).chain([grants_file.clone()])));
        (self.plugin_dir, self.grants_file) = (Some(plugin_dir), Some(grants_file));
    }

    /// Watches the TLS and card signing files, because certificates are renewed in place.
    pub fn set_key_files(&mut self, agents: &[Agent]) {
        let mut files = Vec::new();
        for Agent { settings, .. } in agents {
            files.extend(
                settings.server.tls.iter().flat_map(|tls| [tls.certificate.clone(), tls.key.clone()]),
            );
            files.extend(settings.agent_card.signing.iter().filter_map(|signing| signing.key_file.clone()));
        }
        self.fingerprints.retain(|path, _| files.contains(path) || !self.key_files.contains(path));
        self.fingerprints
            .extend(read_fingerprints(files.iter().filter(|path| !self.key_files.contains(path)).cloned()));
        self.key_files = files;
    }

    /// Cancel-safe.
    pub async fn wait_for_change(&mut self) -> Change {
        let mut previous = None;
        loop {
            self.update_watches();
            let current = read_fingerprints(self.list_files());
            if current == self.fingerprints {
                self.event_notify.notified().await;
                // Limits the scan rate when a directory has many events.
                tokio::time::sleep(DEBOUNCE_INTERVAL / 4).await;
            } else if previous.as_ref() == Some(&current) {
                let mut changed_paths = current
                    .keys()
                    .chain(self.fingerprints.keys())
                    .filter(|path| current.get(*path) != self.fingerprints.get(*path));
                let is_grants_only = changed_paths.all(|path| Some(path) == self.grants_file.as_ref());
                self.fingerprints = current;
                return if is_grants_only { Change::GrantsOnly } else { Change::Any };
            } else {
                previous = Some(current);
                tokio::time::sleep(DEBOUNCE_INTERVAL).await;
            }
        }
    }

    fn list_files(&self) -> Vec<PathBuf> {
        let agents =
            self.config_paths.iter().flat_map(|path| list_entries(path)).filter(|path| is_config_file(path));
        let plugins = self.plugin_dir.iter().flat_map(|directory| list_entries(directory));
        let explicit_paths = self.config_paths.iter().chain(&self.grants_file).chain(&self.key_files);
        explicit_paths.cloned().chain(agents).chain(plugins).collect()
    }

    fn update_watches(&mut self) {
        let mut directories = BTreeSet::new();
        for path in self.list_files().iter().chain(&self.plugin_dir) {
            collect_watch_directories(path, MAX_SYMLINK_DEPTH, &mut directories);
        }
        let Ok(watcher) = &mut self.watcher else { return };
        for (directory, _) in self.watched_dirs.difference(&directories) {
            // A deleted directory has no watch to remove.
            let _ = watcher.unwatch(directory);
        }
        for (directory, _) in directories.difference(&self.watched_dirs) {
            if let Err(error) = watcher.watch(directory, RecursiveMode::NonRecursive) {
                warn!("Cannot watch {} ({error}); send SIGHUP to reload", directory.display());
            }
        }
        self.watched_dirs = directories;
    }
}

fn list_entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn read_fingerprints(paths: impl IntoIterator<Item = PathBuf>) -> Fingerprints {
    let read_fingerprint = |path: PathBuf| {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        Some((path, (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
    };
    paths.into_iter().filter_map(read_fingerprint).collect()
}

/// Adds the directories in which a change can alter what `path` resolves to.
fn collect_watch_directories(
    path: &Path,
    remaining_depth: usize,
    directories: &mut BTreeSet<(PathBuf, u64)>,
) {
    let identify = |directory: &Path| {
        let inode = directory.metadata().ok().filter(|directory| directory.is_dir())?.ino();
        Some((directory.canonicalize().ok()?, inode))
    };
    directories.extend(identify(path));
    directories.extend(path.ancestors().skip(1).find_map(identify));
    for ancestor in path.ancestors() {
        if let (Ok(target), Some(parent), Some(remaining_depth)) =
            (ancestor.read_link(), ancestor.parent(), remaining_depth.checked_sub(1))
        {
            directories.extend(identify(parent));
            collect_watch_directories(&parent.join(target), remaining_depth, directories);
        }
    }
}
