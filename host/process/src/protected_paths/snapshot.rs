//! In-memory copies of protected paths. A child may modify the directory concurrently, so no symlink is
//! followed.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, mkdirat, openat, statat};
use rustix::io::Errno;

const MAX_BYTES: usize = 8 << 20;
/// The budget that each entry consumes, which also bounds the number and depth of entries.
const ENTRY_BYTES: usize = 16 << 10;
const READ_FLAGS: OFlags =
    OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

#[derive(Debug, PartialEq)]
enum Entry {
    File(Vec<u8>, Mode),
    Symlink(CString),
    Directory(BTreeMap<OsString, Entry>),
    Special,
}

/// The entry at a path, or else the non-directory that replaces one of the path's ancestors.
#[derive(Debug, PartialEq)]
pub(super) struct Snapshot(Option<(PathBuf, Entry)>);

impl Snapshot {
    pub fn capture(path: &Path) -> io::Result<Self> {
        let result = open_deepest_parent(path, None).and_then(|(directory, reached)| {
            let entry = Entry::read(&directory, get_file_name(&reached), &mut { MAX_BYTES })?;
            Ok((reached, entry))
        });
        match result {
            Ok(content) => Ok(Self(Some(content))),
            Err(error) if error.kind() == io::ErrorKind::NotFound && path.symlink_metadata().is_err() => {
                Ok(Self(None))
            }
            Err(error) => Err(error),
        }
    }

    /// Restores the snapshot. The current entry is renamed, and its new path is returned.
    pub fn restore(&self, path: &Path, workspace: &Path) -> io::Result<Option<PathBuf>> {
        let path = self.0.as_ref().map_or(path, |(reached, _)| reached);
        let (directory, reached) = open_deepest_parent(path, Some(workspace))?;
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let backup_path = reached.with_added_extension(format!("held-{timestamp}"));
        let backup_path = match rustix::fs::renameat(
            &directory,
            get_file_name(&reached),
            &directory,
            get_file_name(&backup_path),
        ) {
            Ok(()) => Some(backup_path),
            Err(Errno::NOENT) => None,
            Err(error) => return Err(error.into()),
        };
        if let Some((_, entry)) = &self.0 {
            entry.write(&open_deepest_parent(path, Some(workspace))?.0, get_file_name(path))?;
        }
        Ok(backup_path)
    }
}

fn get_file_name(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

/// Opens the ancestors of the absolute `path` for as long as they are directories. Returns the last one, and
/// the path of the next component. Within `repair_root`, directories that a child has removed or made
/// inaccessible are recreated or made accessible.
fn open_deepest_parent(path: &Path, repair_root: Option<&Path>) -> io::Result<(OwnedFd, PathBuf)> {
    #[cfg(target_os = "linux")]
    let flags = READ_FLAGS | OFlags::DIRECTORY | OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    let flags = READ_FLAGS | OFlags::DIRECTORY;
    let mut directory = openat(CWD, "/", flags, Mode::empty())?;
    let mut reached = PathBuf::from("/");
    for name in path.iter().skip(1) {
        reached.push(name);
        if reached == path {
            break;
        }
        let should_repair = repair_root.is_some_and(|root| reached.starts_with(root));
        if should_repair {
            // The directory usually exists. `openat` reports any other failure.
            let _ = mkdirat(&directory, name, Mode::from_raw_mode(0o777));
        }
        match openat(&directory, name, flags, Mode::empty()) {
            Ok(next) => directory = next,
            Err(Errno::NOTDIR | Errno::LOOP) => break,
            Err(error) => return Err(error.into()),
        }
        let mode = Mode::from_raw_mode(rustix::fs::fstat(&directory)?.st_mode);
        if should_repair && !mode.contains(Mode::RWXU) {
            rustix::fs::chmod(format!("/proc/self/fd/{}", directory.as_raw_fd()), mode | Mode::RWXU)?;
        }
    }
    Ok((directory, reached))
}

impl Entry {
    fn read(directory: &OwnedFd, name: &OsStr, budget: &mut usize) -> io::Result<Self> {
        consume_budget(budget, ENTRY_BYTES)?;
        let stat = statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Symlink => Self::Symlink(rustix::fs::readlinkat(directory, name, Vec::new())?),
            FileType::RegularFile => {
                let mut bytes = Vec::new();
                let file = File::from(openat(directory, name, READ_FLAGS, Mode::empty())?);
                consume_budget(budget, file.take(*budget as u64 + 1).read_to_end(&mut bytes)?)?;
                Self::File(bytes, Mode::from_raw_mode(stat.st_mode))
            }
            FileType::Directory => {
                let subdirectory = openat(directory, name, READ_FLAGS | OFlags::DIRECTORY, Mode::empty())?;
                let mut entries = BTreeMap::new();
                for entry in Dir::read_from(&subdirectory)? {
                    let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
                    if name != "." && name != ".." {
                        let entry = Self::read(&subdirectory, &name, budget)?;
                        entries.insert(name, entry);
                    }
                }
                Self::Directory(entries)
            }
            _ => Self::Special,
        })
    }

    fn write(&self, directory: &OwnedFd, name: &OsStr) -> io::Result<()> {
        match self {
            Self::File(bytes, mode) => {
                let file = openat(
                    directory,
                    name,
                    OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                    *mode,
                )?;
                rustix::fs::fchmod(&file, *mode)?;
                File::from(file).write_all(bytes)
            }
            Self::Symlink(target) => Ok(rustix::fs::symlinkat(target, directory, name)?),
            Self::Directory(entries) => {
                mkdirat(directory, name, Mode::from_raw_mode(0o777))?;
                let subdirectory = openat(directory, name, READ_FLAGS | OFlags::DIRECTORY, Mode::empty())?;
                entries.iter().try_for_each(|(name, entry)| entry.write(&subdirectory, name))
            }
            Self::Special => Ok(()),
        }
    }
}

fn consume_budget(budget: &mut usize, bytes: usize) -> io::Result<()> {
    *budget = budget
        .checked_sub(bytes)
        .ok_or_else(|| io::Error::other("it contains more than 8 MB or 512 files"))?;
    Ok(())
}
