//! Runs any Agent Client Protocol agent, with one long-lived process for each conversation.

mod agent;
mod gemini;
mod project_settings;
mod settings;

a2a_host_sdk::export!(a2a_host_sdk::coding::Warm<agent::Acp>);

#[cfg(test)]
mod tests;
