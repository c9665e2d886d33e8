//! URL paths, relative to an agent's base URL.

pub const JSONRPC_PATH: &str = "/a2a/jsonrpc";
/// Serves both standard JSON-RPC and OmniRoute's dialect.
pub const SHARED_PATH: &str = "/a2a";
/// The operator's task API.
pub const MANAGEMENT_PATH: &str = "/api/a2a";
pub const REST_PATH: &str = "/a2a/rest";
pub const GRPC_PATH: &str = "/lf.a2a.v1.A2AService/";
pub const JWKS_PATH: &str = "/.well-known/jwks.json";
