//! Request parsing and report formatting for the routing and reporting skills.

mod reporter;
mod request;
pub mod words;

pub use reporter::{Findings, NO_PROVIDER, Reporter, Reporting, is_degraded, manifest_in};
pub use request::Request;
