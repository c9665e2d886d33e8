//! A client for the Agent Client Protocol, version 1, that runs one session in one program.
//!
//! The client also accepts three extensions, for features that the protocol lacks:
//!
//! | From the agent | Meaning |
//! |---|---|
//! | Request `_a2a/ask {prompts}` | Questions. The result is `{answers}` or `{refusal}` |
//! | Notification `_a2a/usage {model, usage}` | One model call, so that a failed turn's usage is recorded too |
//! | `_meta.data` in a prompt's result | Structured output |

mod client;
mod connection;
mod content;
mod exchange;
mod options;
mod output;
mod usage;

pub use client::Client;
pub use options::{Habits, Plan};
