//! Detects with one system call whether a tree may have changed.
//!
//! Linux queues an inotify event during the system call that makes the change, so no event is delayed.
//! Without inotify, as on other systems or beyond the user's watch limit, the tree always counts as changed.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

#[derive(Default)]
pub(crate) struct ChangeDetector {
    inotify: Option<Inotify>,
    /// The directories that the last traversal did not enter.
    skipped: HashSet<PathBuf>,
    /// Whether directories may exist that have no watch.
    needs_traversal: bool,
    /// Whether a directory got its watch after the last [`Self::clear_events`], so that events may be missing.
    may_have_missed_events: bool,
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
struct Inotify {
    descriptor: OwnedFd,
    /// The kernel numbers watches in ascending order.
    highest_watch_id: i32,
}

impl ChangeDetector {
    pub fn is_armed(&self) -> bool {
        self.inotify.is_some()
    }

    pub fn may_have_changed(&self) -> bool {
        let has_events = |inotify: &Inotify| rustix::io::ioctl_fionread(&inotify.descriptor) != Ok(0);
        self.may_have_missed_events || self.needs_traversal || self.inotify.as_ref().is_none_or(has_events)
    }

    /// Discards the queued events. The caller must then inspect the tree, and call [`Self::watch_directories`].
    pub fn clear_events(&mut self) {
        self.may_have_missed_events = false;
        self.needs_traversal |= self.inotify.as_ref().is_none_or(Inotify::read_directory_events);
    }

    /// Watches `root` and the directories below it, except `.git` and `skipped`. Returns whether any was not
    /// watched before, in which case the caller's inspection may have missed a change.
    pub async fn watch_directories(&mut self, root: PathBuf, skipped: HashSet<PathBuf>) -> bool {
        if !self.needs_traversal && self.skipped.is_subset(&skipped) {
            return false;
        }
        let inotify = self.inotify.take();
        let previous_id = inotify.as_ref().map(|inotify| inotify.highest_watch_id);
        self.skipped.clone_from(&skipped);
        let traversal = tokio::task::spawn_blocking(move || Inotify::add_watches(inotify, root, &skipped));
        let result = traversal.await.map_err(io::Error::other).flatten();
        self.inotify =
            result.inspect_err(|error| tracing::debug!(%error, "cannot watch a tree with inotify")).ok();
        self.needs_traversal = false;
        self.may_have_missed_events =
            self.inotify.as_ref().is_some_and(|it| Some(it.highest_watch_id) != previous_id);
        self.may_have_missed_events
    }
}

impl Drop for ChangeDetector {
    /// Closing waits some milliseconds for the kernel.
    fn drop(&mut self) {
        if let Some(inotify) = self.inotify.take() {
            std::thread::spawn(move || drop(inotify));
        }
    }
}

#[cfg(target_os = "linux")]
impl Inotify {
    /// Empties the queue, and returns whether the set of directories may have changed.
    fn read_directory_events(&self) -> bool {
        use rustix::fs::inotify::{ReadFlags, Reader};

        let structural =
            ReadFlags::ISDIR | ReadFlags::QUEUE_OVERFLOW | ReadFlags::DELETE_SELF | ReadFlags::MOVE_SELF;
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let mut reader = Reader::new(&self.descriptor, &mut buffer);
        let mut has_directory_event = false;
        while let Ok(event) = reader.next() {
            has_directory_event |= event.events().intersects(structural);
        }
        has_directory_event
    }

    fn add_watches(existing: Option<Self>, root: PathBuf, skipped: &HashSet<PathBuf>) -> io::Result<Self> {
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

        use crate::files::{ignore_not_found, list_subdirectories};

        let mut instance = match existing {
            Some(existing) => existing,
            None => {
                let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
                Self { descriptor, highest_watch_id: 0 }
            }
        };
        let reads = WatchFlags::ACCESS | WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE;
        let flags = WatchFlags::ALL_EVENTS.difference(reads) | WatchFlags::DONT_FOLLOW;
        let mut pending = vec![root];
        while let Some(directory) = pending.pop() {
            // A directory is watched before it is listed, so that a subdirectory created in between is not
            // missed.
            let watch_id =
                inotify::add_watch(&instance.descriptor, &directory, flags).map_err(io::Error::from);
            ignore_not_found(watch_id.and_then(|watch_id| {
                instance.highest_watch_id = instance.highest_watch_id.max(watch_id);
                let children = list_subdirectories(&directory)?;
                pending.extend(children.filter(|path| !path.ends_with(".git") && !skipped.contains(path)));
                Ok(())
            }))?;
        }
        Ok(instance)
    }
}

#[cfg(not(target_os = "linux"))]
impl Inotify {
    fn read_directory_events(&self) -> bool {
        true
    }

    fn add_watches(_: Option<Self>, _: PathBuf, _: &HashSet<PathBuf>) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn reports_writes_but_not_reads_or_skipped_directories() {
        let directory = tempfile::tempdir().unwrap();
        let resolve = |path: &str| directory.path().join(path);
        ["a/b", ".git", "target"].iter().for_each(|path| fs::create_dir_all(resolve(path)).unwrap());
        let rearm = async |detector: &mut ChangeDetector| {
            detector.clear_events();
            detector.watch_directories(resolve(""), [resolve("target")].into()).await
        };
        let mut detector = ChangeDetector::default();
        assert!(detector.may_have_changed());
        assert!(rearm(&mut detector).await && detector.may_have_changed());
        assert!(!rearm(&mut detector).await);

        fs::read_dir(resolve("a/b")).unwrap();
        [".git/index", "target/output"].iter().for_each(|path| fs::write(resolve(path), "").unwrap());
        assert!(!detector.may_have_changed());
        fs::write(resolve("a/b/file"), "one").unwrap();
        assert!(detector.may_have_changed());
        assert!(!rearm(&mut detector).await);

        fs::create_dir(resolve("a/new")).unwrap();
        assert!(rearm(&mut detector).await);
        assert!(!rearm(&mut detector).await && !detector.may_have_changed());
        fs::write(resolve("a/new/file"), "two").unwrap();
        assert!(detector.may_have_changed());
    }
}
