//! Runs GitHub Copilot over its SDK's JSON-RPC protocol, with one long-lived process and one session for each
//! conversation.

mod agent;
mod exchange;
mod launch;
mod permissions;
mod settings;

a2a_host_sdk::export!(a2a_host_sdk::coding::Warm<agent::Copilot>);

#[cfg(test)]
mod tests;
