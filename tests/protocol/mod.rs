//! A2A on the built binary: every version on every binding.

mod binding;
mod cards;
mod equivalence;
mod errors;
mod grpc;
mod legacy;
mod operations;
mod streams;

use a2a_host_test_support::{Host, Value, host};

async fn start_echo_host(mut config: Value) -> Host {
    config["backend"] = "echo".into();
    host!(config).start().await
}
