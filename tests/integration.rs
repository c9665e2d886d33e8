//! End-to-end tests of the built binary. They share one executable, so that it is linked once and the fixture
//! plugins are built once.

#![cfg(test)]

mod backends;
mod commands;
mod crash;
mod engine;
mod omniroute;
mod protocol;
mod sandbox;
mod server;
mod swap;
mod tools;
mod wrapper;

use a2a_host_test_support::{Host, Value, host};

/// Starts a host whose backend is the `scripted` plugin.
async fn start_scripted_host(mut config: Value) -> Host {
    config["backend"] = "scripted".into();
    host!(config).plugin("scripted").start().await
}
