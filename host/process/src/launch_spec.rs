//! The message from the host to a launcher. The host makes every policy decision; the launcher applies them.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::mount_spec::MountSpec;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct LaunchSpec {
    /// The program and its arguments. Empty to probe the isolation without running a program.
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub directory: PathBuf,
    pub isolation: Option<IsolationSpec>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct IsolationSpec {
    pub landlock_abi: i32,
    pub has_namespaces: bool,
    pub has_terminal: bool,
    pub mounts: MountSpec,
    /// The addresses that the child may connect to. In a network namespace, the launcher listens on them.
    pub proxy_addresses: Vec<SocketAddr>,
    pub listen_port: Option<u16>,
    /// `RLIMIT_NPROC`. Applied only in a user namespace, where it counts this process tree alone.
    pub task_rlimit: Option<u64>,
}
