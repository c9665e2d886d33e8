//! The built binary against plugins that exceed their permissions and limits, using only files and servers
//! that the tests create.

mod access;
mod children;
mod files;
mod grants;
mod limits;
mod loading;
mod probe;
mod secrets;
mod settings;
