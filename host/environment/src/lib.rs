//! Gives a confined coding agent the developer's toolchains, dependencies and package caches.
//!
//! A [`DeveloperEnvironment`] belongs to one backend. As a `ClonePreparer` it adds dependency directories,
//! caches and the result of `workspace.setup` to each new clone. [`DeveloperEnvironment::open`] then
//! describes a conversation's environment to the launcher.
//!
//! With user namespaces, the clone is mounted at the original's path and the additions are overlays. Without
//! them, the additions are copies in which the original's path is rewritten.

mod config;
mod copy;
mod dependency_stamps;
mod description;
mod developer_environment;
mod project;
mod script;
mod setup_cache;
mod toolchains;
mod tools;
mod variables;
mod volumes;

pub use config::EnvironmentConfig;
pub use developer_environment::{ConversationEnvironment, DeveloperEnvironment, InstancePaths};
pub use project::ProjectRequirements;
