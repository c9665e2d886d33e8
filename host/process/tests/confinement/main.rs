//! Runs real children under the real launcher, on this system and on simulated systems with fewer features.
//!
//! Depending on its arguments, this binary is the test runner, a host on one system, the launcher, or
//! `attempt`, a program that makes the system calls that `sh` cannot.
#![allow(clippy::unwrap_used, clippy::panic)]

mod attempt;
mod files;
mod fixture;
mod lifetime;
mod limits;
mod network;
mod protected_paths;
mod supervised;
mod system;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::pin::Pin;
use std::process::{Command, ExitCode};
use std::time::Duration;

use a2a_host_process::IsolationLevel;

const NOBODY_UID: u32 = 65_534;
const TEST_TIMEOUT: Duration = Duration::from_secs(120);
/// A host forwards custom root certificates, which would change its children's variables.
const ROOT_CERTIFICATE_VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

type Case = (&'static str, fn() -> Pin<Box<dyn Future<Output = ()>>>);

#[macro_export]
macro_rules! cases {
    ($($name:ident),* $(,)?) => { &[$((stringify!($name), || Box::pin($name()))),*] };
}

fn main() -> ExitCode {
    system::install_abi_handler();
    if a2a_host_process::is_launcher() {
        return a2a_host_process::launcher_main();
    }
    let args: Vec<_> = std::env::args().skip(1).collect();
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    let create_runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    match args[..] {
        ["--attempt", operation, ref rest @ ..] => return attempt::main(operation, rest),
        ["--host-to-kill"] => create_runtime().block_on(lifetime::run_host_until_killed()),
        ["--two-machines"] => create_runtime().block_on(supervised::run_with_second_machine()),
        ["--system", name, filter] => {
            system::simulate_system(name);
            create_runtime().block_on(run_cases(filter));
        }
        _ => run_systems(args.iter().find(|arg| !arg.starts_with('-')).unwrap_or(&"")),
    }
    ExitCode::SUCCESS
}

fn run_systems(filter: &str) {
    // A copy of this binary that another user can execute.
    let directory = tempfile::tempdir().unwrap();
    std::fs::set_permissions(directory.path(), PermissionsExt::from_mode(0o755)).unwrap();
    let binary = directory.path().join("attempt");
    std::fs::copy(std::env::current_exe().unwrap(), &binary).unwrap();

    let users: &[_] = if rustix::process::geteuid().is_root() { &[None, Some(NOBODY_UID)] } else { &[None] };
    for user in users {
        for system in system::NAMES {
            let mut host = Command::new(&binary);
            host.args(["--system", system, filter]).current_dir(&directory).env("HOST_ONLY", "host-value");
            for name in ROOT_CERTIFICATE_VARIABLES {
                host.env_remove(name);
            }
            if let Some(user) = *user {
                host.uid(user).gid(user).env_remove("TMPDIR");
            }
            assert!(host.status().unwrap().success(), "failed on the system {system:?} as {user:?}");
        }
    }
}

async fn run_cases(filter: &str) {
    let level = IsolationLevel::probe();
    println!("\nas user {}: {level}", rustix::process::geteuid().as_raw());
    let confinement_cases = match level {
        IsolationLevel::Unavailable(_) => system::UNSUPPORTED_CASES.to_vec(),
        _ => [
            files::CASES,
            protected_paths::CASES,
            limits::CASES,
            network::CASES,
            supervised::CASES,
            system::CASES,
        ]
        .concat(),
    };
    for (name, case) in
        confinement_cases.iter().chain(lifetime::CASES).filter(|(name, _)| name.contains(filter))
    {
        print!("test {name} ... ");
        std::io::Write::flush(&mut std::io::stdout()).unwrap();
        tokio::time::timeout(TEST_TIMEOUT, case()).await.unwrap();
        println!("ok");
    }
}
