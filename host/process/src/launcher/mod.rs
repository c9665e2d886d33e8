//! The process between the host and a program. It has one thread until its last `fork`.
//!
//! ```text
//! host ── launcher ── program            without namespaces; the launcher adopts orphans
//! host ── launcher ── init ── program    with namespaces; every process is killed when init exits
//! ```

#[cfg(target_os = "linux")]
pub(crate) mod linux;
mod tree;

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use rustix::process::Pid;

use self::tree::ProcessTree;
use crate::control::{HostSocket, LAUNCHER_FLAG};
use crate::error::Context;
use crate::launch_spec::LaunchSpec;

/// Whether this process was started as a launcher. The binary must check this before it does anything else.
pub fn is_launcher() -> bool {
    std::env::args_os().nth(1).is_some_and(|argument| argument == LAUNCHER_FLAG)
}

/// Runs the program that the host specifies, and returns its exit code once the whole process tree has
/// exited.
pub fn launcher_main() -> ExitCode {
    let Ok(host) = take_host_socket() else { return ExitCode::FAILURE };
    run_program(&host).map_or_else(
        |error| {
            host.send_error(&error);
            ExitCode::FAILURE
        },
        ExitCode::from,
    )
}

/// Closes all inherited descriptors above stderr, and moves the control socket off stdin.
#[allow(unsafe_code)]
fn take_host_socket() -> io::Result<HostSocket> {
    let descriptor_directory = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let names = std::fs::read_dir(descriptor_directory)?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<io::Result<Vec<_>>>()?;
    for descriptor in names.iter().filter_map(|name| name.to_str()?.parse().ok()).filter(|number| *number > 2)
    {
        // SAFETY: this process has only just started, and nothing in it owns a descriptor.
        unsafe { libc::close(descriptor) };
    }
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(HostSocket(socket.into()))
}

fn run_program(host: &HostSocket) -> io::Result<u8> {
    let spec = host.read_launch_spec()?;
    // Detaches from the host's terminal, so that a Ctrl-C reaches only the host.
    rustix::process::setsid().context("setsid")?;
    #[cfg(target_os = "linux")]
    let listeners = linux::prepare_launcher(spec.isolation.as_ref())?;
    #[cfg(not(target_os = "linux"))]
    let listeners = Vec::new();

    let (child_stdin, stdin) = io::pipe()?;
    let (stdout, child_stdout) = io::pipe()?;
    let (mut error_reader, child_error_writer) = io::pipe()?;
    let (supervisor_channel, child_channel) = UnixStream::pair()?;
    let Some(root_pid) = fork()? else {
        drop((stdin, stdout, error_reader, listeners, supervisor_channel));
        let mut error_writer = Some(child_error_writer);
        let Err(error) =
            exec_program(&spec, [child_stdin.into(), child_stdout.into()], &child_channel, &mut error_writer);
        if let Some(mut error_writer) = error_writer {
            let _ = write!(error_writer, "{error}");
        }
        std::process::exit(127);
    };
    let tree = ProcessTree::new(root_pid);
    drop((child_stdin, child_stdout, child_error_writer, child_channel));

    // The pipe is close-on-exec, so EOF without data means that `exec` succeeded.
    let mut reason = String::new();
    if error_reader.read_to_string(&mut reason)? > 0 {
        return Err(io::Error::other(reason));
    }
    #[cfg(target_os = "linux")]
    if let Some(isolation) = spec.isolation.as_ref().filter(|isolation| !isolation.has_namespaces) {
        linux::start_supervisor(isolation, &supervisor_channel)?;
    }
    host.send_success([stdin.into(), stdout.into()].into_iter().chain(listeners).collect())?;
    tree.wait_for_exit(host)
}

fn exec_program(
    spec: &LaunchSpec,
    [stdin, stdout]: [OwnedFd; 2],
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))] supervisor_channel: &UnixStream,
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))] error_writer: &mut Option<PipeWriter>,
) -> io::Result<!> {
    #[cfg(target_os = "linux")]
    linux::raise_oom_score();
    #[cfg(target_os = "linux")]
    if let Some(isolation) = &spec.isolation {
        linux::set_parent_death_signal()?;
        if isolation.has_namespaces {
            linux::build_root(isolation)?;
            if let Some(program) = fork()? {
                drop((stdin, stdout, error_writer.take()));
                std::process::exit(linux::reap_until_exit(program).into());
            }
        }
        linux::confine_process(isolation, supervisor_channel)?;
    }
    rustix::process::setsid().context("setsid")?;
    std::env::set_current_dir(&spec.directory)
        .context(format_args!("cannot enter {}", spec.directory.display()))?;
    let Some((program, args)) = spec.argv.split_first() else { std::process::exit(0) };
    Err(Command::new(program).args(args).envs(spec.env.iter().cloned()).stdin(stdin).stdout(stdout).exec())
}

/// Returns the child's PID in the parent, and None in the child.
#[allow(unsafe_code)]
fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the launcher has one thread, so the child inherits no lock that another thread holds.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()).context("fork"),
        pid => Ok(Pid::from_raw(pid)),
    }
}
