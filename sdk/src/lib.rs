//! Write an a2a-host backend or skill: implement [`Plugin`] and pass the type to [`export!`].
//!
//! Plugin code is sequential and blocking. Every call that waits takes the [`Turn`], and fails with
//! [`ErrorKind::Stopped`] once the task is canceled, so propagating errors with `?` handles cancellation.
//!
//! When built for `wasm32-wasip2`, the SDK calls the host. When built for any other target, it calls the mock
//! host in `testing`, so that a plugin's tests run under `cargo test`.

mod command;
#[cfg(target_family = "wasm")]
mod component;
mod endpoint;
mod error;
mod export;
mod lines;
mod message;
mod plugin;
mod provider_error;
mod question;
mod records;
mod request;
mod settings;
mod sys;
mod turn;
mod wait;
mod write_buffer;

pub mod coding;
pub mod http;
pub mod json;
pub mod process;
pub mod prompt;
pub mod routing;
pub mod rpc;
pub mod sse;
pub mod stop_reason;

#[cfg(not(target_family = "wasm"))]
pub mod testing;

#[doc(hidden)]
#[allow(unsafe_code, reason = "the generated glue of the component ABI")]
pub mod bindings;

pub use a2a_host_contract::*;
pub use bindings::a2a_host::plugin::streaming::{Answer, HistoryScope, Usage};
pub use bindings::a2a_host::plugin::types::{Content, ErrorKind, Message, Part, Role};
#[cfg(target_family = "wasm")]
#[doc(hidden)]
pub use component::Component;
pub use endpoint::Endpoint;
pub use error::{Error, Result};
pub use plugin::Plugin;
#[doc(hidden)]
pub use plugin::describe;
pub use question::Questions;
pub use settings::{NoSettings, Secret};
pub use turn::Turn;
pub use wait::{Signals, Timer, Waitable, wait_ignoring_cancel};

/// Compiles the examples in `docs/sdk.md`.
#[cfg(doctest)]
#[doc = include_str!("../../docs/sdk.md")]
struct Manual;
