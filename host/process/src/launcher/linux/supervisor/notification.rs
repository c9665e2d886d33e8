//! One suspended system call, as described in seccomp_unotify(2).

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::io::{Errno, Result};

#[derive(Clone)]
pub(super) struct Notification {
    listener: Arc<OwnedFd>,
    request: libc::seccomp_notif,
}

pub(super) enum Response {
    /// The kernel executes the call, subject to Landlock.
    Continue,
    /// The call returns 0.
    Success,
    /// The call returns a duplicate of this descriptor.
    Descriptor { descriptor: OwnedFd, close_on_exec: bool },
    /// Another thread responds.
    Deferred,
}

impl Notification {
    #[allow(unsafe_code)]
    pub fn receive(listener: &Arc<OwnedFd>) -> Result<Self> {
        // SAFETY: all zeroes is a valid `seccomp_notif`, and the kernel requires it.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one `seccomp_notif`.
        unsafe { call_ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) }?;
        Ok(Self { listener: listener.clone(), request })
    }

    pub fn syscall_number(&self) -> libc::c_long {
        self.request.data.nr.into()
    }

    pub fn thread_id(&self) -> i32 {
        self.request.pid.cast_signed()
    }

    pub fn get_argument(&self, index: usize) -> u64 {
        self.request.data.args[index]
    }

    /// The kernel ignores the upper half of an `int` argument.
    pub fn get_int_argument(&self, index: usize) -> i32 {
        self.get_argument(index) as i32
    }

    /// The path of the descriptor in the argument at `index`.
    pub fn get_descriptor_path(&self, index: usize) -> String {
        format!("/proc/{}/fd/{}", self.thread_id(), self.get_int_argument(index))
    }

    /// Fails with `EPERM` for a process that is not dumpable.
    pub fn open_memory(&self) -> Result<File> {
        let memory = File::open(format!("/proc/{}/mem", self.thread_id())).map_err(|_| Errno::PERM)?;
        self.check_pending().map(|()| memory)
    }

    /// Succeeds while the thread is suspended, which shows that its ID has not been reused.
    #[allow(unsafe_code)]
    pub fn check_pending(&self) -> Result<()> {
        let mut id = self.request.id;
        // SAFETY: this request reads one `u64`.
        unsafe { call_ioctl(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }
    }

    /// Copies the buffer that the argument at `index` points to.
    pub fn read_bytes(&self, index: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.open_memory()?.read_exact_at(&mut bytes, self.get_argument(index)).map_err(|_| Errno::FAULT)?;
        Ok(bytes)
    }

    /// Copies the string that the argument at `index` points to.
    pub fn read_string(&self, index: usize) -> Result<CString> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        // The read is short if it reaches an unmapped page.
        let length =
            self.open_memory()?.read_at(&mut bytes, self.get_argument(index)).map_err(|_| Errno::FAULT)?;
        std::ffi::CStr::from_bytes_until_nul(&bytes[..length])
            .map(CString::from)
            .map_err(|_| Errno::NAMETOOLONG)
    }

    #[allow(unsafe_code)]
    pub fn respond(&self, result: Result<Response>) {
        let id = self.request.id;
        let (error, flags) = match result {
            Err(errno) => (-errno.raw_os_error(), 0),
            Ok(Response::Success) => (0, 0),
            Ok(Response::Continue) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Response::Deferred) => return,
            Ok(Response::Descriptor { descriptor, close_on_exec }) => {
                let mut request = libc::seccomp_notif_addfd {
                    id,
                    flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
                    srcfd: descriptor.as_raw_fd().cast_unsigned(),
                    newfd: 0,
                    newfd_flags: if close_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
                };
                // SAFETY: this request reads one `seccomp_notif_addfd`.
                match unsafe { call_ioctl(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) } {
                    Ok(()) => return,
                    Err(errno) => (-errno.raw_os_error(), 0),
                }
            }
        };
        let mut response = libc::seccomp_notif_resp { id, val: 0, error, flags };
        // SAFETY: this request reads one `seccomp_notif_resp`. It fails only if the thread was killed.
        let _ = unsafe { call_ioctl(&self.listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }
}

/// # Safety
///
/// `request` must take a pointer to one `T`.
#[allow(unsafe_code)]
unsafe fn call_ioctl<T>(listener: &OwnedFd, request: libc::Ioctl, argument: &mut T) -> Result<()> {
    // SAFETY: guaranteed by the caller.
    check_result(unsafe { libc::ioctl(listener.as_raw_fd(), request, std::ptr::from_mut(argument)) })
}

pub(super) fn check_result(result: libc::c_int) -> Result<()> {
    match result {
        ..0 => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        _ => Ok(()),
    }
}
