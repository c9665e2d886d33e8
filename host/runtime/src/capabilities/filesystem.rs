//! `wasi:filesystem`, limited to the granted directories. Wasmtime confines each path to its preopen.
//!
//! A guest's standard library rejects a path outside every preopen without calling the host. So every guest
//! also gets an empty `/`, which lets the host log those attempts.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use a2a_host_contract::Access;
use wasmtime::component::{Linker, Resource};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::filesystem::{Descriptor, Dir, WasiFilesystemView};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, ErrorCode, HostDescriptor, OpenFlags, PathFlags,
};
use wasmtime_wasi::{FsPerms, OpenMode};

use super::HostState;
use crate::bindings::WASI_VERSION;
use crate::paths::normalize_path;
use crate::permission::Permission;

type Store<'a> = StoreContextMut<'a, HostState>;
type Handle = Resource<Descriptor>;

/// A directory that a guest can access. It stays open, so it cannot be replaced by a symbolic link.
#[derive(Clone)]
pub struct Preopen {
    dir: Dir,
    location: GuestLocation,
}

#[derive(Clone)]
struct GuestLocation {
    path: PathBuf,
    /// None for the empty `/`.
    access: Option<Access>,
}

impl Preopen {
    pub fn open(host_path: &Path, guest_path: &Path, access: Option<Access>) -> io::Result<Self> {
        Self::new(host_path, guest_path, access, false)
    }

    /// File operations block the guest's thread, so a replay never mistakes one for a wait on input.
    pub fn open_blocking(host_path: &Path, guest_path: &Path, access: Option<Access>) -> io::Result<Self> {
        Self::new(host_path, guest_path, access, true)
    }

    fn new(
        host_path: &Path,
        guest_path: &Path,
        access: Option<Access>,
        is_blocking: bool,
    ) -> io::Result<Self> {
        let (permissions, mode) = match access {
            Some(Access::Write) => (FsPerms::ReadWrite, OpenMode::READ | OpenMode::WRITE),
            _ => (FsPerms::ReadOnly, OpenMode::READ),
        };
        let dir = Dir::new(File::open(host_path)?, permissions, mode, is_blocking);
        Ok(Self { dir, location: GuestLocation { path: guest_path.into(), access } })
    }
}

#[derive(Default)]
pub struct FilesystemState {
    pub private_preopens: Vec<Preopen>,
    /// By descriptor, so that a denial can be logged with its full path.
    locations: HashMap<u32, GuestLocation>,
}

/// Wraps the calls that open or modify a path, so that their denials are logged.
pub fn override_path_calls(linker: &mut Linker<HostState>) -> Result<()> {
    linker
        .instance(&format!("wasi:filesystem/preopens@{WASI_VERSION}"))?
        .func_wrap("get-directories", |mut store: Store<'_>, (): ()| {
            Ok((store.data_mut().list_preopens()?,))
        })?;

    let mut types = linker.instance(&format!("wasi:filesystem/types@{WASI_VERSION}"))?;
    types.func_wrap_async(
        "[method]descriptor.open-at",
        |mut store: Store<'_>, (dir, path_flags, path, open_flags, flags)| {
            Box::new(async move {
                Ok((store.data_mut().open_path(dir, path_flags, path, open_flags, flags).await?,))
            })
        },
    )?;
    macro_rules! wrap_write {
        ($name:literal, $method:ident($($argument:ident: $type:ty),*) modifies $dir:ident $path:ident) => {
            types.func_wrap_async(
                concat!("[method]descriptor.", $name),
                |mut store: Store<'_>, ($($argument),*): ($($type),*)| {
                    Box::new(async move {
                        let (state, dir, path) = (store.data_mut(), $dir.rep(), $path.clone());
                        let result = state.filesystem().$method($($argument),*).await;
                        Ok((state.report_path_denial(dir, &path, Access::Write, result)?,))
                    })
                },
            )?;
        };
    }
    wrap_write!("create-directory-at", create_directory_at(dir: Handle, path: String) modifies dir path);
    wrap_write!("remove-directory-at", remove_directory_at(dir: Handle, path: String) modifies dir path);
    wrap_write!("unlink-file-at", unlink_file_at(dir: Handle, path: String) modifies dir path);
    wrap_write!("symlink-at", symlink_at(dir: Handle, target: String, path: String) modifies dir path);
    wrap_write!("rename-at", rename_at(old_dir: Handle, old: String, dir: Handle, path: String) modifies dir path);
    Ok(())
}

impl HostState {
    fn list_preopens(&mut self) -> Result<Vec<(Handle, String)>> {
        let mut directories = Vec::new();
        for preopen in self.capabilities.preopens.iter().chain(&self.filesystem.private_preopens) {
            let handle = self.table.push(Descriptor::Dir(preopen.dir.clone()))?;
            self.filesystem.locations.insert(handle.rep(), preopen.location.clone());
            directories.push((handle, preopen.location.path.to_string_lossy().into_owned()));
        }
        Ok(directories)
    }

    async fn open_path(
        &mut self,
        dir: Handle,
        path_flags: PathFlags,
        path: String,
        open_flags: OpenFlags,
        flags: DescriptorFlags,
    ) -> Result<Result<Handle, ErrorCode>> {
        let is_write = flags.contains(DescriptorFlags::WRITE)
            || open_flags.contains(OpenFlags::CREATE)
            || open_flags.contains(OpenFlags::TRUNCATE);
        let (parent, access) = (dir.rep(), if is_write { Access::Write } else { Access::Read });
        let result = self.filesystem().open_at(dir, path_flags, path.clone(), open_flags, flags).await;
        let result = self.report_path_denial(parent, &path, access, result)?;
        if let (Ok(opened), Some(parent)) = (&result, self.filesystem.locations.get(&parent)) {
            let location =
                GuestLocation { path: normalize_path(&parent.path.join(path)), access: parent.access };
            self.filesystem.locations.insert(opened.rep(), location);
        }
        Ok(result)
    }

    fn report_path_denial<T>(
        &self,
        dir: u32,
        path: &str,
        requested: Access,
        result: FsResult<T>,
    ) -> Result<Result<T, ErrorCode>> {
        let code = match result {
            Ok(value) => return Ok(Ok(value)),
            Err(error) => error.downcast()?,
        };
        let Some(location) = self.filesystem.locations.get(&dir) else { return Ok(Err(code)) };
        if code != ErrorCode::NotPermitted && location.access.is_some() {
            return Ok(Err(code));
        }
        let (target, logger) = (normalize_path(&location.path.join(path)), &self.capabilities.logger);
        if location.access >= Some(requested) && target.starts_with(&location.path) {
            logger.log_forbidden_action(&format!("following {} out of its directory", target.display()));
        } else {
            let permission = Permission::Directory(target.parent().unwrap_or(&target).into(), requested);
            self.capabilities.interceptor.report_file_denial(permission, logger);
        }
        Ok(Err(ErrorCode::NotPermitted))
    }
}
