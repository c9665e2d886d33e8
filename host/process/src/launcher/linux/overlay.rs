//! Builds a copy-on-write directory from an [`Overlay`].

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string,
    fsmount, fsopen,
};

use super::open_without_symlinks;
use crate::mount_spec::Overlay;

/// Returns a detached mount. Must run before `pivot_root`, because it needs the host's file system and
/// `/proc`.
pub(super) fn create_overlay_mount(overlay: &Overlay) -> io::Result<OwnedFd> {
    // Children that share the upper layer cannot share a work directory, since each mount empties its own.
    let work_directory = tempfile::tempdir_in(&overlay.scratch_directory)?.keep();
    let lower = overlay
        .lower_layers
        .iter()
        .map(|path| open_without_symlinks(path))
        .collect::<io::Result<Vec<_>>>()?;
    let (upper, work) =
        (open_without_symlinks(&overlay.upper_layer)?, open_without_symlinks(&work_directory)?);
    // Descriptors, because an option is limited to 255 bytes and gives `:` and `,` a meaning.
    let get_path = |directory: &OwnedFd| format!("/proc/self/fd/{}", directory.as_raw_fd());

    let context = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "lowerdir", lower.iter().map(get_path).collect::<Vec<_>>().join(":"))?;
    fsconfig_set_string(&context, "upperdir", get_path(&upper))?;
    fsconfig_set_string(&context, "workdir", get_path(&work))?;
    fsconfig_set_flag(&context, "userxattr")?;
    // Otherwise unmounting syncs the upper layer's whole file system, which delays the child's exit.
    fsconfig_set_flag(&context, "volatile")?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}
