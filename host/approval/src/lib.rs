//! Decides which commands and edits a stored approval covers.
//!
//! A script is covered only if it is *plain*: simple commands joined by `&&`, `||`, `;`, `|` or newlines, with no
//! substitution, assignment or redirection to a file. Each of its commands must then be covered.

mod command;
mod edits;
mod parse;
mod read_only;
mod scope;
mod script;
mod word;

pub use command::Match;
pub use edits::is_inside_workspace;
pub use scope::{Requirement, Scope};
pub use script::Script;
