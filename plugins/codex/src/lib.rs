//! Runs `codex app-server`, with one long-lived process and one thread for each conversation.

mod agent;
mod approvals;
mod exchange;
mod features;
mod launch;
mod output;
mod settings;
mod thread;

a2a_host_sdk::export!(a2a_host_sdk::coding::Warm<agent::Codex>);

#[cfg(test)]
mod tests;
