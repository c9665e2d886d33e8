//! The listener, authentication and routes of a2a-host.
//!
//! A request passes `listener`, `connection` and `dispatch`. An A2A request then goes to `a2a_handler`, which
//! parses, authenticates, executes and encodes it. Every other request goes to `routes`.
//!
//! - `http` has the transport's limits and checks, and `auth` has credentials and rate limits.
//! - `state` has the agents being served, and `request_context` selects and authorizes one for a request.
//! - `console` serves the operator's web page.

mod a2a_handler;
mod auth;
mod card_cache;
mod compat;
mod connection;
mod console;
mod digest;
mod dispatch;
mod error;
mod event_stream;
#[doc(hidden)]
pub mod fuzzing;
mod http;
pub mod keys;
mod listener;
mod plugin_admin;
mod push_encoder;
mod request_context;
mod revocation;
mod routes;
mod state;

pub use console::{CONSOLE_PATH, create_sign_in_link};
pub use error::ServerError;
pub use listener::Server;
pub use plugin_admin::{GrantRequest, JsonFuture, PluginAdmin};
pub use push_encoder::A2aPushEncoder;
pub use state::{AgentRegistry, ServerOptions, validate_settings};
