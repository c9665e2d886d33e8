//! The HTTP transport: connection and body limits, timeouts, TLS, and Host and Origin checks.

pub mod activity;
pub mod base_url;
pub mod body_reader;
pub mod connection_limiter;
pub mod cors;
pub mod forwarded;
pub mod host_policy;
pub mod responses;
pub mod tls;
