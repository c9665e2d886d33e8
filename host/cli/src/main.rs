//! The `a2a-host` binary.

mod args;
mod assets;
mod client;
mod commands;
mod exit_code;
mod terminal;

use std::io;
use std::process::ExitCode;

use a2a_host_domain::secrets::SecretMasker;
use clap::Parser;

use crate::commands::Cli;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // The launcher enters namespaces, which only a single-threaded process may do.
    if a2a_host_process::is_launcher() {
        return a2a_host_process::launcher_main();
    }
    let secrets = SecretMasker::default();
    run_in_runtime(Cli::parse(), &secrets).unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return exit_code::BROKEN_PIPE.into();
        }
        terminal::print_stderr(format_args!("error: {}", secrets.mask(&format!("{error:#}"))));
        ExitCode::FAILURE
    })
}

fn run_in_runtime(cli: Cli, secrets: &SecretMasker) -> anyhow::Result<ExitCode> {
    // With one core, a work-stealing scheduler only adds context switches.
    let is_multicore = std::thread::available_parallelism().is_ok_and(|core_count| core_count.get() > 1);
    let mut builder = match cli.is_serve() && is_multicore {
        true => tokio::runtime::Builder::new_multi_thread(),
        false => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(cli.run(secrets));
    // A blocking thread may still be compiling a plugin or reading the terminal.
    runtime.shutdown_background();
    result
}
