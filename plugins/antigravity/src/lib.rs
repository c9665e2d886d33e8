//! Runs Google Antigravity through its Python SDK, with a bridge that implements the Agent Client Protocol.

mod agent;
mod settings;

a2a_host_sdk::export!(a2a_host_sdk::coding::Warm<agent::Antigravity>);
