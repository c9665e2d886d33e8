//! Reads and replaces the context file.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use a2a_host_domain::new_id;
use a2a_host_engine::AgentSnapshot;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};

const MAX_FILE_BYTES: usize = 16 << 20;

/// An agent may be able to create symbolic links in the workspace, so none below the workspace root is
/// followed.
#[derive(Clone)]
pub struct ContextFile {
    workspace: PathBuf,
    pub name: PathBuf,
}

impl ContextFile {
    pub fn from_snapshot(snapshot: &AgentSnapshot) -> Option<Self> {
        Some(Self {
            workspace: snapshot.backend_set.default.workspace_dir()?,
            name: snapshot.settings.context.file.clone(),
        })
    }

    pub async fn run_blocking<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let file = self.clone();
        tokio::task::spawn_blocking(move || operation(&file)).await?
    }

    /// Fails if a missing directory, a symbolic link or a special file would prevent writing.
    pub fn check_path(&self) -> io::Result<()> {
        self.open_parent_directory().map(drop)
    }

    /// Returns the file's directory, its name in that directory, and its mode if it exists.
    fn open_parent_directory(&self) -> io::Result<(OwnedFd, &Path, Option<Mode>)> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut directory = rustix::fs::open(&self.workspace, flags, Mode::empty())?;
        for component in self.name.parent().into_iter().flatten() {
            directory = rustix::fs::openat(&directory, component, flags, Mode::empty())?;
        }
        let name = Path::new(self.name.file_name().unwrap_or_default());
        let mode = match rustix::fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) if FileType::from_raw_mode(stat.st_mode).is_file() => {
                Some(Mode::from_raw_mode(stat.st_mode))
            }
            Ok(_) => return Err(io::Error::other("it is not a plain file")),
            Err(rustix::io::Errno::NOENT) => None,
            Err(error) => return Err(error.into()),
        };
        Ok((directory, name, mode))
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        let (directory, name, _) = self.open_parent_directory()?;
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let (file, mut bytes) =
            (File::from(rustix::fs::openat(&directory, name, flags, Mode::empty())?), Vec::new());
        if file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_FILE_BYTES {
            return Err(io::Error::other("it is larger than 16 MB"));
        }
        Ok(bytes)
    }

    /// Replaces the file atomically. It works relative to a directory descriptor, unlike `a2a_host_files`, so
    /// that it follows no symbolic link.
    pub fn replace(&self, content: &[u8]) -> io::Result<()> {
        let (directory, name, mode) = self.open_parent_directory()?;
        let (temporary_name, flags) =
            (format!(".{}.tmp", new_id()), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC);
        let mut file = File::from(rustix::fs::openat(
            &directory,
            &temporary_name,
            flags,
            mode.unwrap_or(Mode::from_raw_mode(0o666)),
        )?);
        let result = file.write_all(content).and_then(|()| file.sync_all());
        result
            .and_then(|()| Ok(rustix::fs::renameat(&directory, &temporary_name, &directory, name)?))
            .inspect_err(|_| {
                rustix::fs::unlinkat(&directory, &temporary_name, AtFlags::empty()).ok();
            })
    }
}
