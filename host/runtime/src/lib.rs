//! Runs a2a-host plugins as WebAssembly components on Wasmtime.
//!
//! [`Runtime`] compiles a plugin into a [`LinkedComponent`], from which each [`PluginInstance`] is created.
//! The modules in `capabilities` check every host call against the instance's [`InstanceCapabilities`].

mod bindings;
mod capabilities;
mod child_process;
mod component;
mod component_cache;
mod engine;
mod epoch;
mod instance;
mod interceptor;
mod limits;
mod logger;
pub mod paths;
pub mod permission;
mod query;
pub mod text;

pub use bindings::process::Command as SpawnCommand;
pub use bindings::{MAX_DOCUMENT_TOKENS, parse_spawn_options};
pub use capabilities::{
    HostState, InstanceCapabilities, OutboundHttp, Preopen, ProcessLauncher, log_egress_denial, to_turn_error,
};
pub use child_process::{ChildProcess, ExitFuture};
pub use component::LinkedComponent;
pub use engine::Runtime;
pub use instance::PluginInstance;
pub use interceptor::{Interceptor, PassThrough, ResponseFuture, SpawnFuture};
pub use limits::{PoolPermit, PoolQuota};
pub use logger::{Denial, PluginLogger};
