//! Child processes that are confined to their granted directories and origins, and to the host's lifetime.
//!
//! A [`ProcessSandbox`] holds the resources that one plugin instance's children may use. Each child runs
//! under a launcher, which is a second process of this binary. The launcher confines the program, and kills
//! the whole process tree when its control socket to the host closes.

mod child;
mod control;
mod error;
mod filesystem_policy;
mod isolation;
mod launch_spec;
mod launcher;
mod limits;
mod mount_spec;
mod paths;
mod process_environment;
mod procfs;
mod program;
mod protected_paths;
mod proxy;
mod sandbox;
mod stderr;
mod variables;

pub use child::Child;
pub use error::ProcessError;
pub use filesystem_policy::{FilesystemPolicy, GrantedDirectory, Workspace};
pub use isolation::IsolationLevel;
pub use launcher::{is_launcher, launcher_main};
pub use limits::{ResourceLimits, Violation, ViolationSubscription};
pub use mount_spec::Overlay;
pub use paths::{check_directory, find_canonical_home};
pub use process_environment::{Installation, PROXY_PORT_PLACEHOLDER, ProcessEnvironment};
pub use program::{
    PREFIX_PARTS, find_outermost_node_modules, find_program, get_installation_prefix, is_executable,
    read_host_search_path, resolve_interpreter_chain,
};
pub use proxy::{DenialCallback, OriginApprover, Service, build_text_response, set_host_port};
pub use sandbox::{Command, ProcessSandbox, SandboxSpec};
