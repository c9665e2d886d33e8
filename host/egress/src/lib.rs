//! The only path for outbound traffic from plugins, child processes and webhooks.
//!
//! A [`Client`] checks each request's origin against its [`Policy`], and then each address that it dials. It
//! follows no redirect, so every hop is a separate request that is checked again.

mod address;
mod body;
mod client;
mod dial;
mod error;
mod headers;
mod invalid_input;
mod keys;
mod origin;
mod policy;
mod pool;
mod proxy;
mod roots;
mod socket;

pub use address::AddressClass;
pub use body::{Body, BoxError, box_body, full_body};
pub use client::Client;
pub use error::{EgressError, format_error_chain};
pub use headers::{USER_AGENT, inject_trace_context};
pub use invalid_input::InvalidInput;
pub use keys::{ScopedKey, generate_placeholder};
pub use origin::Origin;
pub use policy::Policy;
pub use proxy::list_proxies;
pub use roots::export_custom_roots;
