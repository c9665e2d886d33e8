//! The A2A codec: wire formats to and from the task model. No other crate knows an A2A version.
//!
//! [`Binding::parse_request`] decodes a `jsonrpc`, `rest` or `grpc` request into `params`, which are
//! validated into an [`Operation`]. The server executes the operation, and the request's [`ResponseFormat`]
//! encodes the [`OperationResult`], the event stream or the [`ProtocolError`]. [`compat`] has other products'
//! dialects, and [`client`] is the calling side.

mod body;
mod card;
pub mod client;
pub mod compat;
mod error;
mod grpc;
mod headers;
mod json;
mod jsonrpc;
mod names;
mod negotiation;
mod operation;
mod params;
mod paths;
mod push;
mod request;
mod response;
mod rest;
mod sse;
#[cfg(test)]
mod tests;
mod version;

pub use body::Body;
pub use card::{AgentEndpoint, CardFormat, CardSource, Signer, SigningKeyError};
pub use error::ProtocolError;
pub use headers::{list_active_extensions, parse_last_event_id};
#[doc(hidden)]
pub use names::Dialect;
pub use negotiation::is_a2a_enabled;
pub use operation::{Operation, OperationResult, TaskRecord};
pub use paths::{GRPC_PATH, JSONRPC_PATH, JWKS_PATH, MANAGEMENT_PATH, REST_PATH, SHARED_PATH};
pub use push::encode_push_notification;
pub use request::{Binding, ParsedRequest, Payload};
pub use response::{ResponseFormat, StreamEncoder};
