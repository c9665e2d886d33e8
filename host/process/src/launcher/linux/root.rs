//! Builds a root file system that contains only the paths that the child may use, each at its original
//! location.
//!
//! Landlock alone does not restrict `stat` and `chmod` on other files. In this root, those files do not
//! exist.

use std::ffi::CStr;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;

use a2a_host_contract::Access;
use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::FileType;
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use rustix::thread::UnshareFlags;

use super::overlay::create_overlay_mount;
use super::{check_syscall_result, list_devices, open_without_symlinks, unshare};
use crate::error::Context;
use crate::launch_spec::IsolationSpec;

/// The mount point at which the new root is assembled. Any existing directory except `/proc` would work.
const STAGING_DIRECTORY: &str = "/dev";

/// Each child gets a private tmpfs at these paths, which is discarded when the child exits.
pub(super) const TMPFS_PATHS: [&str; 2] = ["/tmp", "/dev/shm"];

const DEVICE_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

struct Mount<'a> {
    path: &'a Path,
    tree: OwnedFd,
    /// The mount is skipped if an earlier child has moved or replaced the mount point.
    is_optional: bool,
}

impl<'a> Mount<'a> {
    fn new(path: &'a Path, tree: OwnedFd) -> Self {
        Self { path, tree, is_optional: false }
    }
}

fn get_attributes(access: Access) -> u64 {
    MOUNT_ATTR_NODEV | if access == Access::Read { MOUNT_ATTR_RDONLY } else { 0 }
}

/// Runs in the init process, because `/proc` shows the PID namespace of the process that mounts it.
pub(in crate::launcher) fn build_root(isolation: &IsolationSpec) -> io::Result<()> {
    unshare(UnshareFlags::NEWNS)?;
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("cannot make mounts private")?;

    // A device can be written through a read-only mount, but its mode cannot be changed.
    let device_mounts =
        list_devices(isolation).map(|path| Ok(Mount::new(path, clone_mount_tree(path, MOUNT_ATTR_RDONLY)?)));
    let overlays = isolation.mounts.overlays.iter().map(|(overlay, access)| {
        let tree = match overlay.lower_layers.is_empty() {
            true => clone_mount_tree(&overlay.upper_layer, 0)?,
            false => create_overlay_mount(overlay).context(overlay.target.display())?,
        };
        set_attributes(&tree, get_attributes(*access) | MOUNT_ATTR_NOSUID, 0)?;
        Ok(Mount { is_optional: true, ..Mount::new(&overlay.target, tree) })
    });
    let files =
        isolation.mounts.rules.iter().chain(&isolation.mounts.protected_mounts).map(|(path, access)| {
            let source = isolation.mounts.sources.iter().find(|(visible, _)| visible == path);
            Ok(Mount::new(
                path,
                clone_mount_tree(source.map_or(path, |(_, source)| source), get_attributes(*access))?,
            ))
        });
    let mut mounts: Vec<_> = device_mounts.chain(overlays).chain(files).collect::<io::Result<_>>()?;
    // Each directory precedes its descendants. The sort is stable, so mounts on one path keep the order
    // above.
    mounts.sort_by_key(|mount| mount.path);

    enter_empty_root()?;
    for path in TMPFS_PATHS {
        mount_filesystem("tmpfs", path, MountFlags::NODEV, c"mode=1777,size=512m")?;
    }
    let mut links = DEVICE_LINKS.to_vec();
    if isolation.has_terminal {
        mount_filesystem("devpts", "/dev/pts", MountFlags::NOEXEC, c"ptmxmode=0666,mode=0620,max=64")?;
        links.push(("/dev/ptmx", "pts/ptmx"));
    }
    let links = links.into_iter().map(|(link_path, target)| (Path::new(link_path), Path::new(target)));
    for (link_path, target) in
        links.chain(isolation.mounts.symlinks.iter().map(|link| (&*link.path, &*link.target)))
    {
        if link_path.symlink_metadata().is_err() {
            create_directory(link_path.parent().unwrap_or(link_path))?;
            symlink(target, link_path).context(link_path.display())?;
        }
    }
    for Mount { path, tree, is_optional } in mounts {
        let has_parent = || open_without_symlinks(path.parent().unwrap_or(path)).is_ok();
        let is_replaced = || path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir());
        if !is_optional || (has_parent() && !is_replaced()) {
            attach_mount(&tree, path).context(format_args!("cannot mount {}", path.display()))?;
        }
    }
    set_attributes(&open_without_symlinks("/".as_ref())?, MOUNT_ATTR_RDONLY, 0)
        .context("cannot make the root read-only")
}

fn enter_empty_root() -> io::Result<()> {
    mount_filesystem("tmpfs", STAGING_DIRECTORY, MountFlags::NODEV, c"mode=755")?;
    std::env::set_current_dir(STAGING_DIRECTORY)?;
    // Linux allows mounting a new `/proc` only while the old one is still visible.
    mount_filesystem("proc", "proc", MountFlags::RDONLY | MountFlags::NODEV | MountFlags::NOEXEC, c"")?;
    rustix::process::pivot_root(".", ".").context("pivot_root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).context("cannot unmount the old root")?;
    std::env::set_current_dir("/")
}

fn mount_filesystem(filesystem_type: &str, path: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    create_directory(path.as_ref())?;
    rustix::mount::mount(filesystem_type, path, filesystem_type, flags | MountFlags::NOSUID, options)
        .context(format_args!("cannot mount {filesystem_type}"))
}

/// The directory is read-only, so that a write next to a workspace under `/tmp` fails instead of being lost
/// with the tmpfs.
fn create_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o555).create(path).context(path.display())
}

fn clone_mount_tree(path: &Path, attributes: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(open_without_symlinks(path)?, "", flags).context(path.display())?;
    set_attributes(&tree, attributes | MOUNT_ATTR_NOSUID, libc::AT_RECURSIVE).context(path.display())?;
    Ok(tree)
}

fn attach_mount(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    if FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode) == FileType::Directory {
        create_directory(path)?;
    } else if !path.exists() {
        create_directory(path.parent().unwrap_or(path))?;
        File::create_new(path)?;
    }
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree, "", open_without_symlinks(path)?, "", flags)?)
}

#[allow(unsafe_code)]
fn set_attributes(mount: &OwnedFd, attr_set: u64, flags: libc::c_int) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (flags, size) = (flags | libc::AT_EMPTY_PATH, size_of_val(&attributes));
    // SAFETY: the path is NUL-terminated, and the structure outlives the call and has the stated size.
    check_syscall_result(unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), flags, &attributes, size)
    })
}
