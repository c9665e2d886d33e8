//! The exit codes other than success and general failure.

pub const TASK_PAUSED: u8 = 3;
pub const TASK_FAILED: u8 = 4;
/// What a shell reports for a process that SIGINT terminated.
pub const INTERRUPTED: u8 = 130;
/// What a shell reports for a process that SIGPIPE terminated.
pub const BROKEN_PIPE: u8 = 141;
