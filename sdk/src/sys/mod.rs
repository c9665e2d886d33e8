//! The host calls. `wasi` implements them in a component, and `mock` implements the same items natively.

#[cfg(not(target_family = "wasm"))]
pub mod mock;
#[cfg(target_family = "wasm")]
mod wasi;

#[cfg(not(target_family = "wasm"))]
pub use mock::{
    backends::{get_lineup, query},
    io::*,
    turn::{Question, Turn, delegate},
};
#[cfg(target_family = "wasm")]
pub use wasi::*;
