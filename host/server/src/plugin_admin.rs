//! What the operator API needs from the plugin registry, which this crate does not depend on.

use std::pin::Pin;
use std::sync::Arc;

use a2a_host_domain::Error;
use a2a_host_engine::Engine;
use serde::Deserialize;
use serde_json::Value;

pub type JsonFuture<'a> = Pin<Box<dyn Future<Output = Result<Value, Error>> + Send + 'a>>;

pub trait PluginAdmin: Send + Sync {
    fn list_plugins(&self, engine: Arc<Engine>) -> JsonFuture<'_>;
    fn grant_permissions(&self, engine: Arc<Engine>, grant: GrantRequest) -> JsonFuture<'_>;
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantRequest {
    pub name: String,
    /// Prevents a grant to a file that has replaced the one that the operator reviewed.
    pub digest: String,
    pub rights: Vec<String>,
}
