//! Shared code for backends that keep a coding agent's process running for a conversation.
//!
//! Implement [`Agent`] and export it as `Warm<YourAgent>`.

mod agent;
mod failure;
mod home;
mod input_requests;
mod inputs;
mod instructions;
mod report;
mod settings;
mod tool_effects;
mod workspace;

pub use agent::{Agent, Ending, INTERRUPT_PATIENCE, Launch, Warm};
pub use failure::failure;
pub use home::reset_home;
pub use input_requests::{Asks, BARE_REFUSAL, Decision, prompts};
pub use inputs::text_and_images;
pub use instructions::{PromptMode, instructions};
pub use report::Report;
pub use settings::{chosen_model, refuse_any, request_npm_program, writable};
pub use tool_effects::todo_list;
pub use workspace::list_project_directories;
