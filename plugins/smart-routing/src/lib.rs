//! Selects a backend for the message, and delegates the turn to that backend.

mod decision;
mod decision_log;
mod input;
mod plugin;
mod route;
mod score;
mod settings;
mod strategy;

a2a_host_sdk::export!(plugin::SmartRouting);

#[cfg(test)]
mod tests;
