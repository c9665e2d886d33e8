//! Runs Claude Code over its stream-json protocol, with one long-lived process for each conversation.

mod agent;
mod content;
mod control;
mod exchange;
mod launch;
mod mcp;
mod output;
mod permissions;
mod settings;

a2a_host_sdk::export!(a2a_host_sdk::coding::Warm<agent::Claude>);

#[cfg(test)]
mod tests;
