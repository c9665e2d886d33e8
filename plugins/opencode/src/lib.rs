//! Runs OpenCode through its HTTP API. The server is either managed (a confined process for each
//! conversation) or external (run by the operator).

mod agent;
mod api;
mod exchange;
mod launch;
mod output;
mod permissions;
mod prompt;
mod settings;

a2a_host_sdk::export!(a2a_host_sdk::coding::Warm<agent::OpenCode>);

#[cfg(test)]
mod tests;
