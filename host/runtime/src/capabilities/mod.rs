//! The host functions that a plugin can call. Every import is linked, and permissions are checked at each call.

mod backends;
mod clocks;
mod filesystem;
mod host_state;
mod http;
mod process;
mod streaming;

use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker};

pub use self::filesystem::Preopen;
pub use self::host_state::{HostState, InstanceCapabilities};
pub use self::http::{OutboundHttp, log_egress_denial};
pub use self::process::{ProcessLauncher, to_turn_error};
use crate::bindings;

pub fn build_linker(engine: &Engine) -> wasmtime::Result<Linker<HostState>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    bindings::streaming::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    bindings::process::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    bindings::backends::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    linker.allow_shadowing(true);
    streaming::override_text(&mut linker)?;
    filesystem::override_path_calls(&mut linker)?;
    clocks::override_timers(&mut linker)?;
    Ok(linker)
}
