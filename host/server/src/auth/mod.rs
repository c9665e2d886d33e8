//! Authentication by API key, console session or JWT, and rate limits.

mod api_key_cache;
mod authenticator;
mod jwt;
mod rate_limit;
mod revision;
mod sessions;

pub use api_key_cache::ApiKeyCache;
pub use authenticator::{Authenticator, Credential, HostCredentials, parse_bearer_token};
pub use jwt::{JWT_CALLER_PREFIX, create_expired_error, get_time_until};
pub use rate_limit::RateLimiter;
pub use sessions::{SessionStore, create_ticket};
