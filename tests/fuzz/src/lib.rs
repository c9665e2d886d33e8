//! Each target accepts arbitrary bytes and panics if a parser violates an invariant. None opens a connection.

// `cargo test --lib` would run the tests of the `#[path]` modules a second time.
#![cfg(not(test))]
#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic reports a failure to libFuzzer"
)]
#![allow(unfulfilled_lint_expectations, reason = "the `#[path]` modules expect a lint that is allowed above")]

mod addresses;
mod agent;
mod calls;
mod config;
mod input;
#[allow(dead_code, reason = "the source crates use the remaining items")]
mod private;
mod replies;
mod secrets;
mod streams;
mod tapes;

// Only the example uses `libfuzzer_sys`, but an example cannot declare an optional dependency.
#[cfg(feature = "libfuzzer-sys")]
use libfuzzer_sys as _;

// Items that the modules in `private` import from `crate::`.
use a2a_host_egress::{AddressClass, Body, BoxError, Origin, box_body};
use a2a_host_sdk::{Error, Result};
use private::egress_error::EgressError;
use private::invalid_input::InvalidInput;

pub fn select_target() -> fn(&[u8]) {
    match std::env::var("A2A_FUZZ_TARGET").unwrap_or_default().as_str() {
        "addresses" => addresses::check_input,
        "calls" => calls::check_input,
        "config" => config::check_input,
        "replies" => replies::check_input,
        "secrets" => secrets::check_input,
        "streams" => streams::check_input,
        "tapes" => tapes::check_input,
        _ => panic!("A2A_FUZZ_TARGET must name a file in tests/fuzz/seeds"),
    }
}
