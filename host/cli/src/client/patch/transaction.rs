//! Reads the user's files, and replaces them as one transaction with rollback.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

#[derive(Clone, PartialEq)]
pub struct Content {
    /// For a symbolic link, its target.
    pub bytes: Vec<u8>,
    pub is_symlink: bool,
}

#[derive(PartialEq)]
pub struct FileState {
    pub content: Content,
    pub is_executable: bool,
}

pub struct FileUpdate {
    pub path: PathBuf,
    /// None deletes the file.
    pub file: Option<FileState>,
}

/// The directories between `root` and the relative `path`, outermost first.
fn list_parents(root: &Path, path: &Path) -> Vec<PathBuf> {
    let mut parents: Vec<_> = path
        .ancestors()
        .skip(1)
        .filter(|parent| !parent.as_os_str().is_empty())
        .map(|parent| root.join(parent))
        .collect();
    parents.reverse();
    parents
}

fn is_real_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

/// None if `path` is absent, is a directory, or lies behind a symbolic link.
pub fn read_file(root: &Path, path: &Path) -> Result<Option<FileState>> {
    let file = root.join(path);
    let has_real_parents = list_parents(root, path).iter().all(|parent| is_real_directory(parent));
    let Some(metadata) =
        file.symlink_metadata().ok().filter(|metadata| has_real_parents && !metadata.is_dir())
    else {
        return Ok(None);
    };
    let is_symlink = metadata.is_symlink();
    ensure!(is_symlink || metadata.is_file(), "{} is not a regular file", file.display());
    let bytes = if is_symlink {
        file.read_link().map(|target| target.into_os_string().into_vec())
    } else {
        fs::read(&file)
    };
    let bytes = bytes.with_context(|| format!("cannot read {}", file.display()))?;
    let is_executable = !is_symlink && metadata.permissions().mode() & 0o100 != 0;
    Ok(Some(FileState { content: Content { bytes, is_symlink }, is_executable }))
}

/// Creates `path` and its parents. The file inherits `previous_mode`, except for the executable bits.
pub fn write_file(path: &Path, file: &FileState, previous_mode: Option<u32>) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    if file.content.is_symlink {
        return symlink(OsStr::from_bytes(&file.content.bytes), path);
    }
    let default_mode = if file.is_executable { 0o777 } else { 0o666 };
    let mut output = File::options().write(true).create_new(true).mode(default_mode).open(path)?;
    if let Some(mode) = previous_mode {
        let executable_bits = if file.is_executable { (mode & 0o444) >> 2 } else { 0 };
        output.set_permissions(Permissions::from_mode(mode & 0o666 | executable_bits))?;
    }
    output.write_all(&file.content.bytes)
}

/// One step of [`write_all`] that can be undone.
enum UndoStep {
    Renamed { from: PathBuf, to: PathBuf },
    CreatedDirectory(PathBuf),
    RemovedDirectory(PathBuf),
}

/// Applies `updates` below `root`. After an error, the files are as they were.
pub fn write_all(root: &Path, updates: &[FileUpdate]) -> Result<()> {
    // In `root`, so that files move in and out of it by renaming.
    let staging = tempfile::Builder::new().prefix(".a2a-host-apply-").tempdir_in(root);
    let staging =
        staging.with_context(|| format!("nothing was applied: cannot write to {}", root.display()))?;
    let mut steps = Vec::new();
    let Err(error) = replace_files(root, updates, staging.path(), &mut steps) else { return Ok(()) };
    let rollback = steps.into_iter().rev().try_for_each(|step| match step {
        UndoStep::Renamed { from, to } => fs::rename(to, from),
        UndoStep::CreatedDirectory(directory) => fs::remove_dir(directory),
        UndoStep::RemovedDirectory(directory) => fs::create_dir(directory),
    });
    Err(match rollback {
        Ok(()) => error.context("nothing was applied"),
        Err(cause) => error
            .context(format!("cannot restore the files ({cause}); they are in {}", staging.keep().display())),
    })
}

fn replace_files(
    root: &Path,
    updates: &[FileUpdate],
    staging: &Path,
    steps: &mut Vec<UndoStep>,
) -> Result<()> {
    let rename = |from: PathBuf, to: PathBuf, steps: &mut Vec<UndoStep>| -> io::Result<()> {
        fs::rename(&from, &to).map(|()| steps.push(UndoStep::Renamed { from, to }))
    };
    let describe_failure = |update: &FileUpdate| format!("cannot write {}", update.path.display());
    // Old files are moved out first, because a file may replace a directory, or the reverse.
    for (index, update) in updates.iter().enumerate() {
        let (path, parents) = (root.join(&update.path), list_parents(root, &update.path));
        let previous = path.symlink_metadata().ok();
        let previous = previous
            .filter(|metadata| !metadata.is_dir() && parents.iter().all(|parent| is_real_directory(parent)));
        if let Some(file) = &update.file {
            let mode = previous
                .as_ref()
                .filter(|metadata| metadata.is_file())
                .map(|metadata| metadata.permissions().mode());
            write_file(&staging.join(format!("{index}.new")), file, mode)
                .with_context(|| describe_failure(update))?;
        }
        if previous.is_some() {
            rename(path, staging.join(format!("{index}.old")), steps)
                .with_context(|| describe_failure(update))?;
        }
    }
    let current_directory = std::env::current_dir().unwrap_or_default();
    for update in updates.iter().filter(|update| update.file.is_none()) {
        let is_needed = |parent: &PathBuf| {
            *parent == current_directory
                || updates.iter().any(|other| {
                    other.file.is_some()
                        && other
                            .path
                            .parent()
                            .is_some_and(|directory| root.join(directory).starts_with(parent))
                })
        };
        let parents = list_parents(root, &update.path).into_iter().rev();
        let is_empty = |parent: &PathBuf| parent.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        let removed = parents
            .take_while(|parent| is_empty(parent) && !is_needed(parent) && fs::remove_dir(parent).is_ok());
        steps.extend(removed.map(UndoStep::RemovedDirectory));
    }
    for (index, update) in updates.iter().enumerate().filter(|(_, update)| update.file.is_some()) {
        // This fails at a file or a symbolic link, so nothing is written outside `root`.
        for parent in list_parents(root, &update.path).into_iter().filter(|parent| !is_real_directory(parent))
        {
            fs::create_dir(&parent)
                .with_context(|| format!("cannot create the directory {}", parent.display()))?;
            steps.push(UndoStep::CreatedDirectory(parent));
        }
        rename(staging.join(format!("{index}.new")), root.join(&update.path), steps)
            .with_context(|| describe_failure(update))?;
    }
    Ok(())
}
