//! Protects the workspace paths that configure a program, which the user docs call guarded paths.
//!
//! In a mount namespace, an existing path is mounted read-only. Any other path is polled: when it changes,
//! the original is restored, the modified version is saved next to it, and the workspace's children are
//! killed. All children in a workspace share one watch for each path, so that no child's baseline contains
//! another child's change.

mod snapshot;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use a2a_host_contract::Access;
use parking_lot::Mutex;

use self::snapshot::Snapshot;
use crate::error::ProcessError;
use crate::filesystem_policy::{FilesystemPolicy, Workspace};
use crate::mount_spec::MountSpec;
use crate::paths::resolve_path;

pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Paths that can make git run a command when the operator next uses it outside the sandbox.
const GIT_PATHS: [&str; 4] = [".git/hooks", ".git/config", ".git/config.worktree", ".git/commondir"];

static WATCHES: Mutex<BTreeMap<PathBuf, Weak<Mutex<PathWatch>>>> = Mutex::new(BTreeMap::new());

/// One child's watches, each with its violation count when the child started.
#[derive(Default)]
pub(crate) struct ProtectedPathMonitor(Vec<(Arc<Mutex<PathWatch>>, u64)>);

impl ProtectedPathMonitor {
    /// Adds the paths that a read-only mount can protect to `mounts.protected_mounts`.
    pub fn new(
        policy: &FilesystemPolicy,
        mounts: &mut MountSpec,
        can_mount: bool,
    ) -> Result<Self, ProcessError> {
        let workspace = resolve_path(policy.workspace_path())?.canonical;
        let mut monitor = Self::default();
        let mut protected_mounts = BTreeMap::new();
        for path in list_protected_paths(policy, &workspace)? {
            if !mounts.allows(&path, Access::Write) {
                continue;
            }
            let to_error = |error| {
                ProcessError::Filesystem(format!(
                    "cannot protect the guarded path {}: {error}",
                    path.display()
                ))
            };
            let shared_watch = PathWatch::get_or_create(&path, &workspace, can_mount).map_err(to_error)?;
            let mut watch = shared_watch.lock();
            watch.revert_change();
            if let Baseline::Mounted(_) = watch.baseline {
                for directory in path.ancestors().skip(1).take_while(|directory| *directory != workspace) {
                    protected_mounts.entry(directory.to_owned()).or_insert(Access::Write);
                }
                protected_mounts.insert(path, Access::Read);
            }
            monitor.0.push((shared_watch.clone(), watch.violation_count));
        }
        mounts.protected_mounts = protected_mounts.into_iter().collect();
        Ok(monitor)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reverts any change, and returns the reason for killing the child. Blocks on the file system.
    pub fn revert_changes(&self) -> Option<String> {
        let reports = self.0.iter().filter_map(|(watch, initial_count)| {
            let mut watch = watch.lock();
            watch.revert_change();
            (watch.violation_count > *initial_count).then(|| watch.report.clone())
        });
        reports.reduce(|all, next| format!("{all}; {next}"))
    }
}

/// Each protected path as written, and the paths in the workspace that its symlinks resolve to.
fn list_protected_paths(
    policy: &FilesystemPolicy,
    workspace: &Path,
) -> Result<BTreeSet<PathBuf>, ProcessError> {
    let mut names: Vec<_> = policy.protected.iter().map(String::as_str).collect();
    if let (Workspace::Granted(_), Ok(git)) = (&policy.workspace, workspace.join(".git").metadata()) {
        names.extend(if git.is_dir() { &GIT_PATHS[..] } else { &[".git"] });
    }
    let mut paths = BTreeSet::new();
    for name in names {
        let relative = Path::new(name).trim_prefix(policy.workspace_path());
        if relative.file_name().is_none()
            || !relative
                .components()
                .all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
        {
            return Err(ProcessError::Filesystem(format!(
                "the guarded path {name:?} is not within the workspace"
            )));
        }
        let resolved = resolve_path(&workspace.join(relative))?;
        let inside =
            resolved.iter_lookup_paths().filter(|path| path.starts_with(workspace) && *path != workspace);
        paths.extend(inside.map(Path::to_owned));
    }
    // A protected directory already covers its descendants.
    Ok(paths
        .iter()
        .filter(|path| !path.ancestors().skip(1).any(|ancestor| paths.contains(ancestor)))
        .cloned()
        .collect())
}

struct PathWatch {
    path: PathBuf,
    workspace: PathBuf,
    can_mount: bool,
    baseline: Baseline,
    violation_count: u64,
    /// Describes the latest violation.
    report: String,
}

enum Baseline {
    /// The device and inode. Linux drops the mount when a process outside the namespace replaces the file.
    Mounted((u64, u64)),
    Copied(Snapshot),
}

impl Baseline {
    fn capture(path: &Path, can_mount: bool) -> io::Result<Self> {
        match read_file_id(path) {
            Some(file_id) if can_mount => Ok(Self::Mounted(file_id)),
            _ => Snapshot::capture(path).map(Self::Copied),
        }
    }
}

fn read_file_id(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().filter(|file| !file.is_symlink()).map(|file| (file.dev(), file.ino()))
}

impl PathWatch {
    fn get_or_create(path: &Path, workspace: &Path, can_mount: bool) -> io::Result<Arc<Mutex<Self>>> {
        let mut watches = WATCHES.lock();
        if let Some(watch) = watches.get(path).and_then(Weak::upgrade) {
            return Ok(watch);
        }
        watches.retain(|_, watch| watch.strong_count() > 0);
        let baseline = Baseline::capture(path, can_mount)?;
        let (path, workspace) = (path.to_owned(), workspace.to_owned());
        let watch = Self {
            path: path.clone(),
            workspace,
            can_mount,
            baseline,
            violation_count: 0,
            report: String::new(),
        };
        let watch = Arc::new(Mutex::new(watch));
        watches.insert(path, Arc::downgrade(&watch));
        Ok(watch)
    }

    fn revert_change(&mut self) {
        let outcome = match &self.baseline {
            Baseline::Mounted(mounted) if read_file_id(&self.path) == Some(*mounted) => return,
            Baseline::Mounted(_) => Baseline::capture(&self.path, self.can_mount).map(|replacement| {
                self.baseline = replacement;
                "was replaced from outside the sandbox, which removed its read-only mount".into()
            }),
            Baseline::Copied(snapshot) => match Snapshot::capture(&self.path) {
                Ok(current) if current == *snapshot => return,
                // Descriptor exhaustion in the host does not indicate a change to the file.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => return,
                _ => snapshot.restore(&self.path, &self.workspace).map(|backup_path| match backup_path {
                    Some(backup_path) => {
                        format!(
                            "was modified and has been restored; the change is in {}",
                            backup_path.display()
                        )
                    }
                    None => "was removed and has been restored".into(),
                }),
            },
        };
        let outcome = outcome.unwrap_or_else(|error| format!("was modified and cannot be restored: {error}"));
        self.report = format!("the guarded path {} {outcome}", self.path.display());
        self.violation_count += 1;
        tracing::warn!("{}", self.report);
    }
}
